"""The values that `gentk_eval` yields."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

NON_FINITE_REASON = "its value is not finite"


@dataclass(frozen=True)
class _NamedMetric:
    #: The value of `--metric` that selects it.
    name: str
    #: Distinguishes one metric under several conditions, and is reported as NAME_VARIANT.
    variant: str = field(default="", kw_only=True)

    @property
    def full_name(self) -> str:
        return f"{self.name}_{self.variant}" if self.variant else self.name


@dataclass(frozen=True)
class Score(_NamedMetric):
    """The value of a metric."""

    value: float
    better: Literal["higher", "lower"]
    #: The value for a baseline that needs no model, and a description of that baseline.
    baseline: float
    baseline_is: str
    protocol: Mapping[str, Any] = field(default_factory=dict)
    #: The 95% confidence interval of `value`, where one is computed.
    interval: tuple[float, float] | None = field(default=None, kw_only=True)


@dataclass(frozen=True)
class Unscored(_NamedMetric):
    """A metric that could not be computed."""

    reason: str


@dataclass(frozen=True)
class Table:
    """A breakdown of results, which is printed and stored in the JSON."""

    name: str
    header: Sequence[str]
    rows: Sequence[Sequence[object]]  # text, numbers or None


Measure = Score | Unscored
