"""Training previews and word-attention maps."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from gentk.report import Tile
from gentk.training import TrainJob
from gentk_rifegan.model import RiFeGan
from gentk_rifegan.options import Options


@dataclass(frozen=True)
class WordRanking:
    """One caption's words at one stage, by summed attention. Both indices start at 1."""

    stage: int
    caption: int
    words: list[str]
    scores: list[float]  # relative to the first
    attention: Tensor  # (len(words), g, g)

    def format_line(self) -> str:
        return f"  stage {self.stage}, caption {self.caption}: {'  '.join(self._format_labels())}"

    def render_tiles(self, image: Tensor) -> list[Tile]:
        maps = functional.interpolate(self.attention[:, None], image.shape[-1], mode="bilinear")
        highlighted = image * (0.15 + 0.85 * maps / maps.amax((2, 3), True).clamp(min=1e-12))
        title = Tile(image, f"stage {self.stage}, caption {self.caption}")
        return [title, *map(Tile, highlighted, self._format_labels())]

    def _format_labels(self) -> list[str]:
        return [f"{word} {score:.3f}" for word, score in zip(self.words, self.scores, strict=True)]


def rank_words(
    captions: Sequence[Sequence[str]], attention: Sequence[Tensor], max_count: int
) -> list[WordRanking]:
    """Rank the words of N `captions` by each stage's `attention` (N, T, g, g)."""
    rankings = []
    for stage_index, caption_index in itertools.product(
        range(len(attention)), range(len(captions))
    ):
        words = captions[caption_index]
        maps = attention[stage_index][caption_index, : len(words)].float()
        sums, indices = maps.sum((1, 2)).topk(min(max_count, len(words)))
        rankings.append(
            WordRanking(
                stage=stage_index + 1,
                caption=caption_index + 1,
                words=[words[index] for index in indices.tolist()],
                scores=[round(score, 3) for score in (sums / sums[:1]).tolist()],
                attention=maps[indices],
            )
        )
    return rankings


def render_preview(job: TrainJob[RiFeGan, Options]) -> list[list[Tile]]:
    captions = [row[0] for row in job.examples(16)["captions"]]
    rngs = [torch.Generator().manual_seed(index) for index in range(len(captions))]
    prompts = job.model.vocabulary.encode_captions(captions).split(1)
    tiles = list(map(Tile, job.model.generate_images(prompts, rngs).images[-1], captions))
    return [tiles[start : start + 8] for start in range(0, len(tiles), 8)]
