"""The conformance checks. Every failure message says what to change."""

import dataclasses
import functools
import os
import subprocess
import sys
import tempfile
import traceback
import typing
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import nn

from gentk.api.evaluation import Evaluation
from gentk.api.loading import load
from gentk.api.model import Model
from gentk.api.model_files import PRETRAINED_PREFIX
from gentk.api.run_config import parse_request, resolve_new_config
from gentk.plugin.options import format_flag, get_option_specs
from gentk.plugin.spec import Preset
from gentk.registry.discovery import get_registry
from gentk.runs import serialization
from gentk.sampling.samples import Samples
from gentk.scoring import IMAGE_METRICS
from gentk.scoring.results import NON_FINITE_REASON
from gentk.testing.trial_run import TrialRun

#: Check name -> the advice that is appended to an exception raised during that check.
CHECKS = {
    "import": "Import torch inside the hooks.",
    "options": "Make `defaults` give valid values of declared options, under every preset.",
    "train": "Fix `gentk_build` or `gentk_train`.",
    "sample": "Fix `gentk_sample`.",
    "eval": "Fix `gentk_eval`.",
    "seed": "Keep no state between two runs in one process.",
    "reload": "Make `gentk_build` give the same networks from the same options and assets.",
    "resume": "Keep all state in the model, `Plan.networks` and `Plan.optimisers`.",
    "gradients": "Fix `gentk_train`.",
    "measures": "Fix `gentk_eval`.",
}
#: Check name -> the check that must pass first, because its failure would be repeated.
_PREREQUISITES = dict.fromkeys(("sample", "eval", "gradients"), "train") | {
    "seed": "sample",
    "reload": "sample",
    "resume": "seed",
    "measures": "eval",
}
#: Check name -> the command that a model must support for the check to apply.
_CHECKED_COMMANDS = dict.fromkeys(("train", "seed", "reload", "resume", "gradients"), "train") | {
    "eval": "eval",
    "measures": "eval",
}
_SLOW_IMPORTS = ("torch", "datasets", "numpy", "PIL")
_LIST_IMPORTS_SCRIPT = """
import importlib.metadata, sys
for entry in importlib.metadata.entry_points(group="gentk", name=sys.argv[1]):
    entry.load().gentk_model()
print(*(name for name in sys.argv[2:] if name in sys.modules))
"""


class ConformanceError(AssertionError):
    """A check failed."""


class CheckSkippedError(ConformanceError):
    """A check could not be made, because an earlier one failed."""


class Checker:
    """The checks of one installed model. They share a few short runs in a temporary directory."""

    def __init__(self, model: str, base: str | os.PathLike[str] | Sequence[str] = ()) -> None:
        """`base` is the value of `--base`, such as a tiny stand-in for a large pretrained model."""
        self._plugin = get_registry().get_model(model)
        self._base_flags: dict[str, Any] = {"base": base} if base else {}
        self._directory = tempfile.TemporaryDirectory(prefix="gentk-", ignore_cleanup_errors=True)
        self._errors: dict[str, ConformanceError | None] = {}

    def check(self, name: str) -> None:
        """Raise `ConformanceError` if the check `name` of `CHECKS` applies and fails."""
        if error := self._run_check(name):
            raise error

    def list_checks(self) -> list[str]:
        """Return the names in `CHECKS` that apply to the hooks that the model implements."""
        return [
            name
            for name in CHECKS
            if self._plugin.supports_command(_CHECKED_COMMANDS.get(name, "sample"))
        ]

    def _run_check(self, name: str) -> ConformanceError | None:
        """Every `_check_*` method yields the sentences of its failure message, or nothing."""
        advice = CHECKS[name]
        if name not in self.list_checks():
            return None
        if name not in self._errors:
            if name in _PREREQUISITES and self._run_check(_PREREQUISITES[name]):
                return CheckSkippedError(f"It needs the check '{_PREREQUISITES[name]}' to pass.")
            try:
                message = " ".join(getattr(self, f"_check_{name}")())
                self._errors[name] = ConformanceError(message) if message else None
            except Exception as cause:
                error = ConformanceError(f"{_format_exception(cause)} {advice}")
                error.__cause__, self._errors[name] = cause, error
        return self._errors[name]

    @functools.cached_property
    def _trial(self) -> TrialRun:
        return TrialRun(self._plugin, Path(self._directory.name, "first"), self._base_flags)

    @functools.cached_property
    def _model(self) -> Model:
        if self._plugin.is_trainable:
            return load(self._trial.run.path, device="cpu")
        return load(PRETRAINED_PREFIX + self._plugin.spec.name, device="cpu", **self._base_flags)

    @functools.cached_property
    def _samples(self) -> Samples:
        return self._model.sample(**self._sample_flags)

    @functools.cached_property
    def _sample_flags(self) -> dict[str, Any]:
        """A model without a run has no examples to use as inputs."""
        if self._plugin.is_trainable or not self._plugin.spec.needs_input:
            return {"n": 3}
        noise = np.random.default_rng(0).integers(0, 256, (3, 4, 4, 3), np.uint8)
        return {"input": [Image.fromarray(pixels).resize((64, 64)) for pixels in noise]}

    @functools.cached_property
    def _evaluation(self) -> Evaluation:
        """The standard image metrics are left out: the core computes them, after a download."""
        names = [name for name in self._plugin.spec.metrics if name not in IMAGE_METRICS]
        data = None if self._plugin.spec.demo_data else "builtin:portraits,rows=16"
        return self._model.evaluate(n=16, metric=names, data=data)

    def _check_import(self) -> Iterator[str]:
        command = [sys.executable, "-c", _LIST_IMPORTS_SCRIPT, self._plugin.entry, *_SLOW_IMPORTS]
        output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        if imported := [name for name in output.splitlines()[-1].split() if name in _SLOW_IMPORTS]:
            yield f"Loading the plugin imports {imported[0]}, which slows every `gentk --help`."
            yield f"Import {imported[0]} inside the hooks, or under TYPE_CHECKING."

    def _check_options(self) -> Iterator[str]:
        spec = self._plugin.spec
        for options_class in (spec.options, spec.sample_options, spec.eval_options):
            for name, option in get_option_specs(options_class).items():
                if not option.help:
                    yield f"{format_flag(name)} has no help: declare it with option(default, help)."
        if not self._plugin.is_trainable:
            return
        methods = typing.get_args(get_option_specs(spec.options)["method"].hint)
        if not methods:
            yield 'Name the methods, as in method: Literal["vae"] = option("vae", "Help.").'
        for preset in typing.get_args(Preset):
            for method in methods:
                request = parse_request(spec.name, {"preset": preset, "method": method})
                for uses_cuda in (False, True):
                    resolve_new_config(request, uses_cuda=uses_cuda)

    def _check_train(self) -> Iterator[str]:
        for event in self._trial.log_events:
            if event.values["skipped"] or None in event.values.values():
                yield f"Stage '{event.stage}' has a loss or gradient that is not finite."
                yield "Lower its learning rate, or guard its logarithms and divisions."

    def _check_sample(self) -> Iterator[str]:
        if not len(self._samples):
            yield "`gentk_sample` gave no results. Yield a `Result` per sample."
        elif not _are_close(self._samples, self._model.sample(**self._sample_flags, batch_size=2)):
            yield "Results change with --batch-size, or from one call to the next."
            yield "Sample the noise of every result from its own `job.rng(index)`."

    def _check_eval(self) -> Iterator[str]:
        if not (self._evaluation.scores or self._evaluation.unscored):
            yield "`gentk_eval` gave no metric. Yield a `Score` named in `ModelSpec.metrics`."

    def _check_measures(self) -> Iterator[str]:
        for metric in self._evaluation.unscored:
            if metric.reason == NON_FINITE_REASON:
                yield f"The metric '{metric.name}' or its baseline is not finite."
                yield "Guard its arithmetic, or yield `Unscored` with the reason."

    def _check_seed(self) -> Iterator[str]:
        repeated = TrialRun(self._plugin, Path(self._directory.name, "repeated"), self._base_flags)
        if name := self._find_difference(repeated):
            yield f"Two runs with one seed end with different {name}. Sample all noise from torch's"
            yield "generator or `step.rng`, and keep no state in globals."

    def _check_resume(self) -> Iterator[str]:
        resumed = TrialRun(
            self._plugin, Path(self._directory.name, "resumed"), self._base_flags, interrupt=True
        )
        if name := self._find_difference(resumed):
            yield f"A stopped and resumed run ends with different {name}. {CHECKS['resume']}"
            yield "Count steps with `step.index`."

    def _check_reload(self) -> Iterator[str]:
        trained = dataclasses.replace(self._model, network=self._trial.networks["model"].eval())
        if not _are_close(self._samples, trained.sample(n=3)):
            yield "The saved model samples differently from the one that was trained. Keep what"
            yield "training sets, or `gentk_build` samples, in parameters or persistent buffers."

    def _check_gradients(self) -> Iterator[str]:
        trial = self._trial

        def is_trained(weight: nn.Parameter) -> bool:
            """A parameter without gradients counts if it changed, as in a moving average."""
            has_changed = not torch.equal(weight, trial.initial_values.get(id(weight), weight))
            return trial.has_nonzero_gradient.get(id(weight), has_changed)

        for name, network in trial.networks.items():
            modules = {f"{name}.{key}": child for key, child in network.named_children()}
            for label, module in (modules | {name: network}).items():
                weights = [weight for weight in module.parameters() if weight.requires_grad]
                if weights and not any(map(is_trained, weights)):
                    yield f"No gradient reaches {label}. Put it in an optimizer of the plan and"
                    yield "look for a `detach` before it, or freeze it: `requires_grad_(False)`."
                    return

    def _find_difference(self, other: TrialRun) -> str | None:
        """Return the name of the first checkpoint tensor or log that differs in `other`."""
        trials = (self._trial, other)
        first, second = (serialization.load_file(trial.run.checkpoint)[0] for trial in trials)
        for name in sorted(first.keys() | second.keys()):
            if not (name in first and name in second and torch.equal(first[name], second[name])):
                return name
        first_log, second_log = (
            [dataclasses.replace(event, seconds=0) for event in trial.log_events]
            for trial in trials
        )
        return "logged losses" if first_log != second_log else None


def _are_close(first: Samples, second: Samples) -> bool:
    """Images may differ by one level of 255, and arrays by 1e-3."""
    if len(first) != len(second) or first.captions != second.captions:
        return False
    images = zip(first.images, second.images, strict=True)
    arrays = zip(first.arrays.values(), second.arrays.values(), strict=True)
    return all(np.abs(np.asarray(a, int) - np.asarray(b)).max() <= 1 for a, b in images) and all(
        np.allclose(a, b, 1e-3, 1e-3) for a, b in arrays
    )


def _format_exception(error: Exception) -> str:
    """Include the innermost traceback frame that belongs to neither gentk nor a library."""
    library_paths = [
        str(Path(sys.modules[name].__path__[0])) + os.sep for name in ("gentk", "torch", "pluggy")
    ]
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.startswith((*library_paths, "<"))
        and Path(frame.filename).name not in ("functools.py", "contextlib.py")
    ]
    location = f" at {frames[-1].filename}:{frames[-1].lineno}" if frames else ""
    return f"{type(error).__name__}{location}: {str(error).removesuffix('.')}."
