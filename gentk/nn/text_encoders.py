"""Frozen pretrained text encoders, computed directly from their memory-mapped weights."""

import abc
import itertools
from collections.abc import Sequence
from typing import ClassVar

import torch
from safetensors import safe_open
from torch import Tensor
from torch.nn import functional

from gentk.downloads import download_tokenizer, download_weights
from gentk.nn.vision_transformer import apply_quick_gelu
from gentk.progress import track_progress

_MAX_BATCH_TOKENS = 1024


class PretrainedTextEncoder(abc.ABC):
    """Not a module, so no model file holds it. It runs on the CPU in fp32."""

    repository: ClassVar[str]
    weights_filename: ClassVar[str]
    width: ClassVar[int]
    head_count: ClassVar[int]
    #: Without the start and end tokens.
    max_token_count: ClassVar[int]

    def __init__(self) -> None:
        import tokenizers

        self._weights = safe_open(download_weights(self.repository, self.weights_filename), "pt")
        self._tensor_names = frozenset(self._weights.keys())
        self._tokenizer = tokenizers.Tokenizer.from_file(str(download_tokenizer(self.repository)))
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()

    def count_tokens(self, text: str) -> int:
        return len(self._tokenizer.encode(text, add_special_tokens=False))

    @torch.no_grad()
    def embed_texts(self, texts: Sequence[str]) -> Tensor:
        """Return unit vectors (N, width). A long text is the mean of its consecutive windows."""
        windows: list[tuple[int, list[int]]] = []
        for index, text in enumerate(texts):
            start_id, *ids, end_id = self._tokenizer.encode(text).ids
            for offset in range(0, max(len(ids), 1), self.max_token_count):
                window = ids[offset : offset + self.max_token_count]
                windows.append((index, [start_id, *window, end_id]))
        windows.sort(key=lambda window: len(window[1]))
        batches = (  # of equal lengths, so that no padding is computed
            batch
            for length, group in itertools.groupby(windows, lambda window: len(window[1]))
            for batch in itertools.batched(group, _MAX_BATCH_TOKENS // length)
        )
        sums = torch.zeros(len(texts), self.width)
        with torch.autocast("cpu", enabled=False):
            for batch in track_progress("encoding text", batches, len(windows), len):
                indices, token_ids = map(torch.tensor, zip(*batch, strict=True))
                vectors = functional.normalize(self._embed_tokens(token_ids))
                sums.index_add_(0, indices, vectors * token_ids.shape[1])
        return functional.normalize(sums)

    @abc.abstractmethod
    def _embed_tokens(self, token_ids: Tensor) -> Tensor:
        """Return (B, width) for unpadded `token_ids` (B, T)."""

    def _read_tensor(self, name: str) -> Tensor:
        tensor: Tensor = self._weights.get_tensor(name)
        return tensor.float()

    def _list_layers(self, prefix: str) -> list[str]:
        suffixes = (name[len(prefix) :] for name in self._tensor_names if name.startswith(prefix))
        count = len({suffix.split(".")[0] for suffix in suffixes})
        return [f"{prefix}{index}." for index in range(count)]

    def _apply_linear(self, x: Tensor, prefix: str) -> Tensor:
        weight, bias = (self._read_tensor(prefix + name) for name in ("weight", "bias"))
        return functional.linear(x, weight, bias)

    def _apply_layer_norm(self, x: Tensor, prefix: str, epsilon: float) -> Tensor:
        weight, bias = (self._read_tensor(prefix + name) for name in ("weight", "bias"))
        return functional.layer_norm(x, weight.shape, weight, bias, epsilon)

    def _apply_attention(self, qkv: Sequence[Tensor], *, is_causal: bool) -> Tensor:
        q, k, v = (torch.unflatten(x, 2, (self.head_count, -1)).transpose(1, 2) for x in qkv)
        heads = functional.scaled_dot_product_attention(q, k, v, is_causal=is_causal)
        return heads.transpose(1, 2).flatten(2)


class ClipTextEncoder(PretrainedTextEncoder):
    """The text tower of CLIP ViT-B/32 (Radford et al. 2021)."""

    repository = "timm/vit_base_patch32_clip_224.openai"
    weights_filename = "open_clip_model.safetensors"
    width, head_count, max_token_count = 512, 8, 75

    def _embed_tokens(self, token_ids: Tensor) -> Tensor:
        x = self._read_tensor("token_embedding.weight")[token_ids]
        x = x + self._read_tensor("positional_embedding")[: token_ids.shape[1]]
        for layer in self._list_layers("transformer.resblocks."):
            normalized = self._apply_layer_norm(x, f"{layer}ln_1.", 1e-5)
            qkv = self._apply_linear(normalized, f"{layer}attn.in_proj_").chunk(3, 2)
            attended = self._apply_attention(qkv, is_causal=True)
            x = x + self._apply_linear(attended, f"{layer}attn.out_proj.")
            normalized = self._apply_layer_norm(x, f"{layer}ln_2.", 1e-5)
            hidden = self._apply_linear(normalized, f"{layer}mlp.c_fc.")
            x = x + self._apply_linear(apply_quick_gelu(hidden), f"{layer}mlp.c_proj.")
        end_state = self._apply_layer_norm(x[:, -1], "ln_final.", 1e-5)
        return end_state @ self._read_tensor("text_projection")


class MultilingualTextEncoder(PretrainedTextEncoder):
    """A mean-pooled BERT for about 50 languages (Reimers and Gurevych 2020)."""

    repository = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
    weights_filename = "model.safetensors"
    width, head_count, max_token_count = 384, 12, 126

    def _embed_tokens(self, token_ids: Tensor) -> Tensor:
        x = self._read_tensor("embeddings.word_embeddings.weight")[token_ids]
        x = x + self._read_tensor("embeddings.position_embeddings.weight")[: token_ids.shape[1]]
        x = x + self._read_tensor("embeddings.token_type_embeddings.weight")[0]
        x = self._apply_layer_norm(x, "embeddings.LayerNorm.", 1e-12)
        for layer in self._list_layers("encoder.layer."):
            names = ("query", "key", "value")
            qkv = [self._apply_linear(x, f"{layer}attention.self.{name}.") for name in names]
            attended = self._apply_attention(qkv, is_causal=False)
            x = x + self._apply_linear(attended, f"{layer}attention.output.dense.")
            x = self._apply_layer_norm(x, f"{layer}attention.output.LayerNorm.", 1e-12)
            hidden = functional.gelu(self._apply_linear(x, f"{layer}intermediate.dense."))
            x = x + self._apply_linear(hidden, f"{layer}output.dense.")
            x = self._apply_layer_norm(x, f"{layer}output.LayerNorm.", 1e-12)
        return x.mean(1)


TEXT_ENCODERS: dict[str, type[PretrainedTextEncoder]] = {
    "clip": ClipTextEncoder,
    "multilingual": MultilingualTextEncoder,
}
