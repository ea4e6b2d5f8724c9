"""Replaying a function as a CUDA graph, so that Python and kernel launches cost nothing.

A graph repeats the kernels of one call. Whatever varies between calls must therefore be an
argument, and state must be updated in place.
"""

import contextlib
import dataclasses
import gc
import warnings
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

#: Eager calls before a capture. They create optimizer state and select cuDNN's kernels.
_WARM_UP_CALLS = 2
#: Further signatures run eagerly.
_MAX_GRAPH_COUNT = 64


@dataclass
class _Entry:
    inputs: list[Tensor]
    call_count: int = 0
    graph: torch.cuda.CUDAGraph | None = None
    outputs: Any = None


class GraphCache:
    """One CUDA graph per function and argument signature. On other devices, plain calls.

    Arguments and results may be nested in lists, tuples, dicts and dataclasses. A tensor or a
    float is an input of the graph, and the float arrives as a 0-D tensor. Shapes, and all other
    values, which must be hashable, select the graph. Results are detached.
    """

    def __init__(
        self, device: torch.device, on_fallback: Callable[[str], None] = lambda reason: None
    ) -> None:
        """`on_fallback` receives the reason why a function will run eagerly from then on."""
        self._device, self._on_fallback = device, on_fallback
        self._entries: dict[Hashable, _Entry] = {}
        self._uncapturable: set[Hashable] = set()
        self._memory_pool = torch.cuda.graph_pool_handle() if device.type == "cuda" else None

    def run_captured[T](
        self, function: Callable[..., T], *arguments: Any, key: Hashable = None
    ) -> T:
        """Return `function(*arguments)`. `key` identifies a function that is a new closure."""
        key = key or function
        if self._memory_pool is None or key in self._uncapturable:
            return function(*arguments)
        leaves = list_leaves(arguments)
        signature = (key, *map(describe_leaf, leaves))
        values = [leaf for leaf in leaves if isinstance(leaf, Tensor | float)]
        entry = self._entries.get(signature)
        if entry is None:
            if len(self._entries) >= _MAX_GRAPH_COUNT:
                return function(*arguments)
            entry = self._entries[signature] = _Entry([*map(self._allocate_input, values)])
        for buffer, value in zip(entry.inputs, values, strict=True):
            if isinstance(value, Tensor):
                buffer.copy_(value.detach())
            else:
                buffer.fill_(value)

        if entry.graph is None:
            buffers = iter(entry.inputs)
            static_arguments = map_leaves(
                lambda leaf: next(buffers).detach() if isinstance(leaf, Tensor | float) else leaf,
                arguments,
            )
            entry.call_count += 1
            if entry.call_count <= _WARM_UP_CALLS:
                return _copy_tensors(function(*static_arguments))
            try:
                with _capture_graph(graph := torch.cuda.CUDAGraph(), self._memory_pool):
                    entry.outputs = map_leaves(_detach_leaf, function(*static_arguments))
            except RuntimeError as error:
                _reset_generator_capture()
                del self._entries[signature]
                self._uncapturable.add(key)
                self._memory_pool = torch.cuda.graph_pool_handle()  # the old one may be released
                self._on_fallback(str(error).split("\n")[0])
                return function(*arguments)
            entry.graph = graph
        entry.graph.replay()
        outputs: T = _copy_tensors(entry.outputs)  # the graphs share their memory
        return outputs

    def _allocate_input(self, value: Tensor | float) -> Tensor:
        if isinstance(value, Tensor):
            return torch.empty_like(value, device=self._device, requires_grad=False)
        return torch.empty((), device=self._device)


def map_leaves[T](function: Callable[[Any], Any], tree: T) -> T:
    """Apply `function` to each value in nested lists, tuples, dicts and dataclasses."""
    mapped: Any
    if isinstance(tree, dict):
        mapped = {name: map_leaves(function, value) for name, value in tree.items()}
    elif isinstance(tree, list | tuple):
        items = [map_leaves(function, value) for value in tree]
        mapped = getattr(tree, "_make", type(tree))(items)  # a named tuple has `_make`
    elif dataclasses.is_dataclass(tree) and not isinstance(tree, type):
        fields = {field.name: getattr(tree, field.name) for field in dataclasses.fields(tree)}
        mapped = dataclasses.replace(tree, **map_leaves(function, fields))
    else:
        mapped = function(tree)
    result: T = mapped
    return result


def list_leaves(tree: object) -> list[Any]:
    leaves: list[Any] = []

    def append_leaf(leaf: object) -> object:
        leaves.append(leaf)
        return leaf

    map_leaves(append_leaf, tree)
    return leaves


def describe_leaf(leaf: Hashable) -> Hashable:
    """Return the part of an argument that selects the graph."""
    if isinstance(leaf, Tensor):
        return leaf.shape, leaf.dtype
    return float if isinstance(leaf, float) else leaf


def _detach_leaf(leaf: object) -> object:
    return leaf.detach() if isinstance(leaf, Tensor) else leaf


def _copy_tensors[T](tree: T) -> T:
    return map_leaves(lambda x: x.detach().clone() if isinstance(x, Tensor) else x, tree)


@contextlib.contextmanager
def _capture_graph(graph: torch.cuda.CUDAGraph, memory_pool: Any) -> Iterator[None]:
    """Raise RuntimeError for the host work that a replay would silently leave out."""
    cpu_rng_state = torch.get_rng_state()
    with contextlib.ExitStack() as stack:
        stack.callback(torch.set_rng_state, cpu_rng_state)
        if gc.isenabled():  # destroying an earlier graph would invalidate this capture
            stack.callback(gc.enable)
            gc.disable()
        stack.callback(torch.set_autocast_cache_enabled, torch.is_autocast_cache_enabled())
        torch.set_autocast_cache_enabled(False)
        stack.callback(torch.cuda.set_stream, torch.cuda.current_stream())  # if the capture fails
        stack.enter_context(torch.cuda.graph(graph, memory_pool))
        # Raising before CUDA sees a synchronization keeps the capture valid, so that it can end.
        stack.callback(torch.cuda.set_sync_debug_mode, torch.cuda.get_sync_debug_mode())
        stack.enter_context(warnings.catch_warnings(action="ignore"))  # "a prototype feature"
        torch.cuda.set_sync_debug_mode("error")
        yield
        if not torch.equal(torch.get_rng_state(), cpu_rng_state):
            raise RuntimeError("it uses the CPU's random generator")


def _reset_generator_capture() -> None:
    """An invalidated capture leaves the CUDA generator unusable until another capture ends."""
    with warnings.catch_warnings(action="ignore"), torch.cuda.graph(torch.cuda.CUDAGraph()):
        pass
