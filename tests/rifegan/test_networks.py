"""RiFeGAN's mathematics, against reference implementations."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional

from gentk.nn import adaptive_pool
from gentk.plugin import DataSummary
from gentk_rifegan.attention import EmbeddingMixture
from gentk_rifegan.caption_probe import CaptionProbe
from gentk_rifegan.captions import CaptionTable, concatenate_captions, sample_negatives
from gentk_rifegan.damsm import compute_damsm_loss
from gentk_rifegan.discriminators import DiscriminatorInput, MultiScaleDiscriminator
from gentk_rifegan.encoders import ImageFeatures, TextFeatures
from gentk_rifegan.model import RiFeGan
from gentk_rifegan.networks import compute_kl
from gentk_rifegan.options import Options, get_defaults

WORDS = ["a", "red", "blue", "bird", "with", "long", "wings"]


def build_options(preset, **changes):
    values = get_defaults(preset, "rifegan", DataSummary(rows=99, columns=()))
    return Options(**values | {"size": 32, "width": 8} | changes)


def build_model(preset):
    torch.manual_seed(0)
    model = (
        RiFeGan(build_options(preset), {"words": WORDS, "max_length": 18, "tokenizer_version": 2})
        .eval()
        .requires_grad_(False)
    )
    for parameter in model.parameters():  # away from the zeros that some layers start at
        parameter += 0.05 * torch.randn_like(parameter)
    return model


@pytest.mark.parametrize("preset", ["fast", "paper"])
def test_image_is_independent_of_batch_and_padding(preset):
    model = build_model(preset)
    texts = [
        ["red bird"],
        ["a blue bird with long wings", "a bird", "wings"],
        ["blue", "a red bird"],
    ]
    prompts = list(map(model.vocabulary.encode_captions, texts))
    batched = model.generate_images(prompts, [torch.Generator().manual_seed(n) for n in range(3)])
    for row, prompt in enumerate(prompts):
        single = model.generate_images([prompt], [torch.Generator().manual_seed(row)])
        torch.testing.assert_close(single.images[-1][0], batched.images[-1][row], atol=1e-4, rtol=0)
    assert batched.attention[1][0, 0, 2:].max() == 0
    assert [image.shape[-1] for image in batched.images] == [8, 16, 32]
    other = model.generate_images([prompts[2]], [torch.Generator().manual_seed(0)])
    assert (other.images[-1][0] - batched.images[-1][0]).abs().max() > 1e-3


@pytest.mark.parametrize("preset", ["fast", "paper"])
def test_match_is_independent_of_batch_and_padding(preset):
    model = build_model(preset)
    tokens = model.vocabulary.encode_captions(
        ["red bird", "a blue bird with long wings", "long wings"]
    )
    batched = model.matcher(
        tokens[:2], concatenate_captions(tokens[torch.tensor([[2, 0], [1, 1]])]), torch.ones(2)
    )
    single = model.matcher(
        tokens[:1, :2], concatenate_captions(tokens[None, [2, 0]]), torch.ones(1)
    )
    torch.testing.assert_close(batched[:1], single)


def test_mixture_equals_multihead_attention_and_maximum_in_any_order():
    torch.manual_seed(0)
    mixture, reference = EmbeddingMixture(8, True), nn.MultiheadAttention(8, 4)
    for parameter in mixture.parameters():
        nn.init.normal_(parameter, std=0.5)
    reference.in_proj_weight, reference.in_proj_bias = mixture.qkv.weight, mixture.qkv.bias
    reference.out_proj = mixture.out
    x, mask = torch.randn(3, 8), torch.tensor([[True, False, True, True]])
    attended = x + reference(x, x, x)[0]
    expected = (attended + mixture.contract(mixture.expand(attended).relu())).amax(0)
    padded = torch.stack([x[2], torch.full((8,), 9.0), x[0], x[1]])[None, None]
    torch.testing.assert_close(mixture(padded, mask)[0, 0], expected)
    torch.testing.assert_close(EmbeddingMixture(8, False)(padded, mask)[0, 0], x.amax(0))


def test_damsm_matches_pairwise_formulas():
    torch.manual_seed(0)
    lengths, classes = torch.tensor([[3, 2], [1, 0], [4, 4], [2, 3]]), torch.tensor([0, 1, 0, 2])
    words, sentences = torch.randn(4, 2, 4, 6), torch.randn(4, 2, 6)
    regions, global_vectors = torch.randn(4, 5, 6), torch.randn(4, 6)
    text = TextFeatures(words, sentences, torch.arange(4) < lengths[..., None], sentences)

    def compute_word_logit(caption, slot, image):
        w = words[caption, slot, : lengths[caption, slot]]
        u = (4 * (w @ regions[image].T).softmax(0)).softmax(1) @ regions[image]
        return 10 * (5 * functional.cosine_similarity(u, w)).logsumexp(0)

    def compute_sentence_logit(caption, slot, image):
        return 10 * functional.cosine_similarity(sentences[caption, slot], global_vectors[image], 0)

    total = 0
    for target, slot in (lengths > 0).nonzero().tolist():
        candidates = [
            target,
            *(i for i in range(4) if lengths[i, slot] and classes[i] != classes[target]),
        ]
        for logit in (compute_word_logit, compute_sentence_logit):
            total -= torch.stack([logit(target, slot, i) for i in candidates]).log_softmax(0)[0]
            total -= torch.stack([logit(i, slot, target) for i in candidates]).log_softmax(0)[0]
    torch.testing.assert_close(
        compute_damsm_loss(ImageFeatures(regions, global_vectors), text, classes, 10), total / 7
    )


def test_paper_discriminator_losses_are_weighted_cross_entropies():
    torch.manual_seed(0)
    discriminator, condition = (
        MultiScaleDiscriminator(build_options("paper", text_size=4)),
        torch.randn(3, 4),
    )
    real, fakes = (
        torch.rand(3, 3, 32, 32),
        [torch.rand(3, 3, s, s, requires_grad=True) for s in (8, 16, 32)],
    )

    def compute_bce(logits, label):
        return functional.binary_cross_entropy_with_logits(logits, torch.full_like(logits, label))

    discriminator_loss = generator_loss = 0
    for network, fake in zip(discriminator.scales, fakes, strict=True):
        small = functional.interpolate(real, fake.shape[-1], mode="area") * 2 - 1
        real_u, real_c, wrong = network(small, [condition, condition[[1, 2, 0]]])
        fake_u, fake_c = network(fake * 2 - 1, [condition])
        discriminator_loss += (compute_bce(real_u, 1) + compute_bce(real_c, 1)) / 2
        discriminator_loss += (
            compute_bce(fake_u, 0) + compute_bce(fake_c, 0) + compute_bce(wrong, 0)
        ) / 3
        generator_loss += compute_bce(fake_u, 1) + compute_bce(fake_c, 1)
    inputs = DiscriminatorInput(fakes, [])
    terms = discriminator.compute_discriminator_loss(
        DiscriminatorInput([real], []), inputs, condition
    )
    torch.testing.assert_close(sum(terms), discriminator_loss)
    torch.testing.assert_close(
        actual := discriminator.compute_generator_loss(inputs, condition), generator_loss
    )
    torch.testing.assert_close(*(torch.autograd.grad(x, fakes) for x in (actual, generator_loss)))


@given(st.integers(1, 9), st.integers(1, 4))
def test_adaptive_pool_matches_torch(cells, resolution):
    maps = torch.randn(2, 3, cells, cells, generator=torch.Generator().manual_seed(cells))
    torch.testing.assert_close(
        adaptive_pool(maps, resolution), functional.adaptive_avg_pool2d(maps, resolution)
    )


def test_kl_matches_torch():
    mean, log_variance = torch.randn(2, 9, generator=torch.Generator().manual_seed(0))
    normal = torch.distributions.Normal
    expected = torch.distributions.kl_divergence(
        normal(mean, (log_variance / 2).exp()), normal(0, 1)
    )
    torch.testing.assert_close(compute_kl(mean, log_variance), expected)


@given(st.lists(st.integers(-2, 2), min_size=2, max_size=9).filter(lambda c: len(set(c)) > 1))
def test_negatives_cover_exactly_the_other_classes(classes):
    negatives = sample_negatives(
        torch.tensor(classes), torch.arange(len(classes)), 300, torch.Generator()
    )
    for target, row in zip(classes, negatives.tolist(), strict=True):
        assert set(row) == {image for image, other in enumerate(classes) if other != target}


@given(st.lists(st.integers(1, 6), min_size=1, max_size=5), st.integers(1, 7))
def test_random_captions_are_distinct_and_padded_at_the_end(counts, max_count):
    starts = torch.tensor([0, *counts]).cumsum(0)
    table = CaptionTable(torch.ones(sum(counts), 18), starts)
    for image, rows in enumerate(
        table.select_random(torch.arange(len(counts)), max_count).tolist()
    ):
        expected_count = min(max_count, counts[image])
        assert (
            len(set(rows[:expected_count]) & set(range(starts[image], starts[image + 1])))
            == expected_count
        )
        assert set(rows[expected_count:]) <= {-1}


def test_probe_ranks_true_captions_first_and_constant_features_at_baseline():
    names = [f"word{index}" for index in range(20)]
    probe = CaptionProbe(torch.eye(20).repeat(5, 1), [[f"a {name}"] for name in names] * 5)
    negatives = (torch.arange(20)[:, None] + torch.arange(1, 20)) % 20
    assert probe.compute_r_precision(torch.eye(20), names, negatives) == 1
    assert probe.compute_r_precision(
        torch.eye(20)[:1].expand(20, -1), names, negatives
    ) == pytest.approx(1 / 20)
