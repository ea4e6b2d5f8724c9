"""Converting real and generated samples to the discriminator's inputs."""

from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from gentk.nn import FrozenFeatures, augment
from gentk.training import Batch, RealFeatures, Step, TrainJob, to_device
from gentk_egan.model import EGan
from gentk_egan.options import Options

#: The training progress at which the instance noise of `--blur` reaches zero.
_NOISE_END_PROGRESS = 0.8


@dataclass(frozen=True)
class RealBatch:
    #: The points, the images, or a backbone's feature maps of the images.
    inputs: list[Tensor]
    #: The standard deviation of this step's instance noise, if it has any.
    noise_std: float | None = None


class DiscriminatorInputs(Protocol):
    def read_batch(self, step: Step, size: int | None = None) -> RealBatch:
        """Read the next `size` rows (default: the batch size). This is host work."""

    def sample_augmentation(self, real: RealBatch) -> Tensor | None:
        """Return random values with which `transform_samples` is repeatable. This is host work."""

    def transform_samples(
        self, samples: Tensor, real: RealBatch, augmentation: Tensor | None = None
    ) -> list[Tensor]:
        """Return the inputs for generated `samples`, augmented like `real`."""


class PointInputs:
    def __init__(self, job: TrainJob[EGan, Options]) -> None:
        self._model, self._initial_noise_std = job.model, job.options.blur

    def compute_noise_std(self, progress: float) -> float:
        return self._initial_noise_std * max(0, 1 - progress / _NOISE_END_PROGRESS) ** 3

    def read_batch(self, step: Step, size: int | None = None) -> RealBatch:
        points = self._model.standardize_points(step.batch("point", size=size)["point"])
        clean = RealBatch([points], self.compute_noise_std(step.progress) or None)
        return RealBatch(self.transform_samples(points, clean), clean.noise_std)

    def sample_augmentation(self, real: RealBatch) -> Tensor | None:
        points = real.inputs[0]
        return to_device(torch.randn(points.shape, generator=_spawn_rng()), points.device)

    def transform_samples(
        self, samples: Tensor, real: RealBatch, augmentation: Tensor | None = None
    ) -> list[Tensor]:
        if real.noise_std is None:
            return [samples]
        noise = torch.randn_like(samples) if augmentation is None else augmentation
        return [samples + real.noise_std * noise]


class ImageInputs:
    def __init__(self, job: TrainJob[EGan, Options], backbone: FrozenFeatures | None) -> None:
        self._augments = job.options.augment
        self.features = RealFeatures(job, backbone, flip=job.options.flip, jitter=self._augments)

    def read_batch(self, step: Step, size: int | None = None) -> RealBatch:
        return self.transform_batch(step.batch("image", size=size))

    def transform_batch(self, batch: Batch) -> RealBatch:
        return RealBatch(self.features.sample_views(batch)[1])

    def sample_augmentation(self, real: RealBatch) -> Tensor | None:
        first = real.inputs[0]
        return to_device(torch.rand(4, len(first), 1, generator=_spawn_rng()), first.device)

    def transform_samples(
        self, samples: Tensor, real: RealBatch, augmentation: Tensor | None = None
    ) -> list[Tensor]:
        if self._augments:
            samples = augment(samples, uniform=augmentation)
        return self.features.extract_features(samples)


class LabeledImageInputs(ImageInputs):
    """Appends the embedding of each row's label. A generated row has its real row's label."""

    def __init__(
        self, job: TrainJob[EGan, Options], backbone: FrozenFeatures | None, embeddings: Tensor
    ) -> None:
        super().__init__(job, backbone)
        labels = job.data.values("label") if job.model.labels else [None] * len(job.data)
        #: For each training row, on the CPU.
        self.label_indices = job.model.encode_labels(labels)
        self._embeddings = embeddings

    def transform_batch(self, batch: Batch) -> RealBatch:
        indices = to_device(self.label_indices[batch["row"]], self._embeddings.device)
        return RealBatch([*super().transform_batch(batch).inputs, self._embeddings[indices]])

    def transform_samples(
        self, samples: Tensor, real: RealBatch, augmentation: Tensor | None = None
    ) -> list[Tensor]:
        return [*super().transform_samples(samples, real, augmentation), real.inputs[-1]]


def _spawn_rng() -> torch.Generator:
    return torch.Generator().manual_seed(int(torch.randint(2**31, ())))
