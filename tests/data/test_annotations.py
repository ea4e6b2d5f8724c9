"""Layouts with caption or metadata files, as people really save them."""

import csv
import io
import json

import numpy as np
import pytest
from data.samples import list_skipped, load_rows, read_tuples, write_files
from hypothesis import given, settings
from hypothesis import strategies as st

from gentk.data import open_source, read_lines, tokenize
from gentk.errors import GentkError

IMAGES = {"img/a.png": 1, "img/é.png": 2}
CLEAN = 'file_name,caption,label\nimg/a.png,"un café, noir",x\nimg/é.png,it’s big; red,\n'
ROWS = [(1, ["un café, noir"], "x"), (2, ["it’s big; red"], None)]
SEMICOLONS = 'file_name;caption;label\nimg/a.png;un café, noir;x\nimg/é.png;"it’s big; red";\n'
SAVED = {
    "clean": CLEAN,
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "windows-1252": CLEAN.encode("cp1252"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n,,\n"),
    "semicolons": SEMICOLONS,
    "sep line": "sep=;\n" + SEMICOLONS,
    "tabs": SEMICOLONS.replace(";", "\t").replace("\t red", "; red"),
    "title": "My birds, May,,\n,,\n" + CLEAN,
    "header case": CLEAN.replace("file_name,caption,label", "File Name, Caption ,LABEL"),
    "backslashes": CLEAN.replace("img/", ".\\IMG\\"),
    "another machine": CLEAN.replace("img/", "C:\\Users\\me\\img\\"),
    "bare names": CLEAN.replace("img/", "").replace(".png", ""),
    "decomposed": CLEAN.replace("é", "e\u0301"),
    "empty columns": CLEAN.replace("\n", ",,\n"),
}


@pytest.mark.parametrize("form", SAVED)
def test_table_rows_are_independent_of_file_format(tmp_path, form):
    assert read_tuples(write_files(tmp_path, {**IMAGES, "metadata.csv": SAVED[form]})) == ROWS


@pytest.mark.slow
@settings(max_examples=30, deadline=None, derandomize=True)
@given(
    st.lists(st.text('aé,;"|\t\n ', max_size=12).map("w{}w".format), min_size=1, max_size=3),
    st.sampled_from(",;\t"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
)
def test_captions_round_trip_through_csv(tmp_path_factory, captions, separator, encoding):
    text = io.StringIO()
    rows = [("image", "caption"), *(("a.png", caption) for caption in captions)]
    csv.writer(text, delimiter=separator).writerows(rows)
    files = {"a.png": 1, "captions.txt": text.getvalue().encode(encoding)}
    expected = [" ".join(caption.split()) for caption in captions]
    assert read_tuples(write_files(tmp_path_factory.mktemp("saved"), files)) == [(1, expected)]


@pytest.mark.parametrize(
    "text",
    [
        "img,caption_1,caption_0\na.png,two,one\n",
        "image,text\na.png,one\na.png,two\n",
        "image,caption,caption\na.png,one,two\n",
        "filename,captions\na.png,\"['one', 'two']\"\n",
        "image_name| comment_number| comment\na.png| 0| one\na.png| 1| two\n",
    ],
)
def test_multiple_caption_formats(tmp_path, text):
    write_files(tmp_path, {"a.png": 1, "metadata.csv": text})
    assert read_tuples(tmp_path, "image", "captions") == [(1, ["one", "two"])]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no header row"),
        ("file_name,caption\n", "has no rows"),
        ("x,y\n1,2\n", "Its columns are: x, y"),
        ("file_name,text,caption\na.png,one,two\n", "--column captions=text"),
        ("file_name,caption,label\na.png,one, two,x\n", "line 2: 4 cells under 3 headers"),
        ('file_name,caption\na.png,"one\ntwo\n', "line 2"),
        ("file_name,view,view\na.png,1,2\n", "two columns called view"),
        ("file_name\nnothing.png\n", "nothing.png is named in metadata.csv but not found"),
    ],
)
def test_invalid_table_raises_with_its_cause(tmp_path, text, message):
    with pytest.raises(GentkError, match=message):
        open_source(write_files(tmp_path, {"a.png": 1, "metadata.csv": text}))


def test_column_flag_resolves_ambiguous_columns(tmp_path):
    write_files(
        tmp_path, {"a.png": 1, "b.png": 2, "metadata.csv": "left,right,words\na.png,b.png,one\n"}
    )
    with pytest.raises(GentkError, match="left, right, words"):
        open_source(tmp_path)
    assert read_tuples(tmp_path, column=("image=Right", "caption=words")) == [(2, ["one"])]
    for flag, message in [
        ("image", "two names"),
        ("image=x", "has no x"),
        ("label=left", "holds images"),
    ]:
        with pytest.raises(GentkError, match=message):
            load_rows(tmp_path, column=(flag,))


def test_table_cells_merge_with_directory_labels(tmp_path):
    files = {"train/cat/1.png": 1, "train/cat/2.png": 2, "test/dog/1.png": 3, "grid.png": 4}
    text = "file_name,view\ntrain/cat/1.png,007\ntest/dog/1.png,\ntrain/dog/1.png,9\n"
    write_files(tmp_path, {**files, "metadata.csv": text})
    assert read_tuples(tmp_path, split="train") == [(1, "cat", "007"), (2, "cat", None)]
    assert read_tuples(tmp_path, split="test") == [(3, "dog", None)]
    assert list_skipped(tmp_path) == ["train/dog/1.png", "grid.png"]


def test_table_references_resolve_within_their_split(tmp_path):
    text = "file_name,label\n1.png,{0}\n2.png,{0}\n"
    files = {"train/1.png": 1, "test/1.png": 2, "test/2.png": 3}
    write_files(
        tmp_path,
        {**files, "train/metadata.csv": text.format("x"), "test/metadata.csv": text.format("y")},
    )
    assert read_tuples(tmp_path) == [(2, "y"), (3, "y"), (1, "x")]


def test_ambiguous_reference_is_rejected(tmp_path):
    write_files(tmp_path, {"cat/1.png": 1, "dog/1.png": 2, "metadata.csv": "file_name\n1.png\n"})
    with pytest.raises(GentkError, match=r"could be cat/1\.png or dog/1\.png"):
        open_source(tmp_path)


def test_json_lines_with_masks_tags_and_splits(tmp_path):
    row = {
        "file_name": "a.png",
        "mask_file_name": "m.png",
        "input": "a.png",
        "tags": {"view": 5},
        "split": "val",
    }
    write_files(tmp_path, {"a.png": 1, "m.png": 2, "metadata.jsonl": json.dumps(row) + "\n\n"})
    assert read_tuples(tmp_path, "image", "mask", "view", split="validation") == [(1, 2, "5")]
    write_files(tmp_path, {"metadata.jsonl": json.dumps(row) + "\n{oops\n"})
    with pytest.raises(GentkError, match="line 2"):
        open_source(tmp_path)


def test_an_unrelated_table_changes_nothing(tmp_path):
    source = open_source(
        write_files(tmp_path, {"a.png": 1, "losses.csv": "step,loss\n1,2\n", "x.json": "{"})
    )
    assert (source.layout, source.ignored) == ("image folder", ("losses.csv", "x.json"))


def test_flickr_tokens_and_split_lists(tmp_path):
    tokens = 'a.png#0\tone\na.png#1\t\t"two" dogs\nb.png#0\tthree\nc.png#0\tfour\na.png.1#0\tlost\n'
    lists = {"text/Flickr_8k.trainImages.txt": "a.png\r\n", "text/Flickr_8k.devImages.txt": "b.png"}
    images = {
        "Flicker8k_Dataset/a.png": 1,
        "Flicker8k_Dataset/b.png": 2,
        "Flicker8k_Dataset/c.png": 3,
    }
    write_files(
        tmp_path,
        {
            **images,
            **lists,
            "text/Flickr8k.token.txt": tokens,
            "text/Flickr8k.lemma.token.txt": tokens,
        },
    )
    assert read_tuples(tmp_path, split="train") == [(1, ["one", '"two" dogs'])]
    assert read_tuples(tmp_path, split="validation") == [(2, ["three"])]
    assert list_skipped(tmp_path) == ["a.png.1", "Flicker8k_Dataset/c.png"]


def test_coco_joins_on_ids(tmp_path):
    content = {
        "images": [{"id": 7, "file_name": "b.png"}, {"id": 3, "file_name": "a.png"}],
        "annotations": [{"image_id": n, "caption": f"of {n} "} for n in (3, 7, 3)],
    }
    annotations = "annotations/captions_val2017.json"
    write_files(
        tmp_path,
        {"val2017/a.png": 1, "val2017/b.png": 2, "train2017/a.png": 3, annotations: content},
    )
    for source in (tmp_path, tmp_path / annotations):
        assert read_tuples(source, split="validation") == [(1, ["of 3", "of 3"]), (2, ["of 7"])]
        assert list_skipped(source) == ["train2017/a.png"]
    write_files(tmp_path, {annotations: json.dumps(content)[:-5]})
    with pytest.raises(GentkError, match="not valid JSON"):
        open_source(tmp_path)


def test_karpathy_splits_override_directories(tmp_path):
    images = [
        {
            "filename": "a.png",
            "split": "restval",
            "sentences": [{"raw": "One.", "tokens": ["one"]}],
        },
        {"filename": "b.png", "split": "test", "sentences": []},
    ]
    write_files(
        tmp_path, {"val2014/a.png": 1, "val2014/b.png": 2, "dataset_coco.json": {"images": images}}
    )
    assert open_source(tmp_path).splits == {"train": 1, "test": 1}
    assert read_tuples(tmp_path) == [(1, ["One."])]


def test_cub_with_text_boxes_and_split(tmp_path):
    image = np.zeros((20, 40), np.uint8)
    image[:, 28:] = 200
    files = {
        "CUB/images/001.Jay/a.png": image,
        "CUB/images/002.Owl/b.png": 2,
        "CUB/images.txt": "5 002.Owl/b.png\r\n9 001.Jay/a.png\r\n",
        "CUB/classes.txt": "1 001.Jay\n2 002.Owl\n",
        "CUB/image_class_labels.txt": "9 1\n5 2\n",
        "CUB/bounding_boxes.txt": "9 34.0 4.0 8.0 8.0\n5 0 0 8 8\n",
        "CUB/train_test_split.txt": "9 1\n5 0\n",
        "text/001.Jay/a.txt": "a\ufffd\ufffdjay\n",
        "text/002.Owl/b.txt": "an owl\n",
    }
    write_files(tmp_path, files)
    for source in (tmp_path, tmp_path / "CUB"):
        assert read_tuples(source, split="train", size=12) == [(200, ["a jay"], "001.Jay")]
        assert read_tuples(source, split="test") == [(2, ["an owl"], "002.Owl")]
    assert load_rows(tmp_path, split="train").get_crop(0).box == (28, 2, 40, 14)
    assert load_rows(tmp_path, split="train", boxes=False).get_crop(0).box == (10, 0, 30, 20)


def test_tokenize_handles_all_scripts():
    text = "Un CAFE\u0301, Größe! Птица पक्षी 红鸟 red-winged 2"
    assert tokenize(text) == [
        "un",
        "café",
        "größe",
        "птица",
        "पक्षी",
        "红",
        "鸟",
        "red",
        "winged",
        "2",
    ]


def test_text_files_are_decoded_to_their_end(tmp_path):
    write_files(tmp_path, {"a.txt": ("plain\r\n" * 40_000 + "\r\ncafé").encode("cp1252")})
    assert read_lines(tmp_path / "a.txt")[-2:] == ["plain", "café"]
    with pytest.raises(GentkError, match=r"Cannot read .*b\.txt"):
        read_lines(tmp_path / "b.txt")


def test_missing_value_markers_are_unknown_and_tags_are_nfc(tmp_path):
    rows = "file_name,label\na.png,NaN\nb.png,#DIV/0!\nc.png,cafe\u0301\nd.png,NA"
    write_files(tmp_path, {"a.png": 1, "b.png": 2, "c.png": 3, "d.png": 4, "metadata.csv": rows})
    assert read_tuples(tmp_path, "label") == [(None,), (None,), ("caf\xe9",), ("NA",)]
    assert read_tuples(tmp_path, "label", reader_version=1)[0] == ("NaN",)
