"""CUDA graphs give the results of eager execution."""

import copy

import pytest
import torch
from torch import nn

from gentk.nn.cuda_graphs import GraphCache
from gentk.runs.metadata import TrainingPosition
from gentk.runtime.device import Runtime
from gentk.training import Step, adam, to_device
from gentk.training.distributed import DistributedContext

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
DEVICE = torch.device("cuda:0")


def train_network(network, graphs):
    """Vary the learning rate, a float, a branch and the noise; step 9 is non-finite."""
    optimizer = adam(network.parameters(), 0.01)
    calls, history = [], []

    def update_network(step, inputs, weight, is_odd):
        calls.append(is_odd)
        outputs = network(inputs + torch.randn_like(inputs))
        return step.update(optimizer, weight * (outputs.abs() if is_odd else outputs**2).mean())

    for index in range(12):
        torch.manual_seed(index)
        skipped = torch.zeros((), device=DEVICE)
        step = Step(
            None,
            4,
            0,
            TrainingPosition(),
            Runtime(DEVICE, False),
            DistributedContext(),
            skipped,
            _graphs=graphs,
        )
        step.lr_scales = {optimizer: 1 - index / 12}
        inputs = torch.rand(4, 8, device=DEVICE) * (torch.nan if index == 9 else 1)
        loss = step.run_captured(update_network, inputs, 1.0 + index, index % 2 == 1)
        history.append(torch.stack([loss, skipped]))
    return torch.stack(history), len(calls)


def test_replayed_updates_match_eager_updates():
    eager = nn.Sequential(nn.Linear(8, 8), nn.Dropout(), nn.Linear(8, 1)).to(DEVICE)
    captured = copy.deepcopy(eager)
    expected, _ = train_network(eager, None)
    actual, call_count = train_network(captured, GraphCache(DEVICE, pytest.fail))
    assert call_count == 6  # two warm-up calls and one capture for each branch
    assert actual[:, 1].tolist() == [index == 9 for index in range(12)]
    torch.testing.assert_close(actual, expected, equal_nan=True)
    torch.testing.assert_close(captured.state_dict(), eager.state_dict())


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * float(x.sum()),
        lambda x: x * float(torch.rand(())),
        lambda x: x * to_device(torch.rand(3), DEVICE),
        lambda x: x[x > 0.5].sum() + torch.rand_like(x),
        lambda x: (torch.rand_like(x), torch.cuda.current_stream().query())[0],  # invalidates
    ],
)
def test_uncapturable_function_falls_back_to_eager(function):
    reasons = []
    graphs = GraphCache(DEVICE, reasons.append)
    for seed in range(6):
        results = []
        for run in (function, lambda x: graphs.run_captured(function, x)):
            torch.manual_seed(seed)
            results.append(run(torch.rand(3, device=DEVICE)))
        torch.testing.assert_close(*results)
    assert len(reasons) == 1
