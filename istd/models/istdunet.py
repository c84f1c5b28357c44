"""ISTDU-Net: a split-attention (ResNeSt) encoder, with external attention on the skips.

Hou et al., "ISTDU-Net: Infrared Small-Target Detection U-Net", IEEE GRSL 2022.
"""

from itertools import pairwise

import torch
from torch import Tensor, nn

from istd.models.base import Network, Output
from istd.models.blocks import ConvNorm, Head, PooledNorm, channel_means, descend, enlarge

WIDTHS = (64, 128, 256, 512)
DEPTHS = (1, 2, 4, 8)
GROUPS = 4
MEMORIES = 64


class SplitAttention(nn.Module):
    """Two sets of maps from one grouped convolution, and a soft choice between them for each channel."""

    def __init__(self, width: int) -> None:
        super().__init__()
        hidden = max(width // 2, 32)
        self.splits = ConvNorm(width, 2 * width, groups=2 * GROUPS)
        self.choose = nn.Sequential(
            nn.Conv2d(width, hidden, 1, groups=GROUPS, bias=False),
            PooledNorm(hidden),
            nn.ReLU(inplace=True),
            nn.Conv2d(hidden, 2 * width, 1, groups=GROUPS),
        )

    def forward(self, maps: Tensor) -> Tensor:
        first, second = self.splits(maps).chunk(2, 1)
        scores = self.choose(channel_means(first + second)).unflatten(1, (GROUPS, 2, -1))
        # A softmax over two scores is the sigmoid of their difference.
        share = (scores[:, :, 0] - scores[:, :, 1]).flatten(1, 2).sigmoid()
        return torch.addcmul(second, first - second, share)


class Bottleneck(nn.Module):
    def __init__(self, inputs: int, outputs: int, shrink: bool = False) -> None:
        super().__init__()
        width = outputs // 4
        self.branch = nn.Sequential(
            ConvNorm(inputs, width, 1),
            SplitAttention(width),
            nn.AvgPool2d(3, 2, 1) if shrink else nn.Identity(),
            ConvNorm(width, outputs, 1, relu=False),
        )
        self.shortcut = nn.Sequential(
            nn.AvgPool2d(2) if shrink else nn.Identity(),
            ConvNorm(inputs, outputs, 1, relu=False) if inputs != outputs else nn.Identity(),
        )

    def forward(self, maps: Tensor) -> Tensor:
        return self.branch(maps).add_(self.shortcut(maps)).relu_()


class ExternalAttention(nn.Module):
    """Pixels attend to a few learned memories instead of to each other, so the cost is linear."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.query = nn.Conv2d(width, width, 1, bias=False)
        self.keys = nn.Conv2d(width, MEMORIES, 1, bias=False)
        self.values = nn.Conv2d(MEMORIES, width, 1, bias=False)
        self.output = ConvNorm(width, width, 1, relu=False)

    def forward(self, maps: Tensor) -> Tensor:
        scores = self.keys(self.query(maps)).permute(0, 2, 3, 1)
        weights = scores.flatten(1, 2).float().softmax(1)
        weights = weights / (weights.sum(2, keepdim=True) + 1e-9)
        return maps + self.output(self.values(weights.to(scores.dtype).view_as(scores).permute(0, 3, 1, 2)))


class ISTDUNet(Network):
    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(nn.BatchNorm2d(1, affine=False), ConvNorm(1, 16))
        self.encoder = nn.ModuleList(
            nn.Sequential(
                Bottleneck(inputs, width, shrink=width > WIDTHS[0]),
                *(Bottleneck(width, width) for _ in range(depth - 1)),
            )
            for (inputs, width), depth in zip(pairwise((16, *WIDTHS)), DEPTHS, strict=True)
        )
        self.skips = nn.ModuleList(map(ExternalAttention, WIDTHS))
        self.decoder = nn.ModuleList(ConvNorm(2 * width, width, 1) for width in WIDTHS[:3])
        self.head = Head(WIDTHS[0], dropout=0)
        for module in (*self.encoder.modules(), *self.skips.modules()):
            if isinstance(module, nn.Conv2d):
                nn.init.kaiming_normal_(module.weight, mode="fan_out")
        for module in self.skips.modules():
            if isinstance(module, ExternalAttention):
                module.keys.weight.detach().copy_(module.values.weight.detach().transpose(0, 1))

    def encode(self, frames: Tensor) -> tuple[Tensor, ...]:
        return descend(self.encoder, self.stem(frames), pool=False)

    def forward(self, frames: Tensor) -> Output:
        features = self.encode(frames)
        maps = self.skips[3](features[3])
        for level in (2, 1, 0):
            maps = self.skips[level](features[level]) + enlarge(self.decoder[level](maps), 2)
        return Output(self.head(maps), (), features)
