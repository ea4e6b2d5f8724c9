"""The residual LSTM generator, and the discriminator of caption sets."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from gentk.nn import disable_cuda_autocast, dropout, full_precision
from gentk_capgan.options import Options
from gentk_capgan.vocabulary import count_tokens

NOISE_SIZE = 50
IGNORE_INDEX = -100
_JOINT_SIZE, _KERNEL_COUNT, _KERNEL_SIZE, _DISCRIMINATOR_DROPOUT = 400, 50, 5, 0.3


@dataclass(frozen=True)
class TeacherBatch:
    """Captions for teacher forcing."""

    features: Tensor  # (B, feature_size)
    tokens: Tensor  # (B, T)
    positions: Tensor  # (N,): the indices in the flattened `tokens` of words and end tokens
    targets: Tensor  # (N,): the token IDs at `positions`, or IGNORE_INDEX for padding

    @property
    def target_count(self) -> Tensor:
        return (self.targets != IGNORE_INDEX).sum()


class LstmState(NamedTuple):
    hidden: Tensor
    cell: Tensor


class Generator(nn.Module):
    #: (V,): how far each word's log count lies below that of the frequent words.
    rarity: Tensor

    def __init__(self, options: Options, vocabulary_size: int, feature_size: int) -> None:
        super().__init__()
        size, width = options.embedding_size, options.width
        self.embedding_size, self.dropout = size, options.dropout
        self.embedding = nn.Embedding(vocabulary_size, size)
        self.initial_projection = nn.Linear(feature_size, size)  # the paper's reads detections
        self.image_projection = nn.Linear(feature_size, size)
        # The first layer's gates read the word, the image and z at every step.
        input_sizes = [2 * size + NOISE_SIZE] + [width] * (options.layers - 1)
        self.layers = nn.ModuleList(
            nn.LSTM(input_size, width, batch_first=True) for input_size in input_sizes
        )
        self.output = nn.Linear(width, vocabulary_size)
        # Not in the paper: β suppresses rare words, so decoding adds rarity_weight · rarity.
        self.rarity_weight = nn.Parameter(torch.zeros(()))
        self.register_buffer("rarity", torch.zeros(vocabulary_size))
        nn.init.normal_(self.embedding.weight, std=0.3)
        nn.init.uniform_(self.layers.get_parameter("0.weight_ih_l0")[:, 2 * size :], -1e-3, 1e-3)

    def compute_nll(self, batch: TeacherBatch) -> Tensor:
        """Return −log p of the captions, summed over all words and end tokens."""
        features = self._apply_dropout(batch.features)
        words = self._apply_dropout(self.embedding(functional.pad(batch.tokens[:, :-1], (1, 0))))
        first_input = self.initial_projection(features)[:, None]
        context = functional.pad(self.image_projection(features), (0, NOISE_SIZE))[:, None]
        x = torch.cat([first_input, words.to(first_input)], 1)
        x = torch.cat([x, context.expand(-1, x.shape[1], -1)], 2)
        for depth, layer in enumerate(self.layers):
            with disable_cuda_autocast():
                hidden = layer(x.float())[0]
            x = hidden + x if depth else hidden  # oₗ = hₗ + oₗ₋₁
        outputs = x[:, 1:].flatten(0, 1).index_select(0, batch.positions)
        logits = self.output(self._apply_dropout(outputs))
        return functional.cross_entropy(
            logits, batch.targets, ignore_index=IGNORE_INDEX, reduction="sum"
        )

    def _apply_dropout(self, values: Tensor) -> Tensor:
        return dropout(values, self.dropout, self.training)


class IncrementalDecoder:
    """Runs the generator one token at a time, with the constant gate inputs precomputed."""

    def __init__(self, generator: Generator, features: Tensor, z: Tensor | None = None) -> None:
        first_input, size = generator.initial_projection(features), generator.embedding_size
        dtype = first_input.dtype  # cast once here, not by autocast at every token
        self.embeddings = generator.embedding.weight.to(dtype)
        output_bias = generator.output.bias + generator.rarity_weight.detach() * generator.rarity
        self._output = (generator.output.weight.to(dtype), output_bias.to(dtype))
        self._cells = []
        for depth, layer in enumerate(generator.layers):
            weights: list[Tensor] = list(layer.parameters())
            input_weight, hidden_weight, *biases = weights
            bias = biases[0] + biases[1]
            if not depth:
                context = generator.image_projection(features)
                if z is not None:
                    context = torch.cat([context, z.to(dtype)], 1)
                constant_gates = functional.linear(
                    context, input_weight[:, size : size + context.shape[1]], bias
                )
                input_weight = input_weight[:, :size]
            self._cells.append(
                (torch.cat([input_weight, hidden_weight], 1).to(dtype).T, bias.to(dtype))
            )
        self._constant_gates = constant_gates
        zero = first_input.new_zeros(len(features), generator.output.in_features)
        self._state = [LstmState(zero, zero.float())] * len(self._cells)
        self._advance_state(first_input)

    def predict_logits(self, word: Tensor) -> Tensor:
        """Return the next token's logits (B, V) from the last one's embedding (B, E)."""
        return functional.linear(self._advance_state(word), *self._output).float()

    def select_rows(self, rows: Tensor) -> None:
        """Continue with the sequences `rows`, in that order. An index may repeat."""
        self._constant_gates = self._constant_gates.index_select(0, rows)
        self._state = [
            LstmState(h.index_select(0, rows), c.index_select(0, rows)) for h, c in self._state
        ]

    def _advance_state(self, x: Tensor) -> Tensor:
        state = []  # a new list, so that a shallow copy of the decoder is independent
        for depth, ((weight, bias), (h, c)) in enumerate(
            zip(self._cells, self._state, strict=True)
        ):
            gates = torch.addmm(
                bias if depth else self._constant_gates, torch.cat([x, h], 1), weight
            )
            input_gate, forget_gate, candidate, output_gate = gates.chunk(4, 1)
            c = forget_gate.sigmoid() * c + input_gate.sigmoid() * candidate.tanh()
            h = (output_gate.sigmoid() * c.tanh()).to(h.dtype)
            state.append(LstmState(h, c))
            x = h + x if depth else h
        self._state = state
        return x


class Discriminator(nn.Module):
    """Scores a set of captions by their distances to the image and to each other."""

    def __init__(self, options: Options, vocabulary_size: int, feature_size: int) -> None:
        super().__init__()
        width, self.set_size = options.critic_width, options.set_size
        self.embedding = nn.Parameter(torch.randn(vocabulary_size, width) * 0.1)
        self.lstm = nn.LSTM(width, width, batch_first=True)
        self.caption_projection, self.image_projection = (
            nn.Linear(width, _JOINT_SIZE),
            nn.Linear(feature_size, _JOINT_SIZE),
        )
        kind_count = 1 + (self.set_size > 1)  # caption to image; caption to caption
        shape = (kind_count, _JOINT_SIZE, _KERNEL_COUNT * _KERNEL_SIZE)
        self.is_quick = options.quick_critic
        self.kernels = nn.Parameter(torch.randn(shape) * (0.02 if self.is_quick else 5e-5))  # B, A
        self.biases = nn.Parameter(torch.zeros(kind_count, _KERNEL_COUNT))  # b, a
        # The paper's two logits under a softmax are this one under a sigmoid.
        self.weights = nn.Parameter(torch.randn(self.set_size, kind_count, _KERNEL_COUNT) * 0.01)
        if self.is_quick:  # initialize to favor captions that are near the image
            self.weights.data[:, 0] += 20 / (self.set_size * _KERNEL_COUNT)
            self.biases.data[0] = -0.35

    def forward(self, s: Tensor, x: Tensor, mask: Tensor) -> Tensor:
        """Return the logits (B,) of the sets `s` (B, p, 400) for the images `x` (B, 400)."""
        return self.compute_logits(self.compute_distances(s, x, mask), mask)

    def encode_tokens(self, tokens: Tensor) -> Tensor:
        """Return s (B, n, 400) for token IDs (B, n, T)."""
        return self.encode_captions(tokens, count_tokens(tokens))

    def encode_captions(self, captions: Tensor, lengths: Tensor) -> Tensor:
        """Return s (B, n, 400) for IDs (B, n, T) or one-hots (B, n, T, V) of `lengths` (B, n)."""
        flat, ends = captions.flatten(0, 1), lengths.view(-1, 1, 1)
        words = (
            flat @ self.embedding if flat.ndim == 3 else functional.embedding(flat, self.embedding)
        )
        words = self._apply_dropout(words)
        with disable_cuda_autocast():
            summary = self.lstm(words.float())[0].take_along_dim(ends - 1, 1)[:, 0]
        if self.is_quick:  # an LSTM needs thousands of updates to retain early words
            token_mask = torch.arange(words.shape[1], device=words.device)[:, None] < ends
            summary = summary + (words * token_mask).sum(1) / ends[:, 0].sqrt()
        return self._normalize_vectors(self.caption_projection(summary)).view(*lengths.shape, -1)

    def encode_images(self, features: Tensor) -> Tensor:
        """Return x (B, 400) for standardized image `features`."""
        return self._normalize_vectors(self.image_projection(features))

    @full_precision
    def compute_distances(self, s: Tensor, x: Tensor, mask: Tensor) -> Tensor:
        """Return f (B, n, kinds, 50). Captions outside `mask` (B, n) are zero and ignored."""

        def apply_kernels(vectors: Tensor, kind: int) -> Tensor:
            return torch.unflatten(vectors @ self.kernels[kind], -1, (_KERNEL_COUNT, _KERNEL_SIZE))

        # e = exp(−‖sB − xB‖₁) + b
        distances = [(-apply_kernels(s - x[:, None], 0).abs().sum(-1)).exp() + self.biases[0]]
        if (p := self.set_size) > 1:
            # d = (Σⱼ exp(−‖sᵢA − sⱼA‖₁) + a) / p, a set of another size being scaled to p
            projected = apply_kernels(s, 1)
            similarities = (-(projected[:, :, None] - projected[:, None]).abs().sum(-1)).exp()
            neighbor_sum = (similarities * mask[:, None, :, None]).sum(2) - 1
            scale = (p - 1) / (mask.sum(1) - 1).clamp(min=1)
            distances.append((1 + neighbor_sum * scale[:, None, None] + self.biases[1]) / p)
        return torch.stack(distances, 2) * mask[:, :, None, None]

    @full_precision
    def compute_logits(self, f: Tensor, mask: Tensor, *, any_order: bool = False) -> Tensor:
        """Return logits (B,). `any_order` averages the weights over positions, for any set size."""
        weights = self.weights.mean(0) if any_order else self.weights
        return (f * weights).sum((1, 2, 3)) * self.set_size / mask.sum(1)

    def _normalize_vectors(self, vectors: Tensor) -> Tensor:
        """Unnormalized vectors grow at a high learning rate, until all kernels underflow."""
        return self._apply_dropout(
            4 * functional.normalize(vectors, dim=1) if self.is_quick else vectors
        )

    def _apply_dropout(self, values: Tensor) -> Tensor:
        return dropout(values, _DISCRIMINATOR_DROPOUT, self.training)
