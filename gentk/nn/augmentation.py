"""Differentiable augmentation (Zhao et al. 2020) of discriminator inputs."""

import torch
from torch import Tensor


def augment(
    images: Tensor, rng: torch.Generator | None = None, *, uniform: Tensor | None = None
) -> Tensor:
    """Translate, and vary the brightness and contrast of, `images` (B, C, H, W) in [0, 1].

    The shift is at most 1/32 of the shorter side. Without `rng`, the device's generator is used.
    `uniform` (4, B, 1), in [0, 1), replaces the random values, so that a call can be repeated.
    """
    batch_size, channel_count, height, width = images.shape
    max_shift, device = max(1, min(height, width) // 32), images.device
    if uniform is None:
        uniform = torch.rand(4, batch_size, 1, generator=rng, device=rng.device if rng else device)
    uniform = uniform.to(device)
    shifts = (uniform[:2] * (2 * max_shift + 1)).long() - max_shift
    rows, columns = (  # reflected at both edges
        size - 1 - (size - 1 - (torch.arange(size, device=device) + shift).abs()).abs()
        for size, shift in zip((height, width), shifts, strict=True)
    )
    indices = (rows[:, :, None] * width + columns[:, None]).view(batch_size, -1, 1)
    pixels = images.permute(0, 2, 3, 1).flatten(1, 2)
    pixels = pixels.gather(1, indices.expand(-1, -1, channel_count))
    contrast, brightness = (uniform[2:, :, :, None] - 0.5).unbind()
    pixels = (pixels - 0.5) * (1 + 0.2 * contrast) + (0.5 + 0.1 * brightness)
    return pixels.view(batch_size, height, width, channel_count).permute(0, 3, 1, 2)
