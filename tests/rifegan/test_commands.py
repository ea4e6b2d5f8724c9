"""The commands, on one short run."""

import json
import signal
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import gentk as api
from gentk.events import StageProgress
from runs import list_differing_tensors, read_json_lines, read_result_images

pytestmark = [pytest.mark.xdist_group("rifegan"), pytest.mark.slow]
TINY_FLAGS = ("--size", 32, "--width", 8, "--steps", 3, "--batch-size", 2)


@pytest.fixture(scope="module")
def run(run_ok, tmp_path_factory):
    path = tmp_path_factory.mktemp("rifegan") / "run"
    data = ("--preset", "demo", "--data", "builtin:portraits,rows=600")
    run_ok("train", "rifegan", *data, "--size", 32, "--width", 12, "--steps", 300, "--out", path)
    return path


@pytest.fixture
def sample(run, run_ok):
    def run_sample(*flags):
        outcome = run_ok("sample", "rifegan", "--run", run, *flags)
        outcome.directory = Path(outcome.stdout.splitlines()[-1])
        outcome.rows = read_json_lines(outcome.directory / "metadata.jsonl")
        return outcome

    return run_sample


def write_dataset(captions, labels=None):
    """Write a directory with an image per list of captions."""
    rng, rows = np.random.default_rng(0), []
    Path("set").mkdir()
    for index, row_captions in enumerate(captions):
        Image.fromarray(rng.integers(0, 256, (32, 32, 3), np.uint8)).save(f"set/{index}.png")
        rows.append(
            {"file_name": f"{index}.png", "captions": row_captions}
            | ({"label": labels[index]} if labels else {})
        )
    Path("set/metadata.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return "set"


@pytest.mark.parametrize("enrich", ["--enrich", "--no-enrich"])
def test_colors_follow_the_prompt_with_and_without_enrichment(sample, enrich):
    Path("p.txt").write_text("a red cube\r\n\r\na green sphere\r\nA BLUE cube!\r\n", "utf-16")
    outcome = sample("--prompts", "p.txt", "-n", 4, enrich)
    centers = np.array(read_result_images(outcome.directory))[:, 14:20, 14:18].mean((1, 2))
    assert centers.argmax(1).tolist() == [0] * 4 + [1] * 4 + [2] * 4
    assert outcome.rows[-1]["captions"] == ["A BLUE cube!"]
    assert {len(row["retrieved"]) for row in outcome.rows} == {2 if enrich == "--enrich" else 0}


def test_eval_reports_and_saves_every_variant(run, run_ok):
    result = json.loads(
        run_ok("eval", "rifegan", "--run", run, "--json", "--save-images", "saved").stdout
    )
    assert result["metrics"]["matcher_accuracy"] > 0.6
    for name in ("r_precision", "r_precision_enriched", "r_precision_own", "r_precision_real"):
        assert result["metrics"][name] > 2.5 * result["baselines"][name]
    counts = {
        directory.name: len(list(directory.iterdir())) for directory in Path("saved").glob("*/")
    }
    assert counts == dict.fromkeys(["real", "generated", "generated-enriched", "generated-own"], 60)


@pytest.mark.parametrize("flags", [[], ["--greedy"]])
def test_retrieved_captions_are_shown_with_scores_and_differ(sample, flags):
    outcome = sample("--caption", "a red cube", "--num-captions", 4, *flags)
    retrieved = [entry["caption"] for entry in outcome.rows[0]["retrieved"]]
    assert len({"a red cube", *retrieved}) == 4
    assert f"+ {retrieved[0]}  (match " in outcome.stdout


def test_sweep_spans_plain_to_enriched_image(sample):
    swept, plain, enriched = (
        read_result_images(sample("--caption", "a cube", *flags).directory)
        for flags in (["--sweep"], ["--no-enrich"], [])
    )
    assert len(swept) == 3
    assert np.abs(np.array([swept[0], swept[2]], int) - [*plain, *enriched]).max() <= 1
    assert np.abs(swept[0].astype(int) - swept[2]).max() > 1


def test_image_is_independent_of_other_prompts(sample):
    Path("p.txt").write_text("something blue lit from the left on a sand floor\na red cone\n")
    batched = read_result_images(sample("--prompts", "p.txt").directory)[1].astype(int)
    assert (
        np.abs(batched - read_result_images(sample("--caption", "a red cone").directory)[0]).max()
        <= 1
    )


def test_conflicting_captions_give_one_image_and_rankings_per_caption(sample):
    outcome = sample(
        "--caption", "a red cube", "--caption", "a blue blue cone", "--no-enrich", "--words", 9
    )
    (row,) = outcome.rows
    assert [(entry["stage"], entry["caption"]) for entry in row["words"]] == [
        (1, 1),
        (1, 2),
        (2, 1),
        (2, 2),
    ]
    words, scores = zip(*row["words"][1]["words"], strict=True)
    assert sorted(words) == ["a", "blue", "blue", "cone"]
    assert scores[0] == 1
    assert list(scores) == sorted(scores, reverse=True)
    assert (outcome.directory / "attention/00000.png").exists()


def test_compatible_query_scores_higher(sample):
    compatible, other = (
        sample("--caption", "a red cube", "--match", q).rows[0]["match"] for q in ("red", "blue")
    )
    assert compatible > other


def test_unknown_words_are_named_as_text(sample):
    outcome = sample("--caption", "a red zébra \x1b[31m [bold]")
    assert "Unknown words, left out: zébra, 31m, bold" in outcome.stderr
    assert "\x1b" not in outcome.stdout
    assert "[bold]" in outcome.stdout


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--caption", " "], "is empty"),
        (["--caption", "a cube", "--caption", "zebra"], "knows no word of 'zebra'"),
        (["--prompts", "absent.txt"], "absent.txt"),
        (["--no-enrich", "--num-captions", 2], "no effect with --no-enrich"),
        (["--match", "red"], "needs at least one --caption"),
    ],
)
def test_invalid_sampling_flags_are_rejected(run, run_failing, flags, message):
    assert message in run_failing("sample", "rifegan", "--run", run, "--out", "out", *flags)
    assert not Path("out").exists()


def test_unavailable_backbone_suggests_backbone_none(run_failing, run_ok):
    data = write_dataset([[f"thing {index}"] for index in range(20)])
    assert "--backbone none" in run_failing("train", "rifegan", "--data", data, *TINY_FLAGS)
    run_ok("train", "rifegan", "--data", data, *TINY_FLAGS, "--backbone", "none")
    result = json.loads(run_ok("eval", "rifegan", "--json").stdout)
    assert "two captions" in result["unscored"]["matcher_accuracy"]
    assert result["baselines"]["r_precision"] == 0.5  # two held-out rows
    assert "No caption is added" in run_ok("sample", "rifegan", "--caption", "thing").stderr


def test_test_classes_stay_out_of_the_vocabulary_and_knowledge(run_ok, run_failing):
    labels = ["001.Red_Kite", "002.Blue_Jay", "003.Crow"] * 4
    data = write_dataset(
        [[f"a {label[4:].lower()}", "a bird"][: 1 + n % 2] for n, label in enumerate(labels)],
        labels,
    )
    flags = (
        "train",
        "rifegan",
        "--data",
        data,
        *TINY_FLAGS,
        "--backbone",
        "none",
        "--test-classes",
        "c.txt",
    )
    Path("c.txt").write_text("Raven\n")
    assert "'Raven' names no class" in run_failing(*flags)
    Path("c.txt").write_text("\ufeffblue jay\r\n\r\n", "utf-8")
    network = api.load(run_ok(*flags).stdout.strip()).network
    stored = {network.vocabulary.decode_caption(row) for row in network.knowledge.tokens}
    assert stored == {"a red kite", "a crow", "a bird"}
    assert network.vocabulary.tokenizer.find_unknown("a blue jay") == ["blue", "jay"]
    for data_flags in ([], ["--data", data]):
        result = json.loads(run_ok("eval", "rifegan", "--json", *data_flags).stdout)
        assert result["protocol"]["rows"] == 4


@pytest.mark.parametrize(
    "flags",
    [
        "--preset paper --backbone resnet18",
        "--no-self-attention --pairing 0",
        "--method attngan --critic scales",
        "--generator light",
    ],
)
def test_other_configurations_take_finite_steps(run_ok, flags, untrained_backbones):
    run_ok("train", "rifegan", "--data", "builtin:portraits,rows=6", *TINY_FLAGS, *flags.split())
    assert all(
        None not in line.values() and not line["skipped"]
        for line in read_json_lines("runs/rifegan-001/metrics.jsonl")
    )
    assert read_result_images(Path(run_ok("sample", "rifegan", "-n", 1).stdout.splitlines()[-1]))


def test_run_on_cached_backbone_features_resumes_exactly(
    gentk, run_ok, event_handlers, untrained_backbones
):
    def send_interrupt(event):
        if isinstance(event, StageProgress) and (event.stage, event.step) == ("gan", 1):
            event_handlers.clear()
            signal.raise_signal(signal.SIGINT)

    flags = (
        "train",
        "rifegan",
        "--data",
        "builtin:portraits,rows=6",
        *TINY_FLAGS,
        "--device",
        "cpu",
        "--out",
    )
    run_ok(*flags, "uninterrupted")
    event_handlers.append(send_interrupt)
    assert gentk(*flags, "resumed").exit_code == 130
    run_ok(*flags, "resumed", "--resume")
    assert (
        list_differing_tensors(
            "uninterrupted/checkpoint.safetensors", "resumed/checkpoint.safetensors"
        )
        == []
    )
