"""What a plugin needs to describe itself. Importing this does not import torch."""

from gentk.errors import GentkError
from gentk.plugin.entry_points import hookimpl
from gentk.plugin.migration import rename_tensors
from gentk.plugin.options import option
from gentk.plugin.spec import Base, DataSummary, ModelSpec, NoOptions, Preset, TrainOptions
from gentk.plugin.tasks import (
    Choice,
    Control,
    Gallery,
    ImageInput,
    MetadataTable,
    SampleTask,
    Slider,
    TextBox,
)

__all__ = [
    "Base",
    "Choice",
    "Control",
    "DataSummary",
    "Gallery",
    "GentkError",
    "ImageInput",
    "MetadataTable",
    "ModelSpec",
    "NoOptions",
    "Preset",
    "SampleTask",
    "Slider",
    "TextBox",
    "TrainOptions",
    "hookimpl",
    "option",
    "rename_tensors",
]
