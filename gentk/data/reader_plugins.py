"""The data readers that plugins offer through `gentk_datasets`."""

import pluggy

from gentk.data.reader import Reader
from gentk.plugin import entry_points


def list_plugin_readers() -> list[Reader]:
    """Return each `Reader`, those of other packages before those of gentk's own plugins."""
    manager = pluggy.PluginManager("gentk")
    for index, plugin in enumerate(entry_points.load_plugin_modules()):
        if hasattr(plugin.module, "gentk_datasets"):
            manager.register(plugin.module, str(index))
    hook = getattr(manager.hook, "gentk_datasets", list)
    return [reader for readers in hook() for reader in readers]
