"""What a run spends on all but its steps: python benchmarks/overheads.py MODEL [train flags]"""

import collections
import sys
import time

from gentk import cli
from gentk.training.checkpoint import CheckpointWriter
from gentk.training.loop import TrainingLoop
from gentk.training.metrics_logger import MetricsLogger
from gentk.training.step import Step

seconds_by_label = collections.Counter()


def instrument_method(owner, name, label):
    function = getattr(owner, name)

    def call_method(*arguments, **keywords):
        start_time = time.perf_counter()
        try:
            return function(*arguments, **keywords)
        finally:
            seconds_by_label[label] += time.perf_counter() - start_time

    setattr(owner, name, call_method)


instrument_method(TrainingLoop, "run_plan", "run")
instrument_method(Step, "batch", "data")
instrument_method(MetricsLogger, "add", "logging")
instrument_method(TrainingLoop, "_write_preview", "previews")
instrument_method(CheckpointWriter, "capture_state", "checkpoints")
instrument_method(CheckpointWriter, "write_pending", "checkpoints")
try:
    cli.main(["train", *sys.argv[1:]])
finally:
    if run := seconds_by_label.pop("run", 0):
        fractions = ", ".join(
            f"{label} {seconds / run:.2%}" for label, seconds in seconds_by_label.items()
        )
        print(f"{seconds_by_label.total() / run:.2%} of {run:.0f} s: {fractions}")
