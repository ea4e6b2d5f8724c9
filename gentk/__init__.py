"""gentk: train, sample and evaluate generative models. The API is imported on first use."""

import importlib
from typing import TYPE_CHECKING

from gentk.errors import GentkError

if TYPE_CHECKING:
    from gentk.api.benchmarking import Benchmark, bench
    from gentk.api.evaluation import Evaluation
    from gentk.api.loading import load
    from gentk.api.model import Model
    from gentk.api.reporting import format_table, write_report
    from gentk.api.scoring import score
    from gentk.api.snapshots import SnapshotComparison, evaluate_snapshots
    from gentk.api.sweeping import Sweep, sweep
    from gentk.api.training import Run, train
    from gentk.sampling.samples import Sample, Samples

__all__ = [
    "Benchmark",
    "Evaluation",
    "GentkError",
    "Model",
    "Run",
    "Sample",
    "Samples",
    "SnapshotComparison",
    "Sweep",
    "bench",
    "evaluate_snapshots",
    "format_table",
    "load",
    "score",
    "sweep",
    "train",
    "write_report",
]
_MODULES = {
    "Benchmark": "gentk.api.benchmarking",
    "Evaluation": "gentk.api.evaluation",
    "Model": "gentk.api.model",
    "Run": "gentk.api.training",
    "Sample": "gentk.sampling.samples",
    "Samples": "gentk.sampling.samples",
    "SnapshotComparison": "gentk.api.snapshots",
    "Sweep": "gentk.api.sweeping",
    "bench": "gentk.api.benchmarking",
    "evaluate_snapshots": "gentk.api.snapshots",
    "format_table": "gentk.api.reporting",
    "load": "gentk.api.loading",
    "score": "gentk.api.scoring",
    "sweep": "gentk.api.sweeping",
    "train": "gentk.api.training",
    "write_report": "gentk.api.reporting",
}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module 'gentk' has no attribute '{name}'")
    return getattr(importlib.import_module(_MODULES[name]), name)
