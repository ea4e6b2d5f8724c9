"""Making plugin modules discoverable in this process and its children, without pip."""

import importlib
import os
import sys
from contextlib import contextmanager
from pathlib import Path

from gentk.plugin.entry_points import load_plugin_modules
from gentk.registry.discovery import get_registry


@contextmanager
def install_plugins(monkeypatch, modules, *import_paths):
    """Register `modules` (entry-point name -> module name), which are found in `import_paths`."""
    (dist_info := Path("site-packages/guest-1.dist-info").absolute()).mkdir(parents=True)
    (dist_info / "METADATA").write_text("Name: guest\nVersion: 1\n")
    entries = "".join(f"{name} = {module}\n" for name, module in modules.items())
    (dist_info / "entry_points.txt").write_text(f"[gentk]\n{entries}")
    paths = [str(Path(path).absolute()) for path in (dist_info.parent, *import_paths)]
    for path in paths:
        monkeypatch.syspath_prepend(path)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(paths))
    _clear_caches()
    try:
        yield
    finally:
        for name in [name for name in sys.modules if name.split(".")[0] in modules.values()]:
            del sys.modules[name]
        _clear_caches()


def _clear_caches():
    importlib.invalidate_caches()
    load_plugin_modules.cache_clear()
    get_registry.cache_clear()
