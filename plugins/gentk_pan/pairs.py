"""The training pairs of each task."""

import math

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from gentk.data import Rows
from gentk.nn import suppress_flips
from gentk.training import Batch, TrainJob, flip_horizontally, to_device
from gentk_pan.crops import PairedCropSampler
from gentk_pan.degradations import degrade_images, mask_holes, sample_holes
from gentk_pan.model import Pan
from gentk_pan.options import RESTORATION, WEATHER, Options

_CLEAN_PROBABILITY = 0.12  # so that T learns to leave a clean image unchanged
_MAX_BANK_PIXELS, _MAX_DECODED_PIXELS = 2**27, 2**31
_ZOOM = 286 / 256


class PairLoader:
    def __init__(self, job: TrainJob[Pan, Options]) -> None:
        self.options, self.device = job.options, job.model.mean_target.device
        self.target_column = job.data.columns[-1]
        uses_crops, is_paired = job.options.task in RESTORATION, "source" in job.data.columns
        self.bank = build_crop_bank(job.data, job.options) if uses_crops and not is_paired else None
        self.crops = PairedCropSampler(job.data, job.options) if uses_crops and is_paired else None
        self.data = job.data
        # A sampled crop does not record its row, so any protected row disables flips of crops.
        has_protected_rows = job.data.get_no_flip_mask([]) is not None
        self.flip = job.options.flip and not (uses_crops and has_protected_rows)

    def load_pair(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Return the augmented sources and targets of `batch`, in [0, 1]."""
        options, count = self.options, len(batch["row"])
        images = {"target": batch[self.target_column]} | (
            {"source": batch["source"]} if "source" in batch else {}
        )
        if self.bank is not None:
            crops = self.bank[torch.randint(len(self.bank), (count,))]
            images["target"] = to_device(crops, self.device).permute(0, 3, 1, 2) / 255
        if self.crops:
            crops = to_device(self.crops.sample_crops(count), self.device).permute(0, 3, 1, 2)
            images = {"source": crops[:, :3] / 255, "target": crops[:, 3:] / 255}
        if self.flip:
            random_values = torch.rand(count, device=self.device)
            images = flip_horizontally(
                images, suppress_flips(self.data, batch["row"], random_values)
            )
        if options.jitter != "none":
            offsets = torch.rand(count, 2)
            images = {name: self._jitter_images(tensor, offsets) for name, tensor in images.items()}
        target = images["target"]
        if "source" in images:
            return images["source"], target
        if options.task == "inpaint" and options.generator != "bottleneck":
            return mask_holes(
                target, to_device(sample_holes(count, options.size), self.device)
            ), target
        source = degrade_images(target, options.task)
        if options.task in WEATHER:
            source = torch.where(
                torch.rand_like(source[:, :1, :1, :1]) < _CLEAN_PROBABILITY, target, source
            )
        return source, target

    def _jitter_images(self, images: Tensor, offsets: Tensor) -> Tensor:
        size = self.options.size
        if self.options.jitter == "zoom":
            larger = functional.interpolate(images, round(size * _ZOOM), mode="bicubic").clamp(0, 1)
        else:
            larger = functional.pad(images, [size // 16] * 4, "reflect")
        starts = (offsets * (larger.shape[-1] - size + 1)).long().tolist()
        crops = [
            image[:, y : y + size, x : x + size]
            for image, (y, x) in zip(larger, starts, strict=True)
        ]
        return torch.stack(crops).contiguous(memory_format=torch.channels_last)


def build_crop_bank(rows: Rows, options: Options) -> Tensor:
    """Return uint8 crops (N, S, S, 3). Half are unscaled; the rest span up to an entire image.

    They depend only on the data and the seed, so a resumed run rebuilds them.
    """
    size, rng = options.size, np.random.default_rng(options.seed)
    areas = np.array([math.prod(rows.get_crop(row).size) for row in range(len(rows))])
    max_crop_count = _MAX_BANK_PIXELS // size**2
    indices = rng.permutation(len(rows))[:max_crop_count]
    indices = np.sort(
        indices[: max(1, int((areas[indices].cumsum() <= _MAX_DECODED_PIXELS).sum()))]
    )
    counts = np.clip(2 * areas[indices] // size**2, 1, max_crop_count // len(indices))
    bank, bank_indices = (
        np.empty((counts.sum(), size, size, 3), np.uint8),
        iter(range(counts.sum())),
    )
    for pixels, count in zip(rows.originals(rows.columns[-1], indices), counts, strict=True):
        image = Image.fromarray(pixels)
        min_length = min(image.size)
        for zoom, x, y in rng.random((count, 3)):
            crop_size = min(min_length, round(size * (min_length / size) ** max(0, 2 * zoom - 1)))
            left, top = (
                int(x * (image.width - crop_size + 1)),
                int(y * (image.height - crop_size + 1)),
            )
            box = (left, top, left + crop_size, top + crop_size)
            crop = image.resize((size, size), Image.Resampling.BICUBIC, box, 2)
            bank[next(bank_indices)] = np.asarray(crop)
    return torch.from_numpy(bank)
