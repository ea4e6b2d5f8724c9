"""Reading what commands wrote, and starting commands in processes of their own."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from safetensors.torch import load_file

from gentk.api.run_config import parse_request, resolve_new_config
from gentk.events import StageProgress
from gentk.runs.metadata import TrainingPosition
from gentk.runtime.device import Runtime
from gentk.training import Step, TrainJob
from gentk.training.distributed import DistributedContext

SUPPORT = Path(__file__).parent


def read_json_lines(path):
    return [json.loads(line) for line in Path(path).read_text("utf-8").splitlines()]


def read_pixels(path):
    return np.asarray(Image.open(path))


def read_result_images(directory):
    """Each result's image, in order."""
    return [
        read_pixels(directory / row["file_name"])
        for row in read_json_lines(directory / "metadata.jsonl")
    ]


def list_differing_tensors(first, second):
    """The names of the tensors that two safetensors files do not hold bit for bit alike."""
    a, b = load_file(first), load_file(second)
    assert a
    return sorted(a.keys() ^ b.keys()) + [k for k in a if k in b and not torch.equal(a[k], b[k])]


def run_python(*arguments, **environment):
    return subprocess.run(
        [sys.executable, *map(str, arguments)],
        env=os.environ | {"PYTHONPATH": str(SUPPORT)} | environment,
        capture_output=True,
        text=True,
        errors="replace",
        timeout=300,
        check=False,
    )


def start_command(*arguments):
    """The command in a process of its own, still running."""
    return subprocess.Popen(
        [sys.executable, "-m", "gentk", *map(str, arguments)],
        env=os.environ | {"PYTHONPATH": str(SUPPORT)},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def call_at_step(stage, step, action):
    """For `event_handlers`."""

    def handle_event(event):
        if isinstance(event, StageProgress) and (event.stage, event.step) == (stage, step):
            action()

    return handle_event


def run_torchrun(commands):
    """Run two processes on loopback. `commands` maps a working directory to gentk's arguments."""
    launch = ["--nproc-per-node=2", "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
    loopback = {"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else {}
    script = [SUPPORT / "replica.py", json.dumps({k: [*map(str, v)] for k, v in commands.items()})]
    return run_python(
        "-m", "torch.distributed.run", *launch, "--local-addr=127.0.0.1", *script, **loopback
    )


def build_step(rows=None, batch_size=4, index=0, progress=0.5):
    """A step of one fp32 process, for calling a plugin's step function directly."""
    position, runtime = (
        TrainingPosition(step=index, progress=progress),
        Runtime(torch.device("cpu"), False),
    )
    return Step(rows, batch_size, 0, position, runtime, DistributedContext(), torch.zeros(()))


def build_train_job(model, **settings):
    """What `gentk_train` is given for these flags, in fp32."""
    request = parse_request(model, settings)
    config, hooks = resolve_new_config(request), request.plugin.hook
    options = config.options
    data, held_out = config.source.partition(
        columns=config.columns, size=options.size, fit=options.fit
    )
    assets = hooks.gentk_assets(options=options, data=data) or {}
    runtime = Runtime(torch.device("cpu"), False)
    torch.manual_seed(0)
    network = runtime.place_module(hooks.gentk_build(options=options, assets=assets, bases={}))
    return TrainJob(network, options, assets, data, held_out, False, runtime, lambda event: None)


def write_images(directory, count, size=(40, 40), seed=0):
    """Smooth random images."""
    Path(directory).mkdir(parents=True, exist_ok=True)
    for index, cells in enumerate(np.random.default_rng(seed).integers(0, 256, (count, 5, 5, 3))):
        Image.fromarray(cells.astype(np.uint8)).resize(size).save(f"{directory}/{index}.png")
    return directory
