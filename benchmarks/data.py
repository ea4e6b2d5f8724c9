"""Benchmarks: `python benchmarks/data.py [decoding] [batches] [scale] [indexing]`."""

import functools
import io
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from gentk.data import Rows, open_source

SIZE = 64
BATCH = 64


def time_call(function: Callable[[], object], repeats: int = 1) -> tuple[float, float]:
    """Seconds on the clock and of processor time, for one call."""
    wall, processor = time.perf_counter(), time.process_time()
    for _ in range(repeats):
        function()
    return (time.perf_counter() - wall) / repeats, (time.process_time() - processor) / repeats


def write_jpegs(directory: Path, count: int, width: int, height: int) -> list[str]:
    """JPEGs of smooth color under sensor-like grain."""
    rng = np.random.default_rng(0)
    coarse = Image.fromarray(rng.integers(20, 236, (24, 32, 3), np.uint8))
    grain = rng.integers(-8, 9, (height, width, 1), np.int16)
    content = io.BytesIO()
    pixels = (np.asarray(coarse.resize((width, height))) + grain).clip(0, 255)
    Image.fromarray(pixels.astype(np.uint8)).save(content, "JPEG", quality=90)
    directory.mkdir()
    files = [directory / f"{index}.jpg" for index in range(count)]
    for index, file in enumerate(files):
        if index % 1000:  # links, because writing 100,000 files can take minutes
            file.hardlink_to(files[index - index % 1000])
        else:
            file.write_bytes(content.getvalue())
    return [str(file) for file in files]


def load_images(directory: Path, size: int = SIZE) -> Rows:
    return open_source(directory).load("train", columns=["image"], size=size, fit="crop")


def benchmark_decoding(directory: Path) -> None:
    import datasets

    files = write_jpegs(directory / "camera", 24, 4000, 3000)
    dataset = datasets.Dataset.from_dict({"image": files}).cast_column("image", datasets.Image())
    load_images(directory / "camera" / "0.jpg")  # imports
    datasets_time = time_call(lambda: [ImageOps.fit(row["image"], (SIZE, SIZE)) for row in dataset])
    gentk_time = time_call(lambda: load_images(directory / "camera"))
    megabytes = Path(files[0]).stat().st_size / 1e6
    print(
        f"decoding {len(files)} images of 12 megapixels, {megabytes:.1f} MB each: "
        f"datasets {datasets_time[0]:.2f} s, gentk {gentk_time[0]:.2f} s, "
        f"{datasets_time[0] / gentk_time[0]:.1f}x "
        f"({datasets_time[1] / gentk_time[1]:.1f}x in processor time)"
    )


def benchmark_batches(directory: Path) -> None:
    import torch

    write_jpegs(directory / "batches", 4000, SIZE, SIZE)
    rows, rng = load_images(directory / "batches"), np.random.default_rng(0)
    # One discriminator step alone, which is less than any model's whole step.
    torch.set_num_threads(1)  # so that processor time compares like with like
    widths = (3, 32, 64, 128, 256)
    layers = [torch.nn.Conv2d(a, b, 4, 2, 1) for a, b in pairwise(widths)]
    network = torch.nn.Sequential(
        *(part for layer in layers for part in (layer, torch.nn.LeakyReLU()))
    )
    optimizer = torch.optim.Adam(network.parameters())
    images = torch.rand(BATCH, 3, SIZE, SIZE)

    def run_step() -> None:
        optimizer.zero_grad()
        network(images).mean().backward()
        optimizer.step()

    run_step()
    stepping = time_call(run_step, 10)[1]
    reading = time_call(lambda: rows.read("image", rng.integers(len(rows), size=BATCH)), 1000)[1]
    print(
        f"a cached batch of {BATCH}: {reading * 1e3:.2f} ms, {reading / stepping:.2%} of a "
        f"four-layer convolutional step ({stepping * 1e3:.0f} ms)"
    )


def benchmark_scale(directory: Path) -> None:
    for count in (10_000, 100_000):
        write_jpegs(directory / str(count), count, 32, 32)
        subprocess.run([sys.executable, __file__, "--load", directory / str(count)], check=True)


def benchmark_indexing(directory: Path) -> None:
    """Time `open_source` on layouts that need a join, at two sizes."""
    layouts = {
        "classes": [f"class{label}/{{}}.jpg" for label in "abcdefghij"],
        "masks and captions": ["images/{}.jpg", "masks/{}_mask.jpg", "depth/{}.jpg", "text/{}.txt"],
        "pairs and a list": ["rain/rain-{}.jpg", "norain/norain-{}.jpg"],
    }
    image = Path(write_jpegs(directory / "image", 1, 32, 32)[0]).read_bytes()
    for name, templates in layouts.items():
        for file_count in (10_000, 100_000):
            root, indices = directory / f"{name} {file_count}", range(file_count // len(templates))
            for template in templates:
                (root / template).parent.mkdir(parents=True)
                for index in indices:
                    path = root / template.format(index)
                    if index % 1000:
                        path.hardlink_to(root / template.format(index - index % 1000))
                    else:
                        path.write_bytes(b"a caption" if path.suffix == ".txt" else image)
            if "list" in name:
                (root / "labels.txt").write_text(
                    "".join(f"rain-{i}.jpg {i % 7}\n" for i in indices)
                )
            seconds = time_call(functools.partial(open_source, root))[1]
            print(f"indexing {file_count:,} files, {name}: {seconds:.2f} s of processor time")


def report_load(directory: Path) -> None:
    """In a process of its own, so that the peak is this load's."""
    first, again = (
        time_call(lambda: load_images(directory, 32)),
        time_call(lambda: load_images(directory, 32)),
    )
    status = Path("/proc/self/status")
    peak = status.read_text().split("VmHWM:")[1].split()[0] if status.exists() else "nan"
    print(
        f"{int(directory.name):,} files at 32 px: first load {first[0]:.1f} s "
        f"({first[1]:.1f} s of processor), cached {again[0]:.2f} s, peak {float(peak) / 1e3:.0f} MB"
    )


def main(arguments: list[str]) -> None:
    if arguments[:1] == ["--load"]:
        report_load(Path(arguments[1]))
        return
    with tempfile.TemporaryDirectory() as directory:
        os.environ["GENTK_CACHE"] = str(Path(directory, "cache"))
        for part in (benchmark_decoding, benchmark_batches, benchmark_scale, benchmark_indexing):
            if not arguments or part.__name__.removeprefix("benchmark_") in arguments:
                part(Path(directory))


if __name__ == "__main__":
    main(sys.argv[1:])
