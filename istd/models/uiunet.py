"""UIU-Net: a U-Net whose stages are U-Nets, joined by cross attention.

Wu et al., "UIU-Net: U-Net in U-Net for Infrared Small Object Detection", IEEE TIP 2023.
"""

import torch
from torch import Tensor, nn

from istd.models.base import Network, Output
from istd.models.blocks import (
    BottleneckGate,
    ConvNorm,
    EnlargedProjection,
    PixelGate,
    descend,
    enlarge,
    halve,
)


class InnerUNet(nn.Module):
    """A residual U-Net of `levels` levels. If `dilated`, it widens its kernels and keeps the maps' size."""

    def __init__(self, inputs: int, width: int, outputs: int, levels: int, dilated: bool = False) -> None:
        super().__init__()
        self.dilated = dilated
        dilations = [2**level if dilated else 1 for level in range(levels)]
        widths = [outputs] + [width] * (levels - 1)
        self.entry = ConvNorm(inputs, outputs)
        self.down = nn.ModuleList(
            ConvNorm(incoming, width, dilation=dilation) for incoming, dilation in zip(widths, dilations, strict=True)
        )
        self.bottom = ConvNorm(width, width, dilation=2 * dilations[-1])
        self.up = nn.ModuleList(
            ConvNorm(2 * width, outgoing, dilation=dilation)
            for outgoing, dilation in zip(widths, dilations, strict=True)
        )

    def forward(self, maps: Tensor) -> Tensor:
        maps = entry = self.entry(maps)
        skips = []
        for level, layer in enumerate(self.down):
            maps = layer(halve(maps) if level and not self.dilated else maps)
            skips.append(maps)
        maps = self.bottom(maps)
        for level in reversed(range(len(skips))):
            maps = self.up[level](torch.cat([maps, skips[level]], 1))
            if level and not self.dilated:
                maps = enlarge(maps, 2)
        return maps + entry


class CrossGate(nn.Module):
    """The deep maps weigh the skip's channels, and the result weighs the deep maps' pixels."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.upsample = EnlargedProjection(width, 2)
        self.context = BottleneckGate(width, pooled=True)
        self.detail = nn.Sequential(
            ConvNorm(width, width // 4, 1), PixelGate(nn.Conv2d(2, 1, 3, padding=1, bias=False))
        )
        self.mix = ConvNorm(width, width)

    def forward(self, deep: Tensor, skip: Tensor) -> Tensor:
        deep = self.upsample(deep)
        skip = skip * self.context(deep)
        return torch.cat([self.mix(2 * skip), self.mix(deep * (2 * self.detail(skip)))], 1)


class UIUNet(Network):
    def __init__(self) -> None:
        super().__init__()
        self.encoder = nn.ModuleList(
            [
                InnerUNet(1, 32, 64, levels=6),
                InnerUNet(64, 32, 128, levels=5),
                InnerUNet(128, 64, 256, levels=4),
                InnerUNet(256, 128, 512, levels=3),
                InnerUNet(512, 256, 512, levels=3, dilated=True),
                InnerUNet(512, 256, 512, levels=3, dilated=True),
            ]
        )
        self.merge = nn.ModuleList(map(CrossGate, (128, 256, 512, 512)))
        self.decoder = nn.ModuleList(
            [
                InnerUNet(128, 16, 64, levels=6),
                InnerUNet(256, 32, 64, levels=5),
                InnerUNet(512, 64, 128, levels=4),
                InnerUNet(1024, 128, 256, levels=3),
                InnerUNet(1024, 256, 512, levels=3, dilated=True),
            ]
        )
        self.heads = nn.ModuleList(nn.Conv2d(width, 1, 3, padding=1) for width in (64, 64, 128, 256, 512, 512))
        self.blend = nn.Conv2d(6, 1, 1)

    def encode(self, frames: Tensor) -> tuple[Tensor, ...]:
        return descend(self.encoder, frames)

    def forward(self, frames: Tensor) -> Output:
        features = self.encode(frames)
        skips = (*features, self.encoder[4](halve(features[3])))
        decoded = [self.encoder[5](halve(skips[4]))]
        for level in (4, 3, 2, 1):
            decoded.insert(0, self.decoder[level](self.merge[level - 1](decoded[0], skips[level])))
        decoded.insert(0, self.decoder[0](torch.cat([enlarge(decoded[0], 2), skips[0]], 1)))
        sides = tuple(enlarge(head(decoded[level]), 2**level) for level, head in enumerate(self.heads))
        return Output(self.blend(torch.cat(sides, 1)), sides if self.training else (), features)
