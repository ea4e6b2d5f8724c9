"""gentk score GENERATED"""

from typing import Annotated

import typer

from gentk.cli.evaluate import print_evaluation
from gentk.cli.flags import add_flags
from gentk.cli.model_commands import JsonFlag
from gentk.data.reading import Reading
from gentk.plugin.options import OptionValues
from gentk.plugin.settings import SCORE_METRICS, HardwareSettings, ScoreSettings


@add_flags(
    {"metric": ", ".join(SCORE_METRICS)},
    settings=ScoreSettings,
    reading=Reading,
    hardware=HardwareSettings,
)
def score_sources(
    generated: Annotated[
        str, typer.Argument(metavar="GENERATED", help="Images, or a table of captions.")
    ],
    *,
    real: Annotated[
        str | None, typer.Option(metavar="SRC", help="The real data: any source that --data takes.")
    ] = None,
    as_json: JsonFlag = False,
    settings: OptionValues,
    reading: OptionValues,
    hardware: OptionValues,
) -> None:
    """Score any images or captions, without a run."""
    from gentk.api.scoring import score
    from gentk.cli.progress import show_activity

    with show_activity("scoring") as listener:
        result = score(generated, real, listener=listener, **settings, **reading, **hardware)
    print_evaluation(result, as_json=as_json)
