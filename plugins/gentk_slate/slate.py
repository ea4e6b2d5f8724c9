"""The paper's losses and training step. Each loss is a sum per image and a mean over images."""

import functools
import math
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from torch import Tensor
from torch.nn import functional
from torch.optim import Optimizer

from gentk.training import Step
from gentk_slate.model import AutoregressiveDecoder, Slate
from gentk_slate.slots import ExtractedSlots
from gentk_slate.sprites import SpriteLayers

type Logs = dict[str, Tensor]


def compute_squared_error(reconstructions: Tensor, images: Tensor) -> Tensor:
    """L_dVAE = ‖x̂ − x‖²."""
    return functional.mse_loss(reconstructions, images, reduction="sum") / len(images)


def compute_token_loss(logits: Tensor, tokens: Tensor) -> Tensor:
    """L_ST = −Σₜ log p(zₜ | z₁ … zₜ₋₁, slots), for `logits` (B, T, V) and `tokens` (B, T)."""
    return functional.cross_entropy(logits.flatten(0, 1), tokens.flatten()) * tokens.shape[1]


#: (images, slots, the sprites' layers) -> further losses of the slot networks, by log name.
type ExtraLosses = Callable[[Tensor, ExtractedSlots, SpriteLayers | None], Logs]


@dataclass(frozen=True)
class SlateTrainer:
    model: Slate
    optimizers: Mapping[str, Optimizer]
    compute_extra_losses: ExtraLosses

    def update_networks(self, step: Step, images: Tensor, temperature: float | Tensor) -> Logs:
        """Minimize L_dVAE + L_ST. Tokens are integers, so the two terms share no gradient."""
        decoder = self.get_token_decoder()
        # z ~ Categorical(encoder(x)), and x̂ = decoder(RelaxedCategorical(encoder(x), τ))
        tokens, reconstructions = decoder.tokenizer(images, temperature)
        dvae_loss = compute_squared_error(reconstructions, images)
        self.minimize_loss(step, "tokenizer", dvae_loss)
        # uₜ = embedding(zₜ) + pₜ; slots = SlotAttention(u); logits = Transformer(u₀ … uₜ₋₁, slots)
        embedded = decoder.transformer.embed_tokens(tokens)
        slots = self.model.extract_slots(images, embedded_tokens=embedded)
        layers = self.model.render_sprites(slots)
        token_loss = compute_token_loss(decoder.transformer(embedded[:, :-1], slots), tokens)
        losses = {"cross_entropy": token_loss} | self.compute_extra_losses(images, slots, layers)
        self.minimize_loss(step, "slots", *losses.values())
        return {"tokeniser": dvae_loss} | losses

    def compute_validation_loss(self, images: Tensor, noise: Tensor) -> Tensor:
        """Return L_dVAE + L_ST for argmax tokens, with slots initialized from `noise`."""
        decoder = self.get_token_decoder()
        tokens = decoder.encode_images(images)
        slots = self.model.extract_slots(images, noise)
        sketch = decoder.build_sketch(slots, self.model.render_sprites(slots))
        logits = decoder.transformer(
            decoder.transformer.embed_tokens(tokens[:, :-1]), slots, sketch
        )
        error = compute_squared_error(decoder.decode_tokens(tokens, sketch), images)
        return error + compute_token_loss(logits, tokens)

    def minimize_loss(self, step: Step, optimizer_name: str, *terms: Tensor) -> None:
        """Step on the sum of `terms`, with the gradient's largest entry clipped to 1."""
        loss = functools.reduce(operator.add, terms)
        step.update(self.optimizers[optimizer_name], loss, clip=1.0, clip_norm=math.inf)

    def get_token_decoder(self) -> AutoregressiveDecoder:
        assert isinstance(self.model.decoder, AutoregressiveDecoder)
        return self.model.decoder
