"""Layout latents, growth, interpolation, DM-GAN's memory and typo candidates."""

import itertools

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from gentk_rifegan.baselines import DynamicMemory
from gentk_rifegan.diversity import compute_mean_distance
from gentk_rifegan.encoders import TextFeatures
from gentk_rifegan.layout import LayoutLatents
from gentk_rifegan.lexicon import generate_edits
from gentk_rifegan.model import RiFeGan
from gentk_rifegan.options import Options

ASSETS = {"words": ["a", "red", "blue", "bird"], "max_length": 4, "tokenizer_version": 2}


def build_model(**options):
    torch.manual_seed(0)
    model = RiFeGan(Options(width=4, text_encoder="bilstm", **options), ASSETS)
    for name, parameter in model.eval().requires_grad_(False).named_parameters():
        if "refiners" not in name:
            parameter += 0.05 * torch.randn_like(parameter)
    return model


def generate_image(model, caption, **settings):
    prompt = model.vocabulary.encode_captions([caption])
    return model.generate_images([prompt], [torch.Generator()], **settings).images[-1]


@pytest.mark.parametrize("method", ["rifegan", "dmgan"])
@pytest.mark.parametrize("generator", ["layout", "light", "attngan"])
def test_interpolation_endpoints_equal_the_images_of_both_prompts(generator, method):
    model = build_model(generator=generator, method=method, size=32)
    targets = [model.vocabulary.encode_captions(["blue"])]
    for weight, caption in enumerate(["a red bird", "blue"]):
        actual = generate_image(model, "a red bird", targets=targets, target_weights=[weight])
        torch.testing.assert_close(actual, generate_image(model, caption), atol=1e-4, rtol=0)


def test_grown_generator_starts_as_the_upsampled_smaller_one():
    small, large = build_model(size=64), build_model(size=128)
    missing_names, _ = large.load_state_dict(small.state_dict(), strict=False)
    assert all(name.startswith("generator.refiners.0.") for name in missing_names)
    logits = generate_image(small, "bird").logit()
    expected = torch.nn.functional.interpolate(logits, 128, mode="bilinear").sigmoid()
    torch.testing.assert_close(generate_image(large, "bird"), expected, atol=1e-4, rtol=0)


def test_latents_whiten_the_text_residual_and_the_prior_keeps_its_modes():
    torch.manual_seed(0)
    latents = LayoutLatents(size=2, text_size=1)
    axes = torch.linalg.qr(torch.randn(len(latents.mean), 3)).Q.T
    conditions, signs = torch.randn(600, 1), torch.randn(600, 1).sign()
    factors = torch.cat([20 * signs, 10 * torch.randn(600, 1), conditions], 1)
    layouts = factors @ axes + 1
    latents.fit_latents(layouts, conditions, keep_components=False)
    z = latents.encode_layouts(layouts, conditions)
    torch.testing.assert_close(z.T.cov(), torch.eye(2), atol=0.1, rtol=0)
    decoded = latents.decode_latents(z, conditions).permute(0, 2, 3, 1).flatten(1)
    assert (decoded - layouts).square().sum(1).mean() < 0.12 * factors.var(0).sum()
    samples = latents.transform_noise(torch.randn(2000, 2), torch.rand(2000))
    torch.testing.assert_close(samples.T.cov(), torch.eye(2), atol=0.15, rtol=0)
    assert (samples[:, 0].abs() < 0.3).float().mean() < 0.05  # 0.24 under N(0, 1)


def test_dynamic_memory_matches_the_formulas_position_by_position():
    torch.manual_seed(0)
    layer, features, words = DynamicMemory(4, 6), torch.randn(1, 4, 2, 2), torch.randn(1, 1, 5, 6)
    mask = (torch.arange(5) < 3)[None, None]
    actual = layer(features, TextFeatures(words, words[:, :, 0], mask, words[:, :, 0])).features
    r_mean, slots = features[0].mean((1, 2)), []
    for w in words[0, 0, :3]:
        g = (layer.word_gate.weight[0] @ w + layer.image_gate.weight[0] @ r_mean).sigmoid()
        slots.append(g * layer.word_memory(w).relu() + (1 - g) * layer.image_memory(r_mean).relu())
    for y, x in itertools.product(range(2), repeat=2):
        r = features[0, :, y, x]
        weights = torch.stack([r @ layer.key(m).relu() for m in slots]).softmax(0)
        o = sum(weight * layer.value(m).relu() for weight, m in zip(weights, slots, strict=True))
        h = layer.response_gate(torch.cat([r, o])).sigmoid()
        torch.testing.assert_close(actual[0, :, y, x], h * o + (1 - h) * r)


def compute_edit_distance(a, b):
    if not (a and b):
        return len(a + b)
    distances = [compute_edit_distance(a[1:], b[1:]) + (a[0] != b[0])]
    distances += [compute_edit_distance(a[1:], b) + 1, compute_edit_distance(a, b[1:]) + 1]
    if min(len(a), len(b)) > 1 and a[:2] == b[1::-1]:
        distances.append(compute_edit_distance(a[2:], b[2:]) + 1)
    return min(distances)


@given(st.text("abc", max_size=4))
@pytest.mark.slow
def test_edits_are_exactly_the_strings_within_distance_one(word):
    lengths = range(max(len(word) - 1, 0), len(word) + 2)
    strings = ("".join(letters) for n in lengths for letters in itertools.product("abc", repeat=n))
    expected = {text for text in strings if compute_edit_distance(word, text) <= 1}
    assert set(generate_edits(word, set("abc"))) == expected


def test_diversity_averages_cosine_distances_within_groups():
    features = torch.tensor([[1.0, 0], [0, 2], [3, 3], [1, 1]])
    assert compute_mean_distance(features, torch.tensor([0, 0, 1, 1])) == pytest.approx(0.5)
