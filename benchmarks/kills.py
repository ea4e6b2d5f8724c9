"""Kills a run at random moments, and compares its final state with an uninterrupted run's.

Usage: python benchmarks/kills.py [KILLS] [MODEL and flags of `gentk train`]
"""

import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import gentk
from gentk.runs import serialization
from gentk.runs.directory import RunDirectory

kill_count = int(sys.argv[1]) if sys.argv[1:] else 50
flags = sys.argv[2:] or ["egan", "--data", "builtin:ring8", "--steps", "1000"]
command = [sys.executable, "-m", "gentk", "train", *flags, "--device", "cpu", "--out"]
rng = random.Random(0)

with tempfile.TemporaryDirectory() as directory:
    reference, interrupted = (
        RunDirectory(Path(directory, "reference")),
        RunDirectory(Path(directory, "interrupted")),
    )
    subprocess.run([*command, reference.path], check=True, capture_output=True)
    for index in range(kill_count):
        resume_flags = ["--resume"] * interrupted.exists()
        trainer = subprocess.Popen(
            [*command, interrupted.path, "--checkpoint-every", "1", *resume_flags],
            stderr=subprocess.PIPE,
        )
        # Saving at every step puts most of the moments after this line inside a write.
        if not any(line.startswith(b"Data:") for line in trainer.stderr):
            sys.exit("The run ended before its last kill. Give it more --steps.")
        time.sleep(rng.uniform(0, 0.6))
        trainer.kill()
        trainer.communicate()
        if interrupted.model.exists():
            gentk.load(interrupted.path)
        position = serialization.load_file(interrupted.checkpoint)[1].position
        print(f"kill {index + 1}: the checkpoint is at step {position.total_steps}")
    subprocess.run([*command, interrupted.path, "--resume"], check=True, capture_output=True)

    expected, actual = (
        serialization.load_file(run.checkpoint)[0] for run in (reference, interrupted)
    )
    differing = [name for name in expected if not expected[name].equal(actual[name])]
    logs = [
        [line | {"seconds": 0} for line in run.read_log_lines()] for run in (reference, interrupted)
    ]
    print(f"{len(differing)} of {len(expected)} tensors differ; equal logs: {logs[0] == logs[1]}")
    sys.exit(bool(differing) or logs[0] != logs[1])
