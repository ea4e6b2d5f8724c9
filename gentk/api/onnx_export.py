"""Exporting a model's feed-forward functions as ONNX graphs with a dynamic batch size."""

import contextlib
import copy
import logging
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from gentk.api.loaded_model import LoadedModel
from gentk.downloads import pin_commits
from gentk.errors import GentkError
from gentk.extras import import_extra
from gentk.runs.directory import require_empty_directory, reserve_directory, write_atomically
from gentk.runtime.device import Runtime
from gentk.sampling import Graph
from gentk.sampling.grayscale import average_channels

_OPSET = 20


def _take_along_dim(values: Tensor, indices: Tensor, dim: int) -> Tensor:
    shape = list(values.shape)
    shape[dim] = indices.shape[dim]
    return values.gather(dim, indices.expand(shape))


def _log_add_exp(a: Tensor, b: Tensor) -> Tensor:
    return a.maximum(b) + (-(a - b).abs()).exp().log1p()


#: Exported as they are, `take_along_dim` fixes the batch size and the others underflow to log(0).
_REPLACEMENTS: dict[Any, Callable[..., Tensor]] = {
    Tensor.take_along_dim: _take_along_dim,
    torch.logaddexp: _log_add_exp,
    nn.functional.logsigmoid: lambda x: -_log_add_exp(-x, torch.zeros_like(x)),
}


class _ReplacementMode(TorchFunctionMode):
    def __torch_function__(
        self, func: Any, types: object, args: Any = (), kwargs: Any = None
    ) -> Any:
        return _REPLACEMENTS.get(func, func)(*args, **(kwargs or {}))


class _GraphModule(nn.Module):
    """`graph` as a module. Weights of `network` that it does not use are not exported."""

    def __init__(self, network: nn.Module, graph: Graph, *, grayscale: bool) -> None:
        super().__init__()
        self.network, self._graph, self._grayscale = network, graph, grayscale

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        with _ReplacementMode():
            outputs = zip(self._graph.outputs, self._graph.function(*inputs), strict=True)
        return tuple(
            average_channels(output) if self._grayscale and name == "image" else output
            for name, output in outputs
        )


def export_onnx(model: LoadedModel, directory: Path) -> Path:
    """Write NAME.onnx for every graph of the plugin, and a README.md of inputs and outputs."""
    name = model.plugin.spec.name
    if "gentk_export" not in model.plugin.hook_names:
        raise GentkError(f"{name} has no ONNX export: its plugin has no gentk_export hook.")
    require_empty_directory(directory, flag="The directory")
    network = copy.deepcopy(model.network).cpu()
    runtime = Runtime(torch.device("cpu"), bf16=False)
    files, sections = {}, [f"# {name} ({model.options.method}) as ONNX, opset {_OPSET}"]
    with (
        runtime.apply_settings(training=False),
        pin_commits(dict(model.record.weight_commits)),
        torch.no_grad(),
    ):
        for graph in model.plugin.hook.gentk_export(model=network):
            module = _GraphModule(network, graph, grayscale=model.record.grayscale).eval()
            onnx_model = _convert_graph(module, graph)
            files[f"{graph.name}.onnx"] = onnx_model.SerializeToString()
            sections += [f"## {graph.name}.onnx", "\n".join(_format_signature(onnx_model))]
    files["README.md"] = "\n\n".join(sections).encode() + b"\n"
    reserve_directory(directory, "README.md", flag="The directory")
    for file_name, content in files.items():
        write_atomically(directory / file_name, content)
    return directory


def _convert_graph(module: _GraphModule, graph: Graph) -> Any:
    """Return an `onnx.ModelProto`, with the descriptions as doc strings."""
    import_extra("onnxscript", "onnx")
    passes = import_extra("onnx_ir.passes.common", "onnx")
    examples = tuple(example for example, _ in graph.inputs.values())
    batch = torch.export.Dim("batch")
    with _silence_exporter():
        try:
            program = torch.onnx.export(
                module,
                examples,
                input_names=list(graph.inputs),
                output_names=list(graph.outputs),
                dynamic_shapes=(tuple({0: batch} for _ in examples),),
                opset_version=_OPSET,
                verbose=False,
            )
        except torch.onnx.OnnxExporterError as error:
            cause = str(error.__cause__ or error).strip().splitlines()[0]
            raise GentkError(f"{graph.name}.onnx cannot be exported: {cause}") from error
    assert program
    passes.ClearMetadataAndDocStringPass()(program.model)  # the stack traces hold local paths
    onnx_model = program.model_proto
    descriptions = {name: text for name, (_, text) in graph.inputs.items()} | dict(graph.outputs)
    for value in (*onnx_model.graph.input, *onnx_model.graph.output):
        value.doc_string = descriptions[value.name]
        # The exporter falls back to a constant batch size if the function depends on it.
        if not value.type.tensor_type.shape.dim[0].dim_param:
            raise GentkError(f"{graph.name}.onnx cannot be exported with a dynamic batch size.")
    return onnx_model


def _format_signature(onnx_model: Any) -> Iterator[str]:
    onnx = import_extra("onnx", "onnx")
    yield "| | name | type | shape | description |\n|---|---|---|---|---|"
    for kind, values in (("input", onnx_model.graph.input), ("output", onnx_model.graph.output)):
        for value in values:
            tensor_type = value.type.tensor_type
            dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor_type.elem_type)
            shape = ", ".join(str(dim.dim_param or dim.dim_value) for dim in tensor_type.shape.dim)
            description = " ".join(value.doc_string.split()).replace("|", r"\|")
            yield f"| {kind} | `{value.name}` | {dtype} | ({shape}) | {description} |"


@contextlib.contextmanager
def _silence_exporter() -> Iterator[None]:
    """The exporter logs and warns about its own internals."""
    with warnings.catch_warnings(action="ignore"), contextlib.ExitStack() as exit_stack:
        for logger in map(logging.getLogger, ("torch.onnx", "onnxscript", "onnx_ir")):
            exit_stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.ERROR)
        yield
