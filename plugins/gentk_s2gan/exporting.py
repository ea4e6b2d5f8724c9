"""`gentk export --format onnx`: both generators, and the style generator alone."""

import torch
from torch import Tensor

from gentk.sampling import Graph
from gentk_s2gan.model import S2Gan

_NORMALS = "Unit vectors, which `gentk sample` saves as RGB = (n + 1) / 2."


def build_graphs(model: S2Gan) -> list[Graph]:
    generators, options = model.generators, model.options
    image = {"image": "RGB in [0, 1]."}
    noise, style_noise = (
        (example, "From U(−1, 1).") for example in torch.rand(2, 2, options.noise_size) * 2 - 1
    )
    outputs = image if options.method == "dcgan" else image | {"normals": _NORMALS}

    def generate_images(*latents: Tensor) -> list[Tensor]:
        images, normals = generators(latents[0], latents[-1])
        return [images.clamp(0, 1), normals][: len(outputs)]

    def render_normals(normals: Tensor, latents: Tensor) -> list[Tensor]:
        return [generators.style(normals, latents).clamp(0, 1)]

    if not generators.is_factorized:
        return [Graph("generator", generate_images, {"noise": noise}, outputs)]
    style = {"style_noise": style_noise}
    normals = generate_images(noise[0], style_noise[0])[1].contiguous()
    return [
        Graph("generator", generate_images, {"structure_noise": noise} | style, outputs),
        Graph("renderer", render_normals, {"normals": (normals, _NORMALS)} | style, image),
    ]
