"""Slot attention (Locatello et al. 2020) with SLATE's multiple heads."""

import torch
from torch import Tensor, nn

from gentk.nn import full_precision

_MAX_LOGIT = 4.0  # the bound on an attention logit that is added to a prior


class SlotAttention(nn.Module):
    def __init__(
        self, input_size: int, slot_size: int, head_count: int, iteration_count: int
    ) -> None:
        super().__init__()
        self.head_count, self.iteration_count = head_count, iteration_count
        self.key, self.value = (nn.Linear(input_size, slot_size, bias=False) for _ in range(2))
        self.query = nn.Sequential(nn.LayerNorm(slot_size), nn.Linear(slot_size, slot_size, False))
        self.gru = nn.GRUCell(slot_size, slot_size)
        self.mlp = nn.Sequential(
            nn.LayerNorm(slot_size),
            nn.Linear(slot_size, slot_size),
            nn.ReLU(),
            nn.Linear(slot_size, slot_size),
        )

    @full_precision
    def forward(
        self, inputs: Tensor, slots: Tensor, log_prior: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Return the updated `slots` (B, K, D) and their log attention (B, K, N).

        Keys and values are linear in `inputs` (B, N, C), so their projections are applied to the K
        queries and K means instead: q·(Wx) = (qW)·x and mean(Wx) = W mean(x). `log_prior`
        (B, K, N) is added to the attention logits.
        """
        (batch_size, slot_count, slot_size), head_count = slots.shape, self.head_count
        key, value = (
            layer.weight.unflatten(0, (head_count, -1)) for layer in (self.key, self.value)
        )
        for _ in range(self.iteration_count):
            queries = self.query(slots).view(batch_size, slot_count, head_count, -1)
            queries = torch.einsum("bkhd,hdc->bkhc", queries * queries.shape[3] ** -0.5, key)
            logits = queries.flatten(1, 2) @ inputs.mT  # (B, K·heads, N)
            if log_prior is not None:
                # Unbounded logits learn to override the prior, which then receives no gradient.
                logits = _MAX_LOGIT * (logits / _MAX_LOGIT).tanh()
                logits = logits + log_prior.repeat_interleave(head_count, 1)
            log_attention = logits.log_softmax(1)  # over slots and heads jointly
            means = compute_weighted_mean(log_attention, inputs)
            means = means.view(batch_size, slot_count, head_count, -1)
            updates = torch.einsum("bkhc,hdc->bkhd", means, value).reshape(-1, slot_size)
            slots = self.gru(updates, slots.reshape(-1, slot_size)).view_as(slots)
            slots = slots + self.mlp(slots)
        if head_count > 1:
            log_attention = log_attention.view(batch_size, slot_count, head_count, -1).logsumexp(2)
        return slots, log_attention


def compute_weighted_mean(log_weights: Tensor, inputs: Tensor) -> Tensor:
    """Return the means (B, K, C) of `inputs` (B, N, C) under `log_weights` (B, K, N)."""
    weights = log_weights.exp() + 1e-8
    return weights @ inputs / weights.sum(2, keepdim=True)


class GaussianInitializer(nn.Module):
    """The paper's initialization: all slots are sampled from one learned Gaussian."""

    def __init__(self, slot_size: int) -> None:
        super().__init__()
        self.mean = nn.Parameter(torch.randn(slot_size) * slot_size**-0.5)
        self.log_std = nn.Parameter(torch.zeros(slot_size))

    def forward(self, noise: Tensor) -> Tensor:
        return self.mean + self.log_std.exp() * noise
