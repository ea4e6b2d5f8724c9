from gentk.plugin import Base, GentkError, ModelSpec, hookimpl


@hookimpl
def gentk_model():
    return ModelSpec(
        name="mymodel",
        summary="Generate images with a pretrained diffusion model.",
        citation='Ho et al., "Denoising Diffusion Probabilistic Models", NeurIPS 2020',
        api_version=1,
        bases={"ddpm": Base("google/ddpm-cifar10-32")},
    )


@hookimpl
def gentk_build(bases):
    from diffusers import DDIMScheduler, UNet2DModel

    unet = UNet2DModel.from_pretrained(bases["ddpm"], use_safetensors=True)
    unet.scheduler = DDIMScheduler.from_pretrained(bases["ddpm"])
    return unet


@hookimpl
def gentk_sample(job):
    from diffusers import DDIMPipeline

    from gentk.sampling import Result

    if job.has_inputs:
        raise GentkError("mymodel generates from noise alone. Leave out --input.")
    pipeline = DDIMPipeline(job.model, job.model.scheduler)
    pipeline.set_progress_bar_config(disable=True)
    for rows in job.in_batches(job.count):
        generators = [job.rng(row) for row in rows]
        for image in pipeline(len(rows), generators, num_inference_steps=20).images:
            yield Result(image=image)
