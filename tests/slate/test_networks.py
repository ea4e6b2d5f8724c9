"""SLATE's mathematics, against reference implementations."""

import dataclasses
import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from gentk.plugin import DataSummary
from gentk_slate import geometry, sprites, transformer
from gentk_slate.model import Slate
from gentk_slate.networks import DiscreteVae
from gentk_slate.options import Options, get_defaults
from gentk_slate.schedules import PlateauSchedule
from gentk_slate.slot_attention import SlotAttention
from gentk_slate.slots import CENTER, LOG_STD, ExtractedSlots, Slots, compute_frames


def build_model(preset, method="slate", **overrides):
    torch.manual_seed(0)
    defaults = get_defaults(preset, method, DataSummary(rows=1, columns=("image",)))
    model = Slate(Options(**defaults | {"method": method} | overrides)).eval()
    with torch.no_grad():  # some layers are initialized to zero
        for tensor in model.state_dict().values():
            if tensor.is_floating_point():
                tensor += 0.02 * torch.randn_like(tensor)
    return model


@pytest.mark.parametrize(("preset", "size"), [("paper", 48), ("fast", 32)])
@torch.no_grad()
@pytest.mark.slow
def test_cached_decoding_equals_uncached_token_for_token(preset, size):
    model = build_model(preset, size=size, width=32, blocks=2)
    slots = model.extract_slots(torch.rand(2, 3, size, size))
    slots.present[0, 1] = False
    decoder = model.decoder.transformer
    sketch = model.decoder.build_sketch(
        slots, model.sprites and model.sprites(slots.vectors, slots.present)
    )
    cached = decoder.generate_tokens(slots, sketch, lambda logits, position: logits.argmax(2))

    tokens = cached[:, :0]
    for length in range(1, cached.shape[1] + 1):
        sketch_prefix = sketch and dataclasses.replace(
            sketch, embeddings=sketch.embeddings[:, :length], patches=sketch.patches[:, :length]
        )
        logits = decoder(decoder.embed_tokens(tokens), slots, sketch_prefix)
        tokens = torch.cat([tokens, logits[:, -1:].argmax(2)], 1)
    assert torch.equal(cached, tokens)
    assert len(tokens.unique()) > 3


@given(st.integers(1, 200))
def test_causal_attention_matches_torch(length):
    qkv = torch.randn(3, 2, 2, length, 8, generator=torch.Generator().manual_seed(length))
    expected = functional.scaled_dot_product_attention(*qkv, is_causal=True)
    torch.testing.assert_close(transformer.compute_causal_attention(qkv, 0.0), expected)


@given(st.sampled_from([1, 2, 4]), st.integers(1, 5), st.integers(1, 9))
def test_block_matches_torch_decoder_layer(heads, slot_count, length):
    torch.manual_seed(length)
    block = transformer.Block(8, heads, 0.0, 1.0)
    reference = torch.nn.TransformerDecoderLayer(
        8, heads, 32, 0.0, batch_first=True, norm_first=True
    )
    reference.self_attn.in_proj_weight, reference.linear1 = block.token_qkv.weight, block.mlp_in
    reference.self_attn.out_proj.weight, reference.linear2 = block.token_out.weight, block.mlp_out
    reference.multihead_attn.in_proj_weight.data = torch.cat(
        [block.slot_query.weight, block.slot_kv.weight]
    )
    reference.multihead_attn.out_proj.weight = block.slot_out.weight

    x, slots = torch.randn(2, length, 8), torch.randn(2, slot_count, 8)
    present = (torch.rand(2, slot_count) < 0.7).index_fill(1, torch.tensor(0), True)
    future = torch.ones(length, length, dtype=torch.bool).triu(1)
    expected = reference(x, slots, future, memory_key_padding_mask=~present)
    actual = block(x.flatten(0, 1), block.build_memory(slots, present)).view_as(x)
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("heads", [1, 4])
def test_slot_attention_matches_the_papers_steps(heads):
    torch.manual_seed(0)
    module, inputs, slots = SlotAttention(6, 8, heads, 3), torch.randn(10, 6), torch.randn(3, 8)
    actual, log_attention = module(inputs[None], slots[None])

    keys, values = (layer(inputs).view(10, heads, -1) for layer in (module.key, module.value))
    for _ in range(3):
        queries = module.query(slots).view(3, heads, -1)
        weights = (torch.einsum("nhd,khd->nkh", keys, queries) / math.sqrt(8 / heads)).exp()
        attention = weights / weights.sum((1, 2), keepdim=True)
        normalized = (attention + 1e-8) / (attention + 1e-8).sum(0)
        slots = module.gru(torch.einsum("nkh,nhd->khd", normalized, values).flatten(1), slots)
        slots = slots + module.mlp(slots)
    torch.testing.assert_close(actual[0], slots)
    torch.testing.assert_close(log_attention[0].exp(), attention.sum(2).T)


@pytest.mark.parametrize(
    ("preset", "method"), [("fast", "slate"), ("paper", "slate"), ("fast", "mixture")]
)
@torch.no_grad()
def test_output_depends_only_on_present_slots(preset, method):
    model = build_model(preset, method, size=16, width=16, num_slots=4)
    vectors = model.extract_slots(torch.rand(2, 3, 16, 16)).vectors
    present = torch.tensor([[True, True, False, True]] * 2)
    masked = model.decode_slots(Slots(vectors, present))
    without = model.decode_slots(Slots(vectors[:, [0, 3, 1]], torch.ones(2, 3, dtype=torch.bool)))
    torch.testing.assert_close(masked, without)
    assert not torch.equal(masked, model.decode_slots(Slots(torch.randn_like(vectors), present)))


def test_dvae_tokens_are_sampled_from_the_softmax_of_its_logits():
    torch.manual_seed(0)
    dvae, probabilities = DiscreteVae(64, 4), torch.tensor([0.1, 0.2, 0.3, 0.4])
    with torch.no_grad():
        dvae.to_logits.weight.zero_()
        dvae.to_logits.bias.copy_(probabilities.log())
        tokens, reconstructions = dvae(torch.rand(16, 3, 64, 64), temperature=1e-6)
        torch.testing.assert_close(
            tokens.flatten().bincount() / tokens.numel(), probabilities, atol=0.03, rtol=0
        )
        torch.testing.assert_close(reconstructions, dvae.decode_tokens(tokens), atol=1e-3, rtol=0)


@torch.no_grad()
def test_sketch_logits_are_scaled_squared_distances():
    model = build_model("fast", size=32)
    head = model.decoder.transformer.head
    head.correction.weight.zero_()
    head.correction.bias.zero_()
    sketch = head(torch.rand(1, 3, 32, 32), model.decoder.tokenizer.patches)
    logits = head.compute_logits(torch.zeros(1, 256, 96), sketch)
    expected = -500 / 12 * torch.cdist(sketch.patches, sketch.codebook[None]).square()
    torch.testing.assert_close(logits.log_softmax(2), expected.log_softmax(2), atol=1e-3, rtol=0)


@given(st.integers(1, 9), st.integers(1, 20))
def test_resizing_is_bilinear_interpolation(cell_count, resolution):
    maps = torch.randn(
        1, 2, cell_count, cell_count, generator=torch.Generator().manual_seed(resolution)
    )
    expected = functional.interpolate(maps, resolution, mode="bilinear")
    torch.testing.assert_close(geometry.resize_maps(maps, resolution), expected)


def test_frame_is_center_and_std_of_box():
    attention = torch.full((1, 1, 32, 32), -40.0)
    attention[..., 0:8, 16:32] = 0
    frame = compute_frames(attention)[0, 0]
    assert frame[CENTER].tolist() == pytest.approx([-0.75, 0.5], abs=1e-4)
    assert frame[LOG_STD].exp().tolist() == pytest.approx([0.5 / 12**0.5, 1 / 12**0.5], rel=0.02)


def test_mixture_loss_bounds_nll_and_is_tight_at_posterior(monkeypatch):
    monkeypatch.setattr(sprites, "_MSE_WEIGHT", 0)
    monkeypatch.setattr(sprites, "_PRIOR_WEIGHT", 0)
    torch.manual_seed(0)
    images, colors = 0.2 * torch.rand(1, 3, 4, 4), 0.2 * torch.rand(1, 3, 3, 4, 4)
    layers = sprites.SpriteLayers(
        torch.randn(1, 3, 4, 4).log_softmax(1), colors[:, 0], colors[:, 1:]
    )
    scales = torch.tensor([0.05, 0.2, 0.2])[:, None, None]
    squared = (colors - images[:, None]).square().sum(2) / scales**2
    joint = layers.log_alpha + ((1 + squared / 4) ** -3.5 / scales**3).log()

    def compute_loss(masks):
        return sprites.compute_mixture_loss(
            images, layers, ExtractedSlots(None, None, masks.log_softmax(1))
        )

    torch.testing.assert_close(compute_loss(joint), -joint.logsumexp(1).mean())
    assert compute_loss(joint + torch.randn_like(joint)) > compute_loss(joint)


def test_contact_penalizes_only_adjacent_objects():
    def compute_penalty(second_start, second_hue=0.0):
        labels = torch.zeros(1, 32, 32, dtype=torch.long)
        labels[:, 4:12, 4:12], labels[:, 4:12, second_start : second_start + 8] = 1, 2
        images = torch.zeros(1, 3, 32, 32)
        images[:, 0] = second_hue * (labels == 2)
        masks = functional.one_hot(labels).permute(0, 3, 1, 2).float()
        return float(sprites.compute_contact(images, masks.log()))

    assert compute_penalty(12) > compute_penalty(14) > compute_penalty(16) == 0
    assert compute_penalty(12, second_hue=1.0) == pytest.approx(compute_penalty(12) / 4, rel=1e-3)


@pytest.mark.parametrize("preset", ["paper", "fast"])
@torch.no_grad()
def test_only_paper_preset_normalizes_first_residual_stream(preset):
    decoder = build_model(preset, size=16, width=8, blocks=1, sketch=False).decoder.transformer
    (block,) = decoder.blocks
    for layer in (block.token_out, block.slot_out, block.mlp_out):
        for parameter in layer.parameters():
            parameter.zero_()
    block.token_norm.weight.uniform_(0.2, 3)
    x = torch.randn(1, 5, 8)
    slots = Slots(torch.randn(1, 2, decoder.slot_projection.in_features), torch.ones(1, 2).bool())
    residual = block.token_norm(x) if preset == "paper" else x
    torch.testing.assert_close(decoder(x, slots), decoder.head(decoder.norm(residual)))


def test_plateau_schedule_halves_after_four_stale_epochs():
    losses = iter([3, 4, 4, 4, 2, 2, 5, 5, 5, 5, 5, 5, 5])
    schedule = PlateauSchedule(lambda: next(losses))
    scales = [schedule.get_scale(step // 2) for step in range(28)]
    assert scales[::2] == scales[1::2] == [1] * 9 + [0.5] * 4 + [0.25]
