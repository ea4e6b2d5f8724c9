"""Importing the modules of the `gentk` entry-point group."""

import functools
from dataclasses import dataclass
from importlib.metadata import EntryPoint, entry_points

import pluggy

hookimpl = pluggy.HookimplMarker("gentk")


@dataclass(frozen=True)
class PluginModule:
    name: str
    package: str
    #: None if importing it raised `error`.
    module: object | None
    error: BaseException | None = None


@functools.cache
def load_plugin_modules() -> list[PluginModule]:
    """gentk's own come first, so that no other package can take its models' names."""
    plugins = [_load_module(entry) for entry in entry_points(group="gentk")]
    return sorted(plugins, key=lambda plugin: (plugin.package != "gentk-cli", plugin.name))


def _load_module(entry: EntryPoint) -> PluginModule:
    package = entry.dist.name if entry.dist else entry.module
    try:
        return PluginModule(entry.name, package, entry.load())
    except (Exception, SystemExit) as error:
        return PluginModule(entry.name, package, None, error)
