"""How a plugin describes its model. Nothing here imports torch."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from gentk.errors import GentkError
from gentk.plugin.options import OptionValues, option
from gentk.plugin.tasks import SampleTask

API_VERSION = 1
Preset = Literal["demo", "fast", "paper"]
#: `EvalJob.compare_images` computes these on request, for every model that has the metric `kid`.
STANDARD_IMAGE_METRICS = ("fid", "inception_kid", "standard_inception_score")


@dataclass(frozen=True, kw_only=True)
class TrainOptions:
    """The values that decide what a run learns.

    A model subclasses this, narrows `method` to a Literal of its own and adds its fields.
    """

    method: str = option("", "Training method.")
    steps: int = option(1000, "Steps of the main stage; other stages scale with it.", at_least=1)
    batch_size: int = option(32, "Rows per step, over all processes.", at_least=1, at_most=65536)
    size: int = option(64, "Image resolution, in pixels.", at_least=8, at_most=1024)
    fit: Literal["crop", "pad", "stretch"] = option("crop", "How an image is made square.")
    seed: int = option(0, "Random seed for the weights, data order and noise.", at_least=0)

    def require_power_of_two_size(self, model: str) -> None:
        """Raise unless `size` suits networks that repeatedly upsample by two."""
        if self.size not in (32, 64, 128, 256):
            raise GentkError(f"--size must be 32, 64, 128 or 256 for {model}, not {self.size}.")


@dataclass(frozen=True)
class NoOptions:
    """For a model with no flags of its own on a command."""


@dataclass(frozen=True, kw_only=True)
class DataSummary:
    """What a model's defaults may know about the training data and the device."""

    rows: int
    #: Those that the model will load, before `ModelSpec.columns` has its say.
    columns: tuple[str, ...]
    #: All that the source has.
    offered: tuple[str, ...] = ()
    #: Whether it is the model's `demo_data`, because `--data` was not given.
    built_in: bool = False
    #: The options that the user set, for defaults that follow from one, such as a task.
    chosen: OptionValues = field(default_factory=dict)
    #: (columns, max_count, size) -> the first rows, as a uint8 (size, size, 3) array per column.
    read_images: Callable[[Sequence[str], int, int], Sequence[tuple[Any, ...]]] = lambda *_: ()
    #: (column, max_count) -> the width and height, in pixels, of the first rows' images.
    read_image_shapes: Callable[[str, int], Sequence[tuple[float, float]]] = lambda *_: ()
    #: Whether a new model trains on CUDA, where a larger batch and width cost little time.
    #: False under `--init`, whose model sets the width.
    uses_cuda: bool = False


@dataclass(frozen=True)
class Base:
    """A Hub repository of pretrained weights. No pickle or code file of it is downloaded."""

    #: owner/name
    repository: str
    #: A branch, tag or commit.
    revision: str = "main"
    #: Glob patterns of further files to leave out, such as "*.fp16.safetensors".
    exclude: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class ModelSpec:
    """The result of `gentk_model`. A model with `gentk_train` also sets `needs` and `demo_data`."""

    #: The MODEL of the commands.
    name: str
    #: One line for `gentk list` and the help.
    summary: str
    #: The paper, for the model card.
    citation: str
    #: The plugin API that it is written for: 1.
    api_version: int
    #: Raise it when stored options, assets or tensors change, and implement `gentk_migrate`.
    format_version: int = 1
    #: Name -> a pretrained base, whose local directory `gentk_build` receives under that name. The
    #: frozen parameters of the model's attribute of that name are left out of stored files.
    bases: Mapping[str, Base] = field(default_factory=dict)
    #: Whether a model with `gentk_train` also works without a run, as its pretrained base.
    usable_untrained: bool = False
    #: The Hub task on the model card. Default: inferred from the training columns.
    pipeline_tag: str = ""
    #: Alternative sets of columns to train or score on; the first that the data has is used.
    needs: tuple[tuple[str, ...], ...] = ()
    #: Tag columns that are loaded too when the data has them.
    uses: tuple[str, ...] = ()
    #: (options, the source's columns) -> those to load, where that depends on the options.
    columns: Callable[[Any, tuple[str, ...]], tuple[str, ...]] | None = None
    #: The minimum batch size per process.
    least_batch: int = 1
    #: Whether any stage is `divisible`, and `--micro-batch` so has an effect.
    micro_batches: bool = False
    #: If so, its outputs are converted to grayscale when its training images are grayscale.
    generates_images: bool = True
    #: Whether the run stores its held-out examples at their own size, for `SampleJob.originals`.
    full_size_examples: bool = False
    #: What `sample` must be given where there are no examples, for the model card.
    needs_input: str = ""
    #: options -> what of the training data can be read out of the model file, such as "its words".
    holds: Callable[[Any], str] = lambda options: ""
    #: options -> each augmentation's (description, flag that turns it off, whether it is active).
    augmentations: Callable[[Any], Sequence[tuple[str, str, bool]]] = lambda options: ()
    #: The source used without `--data`.
    demo_data: str = ""
    #: Flags of `train` that make the conformance checks quicker, such as fewer rows.
    briefly: OptionValues = field(default_factory=dict)
    #: The dataclass whose fields are the flags of `train`.
    options: type[TrainOptions] = TrainOptions
    #: (preset, method, data) -> the values that differ from the dataclass's own defaults.
    defaults: Callable[[Preset, str, DataSummary], OptionValues] = lambda *_: {}
    #: The dataclasses whose fields are the model's flags of `sample` and of `eval`.
    sample_options: type = NoOptions
    eval_options: type = NoOptions
    #: The pages of `gentk serve`. Default: one form of all `sample_options`.
    sample_tasks: Sequence[SampleTask] = ()
    #: What `--metric` accepts: those scored by default, and those scored only when named.
    metrics: tuple[str, ...] = ()
    metrics_on_request: tuple[str, ...] = ()

    @property
    def available_metrics(self) -> tuple[str, ...]:
        names = self.metrics + self.metrics_on_request
        return tuple(dict.fromkeys(names + STANDARD_IMAGE_METRICS * ("kid" in names)))
