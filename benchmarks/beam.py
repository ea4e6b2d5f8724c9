"""Times beam search over 1,000 images beside a per-image loop: python benchmarks/beam.py RUN DATA

RUN is a trained capgan. The loop takes every twentieth image, and must generate the same captions.
"""

import sys
import time

import torch

import gentk
from gentk.data import open_source
from gentk.runtime.batches import read_batch
from gentk_capgan.networks import NOISE_SIZE

WIDTH, IMAGE_COUNT, STRIDE = 5, 1000, 20


def run_reference_beam_search(generator, features, beta, max_length):
    """Decode one image, advancing each hypothesis separately with torch's LSTM."""
    context = torch.cat([generator.image_projection(features), torch.zeros(NOISE_SIZE)])

    def advance_state(word, states):
        x, next_states = torch.cat([word, context])[None], []
        for depth, (layer, state) in enumerate(zip(generator.layers, states, strict=True)):
            hidden, state = layer(x, state)
            x = hidden + x if depth else hidden
            next_states.append(state)
        return generator.output(x[0]) + generator.rarity_weight * generator.rarity, next_states

    beam = [
        (
            0.0,
            (),
            advance_state(generator.initial_projection(features), [None] * len(generator.layers))[
                1
            ],
        )
    ]
    for position in range(max_length):
        candidates = []
        for total, words, states in beam:
            if words[-1:] == (0,):
                candidates.append((total, words, states))
                continue
            logits, states = advance_state(
                generator.embedding.weight[words[-1] if words else 0], states
            )
            if not position:
                logits[0] = -torch.inf
            best = (beta * logits).log_softmax(0).topk(WIDTH)
            choices = zip(best.values.tolist(), best.indices.tolist(), strict=True)
            candidates += [
                (total + increment, (*words, word), states) for increment, word in choices
            ]
        beam = sorted(candidates, key=lambda hypothesis: -hypothesis[0])[:WIDTH]
    return beam[0][1]


model = gentk.load(sys.argv[1], device="cpu")
network, options = model.network, model.options
rows = open_source(sys.argv[2]).load("test", columns=["image"], size=options.size, fit=options.fit)
with model.enter_inference_mode():
    parts = torch.arange(IMAGE_COUNT).remainder(len(rows)).split(64)
    images = (read_batch(rows, part.numpy(), model.runtime.device)["image"] for part in parts)
    features = network.features.extract_all(images, f"{rows.fingerprint} {IMAGE_COUNT}")
    features, generator = (
        network.features.standardize_features(features),
        network.get_captioner(None),
    )

    start_time, actual = time.perf_counter(), []
    for part in features.split(64):
        actual += network.generate_captions(generator, part, "beam", options.beta, 1, ())[0]
    split_time = time.perf_counter()
    expected = [
        run_reference_beam_search(generator, x, options.beta, network.vocabulary.max_length)
        for x in features[::STRIDE]
    ]
    batched, looped = split_time - start_time, (time.perf_counter() - split_time) * STRIDE

for captions, words in zip(actual[::STRIDE], expected, strict=True):
    assert [captions] == network.vocabulary.decode_tokens(torch.tensor([[[*words, 0]]]))
print(f"gentk {batched:.2f} s, the loop {looped:.1f} s: {looped / batched:.1f}×")
