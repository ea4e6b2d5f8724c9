"""Random views of the training images, and the frozen backbone's feature maps."""

import torch
from torch import Tensor
from torch.nn import functional

from gentk.nn import FrozenFeatures, critic_backbone, suggest_no_backbone
from gentk.training import Batch, RealFeatures, TrainJob
from gentk_rifegan.discriminators import DiscriminatorInput
from gentk_rifegan.model import RiFeGan
from gentk_rifegan.options import Options

_CROP_SCALE = 304 / 256  # AttnGAN's


class ImageViews:
    def __init__(self, job: TrainJob[RiFeGan, Options]) -> None:
        options, backbone = job.options, _load_backbone(job.options)
        self._backbone = backbone and job.place(backbone)
        self._crops = options.random_crop
        # RealFeatures calibrates the backbone that it receives, which the paper does not.
        is_calibrated = options.critic == "heads" or options.always_calibrate
        self._uses_cached_maps = is_calibrated and not self._crops
        self._views = RealFeatures(
            job,
            self._backbone if is_calibrated else None,
            flip=options.flip,
            jitter=options.augment,
        )
        #: One image's feature maps, for their shapes.
        self.example_maps = self._views.example
        if not is_calibrated:
            with torch.no_grad():
                self.example_maps = self.extract_features(self.example_maps[0])

    def extract_features(self, images: Tensor) -> list[Tensor]:
        """Return the feature maps of `images` in [0, 1]: the pixels, without a backbone."""
        return self._backbone(images) if self._backbone else [images]

    @torch.no_grad()
    def sample_real(self, batch: Batch, *, with_features: bool = True) -> DiscriminatorInput:
        images, feature_maps = self._views.sample_views(
            batch, with_features=with_features and self._uses_cached_maps
        )
        if not self._uses_cached_maps:
            images = crop_randomly(images) if self._crops else images
            feature_maps = self.extract_features(images) if with_features else []
        return DiscriminatorInput([images], feature_maps)


def crop_randomly(images: Tensor) -> Tensor:
    """Enlarge square `images` by 304 / 256, and crop each to its size at a random offset."""
    size = images.shape[-1]
    enlarged = functional.interpolate(images, round(size * _CROP_SCALE), mode="bilinear")
    offsets = torch.randint(enlarged.shape[-1] - size + 1, (len(images), 2)).tolist()
    crops = [
        image[:, top : top + size, left : left + size]
        for image, (top, left) in zip(enlarged, offsets, strict=True)
    ]
    return torch.stack(crops).contiguous(memory_format=torch.channels_last)


def _load_backbone(options: Options) -> FrozenFeatures | None:
    if options.backbone == "resnet18":
        # The layout generator's budget goes to steps, so 128 px is not enlarged to 192.
        return critic_backbone(options.size, 1.0 if options.generator == "layout" else 1.5)
    if options.backbone == "inception":
        with suggest_no_backbone():
            return FrozenFeatures("inception_v3.tv_in1k", (3, 4), 299)
    return None
