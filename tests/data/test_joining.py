"""Joining the image files of a row, by role words, by pixels and by `--files`."""

import pytest
from data.samples import generate_scene, list_rows, list_skipped, write_files
from hypothesis import given, settings
from hypothesis import strategies as st

from gentk.data import open_source
from gentk.errors import GentkError

INDICES = range(1, 5)
SCENES = {index: generate_scene(index) for index in range(1, 13)}


def write_layout(root, layout, indices=INDICES):
    """Write `layout`, whose entries are `COLUMN:KIND:TEMPLATE`, and return the expected rows."""
    entries = [entry.split(":") for entry in layout.split()]
    files = {t.format(i): SCENES[i][kind] for _, kind, t in entries for i in indices}
    write_files(root, files)
    return [{c: t.format(i) for c, _, t in entries if c != "-"} for i in indices]


def list_files(root, **reading):
    rows = list_rows(root, **reading)
    return [{column: cell for column, cell in row.items() if column != "split"} for row in rows]


@pytest.mark.parametrize(
    "layout",
    [
        "image:jpeg:b{}.jpg mask:palette:b{}.png",
        "image:jpeg:scene/{}.jpg depth:depth8:scene/{}.png",
        "image:image:S_{}.png mask:palette:S_{}_flat.png depth:depth16:S_{}_depth_0001.png"
        " normals:variant:S_{}_normal_0001.png -:variant:S_{}_albedo.png "
        "-:labels:S_{}_shadow_1.png",
        "image:image:{}.png mask:labels:{}_mask.png -:variant:{}_glossy.png",
        "image:jpeg:JPEGImages/{}.jpg mask:palette:SegmentationClass/{}.png"
        " -:palette:SegmentationObject/{}.png",
        "image:image:leftImg8bit/train/ulm/ulm_{}_19_leftImg8bit.png"
        " mask:labels:gtFine/train/ulm/ulm_{}_19_gtFine_labelIds.png"
        " -:palette:gtFine/train/ulm/ulm_{}_19_gtFine_color.png"
        " -:labels:gtFine/train/ulm/ulm_{}_19_gtFine_instanceIds.png",
        "image:jpeg:images/Bengal_{}.jpg mask:labels:annotations/trimaps/Bengal_{}.png",
        "image:image:train/{}.png mask:labels:trainannot/{}.png",
        "image:image:train/{}.png mask:palette:train_labels/{}_L.png",
        "image:image:images/{}_training.png mask:labels:1st_manual/{}_manual1.png",
        "image:jpeg:ISIC_Training_Data/ISIC_{}.jpg"
        " mask:labels:ISIC_Training_GroundTruth/ISIC_{}_segmentation.png",
        "image:jpeg:img/{}.jpg mask:labels:gt/{}_m.png",
        "image:jpeg:{}_sat.jpg mask:labels:{}_mask.png",
        "image:image:normal({}).png mask:labels:normal({})_mask.png",
        "image:image:scene{}/rgb.png depth:depth16:scene{}/depth.png mask:labels:scene{}/seg.png",
        "image:jpeg:rgb_{}.jpg depth:depth16:sync_depth_{}.png",
        "image:image:frame-{}.color.png depth:depth16:frame-{}.depth.png",
        "image:image:frames/{}.png depth:depth16:kinect/{}.png",
        "image:image:frames/{}.png mask:palette:regions/{}.png",
        "source:variant:rain/{}.png target:image:norain/{}.png",
        "source:variant:rain/norain-{}x2.png target:image:norain/norain-{}.png",
        "source:variant:rain-{}.png target:image:norain-{}.png",
        "source:variant:input/rain-{}.png target:image:target/norain-{}.png",
        "source:variant:data/{}_rain.png target:image:gt/{}_clean.png",
        "source:variant:s{}/0_NOISY_SRGB_010.png target:image:s{}/0_GT_SRGB_010.png",
        "source:variant:DIV2K_train_LR_bicubic/X4/{}x4.png target:image:DIV2K_train_HR/{}.png",
        "source:variant:our485/low/{}.png target:image:our485/high/{}.png",
        "source:variant:noisy/{}.png target:image:original/{}.png",
        "source:variant:{}_noisy.png target:image:{}.png",
        "source:variant:images/{}.png target:image:gt/{}.png",
        "source:variant:A/{}.png target:image:B/{}.png mask:labels:label/{}.png",
    ],
)
def test_files_of_a_row_are_joined(tmp_path, layout):
    expected = write_layout(tmp_path, layout)
    assert list_files(tmp_path) == expected
    assert not list_skipped(tmp_path)


@pytest.mark.parametrize(
    "templates",
    [
        "cat/{}.png dog/{}.png",
        "cat.{}.png dog.{}.png",
        "{}_cat.png {}_dog.png",
        "rain/{}.png sunrise/{}.png",
        "clean/{}.png dirty/{}.png",
        "with_mask/{}.png without_mask/{}.png",
        "low/{}.png medium/{}.png high/{}.png",
        "rain/{}.png snow/{}.png clear/{}.png",
        "photos/{}.png maps/{}.png",
        "normal_{}.png tumor_{}.png",
    ],
)
def test_classes_with_repeated_names_stay_separate_rows(tmp_path, templates):
    names = [template.format(index) for template in templates.split() for index in INDICES]
    write_files(tmp_path, {name: SCENES[i]["image"] for i, name in enumerate(names, 1)})
    assert sorted(row["image"] for row in list_rows(tmp_path)) == sorted(names)


@pytest.mark.parametrize(
    "layout",
    [
        "source:image:day/{}.png target:variant:night/{}.png",
        "source:image:{}_left.png target:variant:{}_right.png",
        "source:image:{}.png target:variant:{}_v2.png",
        "source:jpeg:{}.jpg target:variant:{}.png",
    ],
)
def test_unknown_roles_are_an_error_that_flags_resolve(tmp_path, layout):
    expected = write_layout(tmp_path, layout)
    with pytest.raises(GentkError, match=r"roles are unknown: 4 like .*; 4 like .*--files"):
        open_source(tmp_path)
    flags = [
        f"{entry.split(':')[0]}={entry.split(':')[2].format('{id}')}" for entry in layout.split()
    ]
    assert list_files(tmp_path, files=tuple(flags)) == expected
    assert len(list_rows(tmp_path, pairs="none")) == 8


@pytest.mark.parametrize("template", ["IMG_{}-edited.png", "IMG_{} copy.png", "edited/IMG_{}.png"])
def test_a_few_edited_copies_are_separate_rows(tmp_path, template):
    files = {f"IMG_{index}.png": index for index in range(40)}
    write_files(tmp_path, files | {template.format(index): 99 for index in range(9)})
    assert sum("image" in row for row in list_rows(tmp_path)) == 49


def test_masks_without_matching_names_are_an_error(tmp_path):
    expected = write_layout(tmp_path, "image:image:shots/00{}.png mask:labels:road_gt/{}.png")
    with pytest.raises(GentkError, match=r"appear to be masks .*road_gt/1\.png"):
        open_source(tmp_path)
    assert list_files(tmp_path, files=("image=shots/{id}.png", "mask=road_gt/{id}.png")) == expected


def test_files_patterns_give_tags_splits_captions_and_shared_targets(tmp_path):
    files = {"hazy/val/7_a.png": 1, "hazy/val/7_b.png": 2, "sharp/7.png": 3, "w/7.dat": "a road"}
    write_files(tmp_path, files | {"cover.png": 4})
    flags = ("source=hazy/{split}/{id}_{level}.png", "target=sharp/{id}.*", "captions=w/{id}.dat")
    shared = {"split": "validation", "target": "sharp/7.png", "captions": ["a road"]}
    assert list_rows(tmp_path, files=flags) == [
        shared | {"source": f"hazy/val/7_{level}.png", "level": level} for level in "ab"
    ]
    assert list_skipped(tmp_path, files=flags) == ["cover.png"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["x/{id}.png"], "must be COLUMN=PATTERN"),
        (["image=z/{id}.png"], "matches no file"),
        (["image=x/{id}.png", "mask=y/{id}.png"], "joins no mask file"),
        (["image=x/{id}.png", "mask=y/{id}_*.png"], "several files as mask"),
    ],
)
def test_invalid_files_patterns_are_rejected(tmp_path, flags, message):
    write_files(tmp_path, {"x/1.png": 1, "y/1_a.png": 2, "y/1_b.png": 3})
    with pytest.raises(GentkError, match=message):
        list_rows(tmp_path, files=tuple(flags))


def test_reader_version_1_keeps_its_rows(tmp_path):
    write_layout(tmp_path, "source:variant:rain/{}.png target:image:norain/{}.png")
    labels = [row["label"] for row in list_rows(tmp_path, reader_version=1)]
    assert labels == ["norain"] * 4 + ["rain"] * 4


ROLE_SETS = [
    {"image": ("images", "image"), "mask": ("masks", "labels")},
    {"image": ("img", "image"), "mask": ("gt", "palette")},
    {"image": ("rgb", "image"), "depth": ("depth", "depth16"), "mask": ("label", "labels")},
    {"image": ("color", "image"), "normals": ("normals", "variant")},
    {"source": ("noisy", "variant"), "target": ("clean", "image")},
    {"source": ("blur", "variant"), "target": ("sharp", "image")},
]
TEMPLATES = [
    "{role}/{split}{label}{id}.png",
    "{split}{role}/{label}{id}.png",
    "{split}{label}{role}/{id}.png",
    "{split}{label}{id}_{role}.png",
    "{split}{label}{role}-{id}.png",
    "{role}/{split}{label}{id}.{role}.png",
]


@pytest.mark.slow
@settings(max_examples=80, deadline=None, derandomize=True)
@given(
    roles=st.sampled_from(ROLE_SETS),
    template=st.sampled_from(TEMPLATES),
    identifier=st.sampled_from(["{}", "IMG_000{}", "take.v1.{}", "é {}x"]),
    splits=st.sampled_from([[""], ["train/", "test/"]]),
    labels=st.sampled_from([[""], ["cat/", "dog/"]]),
    wrapper=st.sampled_from(["", "depth_data/"]),
    change_case=st.sampled_from([str.lower, str.upper, str.title]),
    row_count=st.integers(1, 3),
)
def test_generated_layouts_give_their_rows(
    tmp_path_factory, roles, template, identifier, splits, labels, wrapper, change_case, row_count
):
    files, expected = {}, []
    keys = [(s, label, index) for s in splits for label in labels for index in range(row_count)]
    for scene, (split, label, index) in zip(SCENES.values(), keys, strict=False):
        row = {"split": split.strip("/") or "train"} | ({"label": label[:-1]} if label else {})
        for column, (word, kind) in roles.items():
            fields = {"split": split, "label": label, "id": identifier.format(index)}
            row[column] = wrapper + template.format(role=change_case(word), **fields)
            files[row[column]] = scene[kind]
        expected.append(row)
    rows = list_rows(write_files(tmp_path_factory.mktemp("layout"), files))
    assert sorted(sorted(row.items()) for row in rows) == sorted(
        sorted(r.items()) for r in expected
    )
