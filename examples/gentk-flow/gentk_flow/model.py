"""At xₜ = t·x + (1 − t)·ε, the network predicts x, and so the velocity (x − xₜ) / (1 − t)."""

import itertools
from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.nn import functional

from gentk.plugin import GentkError
from gentk.report import Tile
from gentk.sampling import Result, SampleJob
from gentk.scoring import EvalJob, Measure, Score
from gentk.training import Plan, Stage, Step, TrainJob, adam, build_linear_schedule
from gentk_flow import Options, SolverOptions

Job = SampleJob["Flow", SolverOptions] | EvalJob["Flow", SolverOptions]


class Block(nn.Module):
    """A residual block, scaled and shifted by the time and by the mean of its input."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm, self.steer = nn.GroupNorm(1, width), nn.Linear(width + 8, 2 * width)
        self.mix = nn.Sequential(
            nn.SiLU(), nn.Conv2d(width, width, 3, 1, 1), nn.SiLU(), nn.Conv2d(width, width, 1)
        )

    def forward(self, x: Tensor, time: Tensor) -> Tensor:
        condition = torch.cat([x.mean((2, 3)), time], 1)
        scale, shift = self.steer(condition)[:, :, None, None].chunk(2, 1)
        output: Tensor = x + self.mix(self.norm(x) * (1 + scale) + shift)
        return output


class Flow(nn.Module):
    def __init__(self, options: Options) -> None:
        super().__init__()
        self.size, width = options.size, options.width
        self.down = nn.ModuleList(nn.Conv2d(a, width, 4, 2, 1) for a in (3, width, width))
        self.up = nn.ModuleList(nn.ConvTranspose2d(width, b, 4, 2, 1) for b in (width, width, 3))
        self.before, self.after = (nn.ModuleList(Block(width) for _ in range(3)) for _ in range(2))

    def forward(self, x: Tensor, t: Tensor) -> Tensor:
        """xₜ (B, 3, S, S) and t (B, 1, 1, 1) -> x in [−1, 1]."""
        time, skips = (t.flatten(1) * torch.arange(1, 9, device=t.device) * 1.5).cos(), []
        for down, block in zip(self.down, self.before, strict=True):
            skips.append(x := block(down(x), time))
        for up, block in zip(self.up, self.after, strict=True):
            x = up(block(x + skips.pop(), time))
        return x.float()

    def solve_ode(self, x: Tensor, steps: int) -> Tensor:
        """Noise -> images in [0, 1]. Layout is decided early, so early steps are short."""
        times = torch.linspace(0, 1, steps + 1, device=x.device).square()
        for t, next_t in itertools.pairwise(times):
            x = x.lerp(self(x, t.expand(len(x), 1, 1, 1)).clamp(-1, 1), (next_t - t) / (1 - t))
        return (x + 1) / 2


def build_plan(job: TrainJob[Flow, Options]) -> Plan:
    model = job.model
    optimizer = adam(model.parameters(), job.options.learning_rate, (0.9, 0.99))

    def run_step(step: Step) -> dict[str, Tensor]:
        x = step.batch("image")["image"] * 2 - 1
        t = torch.rand_like(x[:, :1, :1, :1]).square()
        errors = (model(torch.randn_like(x).lerp(x, t), t) - x).square()
        loss = (errors / (1 - t).clamp(min=0.3).square()).mean()  # the error of the velocity
        step.update(optimizer, loss, clip=1)
        return {"loss": loss}

    def render_preview() -> list[list[Tile]]:
        noise = torch.randn_like(job.examples(8)["image"])
        return [[Tile(image) for image in model.solve_ode(noise, 16)]]

    schedule = build_linear_schedule(warm_up=0.03, decay=0.6)
    stages = [Stage("flow", run_step, divisible=True, schedule=schedule)]
    return Plan(optimisers={"flow": optimizer}, stages=stages, preview=render_preview)


def sample_noise(job: Job, rows: list[int]) -> Tensor:
    shape = (3, job.model.size, job.model.size)
    return torch.stack([torch.randn(shape, generator=job.rng(row)) for row in rows]).to(job.device)


def generate_images(job: Job, count: int) -> Iterator[Tensor]:
    for rows in job.in_batches(count):
        yield job.model.solve_ode(sample_noise(job, list(rows)), job.flags.solver_steps)


def generate_results(job: SampleJob[Flow, SolverOptions]) -> Iterator[Result]:
    if job.has_inputs:
        raise GentkError("flow generates from noise alone. Leave out --input.")
    return (Result(image=image) for images in generate_images(job, job.count) for image in images)


def compute_metrics(job: EvalJob[Flow, SolverOptions]) -> Iterator[Measure]:
    mean_image, model_error, baseline_error = job.mean_image() * 2 - 1, 0.0, 0.0
    for batch in job.batches("image"):
        x, fraction = batch["image"] * 2 - 1, len(batch["row"]) / len(job.data)
        halfway = (x + sample_noise(job, batch["row"].tolist())) / 2
        prediction = job.model(halfway, torch.full_like(x[:, :1, :1, :1], 0.5))
        model_error += fraction * float(functional.mse_loss(prediction, x))
        baseline_error += fraction * float((mean_image - x).square().mean())
    yield Score("denoising", model_error, "lower", baseline_error, "the mean image")
    yield from job.compare_images(generate_images(job, len(job.data))).measures
