"""The adapted U-Net, its training step and DDIM sampling. Images are (B, 3, S, S) in [0, 1]."""

from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path

import torch
from diffusers import DDIMScheduler, UNet2DModel
from peft import LoraConfig, inject_adapter_in_model
from torch import Tensor, nn
from torch.nn import functional

from gentk.plugin import GentkError
from gentk.sampling import Result, SampleJob
from gentk.scoring import EvalJob, Measure, Score
from gentk.training import Plan, Stage, Step, TrainJob, adam, build_linear_schedule
from gentk_diffusers.options import Options, SolverOptions

Job = SampleJob["Diffusion", SolverOptions] | EvalJob["Diffusion", SolverOptions]
ADAPTED_LAYERS = ["conv1", "conv2", "time_emb_proj", "to_q", "to_k", "to_v", "to_out.0"]
MAX_LOSS_WEIGHT = 50


class Diffusion(nn.Module):
    def __init__(self, base: Path, rank: int) -> None:
        super().__init__()
        unet_path, scheduler_path = (
            base / name if (base / name).is_dir() else base for name in ("unet", "scheduler")
        )
        self.scheduler = DDIMScheduler.from_pretrained(scheduler_path, timestep_spacing="trailing")
        unet = UNet2DModel.from_pretrained(unet_path, use_safetensors=True)
        if (self.scheduler.config.prediction_type, unet.config.in_channels) != ("epsilon", 3):
            raise GentkError("--base must be a model that predicts the noise in RGB pixels.")
        # `unet` is the base's name, so gentk stores only the adapters: peft freezes the rest.
        config = LoraConfig(r=rank, lora_alpha=rank, target_modules=ADAPTED_LAYERS)
        self.unet, self.size = inject_adapter_in_model(config, unet), unet.config.sample_size

    def denoise_images(self, x: Tensor, step_count: int) -> Tensor:
        self.scheduler.set_timesteps(step_count)
        for t in self.scheduler.timesteps:
            x = self.scheduler.step(self.unet(x, t).sample.float(), t, x).prev_sample
        return (x + 1) / 2


def build_plan(job: TrainJob[Diffusion, Options]) -> Plan:
    model = job.model
    if job.options.size != model.size:
        raise GentkError(f"--size must be {model.size} for this base, not {job.options.size}.")
    adapters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = adam(adapters, job.options.learning_rate, (0.9, 0.99))
    alpha_bars = model.scheduler.alphas_cumprod.to(adapters[0].device)

    def run_step(step: Step) -> dict[str, Tensor]:
        x = step.batch("image")["image"] * 2 - 1
        t, noise = torch.randint(len(alpha_bars), (len(x),), device=x.device), torch.randn_like(x)
        alpha_bar = alpha_bars[t, None, None, None]
        prediction = model.unet(alpha_bar.sqrt() * x + (1 - alpha_bar).sqrt() * noise, t).sample
        # ‖ε̂ − ε‖² / ᾱ is the error of v (Salimans and Ho 2022). It weights the high noise levels,
        # which decide an image's content, more than the error of ε does.
        loss = ((prediction - noise).square() / alpha_bar.clamp(min=1 / MAX_LOSS_WEIGHT)).mean()
        step.update(optimizer, loss, clip=1)
        return {"loss": loss}

    schedule = build_linear_schedule(warm_up=0.05, decay=0.6)
    stage = Stage("lora", run_step, divisible=True, schedule=schedule)
    return Plan(optimisers={"lora": optimizer}, stages=[stage])


def generate_images(job: Job, count: int) -> Iterator[Tensor]:
    shape = (3, job.model.size, job.model.size)
    for rows in job.in_batches(count):
        noise = torch.stack([torch.randn(shape, generator=job.rng(row)) for row in rows])
        yield job.model.denoise_images(noise.to(job.device), job.flags.solver_steps)


def generate_results(job: SampleJob[Diffusion, SolverOptions]) -> Iterator[Result]:
    if job.has_inputs:
        raise GentkError("diffusers generates from noise alone. Leave out --input.")
    return (Result(image=image) for images in generate_images(job, job.count) for image in images)


def compute_metrics(job: EvalJob[Diffusion, SolverOptions]) -> Iterator[Measure]:
    size = job.read_column("image", 1).shape[-1]  # an untrained --base may have another resolution
    batches = (
        functional.interpolate(images, size, mode="bilinear", antialias=True)
        for images in generate_images(job, len(job.data))
    )
    for metric in job.compare_images(batches).measures:
        if isinstance(metric, Score):
            metric = replace(metric, protocol={**metric.protocol, **asdict(job.flags)})
        yield metric
