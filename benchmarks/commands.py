"""Times every command and API call, small and large: python benchmarks/commands.py [MODEL...]

The inputs are JPEGs made here from a seed that no default has seen. The models take 20 steps of
`fast`, which is enough for all but training to cost what it does after a full run. Caches start
empty, but for the pretrained networks.
"""

import contextlib
import json
import os
import sys
import tempfile
import time
from pathlib import Path

import psutil
from PIL import Image

import gentk
from gentk.data import open_source
from gentk.registry.discovery import get_registry

GENTK = (sys.executable, "-m", "gentk")
LARGE, SEED = 1000, 8191
#: Flags for training on the images; or other data, where a model needs more than they offer.
TRAINING = {
    "pan": "--data images --task edges",
    "tdgan": "--preset fast",
    "s2gan": "--preset fast",
}
READS_INPUTS = ("capgan", "pan", "tdgan")


def time_command(line, program=GENTK):
    start_time, peak_memory = time.perf_counter(), 0
    with tempfile.TemporaryFile() as output:
        process = psutil.Popen([*program, *line.split()], stdout=output, stderr=output)
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                peak_memory = max(peak_memory, process.memory_info().rss)
            time.sleep(0.01)
        if process.returncode:
            output.seek(0)
            sys.exit(f"{line}: {output.read().decode()}")
    print(
        f"{time.perf_counter() - start_time:7.2f} s {peak_memory / 1e9:5.2f} GB  {line}", flush=True
    )


def time_call(label, function, *arguments, **settings):
    start_time = time.perf_counter()
    result = function(*arguments, **settings)
    print(f"{time.perf_counter() - start_time:7.2f} s           {label}", flush=True)
    return result


def write_images(directory, count):
    source = open_source(f"builtin:portraits,rows={count},seed={SEED}")
    rows = source.load("train", columns=["image", "captions"], size=128, fit="crop")
    directory.mkdir()
    with (directory / "metadata.jsonl").open("w") as metadata:
        for row, captions in enumerate(rows.values("captions")):
            image = Image.fromarray(rows.read("image", [row])[0])
            image.resize((500, 375)).save(directory / f"{row}.jpg")
            print(json.dumps({"file_name": f"{row}.jpg", "captions": captions}), file=metadata)


def time_model(name):
    time_command(f"train {name} {TRAINING.get(name, '--data images')} --steps 20 --out {name}")
    bulk_flags = "--input images" if name in READS_INPUTS else f"-n {LARGE}"
    for flags in ("", bulk_flags):
        time_command(f"sample {name} --run {name} {flags}")
    time_command(f"eval {name} --run {name}")
    time_command(f"export {name} {name}-shared")
    model = time_call(f"gentk.load({name!r})", gentk.load, name)
    model.sample()  # loads any backbone
    time_call("model.sample()", model.sample)
    settings = {"input": "images"} if name in READS_INPUTS else {"n": LARGE}
    time_call(f"model.sample(**{settings})", model.sample, **settings)
    time_call("model.evaluate(n=50)", model.evaluate, n=50)
    time_call("model.export(...)", model.export, f"{name}-exported")
    if name == "egan":
        time_command(f"sample {name} --run {name} -n {10 * LARGE}")
        time_call("gentk.train('egan', steps=20)", gentk.train, name, data="few", steps=20)
        time_command(f"bench {name}")
        time_call("gentk.bench('egan')", gentk.bench, name)


def time_all(names):
    write_images(Path("images"), LARGE)
    write_images(Path("few"), 20)
    for _ in range(2):
        time_command("-c __import__('torch')", [sys.executable])
    for line in ("--help", "list", "train --help", "train slate --help", "train slate --dry-run"):
        time_command(line)
    for directory in ("few", "images"):
        time_command(f"data inspect {directory}")
        time_command(f"data convert {directory} {directory}-converted --size 64")
    time_command("plugin new timed")
    for name in names:
        time_model(name)
    for line in ("list --runs", f"report {names[0]}", f"report {' '.join(names)} --out all.html"):
        time_command(line)
    time_call("gentk.write_report(...)", gentk.write_report, *names)
    time_command(f"plugin check {names[0]}")


with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
    os.environ["GENTK_CACHE"] = str(Path(scratch, "cache"))
    time_all(sys.argv[1:] or list(get_registry().models))
