"""gentk eval MODEL"""

from typing import TYPE_CHECKING, Annotated

import typer

from gentk.cli.flags import Command, add_flags
from gentk.cli.model_commands import JsonFlag, RunFlag, open_model
from gentk.cli.output import print_json, print_notice, print_result, print_table
from gentk.data.reading import Reading
from gentk.errors import GentkError
from gentk.plugin.options import OptionValues
from gentk.plugin.settings import EvalSettings, HardwareSettings, get_base_settings
from gentk.plugin.spec import ModelSpec

if TYPE_CHECKING:
    from gentk.api.evaluation import Evaluation
    from gentk.api.snapshots import SnapshotComparison


def build_command(spec: ModelSpec) -> Command:
    choices = {"metric": ", ".join(spec.available_metrics)}

    @add_flags(
        choices,
        model_flags=spec.eval_options,
        core=EvalSettings,
        bases=get_base_settings(spec),
        reading=Reading,
        hardware=HardwareSettings,
    )
    def evaluate_model(
        *,
        run: RunFlag = None,
        as_json: JsonFlag = False,
        snapshots: Annotated[
            bool,
            typer.Option("--snapshots", help="Select the best snapshot on validation rows."),
        ] = False,
        model_flags: OptionValues,
        core: OptionValues,
        bases: OptionValues,
        reading: OptionValues,
        hardware: OptionValues,
    ) -> None:
        model = open_model(spec, run, {**hardware, **bases})
        from gentk.cli.progress import show_activity

        flags = {**model_flags, **core, **reading}
        if not snapshots:
            with show_activity("scoring") as listener:
                result = model.evaluate(listener=listener, **flags)
            return print_evaluation(result, as_json=as_json)

        from gentk.api.snapshots import evaluate_snapshots

        with show_activity("scoring") as listener:
            path = model.run.path if model.is_run_model else run or spec.name
            comparison = evaluate_snapshots(path, listener=listener, **hardware, **bases, **flags)
        if not as_json:
            _print_snapshots(comparison)
        return print_evaluation(
            comparison.evaluation, as_json=as_json, json_value=comparison.as_json()
        )

    return evaluate_model


def _print_snapshots(comparison: "SnapshotComparison") -> None:
    name = comparison.metric
    print_table(
        ("model", "step", f"validation {name}"),
        (
            (entry.file.name, f"{entry.steps:,}", _format_cell(entry.validation.metrics.get(name)))
            for entry in comparison.snapshots
        ),
    )
    print_result(f"\nBest by {name}: {comparison.best.file}\nOn the test rows it scores:\n")


def print_evaluation(result: "Evaluation", *, as_json: bool, json_value: object = None) -> None:
    """Print tables, or with `as_json` the `json_value`, which defaults to that of `result`."""
    for reason in dict.fromkeys(metric.reason for metric in result.unscored):
        names = ", ".join(metric.name for metric in result.unscored if metric.reason == reason)
        print_notice(f"Not scored: {names}, because {reason}.")
    if not result.scores:
        raise GentkError("None of the requested metrics could be scored.")
    from gentk.report.comparison import is_worse_than_baseline

    worse_scores = [
        score
        for score in result.scores
        if is_worse_than_baseline(score.value, score.baseline, score.better)
    ]
    if as_json:
        for score in worse_scores:
            print_notice(f"{score.name} is worse than its baseline ({score.baseline_is}).")
        return print_json(json_value or result.as_json())
    for table in result.tables:
        print_table(table.header, ([_format_cell(value) for value in row] for row in table.rows))
        print_result("")
    print_table(
        ("metric", "value", "better", "baseline", "baseline is"),
        (
            (
                score.name,
                f"{score.value:.4g}"
                + (f" ± {score.interval[1] - score.value:.2g}" if score.interval else "")
                + " (worse than baseline)" * (score in worse_scores),
                score.better,
                f"{score.baseline:.4g}",
                score.baseline_is,
            )
            for score in result.scores
        ),
    )
    protocol = {key: value for key, value in result.protocol.items() if key != "fingerprint"}
    return print_result(
        "\nProtocol: " + ", ".join(f"{key} {value}" for key, value in protocol.items())
    )


def _format_cell(value: object) -> str:
    return f"{value:.4g}" if isinstance(value, float) else "" if value is None else str(value)
