"""The metadata in the header of a run's safetensors files. Reading it needs no torch."""

import json
import shlex
from dataclasses import asdict, dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from gentk.errors import GentkError
from gentk.plugin.options import format_arguments, format_flag
from gentk.runs.migrations import FORMAT_VERSION, migrate_metadata


@dataclass(kw_only=True)
class TrainingPosition:
    """How far a run has come. With the seed, this fixes all later data and noise."""

    stage: int = 0
    step: int = 0
    progress: float = 0.0
    rows_read: int = 0
    seconds: float = 0.0
    stage_start_seconds: float = 0.0
    main_steps: int = 0
    total_steps: int = 0
    finished: bool = False
    #: In the main stage of an extended run: `step` and `progress` when the extension began.
    initial_step: int = 0
    initial_progress: float = 0.0


@dataclass(kw_only=True)
class TrainingData:
    source: str
    split: str | None
    reading: dict[str, Any]
    columns: list[str]
    rows: int
    fingerprint: str
    held_out_split: str
    held_out_rows: int
    held_out_fingerprint: str
    #: Whether `RunMetadata.row_index` includes the training rows of every `--init` model.
    init_rows_known: bool = True


@dataclass(kw_only=True)
class RunMetadata:
    model: str
    package: str
    #: `ModelSpec.format_version` of the plugin that wrote the options, assets and tensors.
    plugin_format: int
    preset: str
    minutes: float | None
    options: dict[str, Any]
    #: The options and reading flags that the user set.
    given: dict[str, Any]
    #: What it was fine-tuned from.
    init: str | None
    assets: dict[str, Any]
    data: TrainingData
    versions: dict[str, str]
    created: str
    #: Whether the training images were grayscale, so that generated images are converted.
    grayscale: bool = False
    keep: int = 0
    #: Per extension: `get_budget()` before it, and the `total_steps` of its snapshot.
    earlier_budgets: list[dict[str, Any]] = field(default_factory=list)
    #: Hub repository -> the commit of its pretrained weights.
    weight_commits: dict[str, str] = field(default_factory=dict)
    #: Base name -> its `source` ("declared", hub:OWNER/NAME@COMMIT or "local") and the `digest` of
    #: its weights. A source is only ever printed, never opened.
    bases: dict[str, dict[str, str]] = field(default_factory=dict)
    #: How many batches `TrainJob.extract_features` computed within `--minutes`.
    feature_batch_count: int | None = None
    position: TrainingPosition = field(default_factory=TrainingPosition)
    #: In a checkpoint: the state of the metrics log.
    log: dict[str, Any] = field(default_factory=dict)
    #: `RowIndex.arrays`. They are stored as tensors, so loading the file fills this in and
    #: `read_metadata` does not. Empty for format 1.
    row_index: dict[str, Any] = field(default_factory=dict, repr=False, compare=False)

    def to_json(self) -> str:
        return json.dumps(self._to_dict(), default=str)

    def _to_dict(self) -> dict[str, Any]:
        fields = asdict(replace(self, row_index={}))
        del fields["row_index"]
        return fields

    @classmethod
    def from_json(cls, text: str, version: int = FORMAT_VERSION) -> "RunMetadata":
        fields = json.loads(text)
        migrate_metadata(version, fields)
        parts = {
            "data": TrainingData(**fields["data"]),
            "position": TrainingPosition(**fields["position"]),
        }
        datetime.fromisoformat(fields["created"])
        fields["bases"] = {
            name: {key: str(base[key]) for key in ("source", "digest")}
            for name, base in dict(fields.get("bases", {})).items()
        }
        return cls(**fields | parts)

    def to_config(self) -> dict[str, Any]:
        """The content of config.json."""
        hidden = ("assets", "position", "log")
        return {"format": FORMAT_VERSION} | {
            k: v for k, v in self._to_dict().items() if k not in hidden
        }

    def get_budget(self) -> dict[str, Any]:
        return {"minutes": self.minutes} if self.minutes else {"steps": self.options["steps"]}

    def format_command(self) -> str:
        """Return the command that repeats this run, with another line per extension."""
        first_budget, *later_budgets = (*self.earlier_budgets, self.get_budget())
        flags = {"data": self.data.source or "DATA", "split": self.data.split, "init": self.init}
        flags |= {"preset": self.preset}
        flags |= {"minutes": first_budget.get("minutes")} | self.given
        arguments = ["gentk", "train", self.model, *format_arguments(flags)]
        for name, base in self.bases.items():
            if base["source"] != "declared":
                source = "DIRECTORY" if base["source"] == "local" else base["source"]
                arguments += ["--base", f"{name}={source}"]
        commands = [arguments]
        for budget in later_budgets:
            name = "minutes" if "minutes" in budget else "steps"
            commands.append([*arguments[:3], "--resume", format_flag(name), str(budget[name])])
        output_flag = ["--out", "extended"] if later_budgets else []
        return "\n".join(shlex.join(command + output_flag) for command in commands)


def build_damage_error(path: Path, detail: object) -> GentkError:
    return GentkError(f"{path} is damaged ({detail}). Restore it from a copy, or train again.")


def read_header(path: Path) -> dict[str, str]:
    try:
        with safe_open(path, "numpy", backend="pread") as file:
            header: dict[str, str] = file.metadata() or {}
    except SafetensorError as error:
        raise build_damage_error(path, error) from error
    if not {"gentk_format", "gentk_record", "gentk_sha256"} <= header.keys():
        raise GentkError(
            f"{path} was not written by gentk. Give a run directory or its model file."
        )
    if header["gentk_format"] not in map(str, range(1, FORMAT_VERSION + 1)):
        raise GentkError(
            f"{path} has format {header['gentk_format']}, and this gentk reads formats up to"
            f" {FORMAT_VERSION}. Upgrade gentk-cli."
        )
    return header


def read_metadata(path: Path) -> RunMetadata:
    header = read_header(path)
    try:
        return RunMetadata.from_json(header["gentk_record"], int(header["gentk_format"]))
    except (ValueError, TypeError, KeyError) as error:
        raise build_damage_error(path, "its header cannot be read") from error
