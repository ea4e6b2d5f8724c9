"""Training speed on CUDA, with and without graphs: python benchmarks/gpu.py [PRESET [MODEL...]]

Sizes are the CPU's defaults. Backbones have random weights, so nothing is downloaded.
"""

import sys
from pathlib import Path

import gentk
from gentk.api.run_config import parse_request, resolve_new_config
from gentk.registry.discovery import get_registry

sys.path.insert(0, str(Path(__file__).parents[1] / "tests/support"))
from stub_backbones import install_stubs


def get_cpu_sizes(model, settings):
    """Return the options that undo the larger defaults on CUDA."""
    request = parse_request(model, settings)
    cpu, cuda = (vars(resolve_new_config(request, uses_cuda=x).options) for x in (False, True))
    return {k: v for k, v in cpu.items() if v != cuda[k] or k.endswith("_batch_size")}


if __name__ == "__main__":
    install_stubs()
    preset, *models = sys.argv[1:] or ["fast"]
    print("| model | stage | eager, steps/s | graphs, steps/s | ratio |\n|---|---|---|---|---|")
    plugins = get_registry().models
    for model in models or [name for name in plugins if plugins[name].package == "gentk-cli"]:
        data = plugins[model].spec.demo_data + ",rows=128"
        settings = {"preset": preset, "data": data} | ({"task": "edges"} if model == "pan" else {})
        settings |= get_cpu_sizes(model, settings) | {"device": "cuda", "stage_seconds": 0.5}
        eager, captured = (
            gentk.bench(model, cuda_graphs=enabled, **settings).stages for enabled in (False, True)
        )
        for before, after in zip(eager, captured, strict=True):
            rates = before.steps_per_second, after.steps_per_second
            cells = f"{rates[0]:.0f} | {rates[1]:.0f} | {rates[1] / rates[0]:.1f}×"
            print(f"| `{model}` | {before.name} | {cells} |", flush=True)
