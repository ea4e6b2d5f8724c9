"""The real backbone architectures with seeded random weights, in place of downloads."""

import zlib

import timm
import torch

from gentk.nn import PretrainedTextEncoder, backbones

_create_model = timm.create_model


def create_untrained_model(name, pretrained=False, pretrained_cfg_overlay=None, **settings):
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        network = _create_model(name, **settings)
        for layer in network.modules():
            if isinstance(layer, torch.nn.BatchNorm2d):
                for values in (layer.weight, layer.running_var):
                    torch.nn.init.uniform_(values, 0.8, 1.6)
                torch.nn.init.normal_(layer.running_mean, std=0.1)
    return network


def create_transformer_weights(name):
    weights = create_untrained_model(name).state_dict()
    return (
        weights | {"projection": weights["head.weight"].T} if "head.weight" in weights else weights
    )


SYNONYMS = {"crimson": "red", "azure": "blue", "emerald": "green", "ball": "sphere"}


def embed_bag_of_words(encoder, texts):
    """Sum a seeded random vector per word. A key of `SYNONYMS` has the vector of its value."""
    vectors = torch.zeros(len(texts), encoder.width)
    for vector, text in zip(vectors, texts, strict=True):
        for word in text.split():
            rng = torch.Generator().manual_seed(zlib.crc32(SYNONYMS.get(word, word).encode()))
            vector += torch.randn(encoder.width, generator=rng)
    return torch.nn.functional.normalize(vectors)


def install_text_encoder_stub(set_attribute=setattr):
    set_attribute(PretrainedTextEncoder, "__init__", lambda encoder: None)
    set_attribute(PretrainedTextEncoder, "embed_texts", embed_bag_of_words)
    set_attribute(
        PretrainedTextEncoder, "count_tokens", lambda encoder, text: 1 if text in SYNONYMS else 2
    )


def install_stubs(set_attribute=setattr):
    set_attribute(backbones, "_fetch_weights", lambda name: name)
    set_attribute(backbones, "read_transformer_weights", create_transformer_weights)
    set_attribute(timm, "create_model", create_untrained_model)
    install_text_encoder_stub(set_attribute)
