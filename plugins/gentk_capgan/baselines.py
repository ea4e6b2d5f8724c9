"""The paper's "Base" model, trained by maximum likelihood."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.optim import Optimizer

from gentk.training import Step
from gentk_capgan.batches import BatchLoader
from gentk_capgan.networks import Generator, TeacherBatch


@dataclass(eq=False)
class LikelihoodTrainer:
    generator: Generator
    optimizer: Optimizer
    loader: BatchLoader
    l2_weight: float

    def run_mle_step(self, step: Step) -> dict[str, Tensor]:
        return self.loader.run_update(step, self._update_generator, self.loader.load_captions(step))

    def _update_generator(self, step: Step, groups: Sequence[TeacherBatch]) -> dict[str, Tensor]:
        # L = −log p under teacher forcing, summed over words and averaged over captions
        nll = torch.stack([self.generator.train().compute_nll(group) for group in groups]).sum()
        loss = nll / sum(len(group.tokens) for group in groups)
        if self.l2_weight:  # + λ/2 · Σ ‖W‖², over the weight matrices
            norms = [p.square().sum() for p in self.generator.parameters() if p.ndim > 1]
            loss = loss + self.l2_weight / 2 * torch.stack(norms).sum()
        step.update(self.optimizer, loss, clip=10)
        return {"per_word": nll / sum(group.target_count for group in groups)}
