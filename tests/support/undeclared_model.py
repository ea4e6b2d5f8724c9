"""A plugin that declares no tasks. It prints its options, and opens one as an image."""

import dataclasses
import time
from pathlib import Path
from typing import Literal

import toy_model
from gentk.plugin import hookimpl, option

gentk_assets, gentk_build = toy_model.gentk_assets, toy_model.gentk_build


@dataclasses.dataclass(frozen=True, kw_only=True)
class SampleOptions:
    gain: float = option(1.0, "Multiplies the image.", at_least=0, at_most=2)
    mode: Literal["plain", "crash"] = option("plain", "crash raises an unexpected error.")
    invert: bool = option(False, "Invert the image.")
    note: str = option("", "A line to print.")
    reference: str | None = option(None, "An image to use in place of the input.")
    notes_file: Path | None = option(None, "A file to print.")


@hookimpl
def gentk_model():
    return dataclasses.replace(
        toy_model.gentk_model(),
        name="undeclared",
        sample_options=SampleOptions,
        metrics=(),
        defaults=lambda *_: {"size": 16, "steps": 200},
    )


@hookimpl
def gentk_train(job):
    from gentk.report import Tile
    from gentk.training import Plan, Stage, adam

    def render_preview():
        return [[Tile(image) for image in job.model(job.examples(2)["image"])]]

    def run_step(step):
        time.sleep(1 if step.index > 40 else 0)  # after two log lines, it idles until it is stopped
        loss = (job.model(step.batch()["image"]) - 0.5).square().mean()
        step.update(optimizer, loss)
        return {"error": loss}

    optimizer = adam(job.model.parameters(), 0.01)
    stages = [Stage("regress", run_step)]
    return Plan(optimisers={"model": optimizer}, stages=stages, preview=render_preview)


@hookimpl
def gentk_sample(job):
    from gentk.report import Tile
    from gentk.sampling import Result, Text

    flags = job.flags
    if flags.mode == "crash":
        raise ZeroDivisionError("internal detail")
    yield Text(flags.notes_file.read_text() if flags.notes_file else flags.note)
    for inputs, batch in job.inputs("image"):
        batch = job.read_first_row(flags.reference, "image") if flags.reference else batch
        image = job.model(batch["image"])[0] * flags.gain
        image = 1 - image if flags.invert else image
        yield Result(image=image, input=inputs[0], tiles=[Tile(image, flags.note)])
