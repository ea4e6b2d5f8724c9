"""RiFeGAN's options. The dataclass holds the `fast` values; the other presets are differences."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal

from gentk.plugin import DataSummary, GentkError, Preset, TrainOptions, option

#: The maximum count of captions per generated image.
MAX_CAPTIONS = 32
#: AttnGAN's caption length, in tokens.
MIN_DEFAULT_LENGTH = 18
MAX_LENGTH = 200
_RIFEGAN = {"method": "rifegan"}
_text_option = partial(option, group="Text")
_network_option = partial(option, group="Networks")
_loss_option = partial(option, group="Losses")
_optimization_option = partial(option, group="Optimization")
_augmentation_option = partial(option, group="Augmentation")


@dataclass(frozen=True, kw_only=True)
class Options(TrainOptions):
    method: Literal["rifegan", "attngan", "dmgan"] = option(
        "rifegan", "Several captions with enrichment, or a single-caption baseline."
    )

    text_encoder: Literal["clip", "multilingual", "bilstm"] = _text_option(
        "clip",
        "The frozen pretrained text encoder, for an open vocabulary. bilstm uses none, and is the"
        " default with --backbone none.",
    )
    captions: int = _text_option(
        3, "Maximum captions per image in training.", at_least=1, at_most=10, only_with=_RIFEGAN
    )
    length: int | None = _text_option(
        None,
        "Maximum tokens per caption. Default: the longest training caption, from 18 to 200.",
        at_least=1,
        at_most=MAX_LENGTH,
    )
    text_size: int = _text_option(
        128, "Width of word and sentence vectors.", at_least=2, at_most=2048
    )
    embedding_size: int = _text_option(128, "Width of word embeddings.", at_least=1, at_most=2048)
    text_dropout: float = _text_option(
        0.3, "Dropout probability of word embeddings.", at_least=0, at_most=0.9
    )

    self_attention: bool = _network_option(
        True, "Apply self-attention across captions before mixing them.", only_with=_RIFEGAN
    )
    backbone: Literal["resnet18", "inception", "none"] = _network_option(
        "resnet18", "The frozen image network. none needs no download."
    )
    matcher_width: int = _network_option(
        32, "Width of the caption matcher.", at_least=1, at_most=1024, only_with=_RIFEGAN
    )
    matcher_blocks: int = _network_option(
        1, "Blocks of the caption matcher.", at_least=1, at_most=5, only_with=_RIFEGAN
    )
    matcher_prior: bool = _network_option(
        True, "Add the sentence cosine to the matcher's score.", only_with=_RIFEGAN
    )
    generator: Literal["layout", "light", "attngan"] = _network_option(
        "layout", "The generator's architecture. layout needs resnet18 and --pairing above 0."
    )
    width: int = _network_option(
        32, "Channels of the generator's last stage.", at_least=4, at_most=256
    )
    noise_size: int = _network_option(
        128, "Length of the latent z; 16 with --generator light.", at_least=1, at_most=1024
    )
    text_scale: float = _network_option(
        0.4,
        "RMS of the text code, relative to z.",
        above=0,
        only_with={"generator": ("layout", "light")},
    )
    critic: Literal["heads", "scales"] = _network_option(
        "heads", "The discriminator: heads on the backbone (or pixels), or a network per scale."
    )
    always_calibrate: bool = option(
        False, "Standardize the backbone's features under --critic scales too.", hidden=True
    )

    word_sharpness: float = _loss_option(2.0, "Scale of DAMSM's word logits.", above=0)
    pairing: float = _loss_option(
        10.0, "Weight of reconstructing the real image that z encodes.", at_least=0
    )
    damsm_weight: float = _loss_option(0.05, "Weight of DAMSM in the generator's loss.", at_least=0)
    kl_weight: float = _loss_option(
        0.05, "Weight of conditioning augmentation's KL divergence.", at_least=0
    )

    augment: bool = _augmentation_option(
        True, "Randomly shift the discriminator's inputs, and vary their brightness and contrast."
    )
    flip: bool = _augmentation_option(True, "Flip half of the training images horizontally.")
    random_crop: bool = _augmentation_option(
        False, "Enlarge each training image by 304 / 256, and crop it at a random offset."
    )

    learning_rate: float = _optimization_option(
        2e-3, "Learning rate of the generator and the discriminator.", above=0
    )
    beta2: float = _optimization_option(
        0.99,
        "Adam's β₂ for the generator and the discriminator; 0.999 with --critic scales.",
        at_least=0,
        at_most=0.9999,
    )
    decay: float = _optimization_option(
        0.5, "Final fraction of a stage over which the learning rate falls.", at_least=0, at_most=1
    )
    text_learning_rate: float = _optimization_option(
        4e-3, "Initial learning rate of the text and image encoders.", above=0
    )
    text_beta1: float = _optimization_option(
        0.9, "Adam's β₁ for the text and image encoders.", at_least=0, at_most=0.999
    )
    text_batch_size: int | None = _optimization_option(
        None, "Rows per step of the encoders. Default: 3 × --batch-size.", at_least=2, at_most=4096
    )
    matcher_batch_size: int | None = _optimization_option(
        None,
        "Rows per step of the matcher. Default: 3 × --batch-size.",
        at_least=2,
        at_most=4096,
        only_with=_RIFEGAN,
    )

    def __post_init__(self) -> None:
        self.require_power_of_two_size("rifegan")
        if self.text_size % 2:
            raise GentkError(f"--text-size must be even for the BiLSTM, not {self.text_size}.")
        if self.width % 4:
            raise GentkError(f"--width must be a multiple of the 4 heads, not {self.width}.")
        if self.generator == "layout" and not _supports_layout(self.backbone, self.pairing):
            raise GentkError(
                "--generator layout needs --backbone resnet18 and --pairing above 0, not"
                f" {self.backbone} and {self.pairing}. Pass --generator light."
            )

    @property
    def max_training_captions(self) -> int:
        return self.captions if self.method == "rifegan" else 1

    @property
    def uses_self_attention(self) -> bool:
        return self.self_attention and self.method == "rifegan"


def _supports_layout(backbone: str, pairing: float) -> bool:
    return backbone == "resnet18" and pairing > 0


_LAYOUT = {"steps": 2400, "learning_rate": 1.5e-3}
_LAYOUT_BATCH_SIZES = {"batch_size": 8, "text_batch_size": 48, "matcher_batch_size": 48}
_CUDA_VALUES = {"batch_size": 32, "width": 64}
_DEMO = {
    "text_encoder": "bilstm",
    "generator": "light",
    "steps": 1750,
    "backbone": "none",
    "width": 24,
    "noise_size": 8,
    "text_scale": 0.7,
    "damsm_weight": 0.1,
    "augment": False,
    "flip": False,  # the captions name the direction of the light
    "learning_rate": 2.5e-3,
}
_PAPER = {
    "text_encoder": "bilstm",
    "size": 256,
    "batch_size": 20,
    "captions": 10,
    "backbone": "inception",
    "text_size": 256,
    "embedding_size": 300,
    "text_dropout": 0.5,
    "word_sharpness": 10.0,
    "text_learning_rate": 2e-3,
    "matcher_width": 150,
    "matcher_blocks": 2,
    "matcher_prior": False,
    "generator": "attngan",
    "noise_size": 100,
    "critic": "scales",
    "pairing": 0.0,
    "damsm_weight": 5.0,
    "kl_weight": 1.0,
    "augment": False,
    "learning_rate": 2e-4,
    "decay": 0.0,
    "random_crop": True,
    "text_beta1": 0.5,
}
_PAPER_EPOCHS = 600
_DMGAN_PAPER = {"batch_size": 10, "width": 64}
_DMGAN_PAPER_EPOCHS = 800


def get_defaults(preset: Preset, method: str, data: DataSummary) -> dict[str, Any]:
    defaults: dict[str, Any] = {"steps": 3600, "batch_size": 16}
    if preset == "demo":
        defaults |= _DEMO
    elif preset == "paper":
        defaults |= _PAPER | {"steps": max(1, _PAPER_EPOCHS * data.rows // 20)}
        if method == "dmgan":
            defaults |= _DMGAN_PAPER | {"steps": max(1, _DMGAN_PAPER_EPOCHS * data.rows // 10)}
        if "batch_size" not in data.chosen:  # a smaller --batch-size shrinks these too
            defaults |= {"text_batch_size": 48, "matcher_batch_size": 128}
    else:
        defaults |= _get_fast_defaults(data.chosen)
        defaults |= _CUDA_VALUES if data.uses_cuda and defaults["generator"] == "layout" else {}
    if data.chosen.get("critic", defaults.get("critic")) == "scales":
        defaults["beta2"] = 0.999
    return defaults


def _get_fast_defaults(chosen: Mapping[str, Any]) -> dict[str, Any]:
    backbone = chosen.get("backbone", Options.backbone)
    supports_layout = _supports_layout(backbone, chosen.get("pairing", Options.pairing))
    generator = chosen.get("generator", "layout" if supports_layout else "light")
    defaults = {"generator": generator, "text_encoder": "bilstm" if backbone == "none" else "clip"}
    if generator != "layout":
        return defaults | {"noise_size": 16}
    return defaults | ({} if "batch_size" in chosen else _LAYOUT_BATCH_SIZES) | _LAYOUT


@dataclass(frozen=True, kw_only=True)
class SampleOptions:
    caption: tuple[str, ...] = option(
        (), "The text to generate from. Repeat it for one image from several captions."
    )
    prompts: Path | None = option(None, "A text file with one prompt per line.")
    own_captions: bool = option(False, "Use all captions of an input row, not only its first.")
    truncation: float = option(
        1.0,
        "Scale of the noise. Below 1, images are more typical and less varied.",
        at_least=0,
        at_most=2,
    )
    towards: str | None = option(
        None, "Interpolate from each prompt to this text, with the same noise."
    )
    frames: int | None = option(
        None, "Results per interpolation of --towards. Default: 8.", at_least=2, at_most=1024
    )
    enrich: bool = option(True, "Add retrieved training captions to the prompt.")
    num_captions: int | None = option(
        None,
        "N_sel: captions per image, including the prompt. Default: the maximum in training.",
        at_least=1,
        at_most=MAX_CAPTIONS,
        only_with={"enrich": True},
    )
    greedy: bool = option(
        False,
        "Select each retrieved caption by its match with the earlier ones.",
        only_with={"enrich": True},
    )
    sweep: bool = option(False, "Generate from the first 1, 2, ... captions with the same noise.")
    words: int | None = option(
        None, "Show this many attended words per caption and stage, with maps.", at_least=1
    )
    match: str | None = option(
        None, "Score this text against the --caption texts, and generate no image."
    )

    def __post_init__(self) -> None:
        count = len(self.caption)
        if self.caption and self.prompts:
            raise GentkError("Pass --caption or --prompts, not both.")
        if count > MAX_CAPTIONS:
            raise GentkError(f"Pass --caption at most {MAX_CAPTIONS} times, not {count}.")
        if self.num_captions and count > self.num_captions:
            raise GentkError(
                f"--num-captions includes the {count} --caption texts, so it cannot be"
                f" {self.num_captions}."
            )
        if self.own_captions and (self.caption or self.prompts):
            raise GentkError("--own-captions has no effect with --caption or --prompts.")
        if self.frames and self.towards is None:
            raise GentkError(f"--frames {self.frames} has no effect without --towards.")
        if self.towards is not None and (self.sweep or self.words):
            raise GentkError("--towards cannot be combined with --sweep or --words.")
        if self.match is not None and not self.caption:
            raise GentkError("--match needs at least one --caption to be scored against.")
        if self.match is not None and (
            self.sweep
            or self.words
            or self.greedy
            or self.num_captions
            or self.towards
            or self.truncation != 1
        ):
            raise GentkError("--match generates no image, so pass it only with --caption.")
