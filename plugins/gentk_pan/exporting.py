"""`gentk export --format onnx`: T, at the training size."""

import torch
from torch import Tensor

from gentk.sampling import Graph
from gentk_pan.degradations import build_central_hole, mask_holes
from gentk_pan.model import Pan


def build_graphs(model: Pan) -> list[Graph]:
    options = model.options
    inputs = {"source": (torch.rand(2, 3, options.size, options.size), "RGB in [0, 1].")}
    if options.task == "inpaint":
        hole = build_central_hole(options.size, options.size).expand(2, 1, -1, -1)
        inputs["hole"] = (hole.contiguous(), "True where pixels are to be filled.")
    if options.style_size:
        inputs["style"] = (torch.randn(2, options.style_size), "From N(0, I), or 0 for the mean.")

    def translate_images(*tensors: Tensor) -> list[Tensor]:
        values = dict(zip(inputs, tensors, strict=True))
        source = mask_holes(tensors[0], values["hole"]) if "hole" in values else tensors[0]
        return [model(source, values.get("style"))]

    return [Graph("generator", translate_images, inputs, {"image": "RGB in [0, 1]."})]
