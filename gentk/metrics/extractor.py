"""Frozen networks that map an image to a feature vector."""

import copy
import hashlib
import io
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from gentk.data import get_cache_directory
from gentk.nn.backbones import load_pretrained, load_transformer, normalize_images
from gentk.nn.vision_transformer import CLIP as CLIP
from gentk.nn.vision_transformer import DINO as DINO
from gentk.nn.vision_transformer import TRANSFORMER_CONFIGS
from gentk.runs.directory import write_atomically
from gentk.runtime.device import Runtime, has_native_bf16

_INCEPTION = "inception_v3.tv_in1k"
_MAX_BATCH_SIZE = 32


@dataclass(frozen=True)
class Extractor:
    name: str
    network: nn.Module
    size: int
    runtime: Runtime
    #: On the CPU: features -> class logits.
    classifier: nn.Module | None = None

    @classmethod
    def load_dino(cls, image_size: int, device: torch.device) -> Self:
        return cls.load_backbone(DINO, 112 if image_size <= 128 else 224, device)

    @classmethod
    def load_backbone(cls, name: str, size: int, device: torch.device) -> Self:
        """Load the timm network `name`, for images resized to `size` × `size`."""
        runtime = Runtime(device, has_native_bf16(device))
        network: nn.Module = (
            load_transformer(name, size)
            if name in TRANSFORMER_CONFIGS
            else load_pretrained(name, **{"img_size": size} if name.startswith("vit_") else {})
        )
        if runtime.bf16:  # otherwise autocast converts the weights again for every batch
            for layer in network.modules():
                if isinstance(layer, nn.Linear):
                    layer.bfloat16()
        return cls(name, runtime.place_module(network), size, runtime)

    @classmethod
    def load_inception(cls, device: torch.device) -> Self:
        runtime = Runtime(device, has_native_bf16(device))
        network = load_pretrained(_INCEPTION, num_classes=1000)
        classifier, network.fc = network.get_submodule("fc"), nn.Identity()
        return cls(_INCEPTION, runtime.place_module(network), 299, runtime, classifier)

    def extract_features(self, batches: Iterable[Tensor]) -> Tensor:
        """Return features (N, D) on the CPU for image `batches` in [0, 1], quantized to 8 bits."""
        return torch.cat(
            [self._run_network(self.network, images) for images in _split_batches(batches)]
        )

    def extract_patches(self, images: Tensor) -> Tensor:
        """Return DINOv2's or CLIP's patch tokens (N, rows, columns, D) on the CPU."""
        transformer: Any = self.network
        tokens = torch.cat(
            [self._run_network(transformer.compute_tokens, x) for x in _split_batches([images])]
        )
        return torch.unflatten(tokens[:, 1:], 1, (transformer.grid_size, -1))

    def copy_to_cpu(self) -> Self:
        """Return a copy that runs on the CPU in fp32."""
        network = copy.deepcopy(self.network).float().cpu()
        return replace(self, network=network, runtime=Runtime(torch.device("cpu"), bf16=False))

    def get_cached_features(self, batches: Iterable[Tensor], fingerprint: str) -> Tensor:
        return self.get_cached_tensor(fingerprint, lambda: self.extract_features(batches))

    def get_cached_tensor(self, subject: str, compute: Callable[[], Tensor]) -> Tensor:
        """Return `compute()`, cached on disk under this extractor and `subject`."""
        commit = getattr(self.network, "commit", "")
        key = f"{subject} {self.name} {commit} {self.size} {self.runtime.precision}"
        path = (
            get_cache_directory()
            / "features"
            / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.npy"
        )
        if not path.exists():
            np.save(content := io.BytesIO(), compute().numpy())
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(path, content.getvalue())
        return torch.from_numpy(np.load(path))

    def _run_network(self, network: Callable[[Tensor], Tensor], images: Tensor) -> Tensor:
        pixels = (images.float().clamp(0, 1) * 255).round() / 255
        is_downscaling = pixels.shape[-1] > self.size
        resized = functional.interpolate(
            pixels, self.size, mode="bicubic", antialias=is_downscaling
        )
        with self.runtime.autocast():
            return network(normalize_images(self.network, resized)).float().cpu()


def _split_batches(batches: Iterable[Tensor]) -> Iterator[Tensor]:
    if torch.compiler.is_exporting():  # splitting would fix the batch size
        return iter(batches)
    return (part for batch in batches for part in batch.split(_MAX_BATCH_SIZE))
