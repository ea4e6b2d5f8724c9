"""Comparison of runs. Seeds are pooled, and results are grouped by protocol."""

import json
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


def is_worse_than_baseline(value: float, baseline: float, better: str) -> bool:
    return value < baseline if better == "higher" else value > baseline


@dataclass(frozen=True, kw_only=True)
class RunSummary:
    """The data of one run that a report shows."""

    name: str
    model: str
    #: The training configuration without the seed: data, budget and options.
    recipe: dict[str, Any]
    #: The options that the user set, rather than a preset.
    explicit_names: frozenset[str]
    seed: int
    command: str
    finished: bool
    seconds: float
    #: As `eval --json` gives them, one per protocol.
    results: list[dict[str, Any]]
    log: list[dict[str, Any]]
    previews: list[Path]
    samples: list[Path]
    plots: list[Path]
    #: Some held-out images, for comparison with the samples.
    real_images: list[Path]
    #: Images that may show the user's data. The page links to them.
    private_images: frozenset[Path]


@dataclass(frozen=True)
class Group:
    """Runs that differ only in their seeds."""

    runs: list[RunSummary]
    #: The part of its recipe in which some other group differs.
    differences: dict[str, Any]
    #: The differences that identify it, such as "method=egan".
    title: str

    @property
    def name(self) -> str:
        return ", ".join(run.name for run in self.runs)

    @property
    def seconds(self) -> float:
        return statistics.fmean(run.seconds for run in self.runs)


@dataclass
class MetricValues:
    better: str
    baseline_is: str
    #: By group index: (training seconds, value, baseline) per run.
    by_group: dict[int, list[tuple[float, float, float]]] = field(default_factory=dict)

    def compute_summary(self, group: int) -> tuple[float, float | None, int]:
        """Return the mean, the sample standard deviation and the count of the values."""
        values = [value for _, value, _ in self.by_group[group]]
        return (
            statistics.fmean(values),
            statistics.stdev(values) if values[1:] else None,
            len(values),
        )

    def get_group_baseline(self, group: int) -> float:
        return statistics.fmean(baseline for _, _, baseline in self.by_group[group])

    def is_worse_than_baseline(self, group: int) -> bool:
        mean, _, _ = self.compute_summary(group)
        return is_worse_than_baseline(mean, self.get_group_baseline(group), self.better)

    def is_best(self, group: int) -> bool:
        """Whether no other group has a better mean, and some group has a worse one."""
        means = {index: self.compute_summary(index)[0] for index in self.by_group}
        best = (max if self.better == "higher" else min)(means.values())
        return means[group] == best and len(set(means.values())) > 1

    @property
    def baseline(self) -> float:
        return statistics.fmean(
            baseline for entries in self.by_group.values() for _, _, baseline in entries
        )


@dataclass
class Protocol:
    fields: dict[str, Any]
    metrics: dict[str, MetricValues] = field(default_factory=dict)
    #: The (run name, metric name) pairs in `metrics`, so that a run counts once per metric.
    counted: set[tuple[str, str]] = field(default_factory=set)

    @property
    def groups(self) -> list[int]:
        return sorted({group for metric in self.metrics.values() for group in metric.by_group})


def group_runs(runs: Sequence[RunSummary]) -> list[Group]:
    members: dict[str, list[RunSummary]] = {}
    for run in runs:
        members.setdefault(json.dumps(run.recipe, sort_keys=True), []).append(run)
    recipes = [entries[0].recipe for entries in members.values()]
    names = dict.fromkeys(name for recipe in recipes for name in recipe)
    differing = [name for name in names if len({str(r[name]) for r in recipes if name in r}) > 1]
    title_names = _select_title_names(runs, differing)
    groups = []
    for entries in members.values():
        differences = {name: entries[0].recipe.get(name) for name in differing}
        parts = (f"{n}={differences[n]}" for n in title_names if differences[n] is not None)
        groups.append(Group(entries, differences, ", ".join(parts) or entries[0].model))
    return groups


def collect_protocols(groups: Sequence[Group]) -> list[Protocol]:
    """Two results share a table if they agree on the rows scored, and on all common fields."""
    protocols: list[Protocol] = []
    for group_index, run, result in _list_results(groups):
        fields = result["protocol"]
        for protocol in protocols:
            # The fingerprint identifies the data, under any name.
            shared = fields.keys() & protocol.fields.keys() - {"data"}
            if all(fields[key] == protocol.fields[key] for key in shared):
                protocol.fields |= fields
                break
        else:
            protocols.append(protocol := Protocol(dict(fields)))
        for name, value in result["metrics"].items():
            empty_metric = MetricValues(result["better"][name], result["baseline_is"][name])
            entries = protocol.metrics.setdefault(name, empty_metric).by_group.setdefault(
                group_index, []
            )
            if (run.name, name) not in protocol.counted:
                protocol.counted.add((run.name, name))
                entries.append((run.seconds, value, result["baselines"][name]))
    return protocols


def format_protocol(fields: dict[str, Any]) -> str:
    return ", ".join(f"{key} {value}" for key, value in fields.items() if key != "fingerprint")


def format_value(value: object) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if 1000 <= abs(value) < 1e9 else f"{value:.3g}"
    return "" if value is None else str(value)


def _select_title_names(runs: Sequence[RunSummary], differing_names: Sequence[str]) -> list[str]:
    """Return the options that users set, and other `differing_names` only if they split groups."""

    def count_distinct(names: Sequence[str]) -> int:
        return len({str([run.recipe.get(name) for name in names]) for run in runs})

    explicit_names = {"model", "data", "minutes"}.union(*(run.explicit_names for run in runs))
    names = [name for name in differing_names if name in explicit_names]
    for name in differing_names:
        if count_distinct([*names, name]) > count_distinct(names):
            names.append(name)
    return names


def _list_results(groups: Sequence[Group]) -> Iterator[tuple[int, RunSummary, dict[str, Any]]]:
    for group_index, group in enumerate(groups):
        yield from ((group_index, run, result) for run in group.runs for result in run.results)
