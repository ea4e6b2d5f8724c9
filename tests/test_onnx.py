"""`gentk export --format onnx`, checked with onnx's reference evaluator."""

import logging
from pathlib import Path

import numpy as np
import pytest
import torch
from onnx.reference import ReferenceEvaluator

import gentk as api
from gentk.registry.discovery import get_registry

pytestmark = pytest.mark.slow
#: Small networks: the exporter's time grows with the number of operations.
OPTIONS = {
    "egan": {"architecture": "modulated", "width": 8, "fitness_batch": 2},
    "pan": {"task": "inpaint", "width": 4, "levels": 2},
    "tdgan": {"width": 4, "transfer": True},
    "s2gan": {"width": 8, "structure_generator": "primitives"},
    "slate": {"num_slots": 2, "rounds": 1, "refine_masks": False},
}


def train_model(name, **options):
    data = get_registry().get_model(name).spec.demo_data.split(",rows=")[0] + ",rows=40"
    return api.train(name, data=data, preset="demo", size=32, batch_size=4, steps=1, **options)


@pytest.mark.parametrize("name", OPTIONS)
def test_graphs_match_torch_at_another_batch_size(name, run_ok, monkeypatch):
    # pytest attaches a handler to this logger, and torch then serializes every traced operation.
    monkeypatch.setattr(logging.getLogger("torch.__trace"), "handlers", [])
    run = train_model(name, **OPTIONS[name])
    assert run_ok("export", run.path, "onnx", "--format", "onnx").stdout == "onnx\n"
    model, readme = run.load(device="cpu"), Path("onnx/README.md").read_text("utf-8")
    with torch.no_grad():
        for graph in model.plugin.hook.gentk_export(model=model.network):
            inputs = {key: torch.cat([x.flip(0), x[:1]]) for key, (x, _) in graph.inputs.items()}
            path = Path(f"onnx/{graph.name}.onnx")
            arrays = {key: x.numpy() for key, x in inputs.items()}
            outputs = ReferenceEvaluator(str(path)).run(list(graph.outputs), arrays)
            for output, expected in zip(outputs, graph.function(*inputs.values()), strict=True):
                np.testing.assert_allclose(output, expected.numpy(), atol=1e-4)
            assert all(f"`{key}`" in readme for key in (*graph.inputs, *graph.outputs))
            assert b"site-packages" not in path.read_bytes()


@pytest.mark.parametrize(
    ("name", "reason"), [("capgan", "word by word"), ("rifegan", "not one feed-forward")]
)
def test_model_without_graphs_gives_the_reason(name, reason, run_failing):
    path = Path(__file__).parent / f"formats/1/{name}.safetensors"
    assert reason in run_failing("export", path, "onnx", "--format", "onnx")
    assert not Path("onnx").exists()
