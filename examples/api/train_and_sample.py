"""Train, sample and score from Python. Usage: train_and_sample.py [STEPS]"""

import sys

import gentk

run = gentk.train("slate", steps=int(sys.argv[1]) if sys.argv[1:] else None)
model = gentk.load(run)

scenes = model.sample(n=4, seed=1)
scenes.figures["grid"].save("scenes.png")

# Images in memory are inputs too. Every result has a label for every pixel.
for result in model.sample(input=scenes.images, slots=True):
    assert result.mask is not None
    print(f"scene {result.input}: {len(set(result.mask.flat))} slots in use")

scores = model.evaluate(metric="fg_ari")
print(f"FG-ARI {scores.metrics['fg_ari']:.3f}, baseline {scores.baselines['fg_ari']:.3f}")
print(f"{sum(weight.numel() for weight in model.network.parameters()):,} weights")
