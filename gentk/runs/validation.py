"""Schema checks for the JSON files of a run, which users may have edited."""

import math


def is_log_line(line: object) -> bool:
    """Whether `line` is a valid row of metrics.jsonl."""
    return (
        isinstance(line, dict)
        and isinstance(line.get("stage"), str)
        and all(_is_finite_number(line.get(key)) for key in ("step", "seconds"))
        and all(
            key == "stage" or value is None or _is_finite_number(value)
            for key, value in line.items()
        )
    )


def is_evaluation_result(result: object) -> bool:
    """Whether `result` is a valid entry of eval.json."""
    sections = ("protocol", "metrics", "baselines", "better", "baseline_is", "tables")
    return (
        isinstance(result, dict)
        and isinstance(result.get("steps"), int)
        and all(isinstance(result.get(section), dict) for section in sections)
        and all(
            _is_finite_number(value)
            and _is_finite_number(result["baselines"].get(name))
            and result["better"].get(name) in ("higher", "lower")
            and name in result["baseline_is"]
            for name, value in result["metrics"].items()
        )
        and all(
            isinstance(rows, list) and all(isinstance(row, dict) for row in rows)
            for rows in result["tables"].values()
        )
    )


def _is_finite_number(value: object) -> bool:
    return isinstance(value, int | float) and math.isfinite(value)
