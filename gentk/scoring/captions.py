"""Accuracy and diversity metrics of generated captions, with their baseline."""

import math
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean
from typing import Literal

from gentk.errors import DownloadError
from gentk.metrics import text
from gentk.metrics.meteor import compute_meteor
from gentk.scoring.results import Measure, Score, Unscored

#: The metrics that `score_captions` yields.
CAPTION_METRICS = ("cider", "bleu4", "vocabulary", "div1", "div2", "mbleu4")
#: Slower metrics, which are computed only if they are named.
REQUESTED_CAPTION_METRICS = ("rouge_l", "meteor")
_BASELINE_ROW_COUNT = 64
#: Metric name -> its value, or None if it is undefined.
type CaptionScores = dict[str, float | None]


def score_captions(
    captions: Sequence[Sequence[str]],
    references: Sequence[Sequence[str]],
    requested_names: Sequence[str] = (),
) -> Iterator[Measure]:
    """Yield `CAPTION_METRICS` for every image's generated `captions`, against its `references`.

    The diversity metrics need at least two captions per image. `rouge_l` and `meteor` are added if
    they are in `requested_names`.
    """
    scorer = CaptionScorer(tokenize_caption_sets(references))
    sets = tokenize_caption_sets(captions)
    scores = scorer.score_sets(sets)
    baselines = scorer.score_sets(scorer.build_constant_sets(max(map(len, sets))))
    yield from build_caption_scores({name: scores[name] for name in CAPTION_METRICS}, baselines)
    yield from scorer.score_requested(sets, requested_names)


class CaptionScorer:
    """Scores tokenized captions. `novel` is defined only if there are `training_captions`."""

    def __init__(
        self, reference_sets: text.CaptionSets, training_captions: set[text.Caption] | None = None
    ) -> None:
        self.references = text.References(reference_sets)
        self._reference_sets, self._training_captions = reference_sets, training_captions

    def build_constant_sets(self, caption_count: int) -> text.CaptionSets:
        """Return the baseline's answer: one caption, `caption_count` times, for every image."""
        constant = select_constant_caption(self._reference_sets)
        return [[constant] * caption_count] * len(self._reference_sets)

    def score_sets(self, sets: text.CaptionSets) -> CaptionScores:
        """Return the diversity, and CIDEr and BLEU-4 averaged over the indices in the sets."""
        columns = list(zip(*sets, strict=False))  # the shortest set bounds the indices
        return {
            "cider": fmean(map(self.references.cider, columns)),
            "bleu4": fmean(map(self.references.bleu, columns)),
        } | self.score_diversity(sets)

    def score_requested(
        self,
        sets: text.CaptionSets,
        names: Sequence[str],
        protocol: Mapping[str, object] | None = None,
    ) -> Iterator[Measure]:
        """Yield `rouge_l` and `meteor` if they are in `names`, averaged as in `score_sets`."""
        for name in (name for name in REQUESTED_CAPTION_METRICS if name in names):
            columns = [*zip(*self.build_constant_sets(1), strict=True), *zip(*sets, strict=False)]
            try:
                baseline, *values = (
                    compute_meteor(columns, self._reference_sets)
                    if name == "meteor"
                    else map(self.references.rouge_l, columns)
                )
            except DownloadError as error:
                yield Unscored(name, str(error))
            else:
                yield from build_caption_scores({name: fmean(values)}, {name: baseline}, protocol)

    def score_diversity(self, sets: text.CaptionSets) -> CaptionScores:
        novel_fraction, novel_fraction_with_repeats = (
            text.novelty(sets, self._training_captions) if self._training_captions else (None, None)
        )
        has_multiple = max(map(len, sets)) > 1
        return {
            "div1": text.div(sets, 1) if has_multiple else None,
            "div2": text.div(sets, 2) if has_multiple else None,
            "mbleu4": text.mutual_bleu(sets),
            "vocabulary": text.count_distinct_words(sets),
            "novel": novel_fraction,
            "novel_repeats": novel_fraction_with_repeats,
        }


def build_caption_scores(
    scores: CaptionScores,
    baselines: CaptionScores,
    protocol: Mapping[str, object] | None = None,
    variant: str = "",
) -> Iterator[Measure]:
    """Pair `scores` with the `baselines` of `CaptionScorer.build_constant_sets`."""
    protocol = {**(protocol or {}), "tokenizer": "PTB"}
    for name, value in scores.items():
        baseline = baselines[name]
        better: Literal["higher", "lower"] = "lower" if name == "mbleu4" else "higher"
        if value is not None and baseline is not None:
            baseline_name = "one caption for every image"
            yield Score(name, value, better, baseline, baseline_name, protocol, variant=variant)
        elif name == "novel":
            yield Unscored(name, "the training captions have moved or changed")
        else:
            yield Unscored(name, "no image has two captions", variant=variant)


def tokenize_caption_sets(sets: Sequence[Sequence[str]]) -> list[list[text.Caption]]:
    """Tokenize every image's captions as COCO's scorer does."""
    return [[text.tokenize_for_scoring(caption) for caption in captions] for captions in sets]


def select_constant_caption(references: text.CaptionSets) -> text.Caption:
    """Return the first caption of a row with the best CIDEr as the answer to a sample of rows."""
    rows = references[:: math.ceil(len(references) / _BASELINE_ROW_COUNT)]
    scorer = text.References(rows)
    return max((row[0] for row in rows), key=lambda caption: scorer.cider([caption] * len(rows)))
