"""The one training loop, and what a plugin uses to describe its part in it."""

from gentk.runtime.batches import Batch, flip_horizontally, to_device
from gentk.training.ema import WeightAverage, update_bn_stats
from gentk.training.feature_cache import RealFeatures
from gentk.training.job import TrainJob
from gentk.training.plan import Plan, Stage, Task, adam
from gentk.training.schedules import anneal_cosine, build_linear_schedule, warm_then_decay
from gentk.training.step import Step

__all__ = [
    "Batch",
    "Plan",
    "RealFeatures",
    "Stage",
    "Step",
    "Task",
    "TrainJob",
    "WeightAverage",
    "adam",
    "anneal_cosine",
    "build_linear_schedule",
    "flip_horizontally",
    "to_device",
    "update_bn_stats",
    "warm_then_decay",
]
