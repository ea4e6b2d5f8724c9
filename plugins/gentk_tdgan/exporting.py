"""`gentk export --format onnx`: G applied to R's codes, with g's wherever a tag is set."""

import json

import torch
from torch import Tensor

from gentk.sampling import Graph
from gentk_tdgan.model import TdGan
from gentk_tdgan.tags import UNKNOWN


def build_graphs(model: TdGan) -> list[Graph]:
    size = model.options.size
    factors = list(model.options.factors)
    editable_factors = [factor for factor in factors[1:] if model.tags.values[factor]]
    inputs = {"source": (torch.rand(2, 3, size, size), "RGB in [0, 1].")}
    for factor in editable_factors:
        values = json.dumps(list(model.tags.values[factor]), ensure_ascii=False)
        description = f"An index into {values}, or {UNKNOWN} to keep the source's."
        inputs[f"tag_{factor}"] = (torch.tensor([0, UNKNOWN]), description)

    def edit_images(images: Tensor, *tags: Tensor) -> list[Tensor]:
        source = model.disentangler(images)
        codes = dict(source.codes)
        for factor, indices in zip(editable_factors, tags, strict=True):
            mapped = model.mapper.map_factor(factor, indices.clamp(min=0))
            codes[factor] = torch.where(indices[:, None] == UNKNOWN, codes[factor], mapped)
        return [model.decode_images(codes, source).clamp(0, 1)]

    return [Graph("editor", edit_images, inputs, {"image": "RGB in [0, 1]."})]
