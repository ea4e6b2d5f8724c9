"""Checks a demo run's colors and shapes: python benchmarks/rifegan_demo.py RUN

A small classifier is trained here on real renders of another seed.
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import nn
from torch.nn import functional

import gentk
from gentk.data import open_source
from gentk.data.synthetic.arrangement import COLORS, SHAPES

STEPS = 600


def load_rows(source, split):
    rows = open_source(source).load(split, columns=["image", "label"], size=64, fit="crop")
    words = [label.split() for label in rows.values("label")]
    answers = [(list(COLORS).index(color), SHAPES.index(shape)) for color, shape in words]
    return rows.read("image", range(len(rows))), torch.tensor(answers)


def compute_logits(images):
    outputs = classifier(torch.from_numpy(images).permute(0, 3, 1, 2) / 255)
    return outputs.split([len(COLORS), len(SHAPES)], 1)


@torch.no_grad()
def print_accuracy(name, images, answers):
    right = torch.stack([part.argmax(1) for part in compute_logits(images)], 1) == answers
    color, shape = right.float().mean(0)
    print(f"{name}: color {color:.1%}, shape {shape:.1%}, both {right.all(1).float().mean():.1%}")


torch.manual_seed(0)
classifier = nn.Sequential(nn.AvgPool2d(2))
for inputs, outputs in ((3, 16), (16, 32), (32, 64)):
    classifier.extend(
        [nn.Conv2d(inputs, outputs, 3, 1, 1), nn.MaxPool2d(2), nn.BatchNorm2d(outputs), nn.ReLU()]
    )
classifier.extend([nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, len(COLORS) + len(SHAPES))])
optimizer = torch.optim.Adam(classifier.parameters())
images, answers = load_rows("builtin:portraits,rows=1500,seed=1", "train")
for step in range(STEPS):
    rows = torch.randint(len(images), (32,))
    loss = sum(map(functional.cross_entropy, compute_logits(images[rows]), answers[rows].T))
    optimizer.param_groups[0]["lr"] = 5e-3 * (1 - step / STEPS)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
classifier.eval()

images, answers = load_rows("builtin:portraits", "test")
print_accuracy(f"{len(images)} real renders", images, answers)
for enrich in (True, False):
    with tempfile.TemporaryDirectory() as directory:
        gentk.load(sys.argv[1]).write_samples(
            input="builtin:portraits", enrich=enrich, out=directory
        )
        lines = Path(directory, "metadata.jsonl").read_text().splitlines()
        generated = [
            np.array(Image.open(Path(directory, json.loads(line)["file_name"]))) for line in lines
        ]
    print_accuracy("enriched" if enrich else "plain", np.stack(generated), answers)
