"""Device mix-ups, found without a GPU."""

import json
import math

import pytest
import torch

from emulated_device import DEVICE, EmulatedDevice, install_device
from gentk.registry.discovery import get_registry

MODELS = [name for name, plugin in get_registry().models.items() if plugin.package == "gentk-cli"]


@pytest.fixture(autouse=True)
def emulated_device(monkeypatch):
    install_device(monkeypatch.setattr)
    with EmulatedDevice():
        yield


@pytest.mark.parametrize(
    "operation",
    [
        lambda x: 2 * x + torch.ones(3),
        lambda x: torch.nn.Linear(3, 3)(x),
        lambda x: torch.ones(3)[x.long()],
        lambda x: x.numpy(),
        lambda x: x.normal_(generator=torch.Generator()),
    ],
)
def test_emulation_rejects_mixed_devices(operation):
    operation(torch.ones(3, device=DEVICE).cpu())
    with pytest.raises((RuntimeError, TypeError), match="the device"):
        operation(torch.ones(3).to(DEVICE))


@pytest.mark.slow
@pytest.mark.parametrize("model", MODELS)
def test_model_trains_samples_and_scores(model, run_ok):
    data = get_registry().get_model(model).spec.briefly["data"]
    sizes = ["--size", 32, "--steps", 2, "--batch-size", 4]
    sizes += ["--word-components", 8] * (model == "capgan")
    device = ["--device", DEVICE.type]
    outcome = run_ok("train", model, "--preset", "demo", "--data", data, *sizes, *device)
    assert f"on {DEVICE.type}" in outcome.stderr
    run_ok("sample", model, "-n", 2, *device)
    metrics = json.loads(run_ok("eval", model, "-n", 4, "--json", *device).stdout)["metrics"]
    assert metrics
    assert all(map(math.isfinite, metrics.values()))
