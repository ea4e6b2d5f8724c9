import torch

from gentk_egan.extensions import ModulatedImageGenerator
from gentk_egan.options import Options


def test_large_samples_have_no_checkerboard():
    torch.manual_seed(0)
    generator = ModulatedImageGenerator(Options(architecture="modulated", size=128, width=4))
    # Unequal taps of the last transposed convolution draw a pattern with a period of 2 pixels.
    generator.get_parameter("levels.64.output.weight").data[:, :, ::2, ::2] = 0.05
    z = torch.randn(4, generator.mapping[0].in_features)
    signs = (-1.0) ** (torch.arange(128)[:, None] + torch.arange(128))
    with torch.no_grad():
        unfiltered, filtered = ((generator.train(mode)(z) * signs).mean() for mode in (True, False))
    assert abs(unfiltered) > 0.01
    assert abs(filtered) < 1e-4
