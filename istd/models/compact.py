"""Our own network: a plain residual U-Net that works at half resolution.

It has no operation over the whole frame, so a tile gives the same result as the frame that it is cut from.
"""

from collections import OrderedDict
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from istd.models.base import BACKGROUND_LOGIT, Network, Output
from istd.models.blocks import ConvNorm


class Compact(Network):
    """`widths` are the channels at 1/2, 1/4, … of the frame; `depths` the convolutions of each decoder stage."""

    def __init__(self, widths: Sequence[int] = (24, 32, 48, 64, 96), depths: Sequence[int] = (2, 1, 1, 1)) -> None:
        super().__init__()
        self.multiple = 2 ** len(widths)
        stages = list(zip(pairwise(widths), depths, strict=False))
        self.reach = 2 * self.multiple + sum((3 + 2 * depth) << level for level, (_, depth) in enumerate(stages, 1))
        stem = OrderedDict(filters=ContrastConv(widths[0]), norm=nn.BatchNorm2d(widths[0]), relu=nn.ReLU(inplace=True))
        self.encoder = nn.ModuleList([ResidualStage(nn.Sequential(stem), widths[0])])
        self.encoder.extend(
            ResidualStage(nn.Sequential(nn.MaxPool2d(2), ConvNorm(a, b)), b) for a, b in pairwise(widths)
        )
        self.decoder = nn.ModuleList(Merge(deep, width, depth) for (width, deep), depth in stages)
        # Each half-resolution cell predicts its own four pixels.
        self.head = nn.Conv2d(widths[0], 4, 1)
        assert self.head.bias is not None
        nn.init.constant_(self.head.bias, BACKGROUND_LOGIT)

    def encode(self, frames: Tensor) -> tuple[Tensor, ...]:
        return self._descend(frames, 4)

    def forward(self, frames: Tensor) -> Output:
        features = self._descend(frames, len(self.encoder))
        merged = features[-1]
        for merge, skip in zip(list(self.decoder)[::-1], features[-2::-1], strict=True):
            merged = merge(merged, skip)
        return Output(functional.pixel_shuffle(self.head(merged), 2), (), features[:4])

    def _descend(self, frames: Tensor, stages: int) -> tuple[Tensor, ...]:
        features = [frames]
        for stage in list(self.encoder)[:stages]:
            features.append(stage(features[-1]))
        return tuple(features[1:])


class Slim(Compact):
    """The default. Its first stage, where a step spends most of its time, is narrower."""

    def __init__(self, widths: Sequence[int] = (16, 32, 48, 64, 96), depths: Sequence[int] = (2, 1, 1, 1)) -> None:
        super().__init__(widths, depths)


class ContrastConv(nn.Conv2d):
    """Halves the resolution. Seven in eight filters sum to zero, or brightness would drown faint targets."""

    def __init__(self, outputs: int) -> None:
        super().__init__(1, outputs, 6, stride=2, padding=2, bias=False, padding_mode="replicate")

    def forward(self, frames: Tensor) -> Tensor:
        free, rest = self.weight.tensor_split([self.out_channels // 8])
        return self._conv_forward(frames, torch.cat([free, rest - rest.mean((2, 3), keepdim=True)]), self.bias)


class ResidualStage(nn.Module):
    """`entry`, then one residual convolution."""

    def __init__(self, entry: nn.Module, width: int) -> None:
        super().__init__()
        self.entry = entry
        self.residual = ConvNorm(width, width, relu=False)

    def forward(self, features: Tensor) -> Tensor:
        features = self.entry(features)
        return self.residual(features).add_(features).relu_()


class Merge(nn.Module):
    """Adds deeper features, at twice their size, to a skip connection."""

    def __init__(self, deep: int, width: int, depth: int) -> None:
        super().__init__()
        self.reduce = ConvNorm(deep, width, 1, relu=False)
        self.refine = nn.Sequential(*(ConvNorm(width, width) for _ in range(depth)))

    def forward(self, deep: Tensor, skip: Tensor) -> Tensor:
        return self.refine(functional.interpolate(self.reduce(deep), scale_factor=2.0).add_(skip))
