"""The interface that every network has."""

from typing import NamedTuple

from torch import Tensor, nn

BACKGROUND_LOGIT = -6.0  # nearly every pixel is background, so training starts from there


class Output(NamedTuple):
    logits: Tensor
    """(batch, 1, height, width), at the input's size."""
    sides: tuple[Tensor, ...]
    """Further supervised logits of the same shape. Empty in evaluation mode."""
    features: tuple[Tensor, ...]
    """What `encode` returns for the same input."""


class Network(nn.Module):
    """Maps normalised (batch, 1, height, width) frames to an `Output`."""

    multiple: int = 32
    """Height and width must be multiples of this. Callers pad."""

    reach: int | None = None
    """How many pixels away an input can change an output; None if the network pools over the whole frame."""

    def encode(self, frames: Tensor) -> tuple[Tensor, ...]:
        """The feature maps of the first four encoder stages, and no work beyond them."""
        raise NotImplementedError

    def forward(self, frames: Tensor) -> Output:
        raise NotImplementedError
