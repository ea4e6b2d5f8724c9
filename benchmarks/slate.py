"""Times SLATE's decoding at the `paper` preset's sizes: python benchmarks/slate.py"""

import statistics
import tempfile
import timeit

import torch

import gentk

with tempfile.TemporaryDirectory() as directory:
    data = "builtin:textures,rows=40"
    model = gentk.train("slate", preset="paper", data=data, steps=1, out=directory).load()

for count in (16, 1):
    images = torch.rand(count, 3, 64, 64, device=model.runtime.device)

    def reconstruct_images(images=images):
        return model.network.decode_slots(model.network.extract_slots(images)).cpu()

    with model.enter_inference_mode():
        seconds = statistics.median(timeit.repeat(reconstruct_images, number=1, repeat=7))
    print(f"images -> slots -> images, {count} at once: {seconds:.3f} s")
