"""The pretrained text encoders, with tiny random weights, against torch's transformer layers."""

import pytest
import tokenizers
import torch
from safetensors.torch import save_file
from torch import nn
from torch.nn import functional

from gentk.errors import DownloadError
from gentk.nn import TEXT_ENCODERS, text_encoders

TOKEN_IDS = {"<s>": 0, "</s>": 1, "?": 2, "red": 3, "bird": 4}
CLIP_NAMES = {"self_attn": "attn", "norm1": "ln_1", "norm2": "ln_2"}
CLIP_NAMES |= {"linear1": "mlp.c_fc", "linear2": "mlp.c_proj"}
BERT_NAMES = {"self_attn.out_proj": "attention.output.dense", "norm2": "output.LayerNorm"}
BERT_NAMES |= {"norm1": "attention.output.LayerNorm", "linear1": "intermediate.dense"}
BERT_NAMES |= {"linear2": "output.dense"}


def build_layers(**settings):
    torch.manual_seed(0)
    return [
        nn.TransformerEncoderLayer(24, dim_feedforward=16, dropout=0, **settings) for _ in range(2)
    ]


def rename_layer_tensors(layers, prefix, names):
    return {
        f"{prefix}{index}.{name.replace(old, new)}": tensor
        for index, layer in enumerate(layers)
        for name, tensor in layer.state_dict().items()
        for old, new in names.items()
        if name.startswith(old)
    }


@pytest.fixture
def build_encoder(monkeypatch):
    def build_from_tensors(name, tensors):
        save_file({key: value.clone() for key, value in tensors.items()}, "weights.safetensors")
        tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(TOKEN_IDS, "?"))
        tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
        tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
            single="<s> $A </s>", special_tokens=[("<s>", 0), ("</s>", 1)]
        )
        tokenizer.save("tokenizer.json")
        monkeypatch.setattr(text_encoders, "download_weights", lambda *_: "weights.safetensors")
        monkeypatch.setattr(text_encoders, "download_tokenizer", lambda _: "tokenizer.json")
        monkeypatch.setattr(TEXT_ENCODERS[name], "width", 24)
        return TEXT_ENCODERS[name]()

    return build_from_tensors


def test_clip_matches_causal_pre_norm_layers_and_reads_long_texts(build_encoder):
    layers = build_layers(nhead=8, norm_first=True, activation=lambda x: x * (1.702 * x).sigmoid())
    words, positions, projection = torch.randn(5, 24), torch.randn(77, 24), torch.randn(24, 24)
    tensors = rename_layer_tensors(layers, "transformer.resblocks.", CLIP_NAMES)
    tensors |= {"token_embedding.weight": words, "positional_embedding": positions}
    tensors |= {"text_projection": projection} | nn.LayerNorm(24).state_dict(prefix="ln_final.")
    encoder = build_encoder("clip", tensors)
    x = words[[0, 3, 4, 1]] + positions[:4]
    for layer in layers:
        x = layer(x, nn.Transformer.generate_square_subsequent_mask(4))
    expected = functional.normalize(functional.layer_norm(x[-1], [24]) @ projection, dim=0)
    vectors = encoder.embed_texts(["red " * 100 + "red", "red bird", "red " * 100 + "bird"])
    torch.testing.assert_close(vectors[1], expected)
    assert not torch.allclose(vectors[0], vectors[2])
    assert encoder.count_tokens("red bird") == 2


def test_multilingual_encoder_matches_mean_pooled_post_norm_layers(build_encoder):
    layers = build_layers(nhead=12, activation="gelu", layer_norm_eps=1e-12)
    tables = {name: torch.randn(5, 24) for name in ("word", "position", "token_type")}
    tensors = rename_layer_tensors(layers, "encoder.layer.", BERT_NAMES)
    tensors |= {f"embeddings.{name}_embeddings.weight": table for name, table in tables.items()}
    tensors |= nn.LayerNorm(24).state_dict(prefix="embeddings.LayerNorm.")
    for index, layer in enumerate(layers):
        for kind in ("weight", "bias"):
            chunks = getattr(layer.self_attn, f"in_proj_{kind}").detach().chunk(3)
            for name, chunk in zip(("query", "key", "value"), chunks, strict=True):
                tensors[f"encoder.layer.{index}.attention.self.{name}.{kind}"] = chunk
    x = tables["word"][[0, 3, 4, 1]] + tables["position"][:4] + tables["token_type"][0]
    x = nn.Sequential(*layers)(functional.layer_norm(x, [24], eps=1e-12))
    actual = build_encoder("multilingual", tensors).embed_texts(["red bird"])
    torch.testing.assert_close(actual, functional.normalize(x.mean(0, keepdim=True)))


def test_uncached_encoder_raises_download_error_offline():
    with pytest.raises(DownloadError, match="vit_base_patch32_clip_224"):
        TEXT_ENCODERS["clip"]()
