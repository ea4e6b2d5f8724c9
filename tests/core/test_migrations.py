"""The `gentk_migrate` hook, on each path that reads a stored file."""

import dataclasses
import json
import signal
from pathlib import Path

import pytest

import toy_model
from gentk.plugin import hookimpl
from gentk.registry.discovery import PluginRegistry, get_registry
from gentk.runs import serialization
from runs import call_at_step, list_differing_tensors


class MigratingToy:
    """Format 3. Format 1 stored `penalty` as `gp`, and format 2 stored negated weights."""

    gentk_assets = staticmethod(toy_model.gentk_assets)
    gentk_build = staticmethod(toy_model.gentk_build)
    gentk_train = staticmethod(toy_model.gentk_train)
    gentk_sample = staticmethod(toy_model.gentk_sample)
    gentk_eval = staticmethod(toy_model.gentk_eval)

    @hookimpl
    def gentk_model(self):
        return dataclasses.replace(toy_model.gentk_model(), format_version=3)

    @hookimpl
    def gentk_migrate(self, version, options, tensors):
        if version == 1:
            options["penalty"] = options.pop("gp")
        elif "model.0.weight" in tensors:
            tensors["model.0.weight"] = -tensors["model.0.weight"]


@pytest.fixture
def migrating_plugin(monkeypatch):
    plugins = PluginRegistry()
    plugins.register_plugin("toy", MigratingToy(), get_registry().get_model("toy").package)
    monkeypatch.setitem(get_registry().models, "toy", plugins.get_model("toy"))


def downgrade_run(directory):
    for path in Path(directory).glob("*.safetensors"):
        tensors, record = serialization.load_file(path)
        record.options["gp"] = record.options.pop("penalty")
        name = "0.weight" if path.stem == "model" else "model.0.weight"
        tensors[name] = -tensors[name]
        serialization.save_file(path, tensors, dataclasses.replace(record, plugin_format=1))


def test_migrated_checkpoint_resumes_exactly(migrating_plugin, gentk, run_ok, event_handlers):
    run_ok("train", "toy", "--penalty", 2, "--out", "expected")
    event_handlers.append(call_at_step("evolve", 3, lambda: signal.raise_signal(signal.SIGINT)))
    assert gentk("train", "toy", "--penalty", 2, "--out", "old").exit_code == 130
    event_handlers.clear()
    downgrade_run("old")
    resolved = run_ok("train", "toy", "--out", "old", "--resume", "--dry-run").stdout
    assert json.loads(resolved)["options"]["penalty"] == 2
    run_ok("train", "toy", "--out", "old", "--resume")
    assert (
        list_differing_tensors("old/checkpoint.safetensors", "expected/checkpoint.safetensors")
        == []
    )


def test_migrated_model_exports_and_fine_tunes(migrating_plugin, run_ok):
    for name in ("old", "current"):
        run_ok("train", "toy", "--out", name)
    downgrade_run("old")
    for name in ("old", "current"):
        run_ok("export", name, f"{name}-export")
        run_ok("train", "toy", "--init", name, "--out", f"{name}-tuned")
    assert (
        list_differing_tensors("old-export/model.safetensors", "current-export/model.safetensors")
        == []
    )
    assert (
        list_differing_tensors("old-tuned/model.safetensors", "current-tuned/model.safetensors")
        == []
    )


def test_newer_plugin_format_is_rejected(run_ok, run_failing):
    run_ok("train", "toy", "--out", "run")
    tensors, record = serialization.load_file(path := Path("run/model.safetensors"))
    serialization.save_file(path, tensors, dataclasses.replace(record, plugin_format=2))
    assert "toy format 2" in run_failing("sample", "toy", "--run", "run")
