"""The paper's dVAE, input MLP and autoregressive token decoder."""

from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from gentk.nn import GraphCache, dropout, full_precision, repeated_linear
from gentk_slate.backbone import FEATURE_SIZE
from gentk_slate.cached_block import CachedBlock, PositionIndex
from gentk_slate.geometry import to_feature_map, to_sequence
from gentk_slate.options import Options
from gentk_slate.sketch import FeatureSketchHead, Sketch, SketchHead
from gentk_slate.slots import Slots
from gentk_slate.transformer import Block, BlockMemory

#: (logits (B, 1, V), position) -> tokens (B, 1).
type TokenSelector = Callable[[Tensor, PositionIndex], Tensor]


class DiscreteVae(nn.Module):
    """Images (B, 3, S, S) in [0, 1] <-> one token per 4 × 4 patch (B, T), in row-major order."""

    def __init__(self, image_size: int, vocabulary_size: int) -> None:
        super().__init__()
        self.resolution = image_size // 4
        self.encoder = nn.Sequential(
            _build_block(3, 64, 4, stride=4), *(_build_block(64, 64) for _ in range(6))
        )
        # The 1 × 1 convolutions to and from V channels are matrices, so decoding is a lookup.
        self.to_logits = nn.Linear(64, vocabulary_size)
        self.codes = nn.Parameter(torch.randn(vocabulary_size, 64) * (2 / vocabulary_size) ** 0.5)
        upsampling_stages = [
            nn.Sequential(
                _build_block(64, 64, 3),
                _build_block(64, 64),
                _build_block(64, 64),
                _build_block(64, 256),
                nn.PixelShuffle(2),
            )
            for _ in range(2)
        ]
        self.decoder = nn.Sequential(
            nn.GroupNorm(1, 64), nn.ReLU(), *upsampling_stages, nn.Conv2d(64, 3, 1)
        )

    def encode_images(self, images: Tensor) -> Tensor:
        return self._compute_logits(images).argmax(2)

    def decode_tokens(self, tokens: Tensor) -> Tensor:
        return self._decode_codes(functional.embedding(tokens, self.codes))

    def forward(self, images: Tensor, temperature: float | Tensor) -> tuple[Tensor, Tensor]:
        """Return sampled tokens, and the reconstruction from their Gumbel-softmax relaxation."""
        logits = self._compute_logits(images)
        uniform = torch.rand(logits.shape, device=logits.device).clamp_(min=1e-10)
        perturbed = uniform.log_().neg_().log_().neg_().add_(logits)  # logits + Gumbel noise
        tokens = perturbed.detach().max(2).indices
        return tokens, self._decode_codes(perturbed.div_(temperature).softmax(2) @ self.codes)

    def _compute_logits(self, images: Tensor) -> Tensor:
        logits: Tensor = self.to_logits(to_sequence(self.encoder(images)))
        return logits

    def _decode_codes(self, codes: Tensor) -> Tensor:
        images: Tensor = self.decoder(to_feature_map(codes, self.resolution))
        return images


class TokenDecoder(nn.Module):
    """The transformer p(zₜ | z₁ … zₜ₋₁, slots), for a grid of `resolution`² tokens."""

    def __init__(self, options: Options, slot_size: int, resolution: int) -> None:
        super().__init__()
        width, self.options = options.width, options
        # The slot encoder shares the embedding. Its last entry is the start token.
        self.embedding = nn.Embedding(options.vocabulary + 1, width)
        self.positions = nn.Parameter(nn.init.trunc_normal_(torch.empty(1 + resolution**2, width)))
        self.slot_projection = nn.Linear(slot_size, width, bias=False)
        output_gain = (3 * options.blocks) ** -0.5
        self.blocks = nn.ModuleList(
            Block(width, options.heads, options.dropout, output_gain) for _ in range(options.blocks)
        )
        self.norm = nn.LayerNorm(width)
        self.head: SketchHead | nn.Linear
        if options.uses_sketch:
            patch_size = options.decoder_size // resolution
            self.head = (
                FeatureSketchHead(patch_size, width, FEATURE_SIZE)
                if options.uses_backbone
                else SketchHead(patch_size, width)
            )
            with torch.no_grad():  # unit-variance embeddings would dominate the sketch at first
                self.embedding.weight.mul_(0.1)
                self.positions.mul_(0.3)
        else:
            self.head = nn.Linear(width, options.vocabulary, bias=False)

    def embed_tokens(self, tokens: Tensor) -> Tensor:
        """(B, T) -> (B, 1 + T, width), with the start token first."""
        embedded = self.embedding(functional.pad(tokens, (1, 0), value=self.options.vocabulary))
        return dropout(
            embedded + self.positions[: embedded.shape[1]], self.options.dropout, self.training
        )

    def forward(self, embedded: Tensor, slots: Slots, sketch: Sketch | None = None) -> Tensor:
        """Return the logits (B, T, V) of the token after each of `embedded` (B, T, width)."""
        if self.training and self.options.token_dropout:
            # Without masking, the decoder can predict from earlier tokens and ignore the slots.
            is_masked = torch.rand_like(embedded[..., :1]) < self.options.token_dropout
            embedded = torch.where(is_masked, self.positions[: embedded.shape[1]], embedded)
        hidden = (embedded + sketch.embeddings if sketch else embedded).flatten(0, 1)
        for block, memory, normalize_input in self._iterate_blocks(slots.vectors, slots.present):
            hidden = block(hidden, memory, normalize_input=normalize_input)
        return self._compute_logits(hidden.view_as(embedded), sketch)

    def generate_tokens(self, slots: Slots, sketch: Sketch | None, select: TokenSelector) -> Tensor:
        """Decode tokens (B, T) one position at a time, in fp32."""
        # A capture in inference mode would leave the CUDA generator's state read-only.
        with torch.inference_mode(slots.vectors.is_cpu), torch.no_grad():
            return self._decode_tokens(slots.vectors, slots.present, sketch, select)

    @full_precision
    def _decode_tokens(
        self, vectors: Tensor, present: Tensor, sketch: Sketch | None, select: TokenSelector
    ) -> Tensor:
        batch_size, length = len(present), len(self.positions) - 1
        blocks = [
            CachedBlock(block, memory, length, normalize_input=normalize_input)
            for block, memory, normalize_input in self._iterate_blocks(vectors, present)
        ]
        head = repeated_linear(self.head, batch_size) if isinstance(self.head, nn.Linear) else None
        offsets = self.positions[None, :length] + (sketch.embeddings if sketch else 0)

        def predict_token(previous: Tensor, index: PositionIndex) -> Tensor:
            hidden = (self.embedding(previous) + offsets[:, index]).squeeze(1)
            for cached_block in blocks:
                hidden = cached_block.decode_position(hidden, index)
            local_sketch = sketch and sketch.select_position(index)
            return select(self._compute_logits(hidden.unsqueeze(1), local_sketch, head), index)

        indices: Sequence[PositionIndex] = (
            torch.arange(length, device=vectors.device).split(1)  # one CUDA graph serves all
            if vectors.is_cuda
            else [slice(position, position + 1) for position in range(length)]
        )
        graphs = GraphCache(vectors.device)
        tokens = [present.new_full((batch_size, 1), self.options.vocabulary, dtype=torch.long)]
        for index in indices:
            tokens.append(graphs.run_captured(predict_token, tokens[-1], index))
        return torch.cat(tokens[1:], 1)

    def _iterate_blocks(
        self, vectors: Tensor, present: Tensor
    ) -> Iterator[tuple[Block, BlockMemory, bool]]:
        """Yield each block, its memory of the slots, and its `normalize_input`."""
        projected = self.slot_projection(vectors)
        for depth, block in enumerate(self.blocks):
            assert isinstance(block, Block)
            normalize_input = self.options.input_norm and depth == 0
            yield block, block.build_memory(projected, present), normalize_input

    def _compute_logits(
        self, hidden: Tensor, sketch: Sketch | None, head: Callable[[Tensor], Tensor] | None = None
    ) -> Tensor:
        """(B, T, width) -> (B, T, V). `head` replaces a linear head."""
        if sketch and isinstance(self.head, SketchHead):
            return self.head.compute_logits(self.norm(hidden), sketch)
        logits: Tensor = (head or self.head)(self.norm(hidden).flatten(0, 1))
        return logits.view(*hidden.shape[:2], -1)


def build_input_mlp(width: int) -> nn.Sequential:
    """Return the layers that precede slot attention."""
    return nn.Sequential(
        nn.LayerNorm(width),
        nn.Linear(width, width),
        nn.ReLU(),
        nn.Linear(width, width),
        nn.LayerNorm(width),
    )


def _build_block(
    in_channels: int, out_channels: int, kernel_size: int = 1, stride: int = 1
) -> nn.Sequential:
    padding = (kernel_size - stride) // 2
    convolution = nn.Conv2d(in_channels, out_channels, kernel_size, stride, padding, bias=False)
    nn.init.kaiming_uniform_(convolution.weight, nonlinearity="relu")
    return nn.Sequential(convolution, nn.GroupNorm(1, out_channels), nn.ReLU(inplace=True))
