"""The networks that sampling needs: captions -> enriched captions -> an image."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from gentk_rifegan.captions import Vocabulary
from gentk_rifegan.encoders import TextEncoder, TextFeatures
from gentk_rifegan.knowledge import KnowledgeBase, RetrievedCaption
from gentk_rifegan.layout_generator import LayoutGenerator
from gentk_rifegan.lexicon import Lexicon
from gentk_rifegan.light_generator import LightGenerator
from gentk_rifegan.matcher import Matcher
from gentk_rifegan.networks import AttnGenerator, Generator, GeneratorOutput
from gentk_rifegan.options import MAX_CAPTIONS, Options

_GENERATORS = {"layout": LayoutGenerator, "light": LightGenerator, "attngan": AttnGenerator}


class RiFeGan(nn.Module):
    def __init__(self, options: Options, assets: Mapping[str, Any]) -> None:
        super().__init__()
        self.options = options
        self.vocabulary = Vocabulary(
            assets["words"], assets["max_length"], assets["tokenizer_version"]
        )
        self.lexicon, pretrained_size = None, 0
        if options.text_encoder != "bilstm":
            self.lexicon = Lexicon(self.vocabulary, options.text_encoder)
            pretrained_size = len(self.lexicon.word_mean)
        self.text = TextEncoder(len(self.vocabulary), options, pretrained_size)
        #: The EMA of the online generator.
        self.generator: Generator = _GENERATORS[options.generator](options)
        enriches = options.method == "rifegan"
        self.matcher = Matcher(len(self.vocabulary), options) if enriches else None
        self.knowledge = KnowledgeBase() if enriches else None

    @property
    def default_caption_count(self) -> int:
        """The maximum count of captions per image in training."""
        if not self.knowledge:
            return 1
        return min(self.options.captions, int(self.knowledge.starts.diff().max()))

    def encode_text(self, tokens: Tensor) -> TextFeatures:
        """Encode CPU token IDs (B, N, T)."""
        text: TextFeatures = self.text(tokens, self.lexicon.word_vectors if self.lexicon else None)
        return text

    def compute_conditions(self, tokens: Tensor) -> Tensor:
        """Return the standardized sentence vectors (C, D) of token IDs (C, T)."""
        return torch.cat(
            [self.encode_text(chunk[None]).conditions[0] for chunk in tokens.split(1024)]
        )

    def retrieve_captions(
        self, prompt: Tensor, total_count: int, directions: Sequence[Tensor], *, greedy: bool
    ) -> list[RetrievedCaption]:
        """Return the captions that extend `prompt` (n, T) to `total_count`.

        `directions`, each (D,), join the prompt's sentence vectors in the query.
        """
        count = total_count - len(prompt)
        if not (self.matcher and self.knowledge) or count <= 0:
            return []
        conditions = torch.vstack([self.compute_conditions(prompt), *directions])
        prompt = prompt[:, : self.vocabulary.tokenizer.max_length]
        return self.knowledge.retrieve_captions(
            prompt, conditions, count, self.matcher, greedy=greedy
        )

    def generate_images(
        self,
        prompts: Sequence[Tensor],
        rngs: Sequence[torch.Generator],
        *,
        truncation: float = 1.0,
        targets: Sequence[Tensor] = (),
        target_weights: Sequence[float] = (),
    ) -> GeneratorOutput:
        """Generate an image per prompt.

        Args:
            prompts: Token IDs, each (n, T).
            rngs: One per prompt. The noise depends only on it, not on n.
            truncation: Scales the Gaussian noise behind z.
            targets: If not empty, a second prompt per image to interpolate towards.
            target_weights: The interpolation weight of each target, in [0, 1].
        """
        generator = self.generator
        text = self.encode_text(pad_sequence([*prompts, *targets], batch_first=True))
        device, slot_count = text.words.device, text.words.shape[1]
        noise = torch.stack([torch.randn(generator.noise_size, generator=rng) for rng in rngs])
        shape = (MAX_CAPTIONS, generator.text_code_size)
        epsilon = torch.stack([torch.randn(shape, generator=rng) for rng in rngs])
        epsilon = epsilon[:, :slot_count].to(device)
        uniform = torch.stack([torch.rand((), generator=rng) for rng in rngs])
        z = generator.transform_noise(truncation * noise.to(device), uniform.to(device))
        if targets:
            text = replace(text, pair_weights=torch.tensor(target_weights, device=device))
            z, epsilon = z.repeat(2, 1), epsilon.repeat(2, 1, 1)
        output: GeneratorOutput = generator(text, z, epsilon)
        return replace(output, images=[images[: len(prompts)] for images in output.images])
