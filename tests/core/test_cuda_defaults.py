"""`fast` selects larger networks and batches on CUDA."""

import pytest

from gentk.api.run_config import parse_request, resolve_new_config
from runs import write_images


def get_cuda_changes(model, **settings):
    request = parse_request(model, settings)
    cpu, cuda = (vars(resolve_new_config(request, uses_cuda=x).options) for x in (False, True))
    return {name: (cpu[name], value) for name, value in cuda.items() if value != cpu[name]}


@pytest.mark.parametrize("model", ["egan", "rifegan", "s2gan", "tdgan"])
def test_only_fast_grows(model):
    changes = get_cuda_changes(model, preset="fast")
    assert changes.keys() == {"batch_size", "width"}
    assert all(cuda > cpu for cpu, cuda in changes.values())
    assert not get_cuda_changes(model, preset="demo")
    assert not get_cuda_changes(model, preset="paper")
    assert not get_cuda_changes(model, preset="fast", batch_size=6, width=16)


@pytest.mark.parametrize(("shape", "expected"), [((400, 256), (128, 256)), ((400, 250), None)])
def test_translation_size_grows_without_upsampling(shape, expected):
    data = write_images("images", 6, shape)
    assert get_cuda_changes("pan", data=data, task="edges").get("size") == expected
    assert not get_cuda_changes("pan", data=data, task="inpaint")


@pytest.mark.slow
def test_fine_tuning_keeps_the_width(run_ok):
    run_ok(
        "train",
        "pan",
        "--data",
        "builtin:textures,rows=20",
        "--preset",
        "demo",
        "--task",
        "edges",
        "--steps",
        1,
        "--out",
        "run",
    )
    assert get_cuda_changes("pan", preset="fast", task="edges")
    assert not get_cuda_changes("pan", preset="fast", task="edges", init="run")
