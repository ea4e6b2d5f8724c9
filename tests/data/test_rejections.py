"""Reading flags without effect, oversized cells and wrong encodings are errors."""

import pytest
from data.samples import read_tuples, write_files

from gentk.data import open_source, read_lines
from gentk.errors import GentkError


@pytest.mark.parametrize("source", ["set", "set/a.png", "builtin:towers,rows=2"])
@pytest.mark.parametrize(
    "flags",
    ["--hub-config en", "--hub-revision v1", "--no-boxes", "--pairs none", "--direction b-to-a"],
)
def test_reading_flag_without_effect_is_rejected(run_failing, tmp_path, source, flags):
    write_files(tmp_path / "set", {"a.png": 1, "b.png": 2})
    message = run_failing("data", "inspect", source, *flags.split())
    assert f"{flags.split()[0]} has no effect" in message


@pytest.mark.parametrize(
    "flags", ["--column image=mask", "--name-pattern {a}", "--pairs side-by-side"]
)
def test_built_in_scenes_reject_file_flags(run_failing, flags):
    assert "has no effect" in run_failing(
        "data", "inspect", "builtin:towers,rows=2", *flags.split()
    )


def test_reader_version_1_accepts_stored_flags_without_effect(tmp_path):
    options = {"hub_config": "en", "boxes": False, "direction": "b-to-a", "reader_version": 1}
    assert read_tuples(write_files(tmp_path, {"a.png": 1}), **options) == [(1,)]


@pytest.mark.parametrize("name", ["metadata.csv", "labels.csv"])
@pytest.mark.parametrize("line_number", [2, 4, 80])
def test_oversized_cell_error_names_file_and_line(tmp_path, name, line_number):
    rows = ["file_name,caption", *["a.png,short"] * (line_number - 2), "a.png," + "x" * 140_000]
    with pytest.raises(GentkError, match=rf"{name}, line {line_number}: .*131,072 characters"):
        open_source(write_files(tmp_path, {"a.png": 1, name: "\n".join(rows)}))


@pytest.mark.parametrize(
    ("caption", "encoding"),
    [
        ("красная птица", "cp1251"),
        ("кот", "cp1251"),
        ("κόκκινο πουλί", "cp1253"),
        ("一个蓝色圆形", "gbk"),
        ("żółty ptak", "cp1250"),
    ],
)
def test_other_code_page_outside_a_source_is_rejected(tmp_path, caption, encoding):
    write_files(tmp_path, {"prompts.txt": f"a bird\n{caption}".encode(encoding)})
    with pytest.raises(GentkError, match=r"neither UTF-8 nor Windows-1252: line 2"):
        read_lines(tmp_path / "prompts.txt")


def test_mixed_encodings_are_rejected_except_by_reader_version_1(tmp_path):
    content = "file_name,caption\na.png,café\n".encode() + "b.png,café".encode("cp1252")
    write_files(tmp_path, {"a.png": 1, "b.png": 2, "metadata.csv": content})
    with pytest.raises(GentkError, match="mixes UTF-8 with another encoding: line 3"):
        open_source(tmp_path)
    assert read_tuples(tmp_path, "captions", reader_version=1) == [(["cafÃ©"],), (["café"],)]


@pytest.mark.parametrize(
    "text",
    [
        "Größe über Bäume, süße Vögel für grüne Wälder, weiße Häuser, schöne Blüten, große Füße",
        "«\xa0créé\xa0» “É” à côté d'un château, été, forêt, île, où, déjà, élève, très, bébé",
        "¿Qué pájaro? ¡Ñandú! coração, irmã, avião, maçã, pássaro, árvore, céu, pé, três, você",
        "hääyö, þýðing, blåbær, rød, æble, sjö, träd, fågel, grön, kärlek, smörgås, 5 m², 20 °C",
    ],
)
def test_western_european_text_is_accepted(tmp_path, text):
    assert read_lines(write_files(tmp_path, {"a.txt": text.encode("cp1252")}) / "a.txt") == [text]
