"""The values that `gentk_export` returns."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from torch import Tensor


@dataclass(frozen=True)
class Graph:
    """A feed-forward function of the model, saved as NAME.onnx. Axis 0 is always the batch."""

    name: str
    #: Takes the inputs in order, and returns the outputs in order. It must not branch on values,
    #: and must read the batch size as `x.shape[0]`: `len(x)` would become a constant.
    function: Callable[..., Sequence[Tensor]]
    #: Name -> an example with a batch size of 2 or more, and a description.
    inputs: Mapping[str, tuple[Tensor, str]]
    #: Name -> a description. One named `image` is made grayscale if the training images were.
    outputs: Mapping[str, str]
