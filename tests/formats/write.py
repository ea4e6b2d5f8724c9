"""Store tiny runs of each model in the current format: python tests/formats/write.py

Run it once per format, at the commit that is released. A released format's files never change.
"""

import contextlib
import shutil
import signal
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageCms

import gentk
from gentk.events import StageProgress
from gentk.runs import serialization
from gentk.runs.migrations import FORMAT_VERSION

sys.path.insert(0, str(Path(__file__).parents[1] / "support"))
from stub_backbones import install_stubs

OUTPUT_DIRECTORY = Path(__file__).absolute().parent / str(FORMAT_VERSION)
TINY_OPTIONS = {
    "slate": {"width": 8, "slot_size": 8, "vocabulary": 8, "blocks": 1, "num_slots": 3},
    "rifegan": {"width": 4, "text_size": 8, "embedding_size": 4, "matcher_width": 4},
    "capgan": {"width": 4, "embedding_size": 4, "critic_width": 4, "set_size": 1, "set_batch": 2},
    "egan": {"width": 4, "fitness_batch": 4},
    "pan": {"width": 4, "levels": 3},
    "tdgan": {"width": 4, "identity_size": 4, "code_size": 4},
    "s2gan": {"width": 4, "noise_size": 4},
}
PRESET_OPTIONS = {
    ("capgan", "fast"): {"backbone": "resnet18"},
    ("capgan", "paper"): {"backbone": "resnet18", "least_count": 1},
    ("rifegan", "paper"): {"backbone": "resnet18", "noise_size": 4},
    ("egan", "paper"): {"population": 2, "noise_size": 4},
    ("pan", "fast"): {"task": "edges"},
    ("pan", "paper"): {"task": "edges", "levels": 5},
}
SCENES = {"slate": "scenes", "pan": "textures", "tdgan": "turntable"}
#: The last stage with gradients. A run stopped there has state in every optimizer.
LAST_STAGES = {
    "slate": "slots",
    "rifegan": "gan",
    "capgan": "adversarial",
    "egan": "gan",
    "pan": "pan",
    "tdgan": "tdgan",
    "s2gan": "joint",
}
#: Source name -> the model trained on it. Each source exercises one part of the row selection.
FILE_SOURCES = {
    "photos": "egan",
    "photos.zip": "egan",
    "profiled": "egan",
    "repeats": "egan",
    "captioned": "capgan",
}
PERIOD = 61


def write_sources():
    generator = np.random.default_rng(0)

    def write_image(path, **settings):
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        cells = generator.integers(0, 256, (4, 4, 3), np.uint8)
        Image.fromarray(cells).resize((48, 32), Image.Resampling.NEAREST).save(path, **settings)

    # Exchanging two primaries gives a valid profile that is far from sRGB.
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    profile = profile.replace(b"rXYZ", b"temp").replace(b"gXYZ", b"rXYZ").replace(b"temp", b"gXYZ")
    captions = [
        "一个蓝色圆形",
        "a t-shirt that isn't red at 3:30",
        " ".join(["long"] * 22) + " left",
    ]
    for index in range(30):
        write_image(f"photos/{index}.png")
    for index in range(12):
        write_image(f"profiled/{index}.png", icc_profile=profile)
        write_image(f"repeats/{'train' if index < 8 else 'test'}/{index}.png")
        write_image(f"captioned/{index}.png")
        Path(f"captioned/{index}.txt").write_text(captions[index % 3], encoding="utf-8")
    shutil.copy("repeats/train/0.png", "repeats/test/copy.png")
    shutil.make_archive("photos", "zip", ".", "photos")


def make_compressible(run):
    """Repeat the first `PERIOD` values throughout each large weight and optimizer moment.

    Several layers have a fixed size, and their random values would take 90 MB in all.
    """
    for path in run.glob("*.safetensors"):
        tensors, record = serialization.load_file(path)
        for name, tensor in tensors.items():
            is_parameter = name.endswith(("weight", "kernels", "components", "avg", "avg_sq"))
            if is_parameter and tensor.numel() > 4 * PERIOD:
                indices = torch.arange(tensor.numel()).view(tensor.shape) % PERIOD
                tensors[name] = tensor.flatten()[indices]
        serialization.save_file(path, tensors, record)
    (run / "report.html").unlink()


def write_runs(name, model, preset, data):
    """Write NAME/unfinished, NAME/finished (the same run, resumed) and a sample of each."""

    def interrupt(event):
        if isinstance(event, StageProgress) and (event.stage, event.step) == (
            LAST_STAGES[model],
            0,
        ):
            signal.raise_signal(signal.SIGINT)

    unfinished, finished = Path(name, "unfinished"), Path(name, "finished")
    options = TINY_OPTIONS[model] | PRESET_OPTIONS.get((model, preset), {})
    options |= {"preset": preset, "data": data, "steps": 10, "batch_size": 4, "size": 32}
    hardware = {"device": "cpu", "precision": "fp32"}
    with contextlib.suppress(KeyboardInterrupt):
        gentk.train(model, out=unfinished, listener=interrupt, **hardware, **options)
    make_compressible(unfinished)
    shutil.copytree(unfinished, finished)
    gentk.train(model, out=finished, resume=True, **hardware)
    make_compressible(finished)
    gentk.load(finished, device="cpu").write_samples(n=2, out=Path(name, "samples"))
    Path(name, "samples/grid.png").unlink()


def anonymize(member):
    return member.replace(mtime=0, uid=0, gid=0, uname="", gname="", deep=False)


def write_archive(name, paths):
    with tarfile.open(OUTPUT_DIRECTORY / f"{name}.tar.xz", "w:xz", preset=9) as archive:
        for path in paths:
            archive.add(path, filter=anonymize)


if __name__ == "__main__":
    install_stubs()
    with tempfile.TemporaryDirectory(prefix="gentk-") as directory, contextlib.chdir(directory):
        for model in TINY_OPTIONS:
            data = f"builtin:{SCENES.get(model, 'portraits')},rows=24"
            for preset in ("fast", "paper"):
                write_runs(f"{model}-{preset}", model, preset, data)
            write_archive(model, [f"{model}-fast", f"{model}-paper"])
        write_sources()
        for source, model in FILE_SOURCES.items():
            write_runs(f"runs/{source}", model, "paper", source)
        write_archive("files", [*FILE_SOURCES, "runs"])
