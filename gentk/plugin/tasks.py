"""Sampling tasks: the pages of `gentk serve`, and the headings of `sample --help`."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal

from gentk.plugin.options import OptionValues

#: A value, or a function of the loaded `nn.Module` for one that is known only after loading.
type Deferred[T] = T | Callable[[Any], T]


@dataclass(frozen=True)
class Control:
    """A form field for `option`: a sample option, `input`, `n` or `seed`.

    This base class derives the widget from the option's type. Text in a tuple option is one item
    per line, and may name no path outside the server's working directory.
    """

    option: str
    label: str = ""
    _: KW_ONLY
    #: The initial value. None selects the option's default.
    default: Deferred[Any] = None
    available: Deferred[bool] = True


@dataclass(frozen=True, kw_only=True)
class TextBox(Control):
    """Free text, which the plugin never opens as a path."""

    #: A column of the run's held-out rows, whose values are the examples to click.
    example_column: str = ""


@dataclass(frozen=True, kw_only=True)
class Slider(Control):
    minimum: float
    maximum: Deferred[float]
    step: float = 1
    #: Maps the slider's value to the option's.
    convert: Callable[[Any], Any] = lambda value: value


@dataclass(frozen=True, kw_only=True)
class Choice(Control):
    """One of `choices`. A mapping gives one widget per key, which is passed as KEY=VALUE."""

    choices: Deferred[Sequence[str] | Mapping[str, Sequence[str]]]
    #: The label of a further choice that leaves the option unset.
    unset_label: str = ""


@dataclass(frozen=True, kw_only=True)
class ImageInput(Control):
    """An uploaded or example image, which is passed as a path."""

    #: Columns of the held-out rows. The first that they have provides the examples.
    example_columns: Deferred[Sequence[str]] = ("image",)
    #: Whether the task also works without it. If so, none is selected initially.
    is_optional: bool = False
    #: If there are any, the user selects one, and the image is passed as KEY=PATH.
    keys: Deferred[Sequence[str]] = ()
    #: The option that receives clicked pixels as X,Y, and their maximum count.
    point_option: str = ""
    max_point_count: int = 1
    #: Settings that apply until a pixel is clicked.
    without_points: OptionValues = field(default_factory=dict)
    #: The option that receives the path of a painted mask, which is white on black.
    mask_option: str = ""


@dataclass(frozen=True, kw_only=True)
class Gallery(Control):
    """A selection among the results of sampling with `settings`, passed comma-separated.

    `default` holds the indices of the results that are selected initially.
    """

    settings: OptionValues
    #: The key in `Result.facts` of a result's value. Default: its index is its value.
    value_key: str = ""
    max_count: int = 1


@dataclass(frozen=True)
class MetadataTable:
    """Shows `Result.facts[key]` of the first result: a list of values or of dicts."""

    key: str
    title: str = ""


@dataclass(frozen=True, kw_only=True)
class SampleTask:
    """One use of `gentk_sample`, with its inputs, options and outputs."""

    #: Its tab. In `--help`, the heading of the flags without a `group` that it is first to name.
    title: str
    description: str = ""
    controls: Sequence[Control] = ()
    #: Further options, in a collapsed section.
    more_options: Sequence[str] = ()
    #: Settings that select the task.
    settings: OptionValues = field(default_factory=dict)
    #: Label -> values of controls, by option. Each is a button.
    examples: Mapping[str, OptionValues] = field(default_factory=dict)
    #: Heading -> further settings. Each is sampled, and the results are shown side by side.
    variants: Deferred[Mapping[str, OptionValues]] = field(default_factory=dict)
    #: What to show, in order. "grid": the tiles of grid.png. "comparison": the first result and
    #: its input, under a slider. "frames": an `Animation`, or else the results, under a slider.
    #: "text": `Text` lines. "figures": other `Sheet`, `Plot` and `Animation` values.
    outputs: Sequence[
        Literal["grid", "comparison", "frames", "text", "figures"] | MetadataTable
    ] = ("grid", "text", "figures")
    available: Deferred[bool] = True


def list_task_options(task: SampleTask) -> Iterator[str]:
    """Yield the names of the options that `task` declares."""
    yield from task.settings
    for control in task.controls:
        yield control.option
        if isinstance(control, ImageInput):
            yield from filter(None, (control.point_option, control.mask_option))
            yield from control.without_points
        elif isinstance(control, Gallery):
            yield from control.settings
    yield from task.more_options


def resolve_deferred(value: Any, network: object) -> Any:
    return value(network) if callable(value) else value
