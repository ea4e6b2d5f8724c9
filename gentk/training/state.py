"""A plan's networks and optimizers as one flat dict of tensors."""

import torch
from torch import nn

from gentk.runs.serialization import Tensors, load_weights
from gentk.training.plan import Plan


class TrainingState:
    def __init__(self, model: nn.Module, plan: Plan) -> None:
        self.model = model
        self.networks = nn.ModuleDict({"model": model, "others": nn.ModuleDict(plan.networks)})
        self.optimizers = plan.optimisers
        layers = list(self.networks.modules())
        self._batch_norms = [layer for layer in layers if getattr(layer, "track_running_stats", 0)]

    def list_batch_statistics(self) -> list[torch.Tensor]:
        """Return the only state that changes without a gradient and differs between processes."""
        return [
            buffer
            for layer in self._batch_norms
            for buffer in layer.buffers()
            if buffer.is_floating_point()
        ]

    def locate_vector_buffers(self) -> list[tuple[nn.Module, str]]:
        """Return the module and name of each float buffer of at most one dimension."""
        return [
            (module, name)
            for module in self.networks.modules()
            for name, buffer in module.named_buffers(recurse=False)
            if buffer.ndim <= 1 and buffer.numel() and buffer.is_floating_point()
        ]

    def get_tensors(self) -> Tensors:
        tensors = dict(self.networks.state_dict())
        for name, optimizer in self.optimizers.items():
            for index, moments in optimizer.state_dict()["state"].items():
                tensors |= {
                    f"optimizer/{name}/{index}/{key}": tensor for key, tensor in moments.items()
                }
        return tensors

    def load_tensors(self, tensors: Tensors) -> None:
        weights = {
            key: tensor for key, tensor in tensors.items() if not key.startswith("optimizer/")
        }
        load_weights(self.networks, weights)
        for name, optimizer in self.optimizers.items():
            state: dict[int, Tensors] = {}
            for key, tensor in tensors.items():
                if key.startswith(f"optimizer/{name}/"):
                    index, moment = key.split("/")[-2:]
                    state.setdefault(int(index), {})[moment] = tensor
            optimizer.load_state_dict(optimizer.state_dict() | {"state": state})
            # A fused optimizer reads raw memory: each moment needs its parameter's strides.
            for parameter, moments in optimizer.state.items():
                for key, tensor in moments.items():
                    if key != "step" and tensor.shape == parameter.shape:
                        moments[key] = torch.empty_like(parameter).copy_(tensor)
