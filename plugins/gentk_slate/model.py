"""The networks that the options select, assembled: images -> slots -> images."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from gentk.nn import full_precision
from gentk_slate.backbone import FEATURE_SIZE, Backbone, BackboneInputs
from gentk_slate.baselines import MixtureDecoder
from gentk_slate.cached_block import PositionIndex
from gentk_slate.concepts import ConceptLibrary
from gentk_slate.extensions import ConvEncoder, PatchCodebook, SeededInitializer
from gentk_slate.feature_networks import FeatureCodebook, FeatureEncoder, PriorInitializer
from gentk_slate.geometry import resize_maps
from gentk_slate.masks import refine_masks
from gentk_slate.networks import DiscreteVae, TokenDecoder, TokenSelector, build_input_mlp
from gentk_slate.options import Options
from gentk_slate.sketch import FeatureSketchHead, Sketch, SketchHead
from gentk_slate.slot_attention import GaussianInitializer, SlotAttention, compute_weighted_mean
from gentk_slate.slots import FRAME_SIZE, LOG_AREA, ExtractedSlots, Slots, compute_frames
from gentk_slate.sprites import GlimpseEncoder, SpriteDecoder, SpriteLayers

_MIN_LOG_AREA = -1.0  # in cells; a seeded slot with a smaller area is empty
_FRAME_RESOLUTION, _MASK_RESOLUTION = 32, 64
_REFINEMENT_ITERATIONS, _SUBJECT_REFINEMENT_ITERATIONS = 10, 2
_SUBJECT_TEMPERATURE = 3


class Slate(nn.Module):
    def __init__(self, options: Options) -> None:
        super().__init__()
        self.options = options
        image_size, slot_size = options.decoder_size, options.slot_size
        is_seeded = options.uses_seeding
        # With a backbone, a slot starts with its mean feature, on which concepts are clustered.
        feature_size = FEATURE_SIZE if options.uses_backbone else 0
        vector_size = feature_size + slot_size + (FRAME_SIZE if is_seeded else 0)

        self.decoder: AutoregressiveDecoder | MixtureDecoder
        if options.method == "slate":
            self.decoder = AutoregressiveDecoder(options, vector_size)
        else:
            self.decoder = MixtureDecoder(image_size, vector_size, options.width)

        self.encoder: nn.Module
        input_size = slot_size // 2 if is_seeded else slot_size
        if options.encoder == "tokens":
            input_size, self.encoder = options.width, build_input_mlp(options.width)
        elif options.uses_backbone:
            self.encoder = FeatureEncoder(input_size)
        else:
            self.encoder = ConvEncoder(image_size, input_size, with_position=not is_seeded)
        self.initializer: PriorInitializer | SeededInitializer | GaussianInitializer
        if options.uses_backbone:
            self.initializer = PriorInitializer(input_size, slot_size)
        elif is_seeded:
            self.initializer = SeededInitializer(input_size, slot_size, options.seed_radius)
        else:
            self.initializer = GaussianInitializer(slot_size)
        self.attention = SlotAttention(input_size, slot_size, options.slot_heads, options.rounds)
        if options.uses_backbone:  # untrained masks equal the prior
            nn.init.zeros_(self.attention.key.weight)
        uses_sprites = options.uses_sprites
        self.sprites = SpriteDecoder(feature_size + slot_size, image_size) if uses_sprites else None
        self.glimpse = GlimpseEncoder(slot_size) if uses_sprites else None
        self.backbone = Backbone(options) if options.uses_backbone else None
        self.library = ConceptLibrary(is_seeded=is_seeded, feature_size=feature_size)

    @property
    def slot_count(self) -> int:
        return self.backbone.slot_count if self.backbone else self.options.num_slots

    def extract_slots(
        self, images: Tensor, noise: Tensor | None = None, embedded_tokens: Tensor | None = None
    ) -> ExtractedSlots:
        """Run the encoder and slot attention on `images` (B, 3, S, S) in [0, 1].

        Args:
            noise: (B or 1, K, slot_size), for Gaussian initialization. None samples it.
            embedded_tokens: (B, 1 + T, width), shared with the decoder in training.
        """
        options = self.options
        if self.backbone:
            patches = self.backbone.extract_patches(images, options.size)
            return self.attend_to_features(images, self.backbone.compute_inputs(patches))[0]
        if options.encoder == "tokens" and isinstance(self.decoder, AutoregressiveDecoder):
            if embedded_tokens is None:
                tokens = self.decoder.encode_images(images)
                embedded_tokens = self.decoder.transformer.embed_tokens(tokens)
            inputs = self.encoder(embedded_tokens[:, 1:]).float()
        else:
            inputs = self.encoder(images).float()

        if options.uses_seeding:
            initial_slots, log_prior = self.initializer(inputs, options.num_slots)
        else:
            if noise is None:
                shape = (len(images), options.num_slots, options.slot_size)
                noise = torch.randn(shape, device=images.device)
            initial_slots = self.initializer(noise.to(images.device)).expand(
                images.shape[0], -1, -1
            )
            log_prior = None
        vectors, log_attention = self.attention(inputs, initial_slots, log_prior)
        log_attention = log_attention.unflatten(2, (math.isqrt(inputs.shape[1]), -1))
        if options.uses_seeding:
            vectors = self._append_frames(images, vectors, log_attention)
            return self._sort_slots(vectors, log_attention)
        present = torch.ones_like(vectors[..., 0], dtype=torch.bool)
        return ExtractedSlots(vectors, present, log_attention)

    def attend_to_features(
        self, images: Tensor, features: BackboneInputs
    ) -> tuple[ExtractedSlots, Tensor]:
        """Return the slots, and their log attention (B, K, N) in the order of the prior."""
        assert isinstance(self.initializer, PriorInitializer)
        images = functional.adaptive_avg_pool2d(images, self.options.decoder_size)
        inputs = self.encoder(images, features.features).float()
        initial_slots = self.initializer(inputs, features.log_prior)
        vectors, log_attention = self.attention(inputs, initial_slots, features.log_prior)
        maps = log_attention.unflatten(2, (math.isqrt(inputs.shape[1]), -1))
        # A fixed resolution makes the slot vectors independent of the backbone's.
        resized = full_precision(resize_maps)(maps.detach().exp(), _FRAME_RESOLUTION)
        resized = resized.clamp(min=1e-12).log()
        vectors = vectors + self.initializer.encode_background(images, resized)
        means = full_precision(compute_weighted_mean)(log_attention.detach(), features.features)
        vectors = torch.cat([means, self._append_frames(images, vectors, resized)], 2)
        return self._sort_slots(vectors, maps), log_attention

    def compute_masks(self, images: Tensor, slots: ExtractedSlots) -> Tensor:
        """Return the soft masks (B, K, n, n) of `images`, for `upsample_masks` or a label map."""
        if self.backbone:
            return self.refine_patch_masks(images, slots.log_attention.exp())
        if not self.options.refine_masks:
            return slots.compute_log_masks(images.shape[-1]).exp()
        masks = slots.compute_log_masks(min(images.shape[-1], _MASK_RESOLUTION)).exp()
        return refine_masks(masks, images, _REFINEMENT_ITERATIONS)

    def refine_patch_masks(self, images: Tensor, masks: Tensor) -> Tensor:
        """Return `compute_masks` for any `masks` (B, K, h, h) over the backbone's patches."""
        resize = full_precision(resize_maps)
        if not self.options.refine_masks:
            return resize(masks, images.shape[-1])
        resolution = min(images.shape[-1], _MASK_RESOLUTION)
        if not (self.backbone and self.backbone.is_single_subject):
            return refine_masks(resize(masks, resolution), images, _REFINEMENT_ITERATIONS)
        # At a higher temperature the probe's values locate an edge within a patch, so few
        # iterations suffice. More of them erode limbs.
        softened = functional.normalize(masks ** (1 / _SUBJECT_TEMPERATURE), p=1)
        refined = refine_masks(resize(softened, resolution), images, _SUBJECT_REFINEMENT_ITERATIONS)
        return functional.normalize(refined**_SUBJECT_TEMPERATURE, p=1)

    def sample_slot_noise(self, rng: torch.Generator) -> Tensor:
        """Return one sample (1, K, slot_size), so that slots do not depend on the batch index."""
        return torch.randn(1, self.options.num_slots, self.options.slot_size, generator=rng)

    def render_sprites(self, slots: Slots) -> SpriteLayers | None:
        """Return the layers of all `slots`, absent ones included, or None without `--sprites`."""
        return self.sprites(slots.vectors) if self.sprites else None

    def decode_slots(
        self, slots: Slots, temperature: float = 0.0, rngs: Sequence[torch.Generator] = ()
    ) -> Tensor:
        """Return images in [0, 1] by free-running decoding.

        A positive `temperature` requires one generator per image in `rngs`.
        """
        if isinstance(self.decoder, MixtureDecoder):
            images: Tensor = self.decoder(slots)
        else:
            layers = self.sprites(slots.vectors, slots.present) if self.sprites else None
            images = self.decoder.generate_images(slots, layers, temperature, rngs)
        if self.options.decoder_size != self.options.size:
            images = functional.interpolate(images.float(), self.options.size, mode="bicubic")
        return images.float().clamp(0, 1)

    def _sort_slots(self, vectors: Tensor, log_attention: Tensor) -> ExtractedSlots:
        """Sort the object slots by decreasing area. `vectors` end with their frames."""
        order = functional.pad(vectors[:, 1:, LOG_AREA].argsort(1, True) + 1, (0, 0, 1, 0))
        vectors = vectors.take_along_dim(order, 1)
        log_attention = log_attention.take_along_dim(order[..., None], 1)
        has_area = vectors[:, 1:, LOG_AREA].squeeze(2) > _MIN_LOG_AREA
        return ExtractedSlots(vectors, functional.pad(has_area, (1, 0), value=True), log_attention)

    def _append_frames(self, images: Tensor, vectors: Tensor, log_attention: Tensor) -> Tensor:
        frames = compute_frames(log_attention)
        if self.glimpse:
            vectors = vectors + self.glimpse(images, log_attention, frames)
        return torch.cat([vectors, frames], 2)


class AutoregressiveDecoder(nn.Module):
    """A tokenizer, and the transformer that generates its tokens."""

    def __init__(self, options: Options, slot_size: int) -> None:
        super().__init__()
        self.image_size, vocabulary_size = options.decoder_size, options.vocabulary
        self.tokenizer: FeatureCodebook | DiscreteVae | PatchCodebook
        if options.uses_backbone:
            self.tokenizer = FeatureCodebook(self.image_size, vocabulary_size)
        elif options.tokeniser == "dvae":
            self.tokenizer = DiscreteVae(self.image_size, vocabulary_size)
        else:
            with_sketch = options.uses_sketch
            self.tokenizer = PatchCodebook(
                self.image_size, vocabulary_size, with_sketch=with_sketch
            )
        self.transformer = TokenDecoder(options, slot_size, self.tokenizer.resolution)

    def build_sketch(self, slots: Slots, layers: SpriteLayers | None) -> Sketch | None:
        """Return the sketch of `layers`, or None without `--sketch`."""
        head, tokenizer = self.transformer.head, self.tokenizer
        if not (layers and isinstance(head, SketchHead)):
            return None
        composite = full_precision(resize_maps)(layers.composite.detach(), self.image_size)
        composite = composite.contiguous(memory_format=torch.channels_last)
        sketch: Sketch = head(composite, tokenizer.patches)
        if isinstance(head, FeatureSketchHead):
            return head.add_features(sketch, layers.log_alpha, slots.vectors)
        return sketch

    def generate_images(
        self,
        slots: Slots,
        layers: SpriteLayers | None,
        temperature: float,
        rngs: Sequence[torch.Generator],
    ) -> Tensor:
        sketch = self.build_sketch(slots, layers)
        length, device = self.tokenizer.resolution**2, slots.vectors.device
        select = _build_token_selector(temperature, rngs, length, device)
        return self.decode_tokens(self.transformer.generate_tokens(slots, sketch, select), sketch)

    def decode_tokens(self, tokens: Tensor, sketch: Sketch | None) -> Tensor:
        if sketch and not isinstance(self.tokenizer, DiscreteVae):
            return self.tokenizer.decode_tokens(tokens, sketch.pixels)
        assert not isinstance(self.tokenizer, FeatureCodebook)
        return self.tokenizer.decode_tokens(tokens)

    def encode_images(self, images: Tensor) -> Tensor:
        """Return the tokens (B, T) of a tokenizer of pixels."""
        assert not isinstance(self.tokenizer, FeatureCodebook)
        return self.tokenizer.encode_images(images)


def _build_token_selector(
    temperature: float, rngs: Sequence[torch.Generator], length: int, device: torch.device
) -> TokenSelector:
    """Return argmax at `temperature` 0, or else inverse transform sampling."""
    if not temperature:
        return lambda logits, index: logits.max(2).indices
    uniform = torch.stack([torch.rand(length, 1, generator=rng) for rng in rngs]).to(device)

    def sample_tokens(logits: Tensor, index: PositionIndex) -> Tensor:
        cumulative = (logits.float() / temperature).softmax(2).cumsum(2)
        return (cumulative < uniform[:, index]).sum(2).clamp(max=logits.shape[2] - 1)

    return sample_tokens
