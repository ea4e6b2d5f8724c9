"""The Inception network behind published FID, KID and Inception scores, from torch-fidelity."""

import hashlib
import http.client
from collections.abc import Callable
from pathlib import Path
from typing import Self

import torch
from torch import Tensor, nn

from gentk.errors import DownloadError
from gentk.extras import import_extra
from gentk.metrics.extractor import Extractor
from gentk.progress import report_activity
from gentk.runtime.device import Runtime

WEIGHTS_URL = (
    "https://github.com/toshas/torch-fidelity/releases/download/v0.2.0/"
    "weights-inception-2015-12-05-6726825d.pth"
)
WEIGHTS_SHA256 = "6726825d0af5f729cebd5821db510b11b1cfad8faad88a03f1befd49fb9129b2"
_NAME = "inception-v3-compat"


class StandardInception(Extractor):
    """Always runs in fp32. `classifier` returns logits without the bias, as the protocol has it."""

    @classmethod
    def load_standard(cls, device: torch.device) -> Self:
        module = import_extra("torch_fidelity.feature_extractor_inceptionv3", "metrics")
        network = module.FeatureExtractorInceptionV3(_NAME, ["2048"], str(_download_weights()))
        network.commit = WEIGHTS_SHA256
        classifier = nn.Linear(network.fc.in_features, network.fc.out_features, bias=False)
        classifier.weight = nn.Parameter(network.fc.weight.clone(), requires_grad=False)
        return cls(_NAME, network.to(device), 299, Runtime(device, bf16=False), classifier)

    def _run_network(self, network: Callable[[Tensor], Tensor], images: Tensor) -> Tensor:
        """The network resizes and normalizes uint8 images itself, as TensorFlow 1 did."""
        pixels = (images.float().clamp(0, 1) * 255).round().byte().contiguous()
        with self.runtime.autocast():
            return network(pixels)[0].cpu()


def standard_inception_score(logits: Tensor) -> float:
    """The mean over 10 shuffled splits of `logits` (N, 1008). NaN if N < 10."""
    module = import_extra("torch_fidelity.metric_isc", "metrics")
    return float(module.isc_features_to_metric(logits)[module.KEY_METRIC_ISC_MEAN])


def _download_weights() -> Path:
    """The file is a pickle, so its digest is checked on every load, also from the cache."""
    import huggingface_hub

    path = Path(torch.hub.get_dir(), "checkpoints", WEIGHTS_URL.rpartition("/")[2])
    if not path.exists():
        remedy = f"save {WEIGHTS_URL} as {path}"
        if huggingface_hub.is_offline_mode():
            raise DownloadError(f"Inception is not cached, and HF_HUB_OFFLINE is set; {remedy}")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with report_activity("downloading Inception"):
                torch.hub.download_url_to_file(WEIGHTS_URL, str(path), progress=False)
        except (OSError, http.client.HTTPException) as error:
            raise DownloadError(f"Inception could not be downloaded ({error}); {remedy}") from error
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    if digest != WEIGHTS_SHA256:
        raise DownloadError(
            f"{path} has SHA-256 {digest}, not {WEIGHTS_SHA256}; delete it to download it again"
        )
    return path
