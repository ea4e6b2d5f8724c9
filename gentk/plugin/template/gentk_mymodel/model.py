"""The networks, the loss, sampling and scoring. Images are (B, 3, S, S) in [0, 1]."""

from collections.abc import Iterator
from itertools import pairwise

import torch
from torch import Tensor, nn

from gentk.plugin import NoOptions
from gentk.report import Tile
from gentk.sampling import Result, SampleJob
from gentk.scoring import EvalJob, Measure, Score
from gentk.training import Plan, Stage, Step, TrainJob, adam, build_linear_schedule
from gentk_mymodel import Options

PIXEL_VARIANCE = 0.02
Job = SampleJob["Vae", NoOptions] | EvalJob["Vae", NoOptions]


class Vae(nn.Module):
    def __init__(self, options: Options) -> None:
        super().__init__()
        width, resolution, self.code_size = options.width, options.size // 8, options.code_size
        feature_count = 4 * width * resolution**2
        self.encoder = nn.Sequential()
        for a, b in pairwise([3, width, 2 * width, 4 * width]):
            self.encoder.extend([nn.Conv2d(a, b, 4, 2, 1), nn.BatchNorm2d(b), nn.ReLU()])
        self.encoder.extend([nn.Flatten(), nn.Linear(feature_count, 2 * self.code_size)])
        self.decoder = nn.Sequential(
            nn.Linear(self.code_size, feature_count),
            nn.Unflatten(1, (4 * width, resolution, resolution)),
        )
        for a, b in pairwise([4 * width, 2 * width, 2 * width, 3]):
            self.decoder.extend([nn.BatchNorm2d(a), nn.ReLU(), nn.ConvTranspose2d(a, b, 4, 2, 1)])

    def encode_images(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Return the mean and the log variance of q(z | x)."""
        mean, log_variance = self.encoder(images * 2 - 1).float().chunk(2, 1)
        return mean, log_variance

    def decode_latents(self, z: Tensor) -> Tensor:
        return torch.sigmoid(self.decoder(z).float())

    def forward(self, images: Tensor) -> Tensor:
        return self.decode_latents(self.encode_images(images)[0])


def build_plan(job: TrainJob[Vae, Options]) -> Plan:
    model = job.model
    optimizer = adam(model.parameters(), job.options.learning_rate)

    def run_step(step: Step) -> dict[str, Tensor]:
        images = step.batch("image")["image"]
        mean, log_variance = model.encode_images(images)
        output = model.decode_latents(mean + torch.randn_like(mean) * (log_variance / 2).exp())
        error = (output - images).square().sum() / (2 * PIXEL_VARIANCE * len(images))
        kl = (mean.square() + log_variance.exp() - log_variance - 1).sum() / (2 * len(images))
        step.update(optimizer, error + kl)
        return {"error": error, "kl": kl}

    def render_preview() -> list[list[Tile]]:
        images = job.examples(8)["image"]
        z = torch.randn(8, model.code_size, device=images.device)
        rows = {"input": images, "reconstruction": model(images), "new": model.decode_latents(z)}
        return [[Tile(image, label) for image in row] for label, row in rows.items()]

    stage = Stage("vae", run_step, schedule=build_linear_schedule(warm_up=0.02, decay=0.5))
    return Plan(optimisers={"vae": optimizer}, stages=[stage], preview=render_preview)


def generate_images(job: Job, count: int) -> Iterator[Tensor]:
    """Every result has its own generator, so that batching changes nothing."""
    for rows in job.in_batches(count):
        z = [torch.randn(job.model.code_size, generator=job.rng(row)) for row in rows]
        yield job.model.decode_latents(torch.stack(z).to(job.device))


def generate_results(job: SampleJob[Vae, NoOptions]) -> Iterator[Result]:
    if job.has_inputs:
        for inputs, batch in job.inputs("image"):
            for source, image in zip(inputs, job.model(batch["image"]), strict=True):
                yield Result(image=image, input=source)
    else:
        for images in generate_images(job, job.count):
            yield from (Result(image=image) for image in images)


def compute_metrics(job: EvalJob[Vae, NoOptions]) -> Iterator[Measure]:
    mean_image, model_error, baseline_error = job.mean_image(), 0.0, 0.0
    for images in (batch["image"] for batch in job.batches("image")):
        fraction = len(images) / len(job.data)
        model_error += fraction * float((job.model(images) - images).square().mean())
        baseline_error += fraction * float((mean_image - images).square().mean())
    yield Score("mse", model_error, "lower", baseline_error, "the mean image")
    yield from job.compare_images(generate_images(job, len(job.data))).measures
