"""`--encoder backbone` and its selection, with a stub backbone whose features encode color."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch.nn import functional

import gentk as api
from capture_check import CaptureChecker
from gentk.errors import DownloadError
from gentk.metrics.extractor import DINO, Extractor
from gentk.nn.backbones import load_pretrained
from gentk.plugin import DataSummary
from gentk_slate.backbone import Backbone, Patches
from gentk_slate.grouping import cluster_patches, compute_diffusion_distances
from gentk_slate.options import Options, get_defaults
from runs import read_json_lines

pytestmark = pytest.mark.xdist_group("slate-backbone")
SIZES = {"size": 112, "batch_size": 4, "width": 8, "blocks": 1, "slot_size": 8, "vocabulary": 8}
RED, BLUE = (230, 30, 30), (30, 30, 230)


class StubExtractor:
    def get_cached_tensor(self, subject, compute):
        return compute()


def extract_color_patches(self, images, image_size):
    colors = functional.interpolate(images, image_size // 14, mode="nearest-exact").flatten(2).mT
    projection = torch.randn(3, 384, generator=torch.Generator().manual_seed(0))
    features = functional.normalize((2 * colors @ projection).sin(), dim=2)
    return Patches(features, features.tile(2))


def install_color_backbone(monkeypatch):
    monkeypatch.setattr(Backbone, "extract_patches", extract_color_patches)
    monkeypatch.setattr(Backbone, "load_extractor", lambda *_: StubExtractor())


@pytest.fixture
def color_backbone(monkeypatch):
    install_color_backbone(monkeypatch)


def render_scene(seed, disks, size=(96, 96)):
    """Return disks (x, y, radius, color) on green noise, and their label map."""
    y, x = np.indices(size[::-1])
    noise = np.random.default_rng(seed).normal(0, 25, (size[1] // 4, size[0] // 4, 1))
    pixels = (np.kron(noise, np.ones((4, 4, 3))) + np.array([90, 150, 90])).clip(0, 255)
    labels = np.zeros(x.shape, np.uint8)
    for label, (center_x, center_y, radius, color) in enumerate(disks, 1):
        is_inside = np.hypot(x - center_x, y - center_y) < radius
        pixels[is_inside], labels[is_inside] = color, label
    return Image.fromarray(pixels.astype(np.uint8)), labels


def write_dataset(directory, *, is_central):
    for split, seeds in (("train", range(12)), ("test", range(12, 18))):
        (directory / split).mkdir(parents=True)
        rows = []
        for seed in seeds:
            disks = [(44 + seed % 8, 48, 27, (RED, BLUE)[seed % 2])]
            if not is_central:
                disks = [(22, 20 + seed % 4, 18, RED), (74, 74 - seed % 4, 18, BLUE)]
            image, labels = render_scene(seed, disks)
            image.save(directory / split / f"{seed}.png")
            Image.fromarray(labels).save(directory / split / f"{seed}_mask.png")
            rows.append(json.dumps({"file_name": f"{seed}.png", "mask": f"{seed}_mask.png"}))
        (directory / split / "metadata.jsonl").write_text("\n".join(rows))
    return directory


@pytest.fixture(scope="module")
def scene_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("backbone")
    data = write_dataset(directory / "data", is_central=False)
    with pytest.MonkeyPatch.context() as monkeypatch:
        install_color_backbone(monkeypatch)
        settings = SIZES | {"steps": 40, "num_slots": 3, "num_concepts": 2}
        return api.train("slate", data=data, out=directory / "run", **settings).path


@pytest.fixture
def model(scene_run, color_backbone):
    return api.load(scene_run)


@pytest.fixture
def wide_scene():
    image, labels = render_scene(99, [(70, 50, 38, RED), (230, 150, 38, BLUE)], (300, 200))
    image.save("wide.png")
    return np.asarray(image), labels


@pytest.mark.parametrize(
    ("is_plain", "preset", "overrides", "expected_encoder"),
    [
        (True, "fast", {}, "cnn"),
        (False, "fast", {}, "backbone"),
        (False, "demo", {}, "cnn"),
        (False, "paper", {}, "tokens"),
        (False, "fast", {"encoder": "cnn"}, "cnn"),
        (False, "fast", {"contact": 4}, "cnn"),
        (False, "fast", {"method": "mixture"}, "cnn"),
        (True, "fast", {"grouping": "subject"}, "backbone"),
    ],
)
def test_encoder_follows_data_and_options(is_plain, preset, overrides, expected_encoder):
    pixels = np.random.default_rng(0).integers(0, 8 if is_plain else 256, (32, 32, 3), np.uint8)
    data = DataSummary(rows=1, columns=(), chosen=overrides, read_images=lambda *_: [(pixels,)])
    defaults = get_defaults(preset, overrides.get("method", "slate"), data)
    assert Options(**defaults | overrides).encoder == expected_encoder


@pytest.mark.parametrize(
    ("side", "gap", "second_color", "expected"),
    [
        (6, 0, BLUE, (1, 0.2)),
        (6, 4, BLUE, (16, 0.2)),
        (6, 0, (130, 20, 20), (16, 0.2)),
        (14, 0, BLUE, (16, 0.5)),
    ],
    ids=["stacked", "separate", "shaded", "large multicolored subject"],
)
def test_contact_and_seed_radius_follow_data(side, gap, second_color, expected):
    pixels = np.full((32, 32, 3), 180, np.uint8)
    pixels[2:, 8 : 8 + side][:side] = RED
    pixels[2 + side + gap :, 8 : 8 + side][:side] = second_color
    data = DataSummary(rows=1, columns=(), read_images=lambda *_: [(pixels,)])
    options = Options(**get_defaults("fast", "slate", data))
    assert (options.contact, options.seed_radius) == expected


def test_clustering_separates_distant_instances_with_equal_features():
    labels = torch.zeros(12, 12, dtype=torch.long)
    labels[1:4, 1:4], labels[8:11, 8:11] = 1, 2
    keys = functional.one_hot(labels.flatten().clamp(max=1)).float()
    clusters = cluster_patches(compute_diffusion_distances(keys), 3).argmax(0).view(12, 12)
    assert torch.equal(clusters == 0, labels == 0)
    assert {*clusters[labels == 1].tolist()} ^ {*clusters[labels == 2].tolist()} == {1, 2}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("is_central", "flags", "expected_notice"),
    [
        (True, [], "--grouping subject: 2 slots"),
        (False, [], "--grouping clusters: up to 8 slots"),
        (True, ["--num-slots", 4], "--grouping clusters: up to 4 slots"),
    ],
)
def test_slot_count_follows_data(run_ok, color_backbone, is_central, flags, expected_notice):
    data = write_dataset(Path("data"), is_central=is_central)
    sizes = [
        part for name, value in SIZES.items() for part in (f"--{name.replace('_', '-')}", value)
    ]
    result = run_ok("train", "slate", "--data", data, *sizes, "--steps", 1, *flags)
    assert expected_notice in " ".join(result.stderr.split())
    if is_central and not flags:
        assert api.load("runs/slate-001").evaluate(metric="best_iou").metrics["best_iou"] > 0.85


@pytest.mark.slow
def test_eval_reports_mbo_and_clustering_baseline(model):
    result = model.evaluate(metric=["mbo", "fg_ari"])
    assert result.metrics["mbo"] > 0.85
    assert result.metrics["fg_ari"] > 0.9
    assert result.baselines["mbo"] > 0.7  # no image-independent mask has one label per disk
    assert [(table.name, table.rows) for table in result.tables] == [("segments", [[3]])]


@pytest.mark.slow
def test_kid_is_labeled_as_not_independent(model, untrained_backbones):
    assert model.evaluate(metric="kid").protocol["independent_extractor"] is False


@pytest.mark.slow
def test_masks_cover_non_square_input_and_follow_edges(model, wide_scene):
    _, expected = wide_scene
    (sample,) = model.sample(input="wide.png", slots=True)
    assert sample.mask.shape == expected.shape
    assert set(np.unique(sample.mask)) == {0, 1, 2}
    assert ((sample.mask > 0) == (expected > 0)).mean() > 0.985


@pytest.mark.slow
def test_cutouts_contain_only_their_objects_pixels(scene_run, color_backbone, wide_scene, run_ok):
    pixels, labels = wide_scene
    run_ok(
        "sample", "slate", "--run", scene_run, "--cutouts", "--input", "wide.png", "--out", "out"
    )
    rows = read_json_lines("out/metadata.jsonl")
    assert [row["slot"] for row in rows] == [1, 2]
    for row in rows:
        cutout = np.asarray(Image.open(Path("out", row["file_name"])))
        left, top, right, bottom = row["box"]
        is_opaque = cutout[..., 3] == 255
        assert (cutout[is_opaque][:, :3] == pixels[top:bottom, left:right][is_opaque]).all()
        assert not cutout[~is_opaque].any()
        assert (labels[top:bottom, left:right][is_opaque] > 0).mean() > 0.9


@pytest.mark.slow
def test_point_selects_one_cutout(model, wide_scene):
    (sample,) = model.sample(input="wide.png", cutouts=True, at="230,150")
    assert tuple(np.median(np.asarray(sample.image).reshape(-1, 4), 0)) == (*BLUE, 255)


@pytest.mark.slow
def test_removal_at_point_changes_only_edited_region(model, wide_scene):
    pixels, labels = wide_scene
    (sample,) = model.sample(input="wide.png", at="70,50")
    edited = np.asarray(sample.image)
    assert (edited[sample.mask == 0] == pixels[sample.mask == 0]).all()
    assert sample.mask[labels == 1].all()
    assert not sample.mask[labels == 2].any()
    assert np.abs(edited[labels == 1].mean(0) - pixels[labels == 0].mean(0)).max() < 25
    (by_index,) = model.sample(input="wide.png", remove=sample.facts["edited_slots"])
    assert by_index.image == sample.image


@pytest.mark.slow
def test_replacement_at_point_has_source_color(model, wide_scene):
    pixels, labels = wide_scene
    render_scene(0, [(74, 74, 20, BLUE), (20, 20, 12, RED)])[0].save("source.png")
    (sample,) = model.sample(input="wide.png", at="70,50", with_image="source.png")
    edited = np.asarray(sample.image)
    assert (edited[sample.mask == 0] == pixels[sample.mask == 0]).all()
    assert edited[labels == 1].mean(0).argmax() == 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "expected_message"),
    [
        ({"at": "300,0"}, "300 × 200 pixels"),
        ({"at": "150,20"}, "Slot 0 is the background"),
        ({"at": "left"}, "X,Y"),
        ({"at": "1,1", "replace": 1, "with_concept": 0}, "one --replace or --at"),
        ({"cutouts": True, "remove": 1}, "different tasks"),
    ],
)
def test_invalid_selection_is_rejected(model, wide_scene, flags, expected_message):
    with pytest.raises(api.GentkError, match=expected_message):
        model.sample(input="wide.png", **flags)


@pytest.mark.slow
@pytest.mark.parametrize("is_exported", [False, True])
def test_concepts_group_objects_of_one_color(model, is_exported):
    if is_exported:  # without examples, members are decoded
        model.export("exported")
        model = api.load("exported")
    colors = {0: set(), 1: set()}
    for sample in model.sample(concepts=True):
        red, _, blue = np.asarray(sample.image).mean((0, 1))
        colors[sample.facts["concepts"][0]].add("red" if red > blue else "blue")
    assert sorted(map(list, colors.values())) == [["blue"], ["red"]]


@pytest.mark.slow
def test_training_step_is_capturable(color_backbone, monkeypatch):
    checker = CaptureChecker(monkeypatch)
    api.train("slate", data=write_dataset(Path("data"), is_central=False), steps=3, **SIZES)
    assert checker.captured_stages == {"slots"}


@pytest.mark.slow
def test_resumed_fine_tuning_is_bit_exact(scene_run, color_backbone, monkeypatch):
    from gentk_slate import training

    data = write_dataset(Path("data"), is_central=True)
    settings = {"init": scene_run, "data": data, "steps": 4, "checkpoint_every": 1}
    api.train("slate", out="expected", **settings)
    update, calls = training.update_on_features, iter(range(3))

    def update_then_fail(*arguments):
        if next(calls, None) is None:
            raise InterruptedError
        return update(*arguments)

    with monkeypatch.context() as context, pytest.raises((InterruptedError, api.GentkError)):
        context.setattr(training, "update_on_features", update_then_fail)
        api.train("slate", out="actual", **settings)
    api.train("slate", out="actual", resume=True)
    actual, expected = (api.load(name).network.state_dict() for name in ("actual", "expected"))
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


@pytest.mark.slow
def test_backbone_returns_patch_tokens_and_last_block_projections(untrained_backbones):
    backbone = Backbone(Options(encoder="backbone"))
    images = torch.randint(256, (2, 3, 56, 56)) / 255
    patches = backbone.extract_patches(images, 56)
    network = load_pretrained(DINO, dynamic_img_size=True)  # timm's implementation
    normalized = (images - network.pixel_mean) / network.pixel_deviation
    output, (hidden,) = network.forward_intermediates(normalized, [10], output_fmt="NLC")
    block = network.blocks[-1]
    expected_keys = block.attn.qkv(
        block.norm1(hidden.to(block.norm1.weight)).to(block.attn.qkv.weight)
    )
    expected_features = functional.normalize(output[:, 1:], dim=2)
    torch.testing.assert_close(patches.features, expected_features, atol=0.01, rtol=0)
    torch.testing.assert_close(patches.keys, expected_keys[..., :768].float(), atol=0.05, rtol=0)


def test_download_failure_names_offline_encoder(monkeypatch):
    def raise_download_error(*_):
        raise DownloadError("DINOv2 could not be downloaded")

    monkeypatch.setattr(Extractor, "load_backbone", raise_download_error)
    with pytest.raises(DownloadError, match="--encoder cnn"):
        Backbone(Options(encoder="backbone")).load_extractor(224)
