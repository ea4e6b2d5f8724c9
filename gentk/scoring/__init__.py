"""The job that `gentk_eval` receives, and the results that it yields."""

from gentk.scoring.baselines import merge_baselines, select_strongest_baseline
from gentk.scoring.captions import (
    CAPTION_METRICS,
    CaptionScorer,
    build_caption_scores,
    score_captions,
    tokenize_caption_sets,
)
from gentk.scoring.images import IMAGE_METRICS
from gentk.scoring.job import EvalJob
from gentk.scoring.memorization import score_memorization
from gentk.scoring.results import Measure, Score, Table, Unscored

__all__ = [
    "CAPTION_METRICS",
    "IMAGE_METRICS",
    "CaptionScorer",
    "EvalJob",
    "Measure",
    "Score",
    "Table",
    "Unscored",
    "build_caption_scores",
    "merge_baselines",
    "score_captions",
    "score_memorization",
    "select_strongest_baseline",
    "tokenize_caption_sets",
]
