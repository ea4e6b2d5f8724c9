"""The `fast` preset through the commands, with stub encoders and an untrained backbone."""

import json
from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open

import gentk as api
from gentk.errors import DownloadError
from gentk.nn import PretrainedTextEncoder
from gentk.scoring import EvalJob
from runs import read_json_lines, read_result_images
from stub_backbones import install_stubs

pytestmark = [
    pytest.mark.xdist_group("rifegan-open-vocabulary"),
    pytest.mark.slow,
    pytest.mark.usefixtures("untrained_backbones"),
]
DATA_FLAGS = ("--data", "builtin:portraits,rows=24")
TINY_FLAGS = ("--size", 32, "--width", 4, "--steps", 3, "--batch-size", 2, "--no-augment")


@pytest.fixture(scope="module")
def run(run_ok, tmp_path_factory):
    path = tmp_path_factory.mktemp("rifegan") / "run"
    with pytest.MonkeyPatch.context() as monkeypatch:
        install_stubs(monkeypatch.setattr)
        run_ok("train", "rifegan", *DATA_FLAGS, *TINY_FLAGS, "--out", path)
    return path


@pytest.fixture
def sample(run, run_ok):
    def run_sample(*flags):
        outcome = run_ok("sample", "rifegan", "--run", run, *flags)
        outcome.directory = Path(outcome.stdout.splitlines()[-1])
        outcome.rows = read_json_lines(outcome.directory / "metadata.jsonl")
        outcome.images = np.array(read_result_images(outcome.directory), int)
        return outcome

    return run_sample


def raise_download_error(encoder):
    raise DownloadError("the encoder could not be downloaded")


def test_synonyms_and_typos_give_the_image_of_the_vocabulary_words(sample):
    actual = sample("--caption", "a crimson cbue", "--no-enrich")
    assert "Read crimson as red, cbue as cube" in actual.stderr
    assert actual.rows[0]["substitutes"] == {"crimson": "red", "cbue": "cube"}
    assert np.array_equal(actual.images, sample("--caption", "a red cube", "--no-enrich").images)


def test_out_of_domain_prompt_is_reported_and_does_not_stop_others(sample):
    Path("prompts.txt").write_text("quantum finance\na crimson cube\n")
    outcome = sample("--prompts", "prompts.txt")
    (notice,) = [line for line in outcome.stderr.splitlines() if line.startswith("Far from")]
    assert "'quantum finance'" in notice
    assert [len(row["retrieved"]) for row in outcome.rows] == [2, 2]
    assert np.abs(outcome.images[1] - sample("--caption", "a crimson cube").images).max() <= 1


def test_prompt_longer_than_the_training_captions_is_read_to_its_end(sample):
    outcome = sample("--caption", "a " * 90 + "crimson", "--greedy", "--words", 99)
    assert "Truncated" not in outcome.stderr
    assert "red" in dict(outcome.rows[0]["words"][0]["words"])


def test_vocabulary_words_need_no_encoder_and_the_model_file_has_none(run, sample, monkeypatch):
    monkeypatch.setattr(PretrainedTextEncoder, "__init__", raise_download_error)
    assert len(sample("--caption", "a red cube").images) == 1
    with safe_open(run / "model.safetensors", "numpy") as file:
        assert not [name for name in list(file.keys()) if "transformer" in name]


def test_unavailable_encoder_suggests_bilstm(run_failing, monkeypatch):
    monkeypatch.setattr(PretrainedTextEncoder, "__init__", raise_download_error)
    assert "--text-encoder bilstm" in run_failing("train", "rifegan", *DATA_FLAGS, *TINY_FLAGS)


def test_interpolation_starts_at_the_prompt_and_is_independent_of_batching(sample):
    flags = ("--caption", "a red cube", "--towards", "a blue cone", "--frames", 3)
    outcome = sample(*flags)
    assert [row["weight"] for row in outcome.rows] == [0, 0.5, 1]
    assert (outcome.directory / "interpolation.gif").exists()
    assert np.abs(outcome.images[0] - sample(*flags[:2]).images).max() <= 1
    assert np.abs(outcome.images[0] - outcome.images[2]).max() > 1
    assert np.abs(outcome.images - sample(*flags, "--batch-size", 2).images).max() <= 1


def test_truncation_lowers_the_variance_among_samples(sample):
    truncated, full = (
        sample("--caption", "a red cube", "-n", 6, "--truncation", value).images.std(0).mean()
        for value in (0.2, 1)
    )
    assert truncated < 0.8 * full


def test_init_grows_the_model_and_keeps_its_latent_basis(run, run_ok, run_failing):
    flags = ("--init", run, "--data", "builtin:portraits,rows=4", "--size", 128, "--steps", 1)
    stderr = run_ok("train", "rifegan", *flags, "--out", "grown").stderr
    assert "New layers for the larger --size: generator.refiners.0" in stderr
    small, large = api.load(run), api.load("grown")
    assert large.sample(caption="a red cube").images[0].size == (128, 128)
    components = [model.network.generator.latents.components for model in (small, large)]
    assert components[0].equal(components[1])
    assert "has other networks" in run_failing("train", "rifegan", *flags, "--width", 8)


def test_eval_reports_diversity(run, run_ok, monkeypatch):
    monkeypatch.setattr(EvalJob, "extract_features", lambda job, images: images.flatten(1))
    flags = ("--run", run, "--metric", "diversity", "-n", 4, "--json")
    metrics = json.loads(run_ok("eval", "rifegan", *flags).stdout)["metrics"]
    assert min(metrics["diversity"], metrics["diversity_real"]) > 1e-5


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--frames", 3], "without --towards"),
        (["--towards", "a cone", "--sweep"], "cannot be combined"),
        (["--towards", " "], "is empty"),
    ],
)
def test_invalid_interpolation_flags_are_rejected(run, run_failing, flags, message):
    assert message in run_failing("sample", "rifegan", "--run", run, "--caption", "cube", *flags)


@pytest.mark.parametrize(
    "flags",
    [
        "--method dmgan --text-encoder multilingual",
        "--method dmgan --preset paper --backbone resnet18",
    ],
)
def test_dmgan_trains_and_shows_attended_words(run_ok, flags):
    run_ok("train", "rifegan", "--data", "builtin:portraits,rows=4", *TINY_FLAGS, *flags.split())
    assert not any(line["skipped"] for line in read_json_lines("runs/rifegan-001/metrics.jsonl"))
    run_ok("sample", "rifegan", "--caption", "a a", "--words", 2, "--out", "out")
    assert len(read_json_lines("out/metadata.jsonl")[0]["words"]) == 2
