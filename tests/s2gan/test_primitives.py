import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from gentk_s2gan.primitives import PrimitiveStructure, compute_visibility


@given(st.integers(0, 1000), st.integers(1, 6))
def test_visibility_matches_sequential_alpha_compositing(seed, layer_count):
    rng = torch.Generator().manual_seed(seed)
    opacity = (1.4 * torch.rand(2, layer_count, 3, 3, generator=rng) - 0.2).clamp(0, 1)
    colors = torch.rand(1 + layer_count, generator=rng)
    expected = colors[0].expand(2, 3, 3)
    for alpha, color in zip(opacity.unbind(1), colors[1:], strict=True):
        expected = alpha * color + (1 - alpha) * expected
    weights, background_weight = compute_visibility(opacity)
    actual = (torch.cat([background_weight, weights], 1) * colors[:, None, None]).sum(1)
    torch.testing.assert_close(actual, expected, atol=5e-3, rtol=0)


def test_primitives_fit_a_straight_crease():
    torch.manual_seed(0)
    coordinates = torch.linspace(-1, 1, 32)
    distance = coordinates[:, None] - 0.4 * coordinates - 0.2
    floor, wall = torch.tensor([[0.0, 1, 0], [0.6, 0, 0.8]])[:, :, None, None]
    expected = torch.where(distance > 0, floor, wall)[None]
    generator, z = PrimitiveStructure(4, 32), torch.rand(1, 4)
    optimizer = torch.optim.Adam(generator.parameters(), 5e-4)
    for _ in range(100):
        optimizer.zero_grad()
        normals = functional.normalize(generator(z))
        functional.l1_loss(normals, expected).backward()
        optimizer.step()
    degrees = (normals * expected).sum(1)[0].clamp(max=1).acos().rad2deg()
    assert degrees[distance.abs() > 0.13].quantile(0.95) < 5  # two pixels from the crease
