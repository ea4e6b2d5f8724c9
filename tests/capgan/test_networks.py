import itertools
import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from gentk_capgan.decoding import (
    run_beam_search,
    sample_distinct_tokens,
    sample_gumbel,
    sample_tokens,
)
from gentk_capgan.networks import (
    IGNORE_INDEX,
    Discriminator,
    Generator,
    IncrementalDecoder,
    TeacherBatch,
)
from gentk_capgan.options import Options
from gentk_capgan.visualization import compute_count_ratios
from gentk_capgan.vocabulary import CaptionStore, Vocabulary, count_tokens

VOCABULARY_SIZE, LENGTH = 4, 3
OPTIONS = Options(layers=3, width=8, embedding_size=6, critic_width=5, set_size=3)


@pytest.fixture
def generator():
    torch.manual_seed(0)
    network = Generator(OPTIONS, VOCABULARY_SIZE, 7).eval()
    network.output.weight.data *= 8
    return network


def compute_log_probability(generator, features, caption, beta=1.0, *, constrained=True):
    decoder, total = IncrementalDecoder(generator, features[None]), 0.0
    for position, (before, word) in enumerate(itertools.pairwise([0, *caption, 0])):
        logits = beta * decoder.predict_logits(decoder.embeddings[[before]])[0]
        if constrained and position == LENGTH:
            break
        if constrained and position == 0:
            logits[0] = -math.inf
        total += logits.log_softmax(0)[word].item()
    return total


def list_captions():
    words = range(1, VOCABULARY_SIZE)
    return [c for n in range(1, LENGTH + 1) for c in itertools.product(words, repeat=n)]


def test_incremental_decoding_equals_teacher_forcing(generator):
    features, tokens = torch.randn(2, 7), torch.tensor([[1, 3, 2, 0], [2, 0, 0, 0]])
    log_probabilities = [
        compute_log_probability(generator, f, t[t > 0].tolist(), constrained=False)
        for f, t in zip(features, tokens, strict=True)
    ]
    positions, targets = torch.tensor([[0, 1, 2, 3, 4, 5, 0], [1, 3, 2, 0, 2, 0, IGNORE_INDEX]])
    batch = TeacherBatch(features, tokens, positions, targets)
    assert generator.compute_nll(batch).item() == pytest.approx(-sum(log_probabilities), rel=1e-5)


@pytest.mark.parametrize("width", [1, 2, 5, 45])
@torch.no_grad()
def test_batched_beam_search_equals_reference(generator, width):
    features = torch.randn(3, 7)
    tokens, scores = run_beam_search(generator, features, 2.0, width, LENGTH)
    for image, actual, totals in zip(features, tokens, scores, strict=True):
        probabilities = {
            c: math.exp(compute_log_probability(generator, image, c, 2.0)) for c in list_captions()
        }
        padded = {
            (*c, *[0] * (LENGTH - len(c))): probability for c, probability in probabilities.items()
        }
        beam = {(): 1.0}
        for position in range(1, LENGTH + 1):
            prefixes = {c[:position] for c in padded if c[: position - 1] in beam}
            weights = {p: sum(x for c, x in padded.items() if c[:position] == p) for p in prefixes}
            beam = dict(sorted(weights.items(), key=lambda item: -item[1])[:width])
        assert [tuple(row[:LENGTH]) for row in actual.tolist()[: len(beam)]] == list(beam)
        assert totals.exp().tolist() == pytest.approx(
            [*beam.values(), *[0] * (width - len(beam))], abs=1e-5
        )


@pytest.mark.parametrize("sampler", ["plain", "gumbel", "static"])
@torch.no_grad()
def test_samples_follow_the_sharpened_distribution(generator, sampler):
    features, count = torch.randn(1, 7), 6000
    if sampler == "plain":
        (tokens,), (scores,) = sample_tokens(
            generator, features, 2.0, torch.rand(1, count, 4), LENGTH
        )
        best = tokens[0][tokens[0] > 0].tolist()
        assert (
            scores[0]
            == scores.max()
            == pytest.approx(compute_log_probability(generator, features[0], best, 2.0), abs=1e-5)
        )
    else:
        words, lengths = sample_gumbel(
            generator, features.expand(count, -1), 2.0, LENGTH, static=sampler == "static"
        )
        tokens = words.argmax(2)
        assert torch.equal(lengths, count_tokens(tokens))
        assert torch.equal(words.sum(2), (torch.arange(4) < lengths[:, None]).float())
    samples = [tuple(filter(None, row)) for row in tokens.tolist()]
    for caption in list_captions():
        probability = math.exp(compute_log_probability(generator, features[0], caption, 2.0))
        assert samples.count(caption) / count == pytest.approx(probability, abs=0.025)


def test_discriminator_gradient_reaches_all_generator_parameters(generator):
    discriminator, features = Discriminator(OPTIONS, VOCABULARY_SIZE, 7).eval(), torch.randn(4, 7)
    words, lengths = sample_gumbel(generator, features.repeat_interleave(3, 0), 1.0, LENGTH)
    s = discriminator.encode_captions(words.unflatten(0, (4, 3)), lengths.view(4, 3))
    torch.testing.assert_close(
        s, discriminator.encode_captions(words.argmax(2).view(4, 3, -1), lengths.view(4, 3))
    )
    mask = torch.ones(4, 3, dtype=torch.bool)
    discriminator.compute_logits(
        discriminator.compute_distances(s, discriminator.encode_images(features), mask), mask
    ).sum().backward()
    weights = [p for p in generator.parameters() if p is not generator.rarity_weight]
    assert all(weight.grad.abs().sum() > 0 for weight in weights)


@torch.no_grad()
def test_distance_kernels_equal_their_formulas():
    discriminator, s, x = (
        Discriminator(OPTIONS, VOCABULARY_SIZE, 7),
        torch.randn(1, 3, 400) / 4,
        torch.randn(1, 400) / 4,
    )
    discriminator.biases.normal_()
    (b, a), actual = (
        discriminator.kernels.view(2, 400, 50, 5),
        discriminator.compute_distances(s, x, torch.ones(1, 3) > 0),
    )
    for i, k in itertools.product(range(3), (0, 49)):
        to_image = (-(s[0, i] @ b[:, k] - x[0] @ b[:, k]).norm(1)).exp() + discriminator.biases[
            0, k
        ]
        near = sum((-(s[0, i] @ a[:, k] - s[0, j] @ a[:, k]).norm(1)).exp() for j in range(3))
        expected = torch.stack([to_image, (near + discriminator.biases[1, k]) / 3])
        torch.testing.assert_close(actual[0, i, :, k], expected)

    mask = torch.tensor([[True, True, False]])
    short = discriminator.compute_distances(s[:, :2], x, mask[:, :2])
    torch.testing.assert_close(
        discriminator.compute_distances(s, x, mask), functional.pad(short, (0, 0, 0, 0, 0, 1))
    )


@given(st.lists(st.integers(1, 8), min_size=1, max_size=5))
def test_sets_are_sampled_without_replacement_from_their_image(counts):
    captions = [[f"w{image}x{n}" for n in range(count)] for image, count in enumerate(counts)]
    vocabulary = Vocabulary(list(itertools.chain(*captions)), 2)
    tokens, mask = CaptionStore(captions, vocabulary).sample_sets(torch.arange(len(counts)), 5)
    for image_captions, samples, count in zip(
        captions, vocabulary.decode_tokens(tokens), mask.sum(1), strict=True
    ):
        assert (
            len({word for (word,) in samples[:count]} & set(image_captions))
            == min(5, len(image_captions))
            == count
        )


def test_count_ratios_of_a_worked_example():
    training = [[("a", "dog")] * 6, [("a", "cat")] * 6]
    words = compute_count_ratios(training, {"model": [[("a", "dog")] * 4]})["model"][0]
    assert words.training_counts.tolist() == [12, 6, 6]
    assert words.observed_over_expected.tolist() == [1, 2, 0]
    assert words.chi_square == 4


@pytest.mark.parametrize("penalty", [0.0, 0.8, 50.0])
def test_distinct_sampling_equals_reference(generator, penalty):
    features, uniforms, beta = torch.randn(2, 7), torch.rand(2, 7, LENGTH + 1), 2.0
    tokens, scores = sample_distinct_tokens(generator, features, beta, uniforms, LENGTH, penalty)
    for image, image_features in enumerate(features):
        expected = []
        for index in range(7):
            if index % 5 == 0:
                bigram_counts = torch.zeros(VOCABULARY_SIZE, VOCABULARY_SIZE)
            decoder, caption, word = IncrementalDecoder(generator, image_features[None]), [], 0
            for uniform in uniforms[image, index, :LENGTH]:
                logits = decoder.predict_logits(decoder.embeddings[[word]])[0].detach()
                weights = (beta * (logits - penalty * bigram_counts[word])).double().exp()
                weights[0] *= bool(caption)
                previous, word = word, int((weights.cumsum(0) <= uniform * weights.sum()).sum())
                if not word:
                    break
                bigram_counts[previous, word] += 1
                caption.append(word)
            expected.append(caption)
        actual = [row[row > 0].tolist() for row in tokens[image]]
        assert sorted(actual) == sorted(expected)
        log_probabilities = [
            compute_log_probability(generator, image_features, caption, beta) for caption in actual
        ]
        assert scores[image].tolist() == pytest.approx(sorted(log_probabilities)[::-1], abs=1e-4)
