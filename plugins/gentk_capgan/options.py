"""The captioner's options. The dataclass holds the `fast` values; other presets are differences."""

from dataclasses import dataclass
from typing import Any, Literal

from gentk.plugin import DataSummary, GentkError, Preset, TrainOptions, option

Captioner = Literal["adversarial", "likelihood"]
Decoding = Literal["sample", "beam", "greedy"]
_ADVERSARIAL = {"method": "adversarial"}
_PENALIZED_BETA_FACTOR = 2.5


@dataclass(frozen=True, kw_only=True)
class Options(TrainOptions):
    method: Captioner = option(
        "adversarial", "Likelihood then adversarial training, or likelihood only."
    )
    backbone: Literal["clip", "dinov2", "resnet50", "resnet18", "none"] = option(
        "clip",
        "Frozen image backbone. none trains a small encoder, with no download.",
        group="Networks",
    )
    word_components: int = option(
        128,
        "Reduce image features to this many components that predict words. 0 keeps them all.",
        at_least=0,
        at_most=4096,
        group="Extensions",
    )
    least_count: int | None = option(
        None, "Minimum count of a vocabulary word. Default: 1 to 4, by corpus size.", at_least=1
    )
    length: int | None = option(
        None,
        "Maximum tokens per caption. Default: the longest training caption, from 20 to 200.",
        at_least=1,
        at_most=200,
    )

    layers: int = option(
        2, "LSTM layers of the generator.", at_least=1, at_most=8, group="Networks"
    )
    width: int = option(
        256, "Hidden size of the generator's LSTM.", at_least=1, at_most=4096, group="Networks"
    )
    embedding_size: int = option(
        256,
        "Size of the generator's word and image embeddings.",
        at_least=1,
        at_most=4096,
        group="Networks",
    )
    dropout: float = option(
        0.2,
        "Generator dropout probability in the likelihood loss.",
        at_least=0,
        at_most=0.9,
        group="Networks",
    )
    beta: float = option(
        1.8, "β: multiplies the logits. Lower is more diverse.", above=0, group="Networks"
    )
    repetition_penalty: float = option(
        0.55,
        "In sampling, subtracted from a logit for each repeat of its bigram in a set of five.",
        at_least=0,
        at_most=100,
        group="Extensions",
    )
    optimiser: Literal["adam", "rmsprop"] = option(
        "adam", "Optimizer of the generator and the discriminator.", group="Optimization"
    )
    learning_rate: float = option(
        3e-3, "Initial learning rate of likelihood training.", above=0, group="Optimization"
    )
    final_rate: float = option(
        0.02,
        "Final learning rate of likelihood training, as a fraction of the initial.",
        above=0,
        at_most=1,
        group="Optimization",
    )
    decay_epochs: int = option(
        0,
        "Reach --final-rate in this many equal geometric steps. 0 selects cosine decay.",
        at_least=0,
        group="Optimization",
    )
    l2_weight: float = option(
        0.0,
        "Coefficient of the L2 penalty on weight matrices in likelihood training.",
        at_least=0,
        group="Losses",
    )

    set_size: int = option(
        5,
        "p: captions per set that the discriminator scores.",
        at_least=1,
        at_most=16,
        only_with=_ADVERSARIAL,
        group="Losses",
    )
    set_batch: int = option(
        16,
        "Images per adversarial step.",
        at_least=2,
        at_most=4096,
        only_with=_ADVERSARIAL,
        group="Optimization",
    )
    adversarial_share: float = option(
        0.2,
        "Adversarial steps, as a fraction of --steps.",
        above=0,
        only_with=_ADVERSARIAL,
        group="Optimization",
    )
    feature_matching: bool = option(
        True,
        "Add the discriminator's feature matching loss to the generator's.",
        only_with=_ADVERSARIAL,
        group="Losses",
    )
    anchor: float = option(
        1.0,
        "Weight of the likelihood loss in adversarial training.",
        at_least=0,
        only_with=_ADVERSARIAL,
        group="Extensions",
    )
    rarity_matching: float = option(
        0.7,
        "Boost rare words to this fraction of their frequency in human captions.",
        at_least=0,
        at_most=2,
        only_with=_ADVERSARIAL,
        group="Extensions",
    )
    critic_width: int = option(
        128,
        "Hidden size of the discriminator's LSTM.",
        at_least=1,
        at_most=4096,
        only_with=_ADVERSARIAL,
        group="Networks",
    )
    critic_steps: int = option(
        1,
        "Discriminator updates per generator update.",
        at_least=1,
        at_most=100,
        only_with=_ADVERSARIAL,
        group="Optimization",
    )
    quick_critic: bool = option(
        True,
        "Add pooled word embeddings and normalization to the discriminator.",
        only_with=_ADVERSARIAL,
        group="Extensions",
    )
    critic_rate: float = option(
        2e-4,
        "Discriminator's adversarial learning rate; the generator's is a tenth.",
        above=0,
        only_with=_ADVERSARIAL,
        group="Optimization",
    )
    matching_boost: bool = option(
        True,
        "Pretrain the discriminator from 0.7 × --learning-rate down to --critic-rate.",
        only_with=_ADVERSARIAL,
        group="Extensions",
    )
    matched_probability: float | None = option(
        None,
        "Probability that a human set is matched, not mismatched. Default: use it as both.",
        above=0,
        at_most=0.99,
        only_with=_ADVERSARIAL,
        group="Losses",
    )
    gate: Literal["running", "periodic"] = option(
        "running",
        "Check the discriminator's accuracy at every step, or every 500 steps.",
        only_with=_ADVERSARIAL,
        group="Optimization",
    )

    def __post_init__(self) -> None:
        if self.size < 32:
            raise GentkError(f"--size must be at least 32 for capgan, not {self.size}.")

    def get_sampling_beta(self, repetition_penalty: float | None = None) -> float:
        """Return the default β for decoding. With a penalty, diversity needs less randomness."""
        penalty = self.repetition_penalty if repetition_penalty is None else repetition_penalty
        return _PENALIZED_BETA_FACTOR * self.beta if penalty else self.beta


_DEMO = {
    "steps": 2500,
    "batch_size": 64,
    "size": 64,
    "backbone": "none",
    "width": 128,
    "embedding_size": 64,
    "dropout": 0.1,
    "critic_width": 64,
    "word_components": 0,
    "repetition_penalty": 0.0,
}
_PAPER = {
    "size": 224,
    "backbone": "resnet50",
    "least_count": 5,
    "layers": 3,
    "width": 512,
    "embedding_size": 512,
    "dropout": 0.5,
    "beta": 3.0,
    "word_components": 0,
    "repetition_penalty": 0.0,
    "optimiser": "rmsprop",
    "learning_rate": 1e-4,
    "final_rate": 0.99**60,
    "decay_epochs": 60,
    "l2_weight": 2.66e-7,
    "set_batch": 10,
    "adversarial_share": 0.42,  # 56,000 steps on COCO
    "anchor": 0.0,
    "rarity_matching": 0.0,
    "critic_width": 512,
    "critic_steps": 5,
    "quick_critic": False,
    "critic_rate": 1e-5,
    "matching_boost": False,
    "matched_probability": 0.6,
    "gate": "periodic",
}
_CAPTIONS_PER_IMAGE = 5


def get_defaults(preset: Preset, method: str, data: DataSummary) -> dict[str, Any]:
    def count_steps(epochs: int, batch_size: int) -> int:
        return max(1, epochs * _CAPTIONS_PER_IMAGE * data.rows // batch_size)

    values = {"size": 160, "fit": "stretch"}  # a crop could falsify a caption
    if preset == "paper":
        return values | _PAPER | {"batch_size": 256, "steps": count_steps(60, 256)}
    if preset == "demo":
        return values | _DEMO
    return values | {"batch_size": 96, "steps": min(max(count_steps(10, 96), 200), 1500)}


@dataclass(frozen=True, kw_only=True)
class SampleOptions:
    captioner: Captioner | None = option(
        None,
        "Which generator of the run to use. Default: that of its --method.",
        group="Caption",
    )
    decoding: Decoding = option(
        "sample", "Random sampling, beam search or greedy decoding.", group="Caption"
    )
    beta: float | None = option(
        None,
        "β: multiplies the logits; lower is more diverse. Default: as in training, times 2.5"
        " with a repetition penalty.",
        above=0,
        at_most=1000,
        only_with={"decoding": ("sample", "beam")},
    )
    repetition_penalty: float | None = option(
        None,
        "Penalty on repeated bigrams; 0 samples captions independently. Default: the run's.",
        at_least=0,
        at_most=100,
        only_with={"decoding": "sample"},
    )
    score: tuple[str, ...] = option(
        (), "Score this caption with the discriminator instead of generating. Repeatable."
    )

    def __post_init__(self) -> None:
        has_penalty = self.repetition_penalty is not None
        if self.score and (self.captioner or self.beta or has_penalty or self.decoding != "sample"):
            raise GentkError(
                "--score generates nothing. Omit --captioner, --beta, --repetition-penalty and"
                " --decoding."
            )
        if len(self.score) > 100:
            raise GentkError(f"--score may be passed at most 100 times, not {len(self.score)}.")


@dataclass(frozen=True, kw_only=True)
class EvalOptions:
    beta: float | None = option(
        None, "β for both models. Default: as in sample.", above=0, at_most=1000
    )
    repetition_penalty: float | None = option(
        None,
        "Penalty on repeated bigrams for both models. Default: the run's.",
        at_least=0,
        at_most=100,
    )
    plots: bool = option(True, "Plot CIDEr against diversity over β, and n-gram count ratios.")
