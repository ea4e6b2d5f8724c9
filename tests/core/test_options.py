import contextlib
import io
import json
import os
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gentk.cli.output import print_table


def resolve_flags(run_ok, *flags):
    return json.loads(run_ok("train", "toy", "--dry-run", *flags).stdout)


@pytest.mark.slow
def test_the_preset_follows_the_data(run_ok):
    assert resolve_flags(run_ok)["options"]["steps"] == 8
    with_data = resolve_flags(run_ok, "--data", "builtin:towers")
    assert (with_data["preset"], with_data["options"]["steps"]) == ("fast", 9)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_flags_override_config_which_overrides_preset(run_ok, encoding):
    Path("a.toml").write_text("# é\r\nsteps = 3\r\n\r\nBatch-Size = 7\r\npenalty = 2\r\n", encoding)
    options = resolve_flags(run_ok, "--config", "a.toml", "--batch-size", 5)["options"]
    assert [options[k] for k in ("steps", "batch_size", "penalty", "size")] == [3, 5, 2.0, 16]


def test_a_budget_flag_displaces_the_configs_other_budget(run_ok):
    Path("a.toml").write_text("minutes = 3")
    assert resolve_flags(run_ok, "--config", "a.toml")["minutes"] == 3
    assert resolve_flags(run_ok, "--config", "a.toml", "--steps", 2)["minutes"] is None


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("stpes = 3", "no option 'stpes'. Did you mean 'steps'?"),
        ("steps = 2.5", "--steps must be an integer"),
        ("steps = true", "--steps must be an integer"),
        ("penalty = nan", "finite"),
        ("fit = 'squash'", "one of crop, pad, stretch"),
        ("steps = ", "line 1"),
        ("batch-size = 2\nbatch_size = 3", "twice"),
    ],
)
def test_invalid_config_error_names_the_file_and_option(run_failing, text, expected):
    Path("a.toml").write_text(text + "\n")
    message = run_failing("train", "toy", "--config", "a.toml")
    assert "a.toml" in message
    assert expected in message


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("train toy --steps 0", "--steps must be at least 1"),
        ("train toy --penalty nan", "--penalty must be a finite"),
        ("train toy --minutes 0", "--minutes must be above 0"),
        ("train toy --steps 2 --minutes 2", "not both"),
        ("train toy --minutes 0.01", "leaves no time to train"),
        ("train toy --method regress --penalty 2", "--penalty has no effect with --method regress"),
        ("train toy --device tpu", "--device tpu is not available"),
        ("train toy --config absent.toml", "absent.toml"),
        ("train toy --data ./absent", "does not exist"),
        ("train toy --resume", "no unfinished toy run"),
        ("train slaet", "Did you mean 'slate'?"),
        ("sample toy", "gentk train toy"),
        ("eval toy --run absent", "no run at absent"),
    ],
)
def test_invalid_command_names_the_cause_and_writes_nothing(run_failing, command, expected):
    assert expected in run_failing(*command.split())
    assert list(Path().iterdir()) == []


def test_help_shows_each_presets_value(run_ok):
    assert "[demo 8, fast 9, paper 9]" in " ".join(run_ok("train", "toy", "-h").stdout.split())


@given(st.lists(st.integers(1, 60), min_size=1, max_size=12))
def test_a_table_fits_an_80_column_terminal_and_loses_nothing(lengths):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    cells = [chr(ord("a") + index) * length for index, length in enumerate(lengths)]
    with (
        mock.patch.dict(os.environ, COLUMNS="80"),
        contextlib.redirect_stdout(Terminal()) as screen,
    ):
        print_table([str(index) for index in range(len(cells))], [cells])
    assert max(map(len, screen.getvalue().splitlines())) <= 80
    assert all(screen.getvalue().count(cell[0]) == len(cell) for cell in cells[1:])
