"""Headerless tables, JSON label lists, split lists, joined tables and text sidecars."""

import json

import pytest
from data.samples import generate_scene, list_rows, read_tuples, write_files

from gentk.data import open_source
from gentk.errors import GentkError

IMAGES = {"img/p1.png": 1, "img/p2.png": 2, "img/p3.png": 3}
LABELED = [(1, "cat"), (2, "dog"), (3, "cat")]
PAIRS = [["p1.png", "cat"], ["p2.png", "dog"], ["p3.png", "cat"]]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("labels.csv", "p1.png,cat\np2.png,dog\np3.png,cat"),
        ("labels.csv", "cat;img/p1.png\ndog;img/p2.png\ncat;img/p3.png"),
        ("labels.csv", "p1,cat\np2,dog\np3,cat"),
        ("labels.csv", "pic,class\np1,cat\np2,dog\np3,cat"),
        ("labels.txt", "p1.png cat\np2.png   dog\n\np3.png cat\n"),
        ("labels.txt", "3\np1.png\tcat\np2.png\tdog\np3.png\tcat"),
        ("labels.txt", "# name class\np1 cat\np2 dog\np3 cat"),
        ("labels.txt", "3\nname label\np1.png cat\np2.png dog\np3.png cat"),
        ("labels.txt", "file_name,label\np1.png,cat\np2.png,dog\np3.png,cat"),
        ("labels.csv", "My pets,\n,\np1.png,cat\np2.png,dog\np3.png,cat"),
        ("labels.csv", "Details,Values\nimage_id,label\np1.png,cat\np2.png,dog\np3.png,cat"),
        ("dataset.json", {"labels": PAIRS}),
        ("labels.json", dict(PAIRS)),
        ("labels.json", {name: {"label": label} for name, label in PAIRS}),
        ("labels.json", {"cat": ["p1.png", "p3.png"], "dog": ["p2.png"]}),
        ("labels.json", json.dumps([{"image": name, "class": label} for name, label in PAIRS])),
    ],
)
def test_label_lists(tmp_path, name, content):
    assert sorted(read_tuples(write_files(tmp_path, IMAGES | {name: content}))) == LABELED
    assert sorted(read_tuples(tmp_path / name)) == LABELED


@pytest.mark.parametrize(
    "template",
    [
        "p{0}.png#zhc#0 {1}",
        "p{0}.png {1}",
        "p{0}.png\t{1}",
        "p{0}.png|{1}",
        "p{0}.png,{1}",
        "p{0} {1}",
    ],
)
def test_caption_lists(tmp_path, template):
    captions = ['" a bird on a branch', "a dog, running in a field", 'a sign that reads 5"']
    lines = [template.format(index, caption) for index, caption in enumerate(captions, 1)]
    write_files(tmp_path, IMAGES | {"text.txt": "\n".join(lines)})
    assert read_tuples(tmp_path) == [(i, [caption]) for i, caption in enumerate(captions, 1)]


def test_stray_quotes_do_not_swallow_rows(tmp_path):
    rows = 'name| comment\np1.png| " one\np2.png| two"\np3.png| "three\nlines"'
    write_files(tmp_path, IMAGES | {"results.csv": rows})
    assert read_tuples(tmp_path) == [(1, ['" one']), (2, ['two"']), (3, ["three lines"])]


def test_tables_join_on_the_file_name(tmp_path):
    files = {
        "list_attr.txt": "3\nRound Warm\np1.png -1  1\np2.png  1 -1\np3.png  1  1",
        "list_eval_partition.txt": "p1.png 0\np2.png 1\np3.png 2",
        "metadata.csv": "image_id,caption\np3.png,c\np1.png,a\np1.png,a2\np2.png,b",
    }
    write_files(tmp_path, IMAGES | files)
    columns = ("image", "captions", "round", "warm")
    assert read_tuples(tmp_path, *columns, split="train") == [(1, ["a", "a2"], "-1", "1")]
    assert read_tuples(tmp_path, *columns, split="validation") == [(2, ["b"], "1", "-1")]
    assert read_tuples(tmp_path, *columns, split="test") == [(3, ["c"], "1", "1")]


@pytest.mark.parametrize(
    "files",
    [
        {"train.txt": "p1\np2", "val.txt": "p3", "trainval.txt": "p1\np2\np3"},
        {"lists/train.txt": "./img/p1.png\nimg/p2.png", "lists/valid.txt": "img\\p3.png"},
        {"train.txt": "p1.png 0\np2.png 1", "val.txt": "p3.png 0"},
        {"train.csv": "p1.png\np2.png", "val.csv": "p3.png"},
        {"s.csv": "image,partition\np1.png,0.0\np2.png,0\np3.png,1.0"},
        {"splits.json": {"train": ["p1", "p2"], "val": ["p3"]}},
        {"s.csv": "image,subset\np1.png,Train\np2.png,train\np3.png,val"},
        {
            "train.csv": "image,split\np1.png,train\np2.png,train",
            "val.csv": "image,split\np3.png,train",
        },
        {
            "ImageSets/Main/train.txt": "p1\np2",
            "ImageSets/Main/val.txt": "p3",
            "ImageSets/Main/cat_train.txt": "p1 1\np2 -1",
            "ImageSets/Layout/train.txt": "p3",
        },
    ],
)
def test_split_lists(tmp_path, files):
    splits = [row["split"] for row in list_rows(write_files(tmp_path, IMAGES | files))]
    assert splits == ["train", "train", "validation"]


def test_headerless_table_of_unrelated_file_names(tmp_path):
    files = {f"x/{index}.png": generate_scene(index)["image"] for index in range(3)}
    files |= {f"y/{index + 5}.png": generate_scene(index)["depth8"] for index in range(3)}
    files["rows.csv"] = "\n".join(f"x/{index}.png,y/{index + 5}.png" for index in range(3))
    row = list_rows(write_files(tmp_path, files))[0]
    assert row == {"split": "train", "image": "x/0.png", "depth": "y/5.png"}
    row = list_rows(tmp_path, column=("source=column_2", "target=column_1"))[0]
    assert row == {"split": "train", "source": "y/5.png", "target": "x/0.png"}


def test_invalid_partition_code_is_named(tmp_path):
    write_files(tmp_path, IMAGES | {"s.csv": "image,partition\np1.png,0\np2.png,1\np3.png,x"})
    with pytest.raises(GentkError, match="the value 'x' among its split codes"):
        open_source(tmp_path)


def test_log_with_numeric_steps_is_not_a_table(tmp_path):
    files = {"1.png": 1, "2.png": 2, "3.png": 3, "log.csv": "step,loss\n1,9\n2,8\n3,7"}
    assert open_source(write_files(tmp_path, files)).columns == ("image",)


@pytest.mark.parametrize(
    "files",
    [
        {"a.xml": '<image name="p1.png"/><image name="p2.png"/>'},
        {
            "a.json": {
                "images": [{"file_name": "p1.png"}, {"file_name": "p2.png"}],
                "annotations": [],
            }
        },
        dict.fromkeys(["a.csv", "metadata.csv"], "image,label\np1.png,x\np2.png,x\np3.png,y"),
    ],
)
def test_unused_annotation_file_is_an_error(tmp_path, files):
    name = next(iter(files))
    with pytest.raises(GentkError, match=f"names images .*'ignore={name}'"):
        open_source(write_files(tmp_path, IMAGES | files))
    assert len(list_rows(tmp_path, files=(f"ignore={name}",))) == 3


@pytest.mark.parametrize(
    "template", ["anything/{}.txt", "meta/en/{}.txt", "prompts/{}_caption.txt", "{}.txt"]
)
def test_caption_files_join_from_any_tree(tmp_path, template):
    names = ["cat/1", "dog/1"]
    files = {f"shots/{name}.png": index for index, name in enumerate(names)}
    files |= {template.format(name): f"a {name}" for name in names}
    files |= {f"labels/{name}.txt": "0 0.5 0.5 0.1 0.2" for name in names}
    rows = read_tuples(write_files(tmp_path, files), "image", "captions")
    assert rows == [(0, ["a cat/1"]), (1, ["a dog/1"])]


def test_two_caption_trees_are_an_error(tmp_path):
    files = {f"{language}/p{index}.txt": "x" for language in ("en", "de") for index in (1, 2, 3)}
    with pytest.raises(GentkError, match="no unique match"):
        open_source(write_files(tmp_path, IMAGES | files))


@pytest.mark.parametrize("text", ["0 0.5 0.5 0.1 0.2\n1 0.1 0.1 0.1 0.1", "Car 0.0 0 -1.5 587 173"])
def test_numeric_sidecars_are_not_captions(tmp_path, text):
    write_files(tmp_path, IMAGES | {"img/p1.txt": text, "img/p2.txt": text, "img/p3.txt": ""})
    assert open_source(tmp_path).columns == ("image",)
    assert "captions" in list_rows(tmp_path, reader_version=1)[0]


@pytest.mark.parametrize(
    ("caption", "encoding"),
    [
        ("красная птица", "cp1251"),
        ("κόκκινο πουλί", "cp1253"),
        ("两个红色方块", "gbk"),
        ("兩個紅色方塊", "big5"),
        ("赤い鳥が枝に止まる", "shift_jis"),
        ("città è bella", "cp1252"),
    ],
)
@pytest.mark.parametrize(("name", "prefix"), [("a.txt", ""), ("x.csv", "image,caption\na.png,")])
def test_code_page_is_detected_and_reported(tmp_path, name, prefix, caption, encoding):
    write_files(tmp_path, {"a.png": 1, name: (prefix + caption).encode(encoding)})
    assert read_tuples(tmp_path) == [(1, [caption])]
    assert "--encoding" in open_source(tmp_path).notes[-1]


def test_encoding_flag_overrides_detection(tmp_path):
    write_files(tmp_path, {"a.png": 1})
    for encoding, message in [("nonsense", "is unknown"), ("cp1250", "has no effect")]:
        with pytest.raises(GentkError, match=message):
            read_tuples(tmp_path, encoding=encoding)
    write_files(tmp_path, {"a.txt": "čáp".encode("cp1250")})
    assert read_tuples(tmp_path, encoding="cp1250") == [(1, ["čáp"])]
