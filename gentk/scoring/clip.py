"""The CLIP score: the agreement between images and their captions."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from gentk.errors import DownloadError
from gentk.metrics.extractor import Extractor
from gentk.nn import TEXT_ENCODERS
from gentk.nn.backbones import load_transformer
from gentk.nn.vision_transformer import CLIP
from gentk.runtime.device import Runtime
from gentk.scoring.results import Measure, Score, Unscored

_IMAGE_SIZE = 224


def score_text_alignment(
    batches: Iterable[Tensor], captions: Sequence[str], device: torch.device
) -> Measure:
    """Return `clip_score`, the mean of 100 · max(cos, 0), for one caption per image.

    `batches` (B, 3, H, W) are in [0, 1]. The baseline pairs every image with every caption.
    """
    try:
        text_encoder, runtime = TEXT_ENCODERS["clip"](), Runtime(device, bf16=False)
        network = runtime.place_module(load_transformer(CLIP, _IMAGE_SIZE))
    except DownloadError as error:
        return Unscored("clip_score", str(error))
    class_tokens = Extractor(CLIP, network, _IMAGE_SIZE, runtime).extract_features(batches)
    texts = text_encoder.embed_texts(captions)
    with torch.autocast("cpu", enabled=False):
        images = functional.normalize(class_tokens @ network.get_buffer("projection").cpu())
        value = 100 * float((images * texts).sum(1).clamp(min=0).mean())
        total = sum(float((block @ texts.T).clamp(min=0).sum()) for block in images.split(1024))
    baseline, protocol = 100 * total / len(images) ** 2, {"clip": CLIP}
    return Score("clip_score", value, "higher", baseline, "a random image's caption", protocol)
