"""`gentk export --format onnx`: the prior and the generator."""

import json

import torch
from torch import Tensor

from gentk.sampling import Graph
from gentk_egan.model import EGan
from gentk_egan.priors import FittedPrior


def build_graphs(model: EGan) -> list[Graph]:
    prior = model.prior
    distribution = "N(0, I)" if isinstance(prior, FittedPrior) else "U(−1, 1)"
    inputs = {"noise": (prior.sample_noise(2, None), f"From {distribution}.")}
    indices = prior.mixture.class_indices.tolist() if isinstance(prior, FittedPrior) else []
    if labels := {model.labels[index - 1]: index for index in sorted(indices) if index}:
        description = f"One of {json.dumps(labels, ensure_ascii=False)}, or -1 for any label."
        inputs["label"] = (torch.tensor([-1, min(labels.values())]), description)

    def generate_samples(noise: Tensor, label_indices: Tensor | None = None) -> list[Tensor]:
        samples = model(prior(noise, 1.0, label_indices))
        if model.options.generates_points:
            return [samples]
        return [model.restore_aspect_ratio(samples).clamp(0, 1)]

    is_point = model.options.generates_points
    outputs = {"point": "In the data's units."} if is_point else {"image": "RGB in [0, 1]."}
    return [Graph("generator", generate_samples, inputs, outputs)]
