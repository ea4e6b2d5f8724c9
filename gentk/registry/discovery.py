"""Plugin discovery. A broken plugin is recorded with its error, and the others still work."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING

import pluggy

from gentk.data.reading import Reading
from gentk.errors import GentkError
from gentk.plugin import settings
from gentk.plugin.entry_points import load_plugin_modules
from gentk.plugin.options import format_flag, suggest_name
from gentk.plugin.spec import API_VERSION, Base, ModelSpec, TrainOptions
from gentk.plugin.tasks import list_task_options
from gentk.registry import hooks

if TYPE_CHECKING:
    from gentk.events import Event

#: Command -> the optional hook that it requires.
_COMMAND_HOOKS = {
    "train": "gentk_train",
    "bench": "gentk_train",
    "sweep": "gentk_train",
    "eval": "gentk_eval",
}


@dataclass(frozen=True)
class ModelPlugin:
    spec: ModelSpec
    package: str
    #: Its name in the `gentk` entry-point group.
    entry: str
    #: Calls this plugin's hooks and no other's.
    hook: pluggy.HookRelay
    #: The names of the hooks that it implements.
    hook_names: frozenset[str]

    @property
    def is_trainable(self) -> bool:
        return "gentk_train" in self.hook_names

    @property
    def is_usable_untrained(self) -> bool:
        return self.spec.usable_untrained or not self.is_trainable

    def supports_command(self, command: str) -> bool:
        return command not in _COMMAND_HOOKS or _COMMAND_HOOKS[command] in self.hook_names

    def require_command(self, command: str) -> None:
        if not self.supports_command(command):
            raise GentkError(
                f"{self.spec.name} does not support `{command}`: its plugin has no"
                f" {_COMMAND_HOOKS[command]} hook. Run: gentk sample {self.spec.name}"
            )


class PluginRegistry:
    def __init__(self) -> None:
        self.models: dict[str, ModelPlugin] = {}
        #: Entry-point name -> why it failed to load.
        self.broken: dict[str, str] = {}
        self._manager = pluggy.PluginManager("gentk")
        self._manager.add_hookspecs(hooks)

    def register_plugin(self, name: str, plugin: object, package: str) -> None:
        """Register a plugin atomically: an invalid one raises, and changes nothing."""
        isolated_manager = pluggy.PluginManager("gentk")
        isolated_manager.add_hookspecs(hooks)
        isolated_manager.register(plugin, name)
        isolated_manager.check_pending()
        spec = isolated_manager.hook.gentk_model()
        if spec is not None:
            relay = isolated_manager.hook
            hook_names = frozenset(key for key, hook in vars(relay).items() if hook.get_hookimpls())
            model = ModelPlugin(spec, package, name, relay, hook_names)
            if problems := list(dict.fromkeys(self._find_problems(model))):
                raise GentkError("; ".join(problems) + ".")
            self.models[spec.name] = model
        self._manager.register(plugin, f"{package}:{name}")

    def get_model(self, name: str) -> ModelPlugin:
        if name in self.models:
            return self.models[name]
        if name in self.broken:
            raise GentkError(f"The plugin '{name}' cannot be used: {self.broken[name]}")
        raise GentkError(
            f"There is no model '{name}'.{suggest_name(name, self.models)}"
            f" Installed: {', '.join(self.models)}."
        )

    def emit_event(self, event: Event) -> None:
        self._manager.hook.gentk_observe(event=event)

    def _find_problems(self, model: ModelPlugin) -> Iterator[str]:
        spec = model.spec
        if spec.api_version != API_VERSION:
            yield f"it needs plugin API {spec.api_version}; this is API {API_VERSION}"
            return
        if spec.name in self.models:
            yield f"{self.models[spec.name].package} has a model '{spec.name}' already"
        for hook in ("gentk_build", "gentk_sample"):
            if hook not in model.hook_names:
                yield f"its model lacks the hook {hook}"
        for hook in ("gentk_train", "gentk_eval"):
            if hook in model.hook_names and not (spec.needs or spec.columns):
                yield f"{hook} requires ModelSpec.needs"
        if model.is_trainable and not spec.demo_data:
            yield "gentk_train requires ModelSpec.demo_data"
        if spec.metrics and "gentk_eval" not in model.hook_names:
            yield "ModelSpec.metrics requires the hook gentk_eval"
        # Otherwise a model whose training hook is missing would sample from random weights.
        if not model.is_trainable and spec.options is not TrainOptions:
            yield "ModelSpec.options is set, but its model lacks the hook gentk_train"
        for name, base in spec.bases.items():
            if not isinstance(base, Base):
                yield f"ModelSpec.bases[{name!r}] must be a gentk.plugin.Base, not {base!r}"
        task_options = {"input", "n", "seed", *(f.name for f in fields(spec.sample_options))}
        for task in spec.sample_tasks:
            for name in list_task_options(task):
                if name not in task_options:
                    yield f"its task {task.title!r} names {name!r}, which is not a sample option"
        for plugin_options, core_settings in (
            (spec.options, settings.TrainSettings),
            (spec.options, settings.BenchSettings),
            (spec.sample_options, settings.SampleSettings),
            (spec.eval_options, settings.EvalSettings),
        ):
            base_settings = settings.get_base_settings(spec)
            reserved_names = {
                f.name
                for group in (core_settings, settings.HardwareSettings, Reading, base_settings)
                for f in fields(group)
            }
            for field in fields(plugin_options):
                if field.name in reserved_names or field.name in settings.COMMAND_FLAGS:
                    yield f"its flag {format_flag(field.name)} is one of gentk's own"


@functools.cache
def get_registry() -> PluginRegistry:
    """The plugins in the `gentk` entry-point group."""
    registry = PluginRegistry()
    for plugin in load_plugin_modules():
        try:
            if plugin.error:
                raise plugin.error
            registry.register_plugin(plugin.name, plugin.module, plugin.package)
        except (Exception, SystemExit) as error:
            error_type = "" if isinstance(error, GentkError) else f"{type(error).__name__}: "
            # A plugin that takes a used name is listed under its package's name.
            name = plugin.package if plugin.name in registry.models else plugin.name
            registry.broken[name] = f"{error_type}{error}"
    return registry
