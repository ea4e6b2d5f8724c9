"""Weight initializers."""

from torch import nn

_DCGAN_STD = 0.02


def initialize_dcgan(
    network: nn.Module, *, first_std: float = _DCGAN_STD, include_linear: bool = True
) -> None:
    """Sample convolution and linear weights from N(0, 0.02²), and zero their biases.

    `first_std` is the standard deviation for the first such layer.
    """
    layers = (
        layer
        for layer in network.modules()
        if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d)
        or (include_linear and isinstance(layer, nn.Linear))
    )
    for index, layer in enumerate(layers):
        nn.init.normal_(layer.weight, std=_DCGAN_STD if index else first_std)
        if layer.bias is not None:
            nn.init.zeros_(layer.bias)
