"""AttnGAN's deep attentional multimodal similarity model (DAMSM), for several captions."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from gentk.nn import full_precision
from gentk_rifegan.encoders import ImageFeatures, TextFeatures

_GAMMA_1, _GAMMA_2, _GAMMA_3 = 4, 5, 10


def compute_damsm_loss(
    images: ImageFeatures, text: TextFeatures, class_ids: Tensor, word_sharpness: float
) -> Tensor:
    """Return four cross-entropies per caption: word and sentence logits, in both directions.

    Empty caption slots, and other images with the same `class_ids` (B,), are not negatives.
    """
    targets = torch.arange(len(class_ids), device=class_ids.device)
    is_off_diagonal = targets[:, None] != targets
    is_same_class = class_ids[:, None] == class_ids
    total = images.regions.new_zeros((), dtype=torch.float32)
    for slot, is_filled in enumerate(text.caption_mask.T):
        word_scores = _compute_word_scores(text.words[:, slot], text.mask[:, slot], images.regions)
        word_logits = word_sharpness * word_scores
        sentences = functional.normalize(text.sentences[:, slot].float())
        global_vectors = functional.normalize(images.global_vectors.float())
        sentence_logits = _GAMMA_3 * full_precision(torch.mm)(sentences, global_vectors.T)
        is_excluded = is_off_diagonal & (is_same_class | ~(is_filled[:, None] & is_filled))
        for logits in (word_logits, word_logits.T, sentence_logits, sentence_logits.T):
            losses = functional.cross_entropy(
                logits.masked_fill(is_excluded, -math.inf), targets, reduction="none"
            )
            total = total + losses.masked_fill(~is_filled, 0).sum()
    return total / text.caption_mask.sum()


def _compute_word_scores(words: Tensor, mask: Tensor, regions: Tensor) -> Tensor:
    """Return log Σₖ exp(γ₂ cos(uₖ, wₖ)) (captions, images); uₖ is word k's mean of the regions.

    uₖ is never formed: uₖ·wₖ comes from the scores, and ‖uₖ‖ from the regions' Gram matrix.
    """
    (image_count, region_count, _), (caption_count, length, _) = regions.shape, words.shape
    scores = (regions.flatten(0, 1) @ words.flatten(0, 1).T).float()
    scores = scores.view(image_count, region_count, caption_count, length)
    word_attention = scores.masked_fill(~mask, -1e4).softmax(3)
    region_attention = (_GAMMA_1 * word_attention).softmax(1)
    flat = region_attention.flatten(2)
    squared_norms = (((regions @ regions.mT) @ flat) * flat).sum(1)
    squared_norms = squared_norms.view(image_count, caption_count, length)
    norms = (squared_norms * words.square().sum(2)).clamp(min=1e-12).sqrt()
    cosines = (region_attention * scores).sum(1) / norms
    return torch.logsumexp((_GAMMA_2 * cosines).masked_fill(~mask, -30), 2).T
