"""A CPU stand-in for `GraphCache` that fails wherever a CUDA graph would be wrong."""

import contextlib
from collections import Counter

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from gentk.nn import matmul
from gentk.nn.cuda_graphs import describe_leaf, list_leaves, map_leaves
from gentk.training import step as step_module
from gentk.training.stepper import StageStepper

SYNCHRONIZING = {"item", "tolist", "nonzero", "__bool__", "__int__", "__float__", "__index__"}
#: These copy from host memory, or read a status or a size from the device.
SYNCHRONIZING |= {"new_tensor", "tensor", "unique", "bincount", "linalg_inv", "linalg_solve"}


class SyncGuard(TorchFunctionMode):
    def __init__(self, checker):
        super().__init__()
        self.checker = checker

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name = getattr(function, "__name__", "")
        if self.checker.is_checking:
            assert name not in SYNCHRONIZING, f"{name} synchronizes with the host"
            if name in ("__getitem__", "__setitem__"):
                dtypes = [getattr(index, "dtype", None) for index in list_leaves(args[1])]
                assert torch.bool not in dtypes, "a boolean mask gives a data-dependent shape"
        return function(*args, **kwargs or {})


class OperatorTrace(TorchDispatchMode):
    def __init__(self, checker):
        super().__init__()
        self.checker, self.operators = checker, []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        leaves = list_leaves([args, kwargs])
        if self.checker.is_checking and operator.namespace == "aten":
            self.operators.append(repr((operator, [getattr(x, "shape", x) for x in leaves])))
        return operator(*args, **kwargs or {})


class CaptureChecker:
    """Calls with one signature must issue the same operators, shapes and scalars.

    The default device is `meta` meanwhile, so a tensor that is created without a device fails.
    """

    def __init__(self, monkeypatch):
        self.is_checking, self.traces, self.call_counts = False, {}, Counter()
        self.stage_name, self.captured_stages = None, set()
        step_optimizer = step_module._step_optimizer

        def step_optimizer_unchecked(*arguments):
            with self.set_checking(False), torch.device("cpu"):
                step_optimizer(*arguments)

        def create_graph_cache(stepper):
            self.stage_name = stepper.stage.name
            return self

        monkeypatch.setattr(matmul, "_MKL_MATCHES_CONVOLUTIONS", False)  # a CPU-only path
        monkeypatch.setattr(step_module, "_step_optimizer", step_optimizer_unchecked)
        monkeypatch.setattr(StageStepper, "_create_graph_cache", create_graph_cache)

    @contextlib.contextmanager
    def set_checking(self, enabled):
        previous, self.is_checking = self.is_checking, enabled
        yield
        self.is_checking = previous

    def run_captured(self, function, *arguments, key=None):
        signature = (self.stage_name, key, *map(describe_leaf, list_leaves(arguments)))
        arguments = map_leaves(detach_leaf, arguments)
        self.call_counts[signature] += 1
        if self.call_counts[signature] == 1:  # a warm-up call may fill caches
            return map_leaves(detach_leaf, function(*arguments))
        trace = OperatorTrace(self)
        with self.set_checking(True), torch.device("meta"), SyncGuard(self), trace:
            result = function(*arguments)
        assert trace.operators == self.traces.setdefault(signature, trace.operators)
        if self.call_counts[signature] > 2:
            self.captured_stages.add(self.stage_name)
        return map_leaves(detach_leaf, result)


def detach_leaf(leaf):
    return torch.as_tensor(leaf).detach() if isinstance(leaf, torch.Tensor | float) else leaf
