"""The plugin hooks. A model's hooks are called on its own plugin alone."""

# mypy: disable-error-code="empty-body"

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pluggy

if TYPE_CHECKING:
    from torch import Tensor, nn

    from gentk.data import Reader, Rows
    from gentk.events import Event
    from gentk.plugin.spec import ModelSpec, TrainOptions
    from gentk.report import Plot
    from gentk.sampling import Graph, Output, SampleJob
    from gentk.scoring import EvalJob, Measure, Table
    from gentk.training import Plan, TrainJob

hookspec = pluggy.HookspecMarker("gentk")


@hookspec(firstresult=True)
def gentk_model() -> ModelSpec:
    """Describe the model. Runs for `--help`, so it must not import torch."""


@hookspec(firstresult=True)
def gentk_assets(options: TrainOptions, data: Rows) -> dict[str, Any]:
    """Optional: small JSON values from the training rows that size the networks (a vocabulary)."""


@hookspec(firstresult=True)
def gentk_build(options: TrainOptions, assets: dict[str, Any], bases: dict[str, Path]) -> nn.Module:
    """Build all that sampling needs, untrained, with no data and no download.

    `bases` maps the names in `ModelSpec.bases` to local directories.
    """


@hookspec(firstresult=True)
def gentk_train(job: TrainJob[Any, Any]) -> Plan:
    """Optional: name the optimizers and stages. The core runs them."""


@hookspec(firstresult=True)
def gentk_sample(job: SampleJob[Any, Any]) -> Iterable[Output]:
    """Yield results, lazily. The core writes them."""


@hookspec(firstresult=True)
def gentk_eval(job: EvalJob[Any, Any]) -> Iterable[Measure | Plot | Table]:
    """Optional: yield metrics on held-out rows, and any plots and tables of them."""


@hookspec(firstresult=True)
def gentk_export(model: nn.Module) -> Sequence[Graph]:
    """Optional: return the functions to export as ONNX, or raise `GentkError` with the reason.

    `model` is a copy on the CPU, in eval mode.
    """


@hookspec
def gentk_migrate(
    version: int, options: dict[str, Any], assets: dict[str, Any], tensors: dict[str, Tensor]
) -> None:
    """Optional: update a stored file in place, from format `version` to `version + 1`.

    `tensors` has `model.*` entries; a checkpoint adds `others.NETWORK.*` and
    `optimizer/NAME/INDEX/KEY`. It is empty where only the options are needed.
    """


@hookspec
def gentk_datasets() -> Sequence[Reader]:
    """Offer more sources and layouts."""


@hookspec
def gentk_observe(event: Event) -> None:
    """Listen to a training run."""
