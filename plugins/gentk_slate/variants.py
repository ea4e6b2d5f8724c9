"""The training steps of the mixture baseline and of the extensions."""

from torch import Tensor

from gentk.training import Step
from gentk_slate.slate import Logs, SlateTrainer, compute_squared_error, compute_token_loss
from gentk_slate.sprites import compute_sprite_loss


class MixtureTrainer(SlateTrainer):
    """`--method mixture`: the mixture's squared error replaces both of SLATE's losses."""

    def update_networks(self, step: Step, images: Tensor, temperature: float | Tensor) -> Logs:
        slots = self.model.extract_slots(images)
        layers = self.model.render_sprites(slots)
        error = compute_squared_error(self.model.decoder(slots), images)
        losses = {"squared_error": error} | self.compute_extra_losses(images, slots, layers)
        self.minimize_loss(step, "slots", *losses.values())
        return losses

    def compute_validation_loss(self, images: Tensor, noise: Tensor) -> Tensor:
        slots = self.model.extract_slots(images, noise)
        return compute_squared_error(self.model.decoder(slots), images)


class CodebookTrainer(SlateTrainer):
    """`--tokeniser kmeans`: the codes are fixed, and only their decoder is trained."""

    def update_networks(self, step: Step, images: Tensor, temperature: float | Tensor) -> Logs:
        decoder = self.get_token_decoder()
        tokens = decoder.encode_images(images)
        embedded = decoder.transformer.embed_tokens(tokens)
        slots = self.model.extract_slots(images, embedded_tokens=embedded)
        layers = self.model.render_sprites(slots)
        sketch = decoder.build_sketch(slots, layers)
        logits = decoder.transformer(embedded[:, :-1], slots, sketch)
        token_loss = compute_token_loss(logits, tokens)
        pixel_loss = compute_squared_error(decoder.decode_tokens(tokens, sketch), images)
        self.minimize_loss(step, "tokenizer", pixel_loss)
        extra_losses = self.compute_extra_losses(images, slots, layers)
        self.minimize_loss(step, "slots", token_loss, *extra_losses.values())
        return {"cross_entropy": token_loss, "tokeniser": pixel_loss} | extra_losses


def update_sprites(
    trainer: SlateTrainer, step: Step, images: Tensor, penalty_weight: float | Tensor
) -> Logs:
    """Train the slots on the sprite loss alone, at about half the cost of a full step."""
    model = trainer.model
    slots = model.extract_slots(images)
    layers = model.render_sprites(slots)
    assert layers
    loss = compute_sprite_loss(images, slots, layers, model.options.contact, penalty_weight)
    trainer.minimize_loss(step, "slots", loss)
    return {"sprites": loss}
