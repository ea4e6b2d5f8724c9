"""An exponential moving average of a generator's weights (Yazıcı et al. 2019)."""

import copy
from collections.abc import Callable

import torch
from torch import Tensor, nn

#: Until `decay` takes over, the average spans this fraction of the steps so far.
_WINDOW_FRACTION = 0.08


class WeightAverage[M: nn.Module]:
    """Train `online`, and list this in `Stage.averages`: the loop then updates `average`.

    Args:
        average: The module that is sampled from, usually a part of the model.
        online: The module that is trained; put it in `Plan.networks`. Default: a copy of `average`.
        enabled: If false, `average` is a copy of `online` after every step.
        decay: The upper bound of the decay, in [0, 1). It is lower in the first steps, so that the
            average suits runs of any length.
    """

    def __init__(
        self, average: M, online: M | None = None, *, enabled: bool = True, decay: float = 0.999
    ) -> None:
        self.average = average
        self.online = copy.deepcopy(average) if online is None else online
        self._enabled, self._decay = enabled, decay

    def bind_update(self) -> Callable[[int], None]:
        """Return the update for a step index. Bind per stage, since a Task may replace buffers."""
        average_tensors, online_tensors = map(_list_float_tensors, (self.average, self.online))

        def update_average(step_index: int) -> None:
            window = _WINDOW_FRACTION * (step_index + 1) if self._enabled else 1
            weight = min(1.0, max(1 - self._decay, 1 / window))
            interpolate = torch.optim.swa_utils.get_ema_multi_avg_fn(1 - weight)
            interpolate(average_tensors, online_tensors, step_index)

        return update_average


def _list_float_tensors(module: nn.Module) -> list[Tensor]:
    tensors = (*module.parameters(), *module.buffers())
    return [tensor for tensor in tensors if tensor.is_floating_point()]


@torch.no_grad()
def update_bn_stats(
    network: nn.Module, run_batch: Callable[[], object], batch_count: int = 12
) -> None:
    """Recompute the BatchNorm running statistics of `network` from `batch_count` forward passes.

    Their EMA does not match the EMA weights. `run_batch` makes one forward pass.
    """
    layers = [m for m in network.modules() if isinstance(m, nn.BatchNorm1d | nn.BatchNorm2d)]
    saved_settings = [(layer.momentum, layer.training) for layer in layers]
    for layer in layers:
        layer.reset_running_stats()
        layer.momentum, layer.training = None, True  # None selects the cumulative mean
    for _ in range(batch_count):
        run_batch()
    for layer, (momentum, training) in zip(layers, saved_settings, strict=True):
        layer.momentum, layer.training = momentum, training
