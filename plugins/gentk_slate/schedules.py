"""The paper's learning rate schedule: halving on a plateau of the validation loss."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

_MAX_STALE_EPOCHS = 4


class PlateauSchedule(nn.Module):
    """Halves a scale after four consecutive epochs without a new minimum of the loss.

    Its state is in buffers, so that a checkpoint stores it.
    """

    epoch: Tensor
    best_loss: Tensor
    stale_epochs: Tensor
    scale: Tensor

    def __init__(self, compute_loss: Callable[[], float]) -> None:
        super().__init__()
        self._compute_loss = compute_loss
        max_loss = torch.finfo(torch.float32).max  # a checkpoint's tensors must be finite
        state = {"epoch": 0.0, "best_loss": max_loss, "stale_epochs": 0.0, "scale": 1.0}
        for name, value in state.items():
            self.register_buffer(name, torch.tensor(value))

    def get_scale(self, epoch: int) -> float:
        """Return the scale after `epoch` completed epochs. Each new epoch is validated once."""
        if epoch > self.epoch:
            self.epoch.fill_(epoch)
            loss = self._compute_loss()
            if loss < self.best_loss:
                self.best_loss.fill_(loss)
                self.stale_epochs.zero_()
            elif self.stale_epochs.add_(1) >= _MAX_STALE_EPOCHS:
                self.scale /= 2
                self.stale_epochs.zero_()
        return float(self.scale)
