"""Projection: finding the latent from which a generator best reconstructs an image."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

_START_COUNT = 2
_LEARNING_RATE = 0.15
_MIN_RESOLUTION = 4


class LatentProjector:
    """Starts from the nearest of `candidates` (N, D), and descends a multiscale pixel loss.

    Args:
        generate: Latents (B, D) -> images (B, C, S, S) in [0, 1]; deterministic, with independent
            rows.
        candidates: Samples of the prior. Results stay within their range in every dimension.
        step_count: Adam steps per image.
    """

    def __init__(
        self, generate: Callable[[Tensor], Tensor], candidates: Tensor, step_count: int = 100
    ) -> None:
        self._generate, self._candidates, self._step_count = generate, candidates, step_count
        with torch.no_grad():
            self._candidate_images = torch.cat([*map(generate, candidates.split(32))])

    def project_image(self, image: Tensor) -> Tensor:
        """Return the latent (D,) for `image` (C, S, S) in [0, 1]."""
        errors = compute_pyramid_error(self._candidate_images, image)
        z = self._candidates[errors.argsort(stable=True)[:_START_COUNT]].requires_grad_()
        low, high = self._candidates.aminmax(dim=0)
        optimizer = torch.optim.Adam([z])
        for index in range(self._step_count):
            optimizer.param_groups[0]["lr"] = _LEARNING_RATE * (1 - index / self._step_count)
            with torch.enable_grad():
                loss = compute_pyramid_error(self._generate(z), image).sum()
                (z.grad,) = torch.autograd.grad(loss, z)
            optimizer.step()
            z.detach().clamp_(low, high)
        z = z.detach()
        return z[compute_pyramid_error(self._generate(z), image).argmin()]


def compute_pyramid_error(images: Tensor, target: Tensor) -> Tensor:
    """Return the mean absolute error (B,) of `images`, summed over successive 2 × 2 poolings."""
    difference = images - target
    error = difference.abs().mean((1, 2, 3))
    while difference.shape[-1] > _MIN_RESOLUTION:
        difference = functional.avg_pool2d(difference, 2)
        error = error + difference.abs().mean((1, 2, 3))
    return error
