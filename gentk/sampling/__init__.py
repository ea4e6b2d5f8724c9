"""The job that `gentk_sample` receives, and the outputs that it yields."""

from gentk.sampling.graphs import Graph
from gentk.sampling.job import SampleJob
from gentk.sampling.latents import read_latents
from gentk.sampling.outputs import (
    Animation,
    Arrays,
    ChangedModel,
    Input,
    Output,
    Result,
    Sheet,
    Text,
)

__all__ = [
    "Animation",
    "Arrays",
    "ChangedModel",
    "Graph",
    "Input",
    "Output",
    "Result",
    "SampleJob",
    "Sheet",
    "Text",
    "read_latents",
]
