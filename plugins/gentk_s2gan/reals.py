"""The training rows, with their normals."""

from dataclasses import dataclass

import torch
from torch import Tensor

from gentk.nn import FrozenFeatures, suppress_flips
from gentk.training import Batch, RealFeatures, TrainJob, flip_horizontally, to_device
from gentk_s2gan.model import S2Gan
from gentk_s2gan.networks import get_structure_size
from gentk_s2gan.normals import fill_invalid_normals, read_normals, resize_normals
from gentk_s2gan.options import Options

_MAX_CACHE_BYTES = 2**30


@dataclass(frozen=True)
class RealBatch:
    images: Tensor
    #: Zero where invalid; None for `dcgan`.
    normals: Tensor | None
    #: The backbone's feature maps of the augmented images.
    feature_maps: list[Tensor]

    def get_structure_target(self, options: Options) -> Tensor:
        """Return the normals, filled, at the structure generator's resolution."""
        assert self.normals is not None
        return resize_normals(fill_invalid_normals(self.normals), get_structure_size(options))


class RealBatchLoader:
    """Normals from depth are cached in memory if they fit in 1 GiB."""

    def __init__(self, job: TrainJob[S2Gan, Options], backbone: FrozenFeatures | None) -> None:
        self.job, options, self._cached_normals = job, job.options, None
        self.columns = job.data.array_columns[: 1 if options.method == "dcgan" else 2]
        self.features = (
            RealFeatures(job, backbone, flip=options.flip, jitter=True) if backbone else None
        )
        if "depth" in self.columns and 6 * options.size**2 * len(job.data) <= _MAX_CACHE_BYTES:
            self._cached_normals = torch.cat(
                [self._read_normals(batch).half() for batch in job.batches(16, "depth")]
            )

    def load_batch(self, batch: Batch, *, with_features: bool = True) -> RealBatch:
        """Flip each row of `batch` at random, which negates the x of its normals."""
        random_values = suppress_flips(self.job.data, batch["row"], torch.rand(len(batch["row"])))
        is_flipped = (random_values < 0.5) & self.job.options.flip
        columns = {"image": batch["image"]} | (
            {"normals": self._read_normals(batch)} if self.columns[1:] else {}
        )
        columns = flip_horizontally(
            columns, to_device((~is_flipped).float(), batch["image"].device)
        )
        feature_maps = (
            self.features.sample_views(batch, flipped=is_flipped)[1]
            if self.features and with_features
            else []
        )
        return RealBatch(columns["image"], columns.get("normals"), feature_maps)

    def _read_normals(self, batch: Batch) -> Tensor:
        if self._cached_normals is not None:
            return self._cached_normals[
                to_device(batch["row"], self._cached_normals.device)
            ].float()
        crops = [self.job.data.get_crop(row) for row in batch["row"].tolist()]
        return read_normals(batch, crops, self.job.options.fov, self.job.options.smoothing)
