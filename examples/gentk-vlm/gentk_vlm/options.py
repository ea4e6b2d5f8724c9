from dataclasses import dataclass

from gentk.plugin import option


@dataclass(frozen=True, kw_only=True)
class CaptionOptions:
    prompt: str = option(
        "Describe this image in one short sentence.", "The instruction that follows the image."
    )
    max_tokens: int = option(40, "Maximum length of a caption.", at_least=1, at_most=1024)
    temperature: float = option(
        0.7, "Sampling temperature of an image's further captions; its first is greedy.", above=0
    )


@dataclass(frozen=True, kw_only=True)
class EvalOptions(CaptionOptions):
    captions: int = option(1, "Captions per image; diversity needs 2.", at_least=1, at_most=20)
