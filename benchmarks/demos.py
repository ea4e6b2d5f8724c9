"""Times every model's demo: python benchmarks/demos.py [FRACTION]

With a fraction below 1, it takes that fraction of the steps, and scales their time up.
"""

import itertools
import json
import subprocess
import sys
import tempfile
import time

import gentk
from gentk.events import StageProgress
from gentk.registry.discovery import get_registry

fraction = float(sys.argv[1]) if sys.argv[1:] else 1.0

for name in get_registry().models:
    dry_run_command = [sys.executable, "-m", "gentk", "train", name, "--dry-run"]
    steps = json.loads(subprocess.check_output(dry_run_command))["options"]["steps"]
    timestamps = []

    def record_time(event, timestamps=timestamps):
        if isinstance(event, StageProgress):
            timestamps.append((time.perf_counter(), event.step))

    start_time = time.perf_counter()
    with tempfile.TemporaryDirectory() as directory:
        gentk.train(name, steps=round(fraction * steps), out=directory, listener=record_time)
    total_seconds = time.perf_counter() - start_time
    pairs = itertools.pairwise(timestamps)
    step_seconds = sum(after - before for (before, _), (after, step) in pairs if step)
    minutes = (total_seconds + step_seconds * (1 / fraction - 1)) / 60
    print(f"{name}: {minutes:.1f} minutes", flush=True)
