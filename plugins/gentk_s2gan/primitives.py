"""An extension: a structure generator that renders its normal map from 2-D primitives."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from gentk.nn import full_precision

_PRIMITIVE_COUNT, _HIDDEN_SIZE = 32, 256
#: Per primitive: center, half extents, edge slopes, corner radius, normal and curvature.
_PARAMETER_SIZES = (2, 2, 3, 1, 3, 2)
#: Lengths are in image coordinates, which span [−1, 1].
_MIN_HALF_EXTENT = 0.04
_MAX_SHEAR, _MAX_SLOPE = 0.15, 0.7
_MAX_OPACITY = 0.999  # keeps the log transmittance finite


class PrimitiveStructure(nn.Module):
    """z -> unnormalized normals (B, 3, S, S), composited from quadrilaterals, back to front.

    Their edges are straight, which a convolutional generator does not learn in minutes. Each has a
    nearly vertical left and right edge; an ellipse may round its corners, and its normal may vary
    linearly, for curved surfaces.
    """

    coordinates: Tensor  # (S,)
    base_centers: Tensor  # (2, K, 1, 1)
    base_extents: Tensor  # (K, 1, 1), descending
    base_normal: Tensor  # (3, 1)

    def __init__(self, noise_size: int, resolution: int) -> None:
        super().__init__()
        output = nn.Linear(_HIDDEN_SIZE, _PRIMITIVE_COUNT * sum(_PARAMETER_SIZES) + 3)
        nn.init.uniform_(output.weight, -0.03, 0.03)
        nn.init.zeros_(output.bias)
        self.mapping = nn.Sequential()
        for inputs in (noise_size, _HIDDEN_SIZE):
            self.mapping.extend(
                [nn.Linear(inputs, _HIDDEN_SIZE), nn.LayerNorm(_HIDDEN_SIZE), nn.SiLU()]
            )
        self.mapping.append(output)
        self.register_buffer("coordinates", torch.linspace(-1, 1, resolution), persistent=False)
        rng = torch.Generator().manual_seed(0)  # equal in all instances
        centers = 1.6 * torch.rand(2, _PRIMITIVE_COUNT, 1, 1, generator=rng) - 0.8
        self.register_buffer("base_centers", centers)
        extents = torch.logspace(-0.3, -1, _PRIMITIVE_COUNT)
        self.register_buffer("base_extents", extents[:, None, None])
        self.register_buffer("base_normal", torch.tensor([[0.0], [0.2], [0.4]]))

    @full_precision
    def forward(self, z: Tensor) -> Tensor:
        parameters, background = self.mapping(z).tensor_split([-3], 1)
        offsets, log_scales, slopes, radius, normals, curvature = parameters.reshape(
            z.shape[0], -1, _PRIMITIVE_COUNT, 1, 1
        ).split(_PARAMETER_SIZES, 1)
        center_x, center_y = (self.base_centers + offsets / 2).unbind(1)
        extents = _MIN_HALF_EXTENT + self.base_extents * (1.5 * log_scales.tanh()).exp()
        width, height = extents.unbind(1)
        x, y = self.coordinates - center_x, self.coordinates[:, None] - center_y
        shear, lower_slope, upper_slope = slopes.tanh().unbind(1)
        u, v = x / width, y / height
        ellipse_distance = 1 + 1.5 * radius[:, 0].sigmoid() - (u * u + v * v + 1e-4).sqrt()
        opacity = (
            self._compute_coverage(width - (x - _MAX_SHEAR * shear * y).abs())
            * self._compute_coverage(height - y + _MAX_SLOPE * lower_slope * x)
            * self._compute_coverage(height + y - _MAX_SLOPE * upper_slope * x)
            * self._compute_coverage((width * height).sqrt() * ellipse_distance)
        )
        weights, background_weight = compute_visibility(opacity)
        normals = functional.normalize(normals.flatten(2) + self.base_normal)
        flat = (normals @ weights.flatten(2)).unflatten(2, weights.shape[2:])
        bend_x, bend_y = (0.3 * curvature).unbind(1)
        bend = torch.stack([(weights * (bend_x * u)).sum(1), (weights * (bend_y * -v)).sum(1)], 1)
        background = functional.normalize(background + functional.pad(z.new_ones(1), (2, 0)))
        result: Tensor = flat + functional.pad(bend, (0, 0, 0, 0, 0, 1))
        return result + background_weight * background[:, :, None, None]

    def _compute_coverage(self, signed_distance: Tensor) -> Tensor:
        """Antialias an edge over about one pixel. `signed_distance` is positive inside."""
        return (signed_distance * len(self.coordinates)).sigmoid()


def compute_visibility(opacity: Tensor) -> tuple[Tensor, Tensor]:
    """Return the compositing weights of layers (B, K, H, W), the last in front.

    The second result (B, 1, H, W) is the background's weight.
    """
    log_transmittance = (1 - _MAX_OPACITY * opacity).log().cumsum(1)
    total = log_transmittance[:, -1:]
    return opacity * (total - log_transmittance).exp(), total.exp()
