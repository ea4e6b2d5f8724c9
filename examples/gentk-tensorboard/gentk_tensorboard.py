"""An observer: every run's losses and previews go to RUN/tensorboard."""

from __future__ import annotations

from typing import TYPE_CHECKING

from gentk.events import Ended, Event, Logged, Previewed, Started
from gentk.plugin import hookimpl

if TYPE_CHECKING:
    from torch.utils.tensorboard import SummaryWriter

_writers: list[SummaryWriter] = []


@hookimpl
def gentk_observe(event: Event) -> None:
    match event:
        case Started():
            from torch.utils.tensorboard import SummaryWriter

            _writers[:] = [SummaryWriter(event.run / "tensorboard")]
        case Logged():
            for name, value in event.values.items():
                if value is not None:
                    _writers[0].add_scalar(f"{event.stage}/{name}", value, event.step)
        case Previewed():
            import numpy as np
            from PIL import Image

            pixels = np.asarray(Image.open(event.path))
            _writers[0].add_image("preview", pixels, event.step, dataformats="HWC")
        case Ended():
            _writers.pop().close()
