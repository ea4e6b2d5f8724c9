"""Exporting a model: its weights, config and model card, without local paths."""

import dataclasses
import io
import re
import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from PIL.Image import Image

from gentk.api.loaded_model import LoadedModel
from gentk.api.model_files import get_placeholder_run
from gentk.api.sampling import collect_samples
from gentk.downloads import parse_hub_reference
from gentk.errors import GentkError
from gentk.events import Listener, Notice
from gentk.plugin.spec import ModelSpec
from gentk.report.comparison import is_worse_than_baseline
from gentk.runs import serialization
from gentk.runs.directory import (
    RunDirectory,
    require_empty_directory,
    reserve_directory,
    write_atomically,
    write_json,
)
from gentk.runs.metadata import RunMetadata
from gentk.runs.redaction import is_absolute_path, redact_metadata

_GRID_FILE = "samples.png"


def export_model(
    model: LoadedModel,
    directory: Path,
    *,
    license_id: str,
    include_inputs: bool,
    listener: Listener,
) -> Path:
    """Write the model file, config.json, README.md and, where possible, a sample grid."""
    if model.file is None:
        raise GentkError(f"pretrained:{model.record.model} has no trained weights to export.")
    if not re.fullmatch(r"[a-z0-9][a-z0-9.+_-]*", license_id):
        raise GentkError(f"--license must be a Hub license id, such as mit, not {license_id!r}.")
    require_empty_directory(directory, flag="The directory")
    metadata = redact_metadata(model.record, type(model.options))
    results = model.run.read_results(metadata) if model.is_run_model else []
    grid = _render_sample_grid(model, include_inputs, listener)
    header = _format_card_header(model.plugin.spec, metadata, results, license_id)
    sections = _generate_card_sections(model, metadata, results, has_grid=grid is not None)
    card = "\n\n".join([header, *sections])
    reserve_directory(directory, "README.md", flag="The directory")
    serialization.save_file(RunDirectory(directory).model, model.network.state_dict(), metadata)
    write_json(RunDirectory(directory).config, metadata.to_config())
    if grid is not None:
        grid.save(content := io.BytesIO(), "png")
        write_atomically(directory / _GRID_FILE, content.getvalue())
    write_atomically(directory / "README.md", f"{card}\n".encode())
    return directory


def _render_sample_grid(
    model: LoadedModel, include_inputs: bool, listener: Listener
) -> Image | None:
    """The run's examples are the user's data, so they serve as inputs only with consent."""
    if not (include_inputs or model.record.data.source.startswith("builtin:")):
        model = dataclasses.replace(model, run=get_placeholder_run("samples"))
    try:
        return collect_samples(model, {}, listener, title=model.record.model).figures.get("grid")
    except GentkError as error:
        reason = str(error)
        if model.plugin.spec.needs_input and not (model.run.is_run or include_inputs):
            reason = "it needs inputs. With --include-inputs, it shows a run's held-out rows."
        listener(Notice(f"The card has no sample grid: {reason}"))
        return None


def _format_card_header(
    spec: ModelSpec, metadata: RunMetadata, results: Sequence[dict[str, Any]], license_id: str
) -> str:
    """Return the YAML front matter that the Hub indexes."""
    from huggingface_hub import EvalResult, ModelCardData

    pipeline_tag = spec.pipeline_tag or _infer_pipeline_tag(spec, metadata.data.columns)
    eval_results = []
    for result in results:
        protocol = result["protocol"]
        dataset = "local" if is_absolute_path(protocol.get("data")) else str(protocol.get("data"))
        eval_results += [
            EvalResult(
                task_type=pipeline_tag,
                dataset_type=dataset,
                dataset_name=dataset,
                dataset_split=protocol.get("split"),
                dataset_config=", ".join(
                    f"{key} {protocol[key]}" for key in ("rows", "size", "seed") if key in protocol
                ),
                metric_type=name,
                metric_value=value,
            )
            for name, value in result["metrics"].items()
        ]
    base_models = [
        reference[0]
        if (reference := parse_hub_reference(base["source"]))
        else spec.bases[name].repository
        for name, base in metadata.bases.items()
        if name in spec.bases and base["source"] != "local"
    ]
    is_hub_dataset = re.fullmatch(r"[\w.-]+/[\w.-]+", metadata.data.source)
    card_data = ModelCardData(
        library_name="gentk",
        tags=["gentk", spec.name],
        license=license_id,
        pipeline_tag=pipeline_tag,
        datasets=[metadata.data.source] if is_hub_dataset else None,
        base_model=base_models or None,
        metrics=list(dict.fromkeys(entry.metric_type for entry in eval_results)) or None,
        model_name=spec.name if eval_results else None,
        eval_results=eval_results or None,
    )
    return "\n".join(["---", card_data.to_yaml(), "---"])


def _infer_pipeline_tag(spec: ModelSpec, columns: Sequence[str]) -> str:
    if "captions" in columns:
        return "text-to-image" if spec.generates_images else "image-to-text"
    if "point" in columns or not spec.generates_images:
        return "other"
    return "image-to-image" if spec.needs_input else "unconditional-image-generation"


def _generate_card_sections(
    model: LoadedModel, metadata: RunMetadata, results: Sequence[dict[str, Any]], *, has_grid: bool
) -> Iterator[str]:
    spec, position = model.plugin.spec, metadata.position
    yield f"# {spec.name} ({model.options.method})"
    yield spec.summary
    if has_grid:
        yield f"![Samples]({_GRID_FILE})"
    sample_command = f"gentk sample {spec.name} --run DIRECTORY {spec.needs_input}".rstrip()
    yield f"With the package `{metadata.package}` installed:\n\n```\n{sample_command}\n```"

    yield "## Training"
    data = f"`{metadata.data.source}`" if metadata.data.source else "an unnamed dataset"
    state = "" if position.finished else " It was saved before the last step of its run."
    yield _wrap_text(
        f"{position.main_steps:,} steps on {metadata.data.rows:,} rows of {data}, at"
        f" {model.options.size} px.{state} `config.json` has every option."
    )
    yield f"```\n{metadata.format_command()}\n```"
    stored_data = spec.holds(model.options) or ", ".join(metadata.assets)
    yield _wrap_text(
        "The file holds no optimizer state and no training images."
        + (f" **From the training data it holds {stored_data}.**" if stored_data else "")
        + (" It omits the frozen weights of its pretrained base." if metadata.bases else "")
        + (" It holds a digest of each training row." if metadata.row_index else "")
        + " Any network can memorize what it was trained on."
    )

    yield "## Metrics"
    for result in results:
        yield "\n".join(_format_metrics_table(result))
        protocol = result["protocol"].items()
        entries = (
            f"{key} {'local' if is_absolute_path(value) else value}" for key, value in protocol
        )
        yield _wrap_text(f"Protocol: {', '.join(entries)}.")
    if not results:
        yield "This model had not been scored when it was exported."
    yield "## Citation"
    yield _wrap_text(spec.citation or "The plugin gives none.")


def _format_metrics_table(result: dict[str, Any]) -> Iterator[str]:
    yield "| metric | value | better | baseline | baseline is |\n|---|---|---|---|---|"
    for name, value in result["metrics"].items():
        better, baseline, baseline_name = (
            result[k][name] for k in ("better", "baselines", "baseline_is")
        )
        warning = " (worse than baseline)" * is_worse_than_baseline(value, baseline, better)
        yield f"| {name} | {value:.4g}{warning} | {better} | {baseline:.4g} | {baseline_name} |"


def _wrap_text(text: str) -> str:
    return textwrap.fill(text, 100, break_long_words=False, break_on_hyphens=False)
