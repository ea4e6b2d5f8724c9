"""The hand-written vision transformers against timm's, from the same weights file."""

import pytest
import timm
import torch
from safetensors.torch import save_file

from gentk.nn import backbones
from gentk.nn.vision_transformer import CLIP, DINO

_create_model = timm.create_model
BLOCK_COUNT = 2


def create_dino_weights():
    return _create_model(DINO, depth=BLOCK_COUNT).state_dict()


def create_open_clip_weights(width=768):
    layers = {"ln_pre.": (width,), "ln_post.": (width,)}
    for index in range(BLOCK_COUNT):
        block = {"ln_1.": (width,), "ln_2.": (width,), "attn.in_proj_": (3 * width, width)}
        block |= {"attn.out_proj.": (width, width)}
        block |= {"mlp.c_fc.": (4 * width, width), "mlp.c_proj.": (width, 4 * width)}
        layers |= {f"transformer.resblocks.{index}.{name}": shape for name, shape in block.items()}
    shapes = {"class_embedding": (width,), "positional_embedding": (50, width)}
    shapes |= {"conv1.weight": (width, 3, 32, 32), "proj": (width, 512)}
    for name, shape in layers.items():
        shapes |= {f"{name}weight": shape, f"{name}bias": shape[:1]}
    tower = {f"visual.{name}": torch.empty(shape) for name, shape in shapes.items()}
    return tower | {"ln_final.weight": torch.empty(512)}


@pytest.mark.slow
@pytest.mark.parametrize(("name", "size"), [(DINO, 112), (DINO, 64), (CLIP, 224), (CLIP, 112)])
def test_outputs_equal_timms(name, size, monkeypatch, tmp_path):
    torch.manual_seed(0)
    weights = create_dino_weights() if name == DINO else create_open_clip_weights()
    weights = {
        key: torch.randn(x.shape) * (0.03 if x.ndim > 1 else 1) for key, x in weights.items()
    }
    save_file(weights, path := str(tmp_path / "model.safetensors"))
    monkeypatch.setattr(backbones, "_fetch_weights", lambda name: path)
    class_count = 512 * (name == CLIP)
    expected = backbones.load_pretrained(
        name, img_size=size, depth=BLOCK_COUNT, num_classes=class_count
    )
    actual = backbones.load_transformer(name, size)

    images = torch.rand(3, 3, size, size)
    pixels = backbones.normalize_images(expected, images)
    torch.testing.assert_close(backbones.normalize_images(actual, images), pixels)
    tolerance = {"atol": 1e-4, "rtol": 1e-4}
    tokens = expected.forward_features(pixels)
    torch.testing.assert_close(actual.compute_tokens(pixels), tokens, **tolerance)
    outputs = actual(pixels) if name == DINO else actual(pixels) @ actual.projection
    torch.testing.assert_close(outputs, expected(pixels), **tolerance)
