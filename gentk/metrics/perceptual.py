"""LPIPS (Zhang et al. 2018), through its authors' package."""

import warnings
from importlib import resources

import safetensors
import torch
from torch import Tensor

from gentk.downloads import download_weights
from gentk.extras import import_extra

#: The height and width that VGG-16's four poolings require.
MIN_LPIPS_SIZE = 16
LPIPS_PROTOCOL = {"lpips_network": "vgg 0.1"}


class Lpips:
    """Raises `DownloadError` if the package or VGG-16's weights are unavailable."""

    def __init__(self, device: torch.device) -> None:
        lpips = import_extra("lpips", "metrics")
        weights_path = download_weights("timm/vgg16.tv_in1k", "model.safetensors")
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # of torchvision
            network = lpips.LPIPS(net="vgg", pretrained=False, pnet_rand=True, verbose=False)
        # The linear layers are a legacy pickle in the package, which is as trusted as its code.
        with (resources.files(lpips) / "weights/v0.1/vgg.pth").open("rb") as file:
            linear_weights = torch.load(file, "cpu", weights_only=False)
        for name, weight in linear_weights.items():
            network.get_parameter(name).data.copy_(weight)
        # The package would fetch a pickle of the same weights. Its sliceK.N is VGG's features.N.
        with safetensors.safe_open(weights_path, "pt") as weights:
            network.net.load_state_dict(
                {
                    name: weights.get_tensor(f"features.{name.partition('.')[2]}")
                    for name in network.net.state_dict()
                }
            )
        self._network, self._device = network.requires_grad_(False).to(device), device

    def __call__(self, output: Tensor, target: Tensor) -> Tensor:
        """Return distances (B,) on the CPU for images (B, 3, H, W) in [0, 1], rounded to 8 bits."""
        pair = ((x.to(self._device).float().clamp(0, 1) * 255).round() for x in (output, target))
        with torch.autocast(self._device.type, enabled=False):
            distances: Tensor = self._network(*(pixels / 127.5 - 1 for pixels in pair))
        return distances.flatten().cpu()
