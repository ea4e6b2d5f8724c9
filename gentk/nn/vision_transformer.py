"""The frozen vision transformers of DINOv2 and CLIP.

They give the outputs of timm's, whose import takes longer than most `sample` commands.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import torch
from safetensors import safe_open
from torch import Tensor, nn
from torch.nn import functional

DINO = "vit_small_patch14_dinov2.lvd142m"
CLIP = "vit_base_patch32_clip_quickgelu_224.openai"
_HEAD_SIZE = 64
#: Substrings of open_clip's tensor names -> timm's.
_OPEN_CLIP_NAMES = {
    "visual.proj": "projection",
    "visual.": "",
    "conv1": "patch_embed.proj",
    "class_embedding": "cls_token",
    "positional_embedding": "pos_embed",
    "ln_pre": "norm_pre",
    "ln_post": "norm",
    "transformer.resblocks": "blocks",
    "ln_": "norm",
    "in_proj_": "qkv.",
    "out_proj": "proj",
    "c_fc": "fc1",
    "c_proj": "fc2",
}
type Weights = Mapping[str, Tensor]


@dataclass(frozen=True)
class TransformerConfig:
    pixel_mean: tuple[float, float, float]
    pixel_std: tuple[float, float, float]
    norm_epsilon: float
    activation: Callable[[Tensor], Tensor]


def apply_quick_gelu(x: Tensor) -> Tensor:
    return (1.702 * x).sigmoid_().mul_(x)


TRANSFORMER_CONFIGS = {
    DINO: TransformerConfig((0.485, 0.456, 0.406), (0.229, 0.224, 0.225), 1e-6, functional.gelu),
    CLIP: TransformerConfig(
        (0.48145466, 0.4578275, 0.40821073),
        (0.26862954, 0.26130258, 0.27577711),
        1e-5,
        apply_quick_gelu,
    ),
}


class VisionTransformer(nn.Module):
    """Normalized images (B, 3, `size`, `size`) -> their class tokens (B, D)."""

    #: (1 + patches, D): the position embeddings, with the class token added to the first.
    positions: Tensor
    #: CLIP's map (D, E) from the class token to the space of its texts.
    projection: Tensor | None

    def __init__(self, weights: Weights, config: TransformerConfig, size: int) -> None:
        super().__init__()
        self.patch_size = weights["patch_embed.proj.weight"].shape[-1]
        self.grid_size = size // self.patch_size
        self.patch_embedding = _build_linear(weights, "patch_embed.proj")
        self.register_buffer("positions", _resize_positions(weights, self.grid_size))
        self.register_buffer("projection", weights.get("projection"))
        self.input_norm = (
            _build_norm(weights, "norm_pre", config) if "norm_pre.weight" in weights else None
        )
        block_count = sum(name.endswith(".qkv.weight") for name in weights)
        self.blocks = nn.ModuleList(
            _Block(weights, f"blocks.{index}", config) for index in range(block_count)
        )
        self.norm = _build_norm(weights, "norm", config)

    def forward(self, images: Tensor) -> Tensor:
        return self.compute_tokens(images, token_count=1)[:, 0]

    def compute_tokens(self, images: Tensor, token_count: int | None = None) -> Tensor:
        """Return the first `token_count` of the tokens (B, 1 + patches, D), or all."""
        extent, shape = self.grid_size * self.patch_size, (self.grid_size, self.patch_size)
        patches = images[..., :extent, :extent].reshape(-1, 3, *shape, *shape)
        patches = patches.permute(0, 2, 4, 1, 3, 5).flatten(3).flatten(1, 2)
        x: Tensor = functional.pad(self.patch_embedding(patches), (0, 0, 1, 0)) + self.positions
        if self.input_norm:
            x = self.input_norm(x)
        for block in self.blocks:
            x = block(x, token_count if block is self.blocks[-1] else None)
        tokens: Tensor = self.norm(x)
        return tokens


class _Block(nn.Module):
    def __init__(self, weights: Weights, prefix: str, config: TransformerConfig) -> None:
        super().__init__()
        self.activation = config.activation
        self.attention_norm = _build_norm(weights, f"{prefix}.norm1", config)
        self.qkv = _build_linear(weights, f"{prefix}.attn.qkv")
        self.attention_out = _build_linear(weights, f"{prefix}.attn.proj", f"{prefix}.ls1.gamma")
        self.mlp_norm = _build_norm(weights, f"{prefix}.norm2", config)
        self.mlp_in = _build_linear(weights, f"{prefix}.mlp.fc1")
        self.mlp_out = _build_linear(weights, f"{prefix}.mlp.fc2", f"{prefix}.ls2.gamma")

    def forward(self, x: Tensor, token_count: int | None) -> Tensor:
        qkv = self.qkv(self.attention_norm(x)).unflatten(2, (3, -1, _HEAD_SIZE))
        queries, keys, values = qkv.permute(2, 0, 3, 1, 4).unbind()
        heads = functional.scaled_dot_product_attention(queries[:, :, :token_count], keys, values)
        x = x[:, :token_count] + self.attention_out(heads.transpose(1, 2).flatten(2))
        output: Tensor = x + self.mlp_out(self.activation(self.mlp_in(self.mlp_norm(x))))
        return output


class _UninitializedLinear(nn.Linear):
    def reset_parameters(self) -> None:
        """Skip the random initialization, which takes longer than loading the weights."""


def read_transformer_weights(path: str) -> Weights:
    """Return the tensors of a timm file, or the image tower of an open_clip file, in fp32."""
    weights = {}
    with safe_open(path, "pt") as file:
        names = list(file.keys())
        tower_names = [name for name in names if name.startswith("visual.")]
        for name in tower_names or names:
            tensor = file.get_tensor(name).float()
            for old, new in _OPEN_CLIP_NAMES.items() if tower_names else ():
                name = name.replace(old, new)
            weights[name] = tensor
    return weights


def _build_linear(weights: Weights, prefix: str, scale_name: str = "") -> nn.Linear:
    """Fold the per-channel scale `scale_name`, if the weights have one, into the layer."""
    weight = weights[f"{prefix}.weight"].flatten(1)
    bias = weights.get(f"{prefix}.bias", weight.new_zeros(len(weight)))
    if scale_name in weights:
        weight, bias = weight * weights[scale_name][:, None], bias * weights[scale_name]
    layer = _UninitializedLinear(*weight.shape[::-1])
    layer.load_state_dict({"weight": weight, "bias": bias}, assign=True)
    return layer


def _build_norm(weights: Weights, prefix: str, config: TransformerConfig) -> nn.LayerNorm:
    layer = nn.LayerNorm(len(weights[f"{prefix}.bias"]), config.norm_epsilon)
    layer.load_state_dict({name: weights[f"{prefix}.{name}"] for name in ("weight", "bias")})
    return layer


def _resize_positions(weights: Weights, grid_size: int) -> Tensor:
    positions = weights["pos_embed"].flatten(0, -2)
    stored_size = math.isqrt(len(positions) - 1)
    grid = positions[1:].T.reshape(1, -1, stored_size, stored_size)
    grid = functional.interpolate(grid, grid_size, mode="bicubic", antialias=True)
    return torch.cat([positions[:1] + weights["cls_token"].view(1, -1), grid[0].flatten(1).T])
