"""Layers that several networks share."""

from torch import nn


class ConvNorm(nn.Sequential):
    """Convolution, BatchNorm and, unless `relu` is off, ReLU. The size changes by `stride` alone."""

    def __init__(self, inputs: int, outputs: int, kernel: int = 3, stride: int = 1, relu: bool = True) -> None:
        super().__init__(
            nn.Conv2d(inputs, outputs, kernel, stride, (kernel - 1) // 2, bias=False),
            nn.BatchNorm2d(outputs),
        )
        if relu:
            self.append(nn.ReLU(inplace=True))
