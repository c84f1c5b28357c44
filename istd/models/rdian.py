"""RDIAN: four receptive fields side by side, led by a fixed measure of directional contrast.

Sun et al., "Receptive-Field and Direction Induced Attention Network for Infrared Dim Small Target Detection
With a Large-Scale Dataset IRDST", IEEE TGRS 2023.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from istd.models.base import Network, Output
from istd.models.blocks import BlockAttention, ConvNorm, Head, enlarge


def leaky(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Sequential:
    return ConvNorm(inputs, outputs, kernel, stride, relu=False).append(nn.LeakyReLU(inplace=True))


def directional_contrast(frames: Tensor) -> Tensor:
    """Over four lines through a pixel, the product of its steps to the pixels two away on either side."""
    height, width = frames.shape[2:]
    padded = functional.pad(frames, (2, 2, 2, 2))

    def step(down: int, right: int) -> Tensor:
        return frames - padded.narrow(2, 2 + down, height).narrow(3, 2 + right, width)

    lines = ((2, 2), (2, 0), (2, -2), (0, 2))
    return torch.stack([step(down, right) * step(-down, -right) for down, right in lines]).sum(0)


class Field(nn.Sequential):
    """A residual bottleneck with one kernel size."""

    def __init__(self, kernel: int) -> None:
        super().__init__(leaky(32, 16, kernel), leaky(16, 32, kernel))

    def forward(self, maps: Tensor) -> Tensor:
        return maps + super().forward(maps)


class RDIAN(Network):
    def __init__(self) -> None:
        super().__init__()
        self.stem = leaky(1, 16)
        self.shrink = leaky(16, 32, stride=2)
        self.fields = nn.ModuleList(
            nn.Sequential(*(Field(kernel) for _ in range(depth))) for kernel, depth in ((1, 1), (3, 2), (5, 2), (7, 2))
        )
        self.join = leaky(4 * 32, 32)
        self.attention = BlockAttention(32, hidden=1, bias=True, mix=ConvNorm(2, 1, 7, relu=False))
        self.skip = leaky(16, 32, 1)
        self.head = Head(32)

    def encode(self, frames: Tensor) -> tuple[Tensor, ...]:
        fine = self.stem(frames)
        coarse = self.shrink(fine * (1 + directional_contrast(frames).sigmoid()))
        fields = torch.cat([field(coarse) for field in self.fields], 1)
        return fine, coarse, fields, self.join(fields)

    def forward(self, frames: Tensor) -> Output:
        features = self.encode(frames)
        maps = enlarge(self.attention(features[3]), 2) + self.skip(features[0])
        return Output(self.head(maps.relu_()), (), features)
