"""The latents z of a training batch: random, or derived from images under `--pairing`."""

from collections.abc import Sequence

import torch
from torch import Tensor

from gentk.nn import PrincipalNoise, compute_feature_map_distance, pool_features
from gentk.training import TrainJob
from gentk_egan.discriminator_inputs import ImageInputs, LabeledImageInputs, RealBatch
from gentk_egan.model import EGan
from gentk_egan.options import Options
from gentk_egan.priors import UNPAIRED_SIZE, FittedPrior

type Job = TrainJob[EGan, Options]

_PAIRED_ROWS = slice(None, None, 2)
_MAX_FITTED_ROW_COUNT = 2048
_ALIGNMENT_BATCH_COUNT, _ALIGNMENT_BATCH_SIZE = 8, 32


class UniformLatents:
    """z ~ U(−1, 1), as in the paper."""

    def __init__(self, size: int) -> None:
        self.size = size

    def sample_latents(self, real: RealBatch) -> Tensor:
        """Return one z per row of `real`."""
        first = real.inputs[0]
        return first.new_empty(len(first), self.size, dtype=torch.float32).uniform_(-1, 1)

    def compute_pairing_loss(self, fake: Sequence[Tensor], real: Sequence[Tensor]) -> Tensor | None:
        """Return the loss that is added to every mutation, from the discriminator's inputs."""
        return None


class PairedLatents(UniformLatents):
    """For `light`: every second z encodes a real image, which its sample must resemble."""

    def __init__(self, job: Job, inputs: ImageInputs) -> None:
        super().__init__(job.options.noise_size)
        self.job, self.inputs = job, inputs
        self.encoder = job.place(PrincipalNoise(self.size))

    def fit_encoder(self) -> None:
        self.encoder.fit(self.extract_pooled_features()[1])

    def extract_pooled_features(self) -> tuple[Tensor, Tensor]:
        """Return the indices of evenly spaced training rows, and their `pool_features`."""
        rows, features = [], []
        with self.job.autocast():
            for batch in self.job.batches(64, "image", max_count=_MAX_FITTED_ROW_COUNT):
                rows.append(batch["row"])
                features.append(pool_features(self.inputs.features.sample_views(batch)[1]))
        return torch.cat(rows), torch.cat(features)

    def sample_latents(self, real: RealBatch) -> Tensor:
        return self.encoder.sample_paired_uniform(pool_features(real.inputs), _PAIRED_ROWS)

    def compute_pairing_loss(self, fake: Sequence[Tensor], real: Sequence[Tensor]) -> Tensor:
        generated, target = pool_features(fake)[_PAIRED_ROWS], pool_features(real)[_PAIRED_ROWS]
        return self.job.options.pairing * self.encoder.cosine_distance(generated, target)


class EncodedLatents(PairedLatents):
    """For `modulated`: every z encodes a real image and its label. See `FittedPrior`."""

    inputs: LabeledImageInputs

    def fit_encoder(self) -> None:
        """Fit the principal components, and the model's prior to the training images' codes."""
        rows, features = self.extract_pooled_features()
        label_indices = self.inputs.label_indices
        # The subset may lack a rare label, which needs a component of its own.
        for index in set(label_indices.tolist()) - set(label_indices[rows].tolist()):
            batch = self.job.read((label_indices == index).nonzero()[:8, 0], "image")
            rare_features = pool_features(self.inputs.features.sample_views(batch)[1])
            rows, features = torch.cat([rows, batch["row"]]), torch.cat([features, rare_features])
        self.encoder.fit(features)
        prior = self.job.model.prior
        assert isinstance(prior, FittedPrior)
        if self.job.fine_tuning:
            self._align_encoder(self.job.model)
        rng = torch.Generator().manual_seed(self.job.options.seed)
        prior.mixture.fit(self.encoder(features), label_indices[rows].to(features.device), rng)

    def _align_encoder(self, model: EGan) -> None:
        """Rotate the new components to those that the `--init` generator was trained with.

        This solves the orthogonal Procrustes problem between z and the code of its image.
        """
        correlation = torch.zeros(self.size, self.size)
        for _ in range(_ALIGNMENT_BATCH_COUNT):
            z = model.sample_latents(_ALIGNMENT_BATCH_SIZE)
            codes = self.encoder(pool_features(self.inputs.features.extract_features(model(z))))
            correlation += (codes.T @ z[:, : self.size]).cpu()
        left, _, right = torch.linalg.svd(correlation)
        self.encoder.components = self.encoder.components @ (left @ right).to(model.device)

    def sample_latents(self, real: RealBatch) -> Tensor:
        *feature_maps, label_embeddings = real.inputs
        codes = self.encoder(pool_features(feature_maps))
        unpaired = torch.randn(len(codes), UNPAIRED_SIZE, device=codes.device)
        return torch.cat([codes, unpaired, label_embeddings], 1)

    def compute_pairing_loss(self, fake: Sequence[Tensor], real: Sequence[Tensor]) -> Tensor:
        options, fake, real = self.job.options, fake[:-1], real[:-1]
        pooled_distance = self.encoder.cosine_distance(pool_features(fake), pool_features(real))
        map_distance = compute_feature_map_distance(fake, real)
        return options.pairing * pooled_distance + options.feature_weight * map_distance
