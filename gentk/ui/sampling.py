"""Sampling for one form submission, and the command that reproduces it."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gentk.errors import GentkError
from gentk.events import Event, Notice
from gentk.plugin.options import OptionValues, format_arguments
from gentk.sampling import Output, Result
from gentk.sampling.job import restrict_sources
from gentk.ui.catalog import ServedModel
from gentk.ui.images import ImageFile

_MAX_RESULT_COUNT = 512


@dataclass
class SampleRequest:
    """The settings that a form has collected."""

    #: Receives the masks and results of this request.
    directory: Path
    settings: dict[str, Any] = field(default_factory=dict)
    #: The files that sampling may read -> their names in the command.
    files: dict[Path, str] = field(default_factory=dict)
    input_image: ImageFile | None = None

    def shorten_paths(self, text: str) -> str:
        for path, name in self.files.items():
            text = text.replace(str(path), name)
        return text


@dataclass
class SampleResponse:
    command: str
    directory: Path
    outputs: list[Output] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)

    @property
    def results(self) -> list[Result]:
        return [output for output in self.outputs if isinstance(output, Result)]


def run_request(
    served: ServedModel, request: SampleRequest, variant: OptionValues, name: str
) -> SampleResponse:
    """Write the results to the subdirectory `name`, by the call that `gentk sample` makes."""
    settings = {**request.settings, **variant}
    response = SampleResponse(_format_command(served, request, settings), request.directory / name)

    def add_output(output: Output) -> None:
        response.outputs.append(output)
        if len(response.results) > _MAX_RESULT_COUNT:
            raise GentkError(
                f"The page shows at most {_MAX_RESULT_COUNT} results. Run: {response.command}"
            )

    def handle_event(event: Event) -> None:
        if isinstance(event, Notice):
            response.notices.append(request.shorten_paths(event.text))

    def write_samples() -> None:
        with restrict_sources(request.files):
            served.model.write_samples(
                listener=handle_event, on_output=add_output, out=response.directory, **settings
            )

    served.run_in_worker(write_samples)
    return response


def _format_command(
    served: ServedModel, request: SampleRequest, settings: Mapping[str, Any]
) -> str:
    arguments = format_arguments({"run": served.reference, **settings, **served.hardware})
    name = served.model.record.model
    return shlex.join(["gentk", "sample", name, *map(request.shorten_paths, arguments)])
