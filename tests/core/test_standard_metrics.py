"""FID, KID's interval, LPIPS and METEOR, against the libraries that define them."""

import functools
import hashlib
import json
import shutil
import sys
import warnings
from pathlib import Path

import huggingface_hub
import lpips
import numpy as np
import pytest
import safetensors.torch
import torch
import torch_fidelity
from PIL import Image
from torch_fidelity.feature_extractor_inceptionv3 import FeatureExtractorInceptionV3

import gentk as api
from gentk.errors import DownloadError
from gentk.metrics import distances, meteor, perceptual, standard_inception


def test_kid_interval_matches_explicit_jackknife():
    rng = torch.Generator().manual_seed(0)
    x, y = (torch.randn(count, 5, generator=rng).double() + count / 9 for count in (7, 12))
    estimates = (
        [distances.kid(x[torch.arange(len(x)) != index], y) for index in range(len(x))],
        [distances.kid(x, y[torch.arange(len(y)) != index]) for index in range(len(y))],
    )
    margin = 1.96 * sum((len(values) - 1) * np.var(values) for values in estimates) ** 0.5
    value = distances.kid(x, y)
    assert distances.compute_kid_interval(x, y) == pytest.approx((value - margin, value + margin))


def test_kid_interval_covers_the_population_value():
    rng = torch.Generator().manual_seed(0)
    x, y = torch.randn(2, 200, 100, 4, generator=rng).double()
    pairs = list(zip(x, y + 0.7, strict=True))
    population_value = np.mean([distances.kid(*pair) for pair in pairs])
    intervals = [distances.compute_kid_interval(*pair) for pair in pairs]
    assert 0.88 < np.mean([low < population_value < high for low, high in intervals]) < 0.99


@pytest.fixture
def weights_path(tmp_path, monkeypatch):
    """The file that Inception is downloaded from, by a file: URL."""
    path = tmp_path / "inception.pth"
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "torch"))
    monkeypatch.setattr(standard_inception, "WEIGHTS_URL", path.as_uri())
    monkeypatch.setattr(huggingface_hub, "is_offline_mode", lambda: False)
    return path


def write_random_inception(path, monkeypatch):
    with monkeypatch.context() as context:
        context.setattr(FeatureExtractorInceptionV3, "load_state_dict", lambda *_: None)
        torch.save({}, path)
        network = FeatureExtractorInceptionV3("random", ["2048"], str(path))
    rng = torch.Generator().manual_seed(0)
    for weight in (parameter for parameter in network.parameters() if parameter.ndim > 1):
        torch.nn.init.kaiming_normal_(weight, generator=rng)
    torch.save(network.state_dict(), path)
    digest = hashlib.sha256(path.read_bytes()).hexdigest()
    monkeypatch.setattr(standard_inception, "WEIGHTS_SHA256", digest)


@pytest.mark.slow
def test_inception_metrics_equal_torch_fidelity(weights_path, monkeypatch, run_ok):
    write_random_inception(weights_path, monkeypatch)
    # At 299 px, a random network adds only time. Two images per split give a score above 1.
    monkeypatch.setattr(FeatureExtractorInceptionV3, "INPUT_IMAGE_SIZE", 75)
    run = api.train("toy", data="builtin:scenes,rows=200", steps=2)
    names = ("fid", "inception_kid", "standard_inception_score")
    flags = [f"--metric={name}" for name in names]
    command = ("eval", "toy", "--run", run.path, "-n", 20, "--save-images", "images", "--json")
    result = json.loads(run_ok(*command, *flags).stdout)
    assert result["protocol"]["rows"] == 20

    class ImageDataset(torch.utils.data.Dataset):
        def __init__(self, directory):
            self.paths = sorted(Path("images", directory).glob("*.png"))

        def __len__(self):
            return len(self.paths)

        def __getitem__(self, index):
            return torch.from_numpy(np.array(Image.open(self.paths[index]))).permute(2, 0, 1)

    expected = torch_fidelity.calculate_metrics(
        input1=ImageDataset("generated"),
        input2=ImageDataset("real"),
        fid=True,
        kid=True,
        isc=True,
        kid_subsets=1,
        kid_subset_size=20,
        feature_extractor_weights_path=str(weights_path),
        cuda=False,
        cache=False,
        verbose=False,
        save_cpu_ram=True,
    )
    keys = ("frechet_inception_distance", "kernel_inception_distance_mean", "inception_score_mean")
    for name, key in zip(names, keys, strict=True):
        offset = name == "standard_inception_score"
        assert result["metrics"][name] - offset == pytest.approx(expected[key] - offset, rel=1e-3)
    low, high = result["intervals"]["inception_kid"]
    assert low < result["metrics"]["inception_kid"] < high


def test_inception_file_with_another_digest_is_not_unpickled(weights_path, monkeypatch):
    weights_path.write_bytes(b"truncated")
    monkeypatch.setattr(torch, "load", lambda *_, **__: pytest.fail("the file was loaded"))
    for _ in ("downloaded", "cached"):
        with pytest.raises(DownloadError, match="has SHA-256"):
            standard_inception.StandardInception.load_standard(torch.device("cpu"))
        weights_path.unlink(missing_ok=True)


def test_unavailable_inception_is_unscored(weights_path, monkeypatch):
    model = api.train("toy", steps=2).load()

    def get_reason():
        evaluation = model.evaluate(metric=["error", "fid"])
        assert list(evaluation.metrics) == ["error"]
        return evaluation.unscored[0].reason

    assert "could not be downloaded" in get_reason()
    monkeypatch.setattr(huggingface_hub, "is_offline_mode", lambda: True)
    assert "HF_HUB_OFFLINE is set" in get_reason()
    monkeypatch.setitem(sys.modules, "torch_fidelity.feature_extractor_inceptionv3", None)
    assert "pip install 'gentk-cli[metrics]'" in get_reason()


@pytest.mark.slow
def test_lpips_equals_the_package_with_the_same_backbone(monkeypatch):
    from torchvision import models

    def build_vgg(**_):
        """VGG-16 without its 120 million classifier weights."""
        return torch.nn.ModuleDict({"features": models.vgg.make_layers(models.vgg.cfgs["D"])})

    vgg = build_vgg()
    for layer in vgg.features[:]:
        if isinstance(layer, torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(layer.weight)
    safetensors.torch.save_file(vgg.state_dict(), "vgg.safetensors")
    monkeypatch.setattr(models, "vgg16", lambda **_: vgg)
    with warnings.catch_warnings(action="ignore"), monkeypatch.context() as context:
        context.setattr(torch, "load", functools.partial(torch.load, weights_only=False))
        reference = lpips.LPIPS(net="vgg", verbose=False)
    monkeypatch.setattr(models, "vgg16", build_vgg)
    monkeypatch.setattr(perceptual, "download_weights", lambda *_: "vgg.safetensors")
    pair = torch.randint(256, (2, 3, 3, 16, 16)) / 255
    expected = reference(*pair, normalize=True).flatten()
    torch.testing.assert_close(perceptual.Lpips(torch.device("cpu"))(*pair), expected)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("java"), reason="Java is not installed")
def test_meteor_credits_stems_and_synonyms():
    reference = ("a", "dog", "runs", "on", "the", "grass")
    candidates = [reference, ("a", "dog", "running", "on", "the", "lawn"), ("two", "|||", "trains")]
    exact, similar, unrelated = meteor.compute_meteor([[c] for c in candidates], [[reference]])
    assert exact == pytest.approx(1)
    assert exact > similar > 0.3 > unrelated


def test_meteor_without_java_names_the_cause(monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(DownloadError, match="requires Java"):
        meteor.compute_meteor([[("a",)]], [[("a",)]])
