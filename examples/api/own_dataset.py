"""Train on a `datasets.Dataset`, fine-tune on another, and export. Usage: own_dataset.py [STEPS]"""

import sys

import numpy as np
from datasets import Dataset

import gentk


def build_spiral(turns: float) -> Dataset:
    radius = np.random.default_rng(0).uniform(0.2, 1, 5000)
    angle = 2 * np.pi * turns * radius
    return Dataset.from_dict({"point": (radius * [np.cos(angle), np.sin(angle)]).T})


steps = int(sys.argv[1]) if sys.argv[1:] else 3000
first = gentk.train("egan", data=build_spiral(2), steps=steps)
second = gentk.train("egan", data=build_spiral(2.25), steps=steps // 3 + 1, init=first)

model = second.load()
print(model.evaluate(metric="precision").metrics)
print(gentk.load(model.export("spiral-model")).sample(n=3).arrays["point"])
