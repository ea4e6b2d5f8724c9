"""The generators of a population, each with its optimizer state."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

MUTATION_NAMES = ("minimax", "heuristic", "least_squares")


@dataclass(frozen=True)
class Individual:
    generator: nn.Module
    optimizer: torch.optim.Optimizer

    def list_state_tensors(self) -> list[Tensor]:
        """Return each parameter, followed by its optimizer state."""
        return [
            tensor
            for parameter in self.generator.parameters()
            for tensor in (
                parameter,
                *dict(sorted(self.optimizer.state[parameter].items())).values(),
            )
        ]

    def allocate_state_like(self, other: "Individual") -> None:
        """Add the optimizer state that only `other` has, as zeros, which equals no state."""
        pairs = zip(self.generator.parameters(), other.generator.parameters(), strict=True)
        for parameter, other_parameter in pairs:
            state = self.optimizer.state[parameter]
            for name, tensor in other.optimizer.state[other_parameter].items():
                if name not in state:
                    state[name] = torch.zeros_like(tensor)

    @torch.no_grad()
    def copy_from(self, other: "Individual") -> None:
        """Copy the weights and optimizer state of `other`, in place."""
        _align_states([self, other])
        torch._foreach_copy_(self.list_state_tensors(), other.list_state_tensors())


class Population(nn.Module):
    """The μ survivors, fittest first. Offspring exist within one step, and are not saved."""

    #: (μ, 3), one-hot: the mutation that produced each survivor.
    last_mutations: Tensor

    def __init__(
        self, size: int, create_individual: Callable[[], Individual], *, has_offspring: bool
    ) -> None:
        super().__init__()
        self.survivors = [create_individual() for _ in range(size)]
        #: Indexed by parent, then by mutation.
        self.offspring = [
            [create_individual() for _ in MUTATION_NAMES] for _ in range(size) if has_offspring
        ]
        self.generators = nn.ModuleList(survivor.generator for survivor in self.survivors)
        self.register_buffer("last_mutations", torch.zeros(size, len(MUTATION_NAMES)))

    def list_offspring(self) -> list[Individual]:
        return [child for siblings in self.offspring for child in siblings]

    @torch.no_grad()
    def select_survivors(self, fitness: Tensor) -> None:
        """Replace the survivors by the offspring of highest `fitness` (3μ,), on the device."""
        ranking = fitness.nan_to_num(-torch.inf).argsort(descending=True, stable=True)
        selected, offspring = ranking[: len(self.survivors)], self.list_offspring()
        _align_states([*self.survivors, *offspring])
        targets, sources = (
            zip(*(individual.list_state_tensors() for individual in group), strict=True)
            for group in (self.survivors, offspring)
        )
        for target, source in zip(targets, sources, strict=True):
            candidates = torch.stack(source)  # RMSprop's step count is on the CPU
            torch._foreach_copy_(target, candidates[selected.to(candidates.device)].unbind())
        mutation_indices = selected[:, None] % len(MUTATION_NAMES)
        self.last_mutations.zero_().scatter_(1, mutation_indices, 1.0)


def _align_states(individuals: Sequence[Individual]) -> None:
    """An optimizer allocates its state at its first update, which may have been skipped."""
    first, *others = individuals
    for other in others:
        first.allocate_state_like(other)
    for other in others:
        other.allocate_state_like(first)
