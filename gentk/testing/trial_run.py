"""Short instrumented runs of a plugin."""

import dataclasses
import signal
from pathlib import Path
from types import SimpleNamespace
from typing import Any, cast

import pluggy
from torch import Tensor, nn
from torch.optim import Optimizer

from gentk import clock
from gentk.api.run_config import parse_request
from gentk.api.training import execute_request
from gentk.events import Event, Logged, StageProgress
from gentk.plugin.options import OptionValues
from gentk.registry.discovery import ModelPlugin
from gentk.runs.directory import RunDirectory, disable_run_registration
from gentk.training import TrainJob
from gentk.training.plan import Plan

_STEP_COUNT = 4


class TrialRun:
    """A few steps of the demo preset. With `interrupt`, it is resumed after every step."""

    def __init__(
        self,
        plugin: ModelPlugin,
        directory: Path,
        base_flags: OptionValues,
        *,
        interrupt: bool = False,
    ) -> None:
        self.run, self.log_events = RunDirectory(directory), list[Logged]()
        #: The model and `Plan.networks`, in their final state.
        self.networks: dict[str, nn.Module] = {}
        #: By `id(parameter)`: its initial value, and whether any of its gradients was nonzero.
        self.initial_values: dict[int, Tensor] = {}
        self.has_nonzero_gradient: dict[int, bool] = {}
        self._plugin, self._interrupt = plugin, interrupt

        spec = plugin.spec
        sizes = {"steps": _STEP_COUNT, "batch_size": max(5, spec.least_batch)}
        settings = {"preset": "demo", **sizes, **spec.briefly, **base_flags}
        while not self._run_training(settings):
            settings = {"resume": True}

    def _run_training(self, settings: dict[str, Any]) -> bool:
        plugin = self._plugin
        request = parse_request(
            plugin.spec.name, settings | {"out": self.run.path, "device": "cpu"}
        )
        hooks = SimpleNamespace(**vars(plugin.hook) | {"gentk_train": self._build_plan})
        instrumented_plugin = dataclasses.replace(plugin, hook=cast(pluggy.HookRelay, hooks))
        request = dataclasses.replace(request, plugin=instrumented_plugin)
        self._stop_requested = False
        with disable_run_registration():
            finished = execute_request(request, self._handle_event, clock.get_time()).finished
        if not (finished or self._stop_requested):
            raise KeyboardInterrupt
        return finished

    def _build_plan(self, job: TrainJob[Any, Any]) -> Plan:
        plan: Plan = self._plugin.hook.gentk_train(job=job)
        self.networks = {"model": job.model, **plan.networks}
        parameters = nn.ModuleList(self.networks.values()).parameters()
        self.initial_values = {
            id(parameter): parameter.detach().clone() for parameter in parameters
        }
        for optimizer in plan.optimisers.values():
            optimizer.register_step_pre_hook(self._record_gradients)
        return plan

    def _record_gradients(self, optimizer: Optimizer, *_arguments: object) -> None:
        for weight in (p for group in optimizer.param_groups for p in group["params"]):
            if weight.grad is not None and not self.has_nonzero_gradient.get(id(weight)):
                self.has_nonzero_gradient[id(weight)] = bool(weight.grad.any())

    def _handle_event(self, event: Event) -> None:
        if isinstance(event, Logged):
            self.log_events.append(event)
        elif isinstance(event, StageProgress) and self._interrupt and not self._stop_requested:
            self._stop_requested = True
            signal.raise_signal(signal.SIGINT)
