"""`gentk export --format onnx`: the masks. The decoder generates token by token."""

import dataclasses
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from gentk.plugin import GentkError
from gentk.sampling import Graph
from gentk_slate.backbone import Backbone, Patches
from gentk_slate.model import Slate


def build_graphs(model: Slate) -> list[Graph]:
    options = model.options
    inputs = {"image": (torch.rand(2, 3, options.size, options.size), "RGB in [0, 1].")}
    outputs = {"masks": "The probability of each slot at each pixel, over the whole image."}
    if model.backbone:
        return [Graph("masks", _bind_subject_masks(model, model.backbone), inputs, outputs)]
    if not options.uses_seeding:
        noise = torch.randn(2, options.num_slots, options.slot_size)
        inputs["noise"] = (noise, "From N(0, I): it initializes the slots.")

    def compute_masks(images: Tensor, noise: Tensor | None = None) -> list[Tensor]:
        return [model.compute_masks(images, model.extract_slots(images, noise))]

    return [Graph("masks", compute_masks, inputs, outputs)]


def _bind_subject_masks(model: Slate, backbone: Backbone) -> Callable[[Tensor], list[Tensor]]:
    if not backbone.is_single_subject:
        raise GentkError(
            "This slate model has no ONNX export: it clusters each image's patches in a loop that"
            " depends on the image. Models with --grouping subject or --encoder cnn have one."
        )
    # As an option rather than a buffer, the grouping is a constant of the graph.
    backbone.options = dataclasses.replace(backbone.options, grouping="subject", num_slots=2)
    extractor = backbone.load_extractor(model.options.size).copy_to_cpu()

    def compute_masks(images: Tensor) -> list[Tensor]:
        features = functional.normalize(extractor.extract_patches(images).flatten(1, 2), dim=2)
        inputs = backbone.compute_inputs(Patches(features, keys=features))  # no keys are read
        return [model.compute_masks(images, model.attend_to_features(images, inputs)[0])]

    return compute_masks
