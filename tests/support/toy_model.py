"""A tiny GAN that asks of the loop all that the papers do: assets, several stages and
optimisers, a population, batch norm, double backward, an agreed branch and late-sized state."""

from dataclasses import dataclass
from typing import Literal

from gentk.plugin import ModelSpec, TrainOptions, hookimpl, option


@dataclass(frozen=True, kw_only=True)
class Options(TrainOptions):
    method: Literal["gan", "regress"] = option("gan", "What to train.")
    penalty: float = option(1.0, "Gradient penalty.", at_least=0, only_with={"method": "gan"})
    poison: tuple[int, ...] = option((), "Steps whose loss is not a number.")
    explode: int | None = option(None, "A step that is finite, but ruins the weights.")


@hookimpl
def gentk_model():
    return ModelSpec(
        name="toy",
        summary="A model for tests.",
        citation="",
        api_version=1,
        needs=(("image",),),
        micro_batches=True,
        needs_input="--input photo.jpg",
        demo_data="builtin:scenes,rows=40",
        options=Options,
        defaults=lambda preset, method, data: {"size": 16, "steps": 8 if preset == "demo" else 9},
        metrics=("error", "kid"),
    )


@hookimpl
def gentk_assets(data):
    return {"width": 2 + len(data) % 3}


@hookimpl
def gentk_build(assets):
    import torch
    from torch import nn

    width = assets["width"]
    model = nn.Sequential(nn.Conv2d(3, width, 3, padding=1), nn.Tanh(), nn.Conv2d(width, 3, 1))
    model.register_buffer("colours", torch.empty(0))
    return model


@hookimpl
def gentk_train(job):
    import copy

    import torch
    from torch import nn

    from gentk.training import Plan, Stage, Task, adam

    model, options = job.model, job.options
    children = nn.ModuleList(copy.deepcopy(model) for _ in range(2))
    discriminator = job.place(
        nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Dropout(0.1), nn.SiLU())
    )
    optimizers = {f"child{i}": adam(child.parameters(), 0.01) for i, child in enumerate(children)}
    optimizers["model"] = adam(model.parameters(), 0.01)
    optimizers["critic"] = torch.optim.RMSprop(discriminator.parameters(), 0.01)

    def run_regression_step(step):
        images = step.batch()["image"]
        loss = (model(images) - images).square().mean()
        poisoned = step.index in options.poison and options.method == "regress"
        rate = 1e36 if step.index == options.explode else 1
        step.update(optimizers["model"], loss * (torch.nan if poisoned else 1), rate=rate)
        return {"error": loss}

    def run_evolution_step(step):
        real = step.batch()["image"] * (torch.nan if step.index in options.poison else 1)
        real.requires_grad_()
        (gradient,) = torch.autograd.grad(discriminator(real).mean(), real, create_graph=True)
        gap = discriminator(model(torch.rand_like(real))).mean() - discriminator(real).mean()
        step.update(optimizers["critic"], gap + options.penalty * gradient.square().sum(), clip=1)
        fitness = []
        for index, child in enumerate(children):
            score = discriminator(child(torch.rand_like(real))).mean()
            scale = float(torch.rand((), generator=step.rng))
            step.update(optimizers[f"child{index}"], -score, rate=scale * (1 - step.progress))
            fitness.append(step.mean(score))
        model.load_state_dict(
            children[int(torch.stack(fitness).argmax())].state_dict() | {"colours": model.colours}
        )
        return {"gap": gap}

    def store_colors():
        model.colours = torch.cat([batch["image"].mean((2, 3)) for batch in job.batches(7)])

    if options.method == "regress":
        return Plan(
            optimisers=optimizers, stages=[Stage("regress", run_regression_step, divisible=True)]
        )
    stages = [
        Stage("warm", run_regression_step, share=0.5, max_steps=5, batch_size=3),
        Task("colours", store_colors),
        Stage("evolve", run_evolution_step),
        Task("again", store_colors, cost=1),
    ]
    networks = {"population": children, "critic": discriminator}
    return Plan(optimisers=optimizers, stages=stages, networks=networks)


@hookimpl
def gentk_sample(job):
    from gentk.sampling import Result

    for inputs, batch in job.inputs("image"):
        for source, image in zip(inputs, job.model(batch["image"]), strict=True):
            yield Result(image=image, input=source)


@hookimpl
def gentk_eval(job):
    from gentk.scoring import Score

    errors = [(job.model(b["image"]) - b["image"]).square().sum() for b in job.batches()]
    yield Score("error", float(sum(errors)) / len(job.data), "lower", 1.0, "a constant")
    yield from job.compare_images(job.model(batch["image"]) for batch in job.batches()).measures
