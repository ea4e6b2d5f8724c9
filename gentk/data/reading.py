"""The options that control how a source is read."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from gentk.errors import GentkError
from gentk.plugin.options import OptionValues, option, resolve_options

Fit = Literal["crop", "pad", "stretch"]


@dataclass(frozen=True, kw_only=True)
class Reading:
    """Reading options, for what cannot be inferred from a source's files."""

    column: tuple[str, ...] = option(
        (), "Map a standard column to a column of the data, as in image=photo. Repeatable."
    )
    pairs: Literal["auto", "side-by-side", "none"] = option(
        "auto",
        "Whether every image contains a pair; none also reads paired files as separate images.",
    )
    direction: Literal["a-to-b", "b-to-a"] = option(
        "a-to-b", "Which image of a pair is the source: A (the left half) or B (the right)."
    )
    name_pattern: str | None = option(
        None, "Take tags from file names, as in 'obj{identity}__{view}'."
    )
    files: tuple[str, ...] = option(
        (),
        "COLUMN=PATTERN: the files of a column, joined on {id}, as in 'mask=gt/{id}_m.png'. "
        "table=PATTERN selects annotation files, and ignore=PATTERN excludes files. Repeatable.",
    )
    encoding: str | None = option(
        None, "The encoding of the source's text files, such as gbk. Detected by default."
    )
    value_range: tuple[str, ...] = option(
        (),
        "image=LOW:HIGH or depth=LOW:HIGH: the values that span the full scale in files of more "
        "than 8 bits. Inferred by default.",
    )
    boxes: bool = option(True, "Crop around the object where the data has boxes, as CUB does.")
    test_classes: Path | None = option(
        None, "A file of class names, one a line: test on those, and train on all others."
    )
    hub_config: str | None = option(None, "The configuration of a Hub dataset.")
    hub_revision: str | None = option(None, "The branch, tag or commit of a Hub dataset.")
    hub_pin: str | None = option(
        None,
        "COMMIT:KEY, the commit that a run resolved and a digest of its repository and revision.",
        hidden=True,
    )
    stored_value_range: tuple[str, ...] = option(
        (), "The `value_range` that a run resolved, which its later inputs share.", hidden=True
    )
    reader_version: int = option(
        2,
        "The rules for selecting and decoding rows. A stored run keeps its own.",
        at_least=1,
        at_most=2,
        hidden=True,
    )
    output_cutoff_time: float | None = option(
        None,
        "A format-1 run's creation time. It read the samples and converted files older than that.",
        hidden=True,
    )

    def __post_init__(self) -> None:
        if self.encoding is not None:
            try:
                "a".encode(self.encoding)
            except (LookupError, ValueError) as error:
                raise GentkError(
                    f"--encoding {self.encoding} is unknown. Use a name such as utf-8 or gbk."
                ) from error
        if self.test_classes:  # a run stores this, and may be scored from another directory
            object.__setattr__(self, "test_classes", Path(self.test_classes).absolute())


def resolve_input_reading(overrides: OptionValues, run_reading: OptionValues) -> Reading:
    """Return the options for data besides a run's own, which shares only the run's pixel scale."""
    defaults = {"stored_value_range": run_reading.get("stored_value_range", ())}
    return resolve_options(Reading, overrides, defaults)
