"""Pretrained bases, models without a run, and models on the Hub, against a loopback server."""

import dataclasses
import importlib
import json
import shutil
import signal
from pathlib import Path

import pytest
import safetensors.torch
import torch
from huggingface_hub import ModelCard, constants
from PIL import Image

import gentk as api
from gentk.plugin import ModelSpec, TrainOptions, hookimpl
from gentk.registry.discovery import PluginRegistry
from gentk.runs import serialization
from installed_plugins import install_plugins
from mock_hub import serve_mock_hub
from runs import SUPPORT, call_at_step, list_differing_tensors, write_images

WEIGHTS = "model.safetensors"
IMAGE = Image.linear_gradient("L").convert("RGB")


def serialize_base(seed):
    weight = torch.randn(3, 3, 3, 3, generator=torch.Generator().manual_seed(seed)) / 9
    return safetensors.torch.save({"0.weight": weight})


def write_base(directory, seed):
    Path(directory).mkdir()
    Path(directory, WEIGHTS).write_bytes(serialize_base(seed))
    return directory


def sample_pixels(path, **settings):
    return api.load(path, **settings).sample(input=IMAGE).images[0].tobytes()


def rewrite_metadata(path, **changes):
    tensors, metadata = serialization.load_file(Path(path))
    serialization.save_file(Path(path), tensors, dataclasses.replace(metadata, **changes))


def upload_export(hub, repository, directory):
    files = {path.name: path.read_bytes() for path in Path(directory).iterdir()}
    return hub.commit_files(repository, files)


@pytest.fixture(autouse=True)
def hub(monkeypatch, tmp_path):
    with (
        serve_mock_hub(monkeypatch, tmp_path / "caches") as hub,
        install_plugins(monkeypatch, {"tuned": "pretrained_toy"}, SUPPORT),
    ):
        unused_files = dict.fromkeys(("model.py", "model.bin", "model.fp16.safetensors"), b"x")
        hub.commit_files("owner/base", {WEIGHTS: serialize_base(0), "a.json": b"{}"} | unused_files)
        yield hub


def test_base_is_fetched_without_code_or_pickles_and_then_works_offline(hub, run_ok, monkeypatch):
    images = write_images("images", 2)
    assert (
        "Using pretrained:tuned: owner/base" in run_ok("sample", "tuned", "--input", images).stderr
    )
    assert hub.list_downloads("") == ["a.json", WEIGHTS]
    assert Path("samples/sample-001/grid.png").exists()
    hub.requests.clear()
    expected = sample_pixels("pretrained:tuned")
    assert hub.requests == []
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert sample_pixels("pretrained:tuned") == expected
    shutil.rmtree("caches")
    with pytest.raises(api.GentkError, match=r"owner/base.*HF_HUB_OFFLINE"):
        api.load("pretrained:tuned")


def test_stored_files_omit_only_the_frozen_parameters_of_the_base():
    run = api.train("tuned")
    for directory in (run.path, run.load().export("exported")):
        names = serialization.load_file(directory / WEIGHTS)[0].keys()
        assert names == {"base.1.weight", "base.1.bias", "head.weight"}
    assert (
        "model.base.0.weight" not in serialization.load_file(run.path / "checkpoint.safetensors")[0]
    )
    assert sample_pixels("exported") == sample_pixels(run) != sample_pixels("pretrained:tuned")
    with pytest.raises(api.GentkError, match=r"base\.0\.weight was frozen by gentk_build"):
        api.train("tuned", method="unfreeze", out="unfrozen")


def test_run_resumes_on_its_recorded_commit_after_the_base_changes(hub, event_handlers):
    commit = hub.heads["owner/base"]
    assert api.train("tuned", out="expected").load().record.weight_commits == {"owner/base": commit}
    event_handlers.append(call_at_step("adapt", 3, lambda: signal.raise_signal(signal.SIGINT)))
    with pytest.raises(KeyboardInterrupt):
        api.train("tuned", out="actual")
    event_handlers.clear()
    hub.commit_files("owner/base", {WEIGHTS: serialize_base(1)})
    shutil.rmtree("caches")
    api.train("tuned", out="actual", resume=True)
    assert not list_differing_tensors(*(f"{run}/{WEIGHTS}" for run in ("expected", "actual")))


def test_local_base_is_remembered_by_its_digest(hub, run_ok, run_failing):
    run_ok("train", "tuned", "--base", write_base("private", 1), "--out", "run")
    expected = sample_pixels("run")
    run_ok("export", "run", "exported")
    assert hub.requests == []
    assert not any(b"private" in path.read_bytes() for path in Path("exported").iterdir())
    Path("private").rename("moved")
    assert "--base base=SOURCE" in run_failing("sample", "tuned")
    assert "other weights" in run_failing("sample", "tuned", "--base", write_base("other", 2))
    assert sample_pixels("exported", base="base=moved") == expected
    assert api.train("tuned", init="run", steps=1).load().record.bases["base"]["source"] == "local"


def test_local_copy_replaces_the_declared_base(hub):
    expected = sample_pixels(run := api.train("tuned"))
    shutil.rmtree("caches")
    hub.requests.clear()
    assert sample_pixels(run, base=write_base("copy", 0)) == expected
    assert hub.requests == []


def test_invalid_base_and_reference_errors(run_failing):
    Path("pickled").mkdir()
    Path("pickled/pytorch_model.bin").touch()
    for command, expected in {
        "sample tuned --base pickled": "no safetensors file",
        "sample tuned --base owner/base": "neither a directory nor hub:",
        "sample tuned --base hub:owner/absent": "no such repository",
        "sample tuned --run hub:owner": "hub:OWNER/NAME",
        "sample tuned --run hub:owner/base": "not written by gentk",
        "sample toy --run pretrained:toy": "no pretrained weights",
        "sample toy --base pickled": "--base",
        "export pretrained:tuned out": "no trained weights",
    }.items():
        assert expected in run_failing(*command.split())


def test_model_file_cannot_select_an_undeclared_base(hub):
    commit = hub.commit_files("other/base", {WEIGHTS: serialize_base(1)})
    api.train("tuned", base="hub:other/base").load().export("exported")
    shutil.rmtree("caches")
    hub.requests.clear()
    with pytest.raises(api.GentkError, match=f"hub:other/base@{commit}.*--base"):
        api.load("exported")
    assert hub.requests == []
    assert sample_pixels("exported", base="hub:other/base")


def test_model_file_cannot_pin_a_commit_outside_the_declared_history(hub):
    api.train("tuned").load().export("exported")
    pull_request = hub.commit_files("other/fork", {WEIGHTS: serialize_base(1)})
    rewrite_metadata(f"exported/{WEIGHTS}", weight_commits={"owner/base": pull_request})
    hub.requests.clear()
    with pytest.raises(api.GentkError, match="not in the history of owner/base@main"):
        api.load("exported")
    assert hub.list_downloads("") == []


def test_model_file_cannot_select_a_hub_dataset(hub, run_failing):
    model = api.train("toy").load()
    data = dataclasses.replace(model.record.data, source="other/dataset")
    rewrite_metadata(model.export("exported") / WEIGHTS, data=data)
    assert "Give --data" in run_failing("eval", "toy", "--run", "exported")
    assert "Give --data" in run_failing("train", "toy", "--init", "exported")
    assert api.load("exported").evaluate(data=write_images("images", 4), metric="error").metrics
    assert hub.requests == []


def test_hub_model_is_sampled_scored_and_fine_tuned_at_a_revision(hub, run_ok):
    first, second = (api.train("toy", seed=seed) for seed in (0, 1))
    commit = upload_export(hub, "owner/toy", first.load().export("first"))
    assert sample_pixels("hub:owner/toy") == sample_pixels(first)
    upload_export(hub, "owner/toy", second.load().export("second"))
    assert sample_pixels("hub:owner/toy") == sample_pixels(second)
    assert sample_pixels(f"hub:owner/toy@{commit}") == sample_pixels(first)
    assert set(hub.list_downloads("")) == {WEIGHTS}

    run_ok("sample", "toy", "--run", "hub:owner/toy", "--input", write_images("images", 1))
    assert Path("samples/sample-001/grid.png").exists()
    assert "error" in run_ok("eval", "toy", "--run", "hub:owner/toy", "--metric", "error").stdout
    for init, out in (("hub:owner/toy", "from-hub"), ("second", "from-directory")):
        run_ok("train", "toy", "--init", init, "--steps", 1, "--out", out)
    assert not list_differing_tensors(f"from-hub/{WEIGHTS}", f"from-directory/{WEIGHTS}")
    assert "--init hub:owner/toy" in api.load("from-hub").record.format_command()


def test_untrained_base_is_scored_on_the_rows_that_a_run_holds_out():
    data = write_images("images", 30)
    expected = api.train("tuned", data=data).load().evaluate().protocol
    assert api.load("pretrained:tuned").evaluate(data=data, split="hold-out").protocol == expected


def test_card_has_hub_metadata_and_a_grid_without_private_inputs(run_ok):
    model = api.train("tuned", data=write_images("images", 12), out="run").load()
    error = model.evaluate().metrics["error"]
    assert "--include-inputs" in run_ok("export", "run", "private").stderr
    assert not Path("private/samples.png").exists()
    run_ok("export", "run", "public", "--include-inputs", "--license", "mit")
    card = ModelCard.load("public/README.md")
    assert (card.data.license, card.data.pipeline_tag) == ("mit", "image-to-image")
    assert (card.data.base_model, card.data.metrics) == (["owner/base"], ["error"])
    assert [(r.metric_value, r.dataset_type) for r in card.data.eval_results] == [(error, "local")]
    assert "![Samples](samples.png)" in card.text
    assert Image.open("public/samples.png").width > 100

    model.record.data.source = "owner/pets"
    assert ModelCard.load(model.export("named") / "README.md").data.datasets == ["owner/pets"]


def test_commands_and_checks_follow_the_hooks(monkeypatch, run_ok, run_failing):
    module = importlib.import_module("pretrained_toy")
    spec = dataclasses.replace(module.gentk_model(), options=TrainOptions, metrics=(), demo_data="")
    monkeypatch.setattr(module, "gentk_model", hookimpl(lambda: spec))
    for hook in ("gentk_train", "gentk_eval"):
        monkeypatch.delattr(module, hook)
    for command in ("train", "bench", "eval"):
        assert f"does not support `{command}`" in run_failing(command, "tuned")
        assert "tuned" not in run_ok(command, "--help").stdout
    with pytest.raises(api.GentkError, match="no gentk_eval hook"):
        api.load("pretrained:tuned").evaluate()
    listed = {model["name"]: model for model in json.loads(run_ok("list", "--json").stdout)}
    assert listed["tuned"]["commands"] == ["sample"]
    checked = run_ok("plugin", "check", "tuned").stdout.split()
    assert checked == ["ok", "import", "ok", "options", "ok", "sample"]


def test_all_missing_pieces_are_reported_at_once():
    class Plugin:
        @hookimpl
        def gentk_model(self):
            return ModelSpec(name="x", summary="", citation="", api_version=1, metrics=("kid",))

        @hookimpl
        def gentk_train(self):
            pass

    pattern = "gentk_build.*gentk_sample.*ModelSpec.needs.*ModelSpec.demo_data.*gentk_eval"
    with pytest.raises(api.GentkError, match=pattern):
        PluginRegistry().register_plugin("x", Plugin(), "x")
