"""ACM: a small ResNet U-Net in which deep and shallow maps modulate each other.

Dai et al., "Asymmetric Contextual Modulation for Infrared Small Target Detection", WACV 2021.
"""

from torch import Tensor, nn

from istd.models.base import Network, Output
from istd.models.blocks import BottleneckGate, ConvNorm, Head, Residual, descend, enlarge


def residuals(inputs: int, outputs: int, depth: int, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(Residual(inputs, outputs, stride), *(Residual(outputs, outputs) for _ in range(depth - 1)))


def resnet_encoder(depth: int) -> nn.ModuleList:
    """A stem that shrinks the frame four times, and three stages of `depth` blocks."""
    stem = nn.Sequential(
        nn.BatchNorm2d(1), ConvNorm(1, 8, stride=2), ConvNorm(8, 8), ConvNorm(8, 16), nn.MaxPool2d(3, 2, 1)
    )
    return nn.ModuleList([stem, residuals(16, 16, depth), residuals(16, 32, depth, 2), residuals(32, 64, depth, 2)])


def learned_upsampling(outputs: int) -> nn.ConvTranspose2d:
    """Twice the size, from twice the channels."""
    return nn.ConvTranspose2d(2 * outputs, outputs, 4, 2, 1)


class Modulation(nn.Module):
    """The deep maps weigh the skip's channels, and the skip weighs the deep maps pixel by pixel."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.upsample = learned_upsampling(width)
        self.context = BottleneckGate(width, pooled=True)
        self.detail = BottleneckGate(width, pooled=False)
        self.mix = ConvNorm(width, width)

    def forward(self, deep: Tensor, skip: Tensor) -> Tensor:
        deep = self.upsample(deep)
        return self.mix(2 * (skip * self.context(deep) + deep * self.detail(skip)))


class ACM(Network):
    def __init__(self) -> None:
        super().__init__()
        self.encoder = resnet_encoder(depth=3)
        self.merge = nn.ModuleList(Modulation(width) for width in (16, 32))
        self.decoder = nn.ModuleList(residuals(width, width, depth=3) for width in (16, 32))
        self.head = Head(16)

    def encode(self, frames: Tensor) -> tuple[Tensor, ...]:
        return descend(self.encoder, frames, pool=False)

    def forward(self, frames: Tensor) -> Output:
        features = self.encode(frames)
        maps = features[3]
        for level in (1, 0):
            maps = self.decoder[level](self.merge[level](maps, features[level + 1]))
        return Output(enlarge(self.head(maps), 4), (), features)
