"""The diversity among samples of one prompt, measured on grayscale images to discount tint."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn import functional

from gentk.plugin import NoOptions
from gentk.scoring import EvalJob, Measure, Score, Unscored
from gentk_rifegan.caption_reader import CaptionReader
from gentk_rifegan.model import RiFeGan

type Job = EvalJob[RiFeGan, NoOptions]
_MAX_PROMPT_COUNT, _SAMPLES_PER_PROMPT, _MAX_REAL_COUNT = 32, 4, 64


def score_diversity(job: Job, reader: CaptionReader) -> Iterator[Measure]:
    """Yield the mean cosine distance within a prompt, and between any two real images."""
    real = _extract_features(job, job.read_column("image", _MAX_REAL_COUNT))
    if real is None:
        yield Unscored("diversity", "it needs DINOv2, which could not be downloaded")
        return
    captions, model, groups = job.data.values("captions"), job.model, []
    for row in range(0, len(captions), math.ceil(len(captions) / _MAX_PROMPT_COUNT)):
        prompt = reader.encode_prompt(captions[row][:1], model.default_caption_count)
        rngs = [job.rng("diversity", row, index) for index in range(_SAMPLES_PER_PROMPT)]
        groups.append(model.generate_images([prompt.enriched_tokens] * len(rngs), rngs).images[-1])
    generated = _extract_features(job, torch.cat(groups))
    assert generated is not None
    prompt_ids = torch.arange(len(groups)).repeat_interleave(_SAMPLES_PER_PROMPT)
    protocol = {"diversity_prompts": len(groups), "samples_per_prompt": _SAMPLES_PER_PROMPT}
    value = compute_mean_distance(generated, prompt_ids)
    yield Score("diversity", value, "higher", 0.0, "identical samples", protocol)
    if len(real) > 1:
        value = compute_mean_distance(real, torch.zeros(len(real)))
        yield Score("diversity", value, "higher", 0.0, "identical samples", variant="real")


def compute_mean_distance(features: Tensor, group_ids: Tensor) -> float:
    """Return the mean cosine distance between distinct rows of `features` (N, D) in one group."""
    vectors = functional.normalize(features)
    is_pair = (group_ids[:, None] == group_ids).fill_diagonal_(False)
    return float((1 - vectors @ vectors.T)[is_pair].mean())


def _extract_features(job: Job, images: Tensor) -> Tensor | None:
    return job.extract_features(images.mean(1, keepdim=True).expand_as(images))
