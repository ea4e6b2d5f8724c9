"""Raising the budget of a finished run, so that `--resume` continues it."""

from gentk.errors import GentkError
from gentk.runs.metadata import RunMetadata


def raise_budget(metadata: RunMetadata, steps: int | None, minutes: float | None) -> bool:
    """Give a finished run the new total `steps` or `minutes`. Return whether it has changed.

    `Budget.reopen_main_stage` must then move `metadata.position`.
    """
    position = metadata.position
    budget = metadata.get_budget()
    requested = {"steps": steps} if minutes is None else {"minutes": minutes}
    if not position.finished or requested in ({"steps": None}, budget):
        return False
    if steps is not None and steps <= position.main_steps:
        raise GentkError(
            f"The run has taken {position.main_steps:,} steps, so --steps {steps} does not extend"
            " it. Give the new total."
        )
    if minutes is not None and minutes * 60 <= position.seconds:
        raise GentkError(
            f"The run has taken {position.seconds / 60:.3g} minutes, so --minutes {minutes:g} does"
            " not extend it. Give the new total."
        )
    metadata.earlier_budgets.append(budget | {"total_steps": position.total_steps})
    metadata.minutes, metadata.options["steps"] = minutes, steps or metadata.options["steps"]
    position.finished = False
    return True
