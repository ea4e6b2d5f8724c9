"""The record of an opened model, which sampling, evaluation and exporting read."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import torch
from torch import nn

from gentk.downloads import pin_commits
from gentk.plugin.spec import TrainOptions
from gentk.registry.discovery import ModelPlugin
from gentk.runs import serialization
from gentk.runs.directory import RunDirectory
from gentk.runs.metadata import RunMetadata
from gentk.runtime.device import Runtime, explain_out_of_memory


@dataclass
class LoadedModel:
    #: The torch module, in eval mode.
    network: nn.Module = field(repr=False)
    options: TrainOptions
    record: RunMetadata = field(repr=False)
    run: RunDirectory = field(repr=False)
    #: None for pretrained:MODEL, which has no run.
    file: Path | None
    plugin: ModelPlugin = field(repr=False)
    runtime: Runtime

    @property
    def is_run_model(self) -> bool:
        """Whether `file` is the current model of a run, rather than a snapshot or an export."""
        return self.run.is_run and self.file == self.run.model

    @contextlib.contextmanager
    def enter_inference_mode(self) -> Iterator[None]:
        """Disable gradients and apply the runtime's settings. Buffers are restored on exit.

        A plugin may rebuild a buffer for one call, such as a concept library of the inputs.
        """
        buffers = {name: buffer.clone() for name, buffer in self.network.named_buffers()}
        try:
            with (
                explain_out_of_memory("--batch-size or -n"),
                pin_commits(dict(self.record.weight_commits)),
                self.runtime.apply_settings(training=False),
                torch.no_grad(),
                self.runtime.autocast(),
            ):
                yield
        finally:
            for name, buffer in buffers.items():
                serialization.set_buffer(self.network, name, buffer)
