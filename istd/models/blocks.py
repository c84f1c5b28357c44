"""Layers that several networks share."""

from collections.abc import Callable

from torch import Tensor, nn
from torch.nn import functional


class ConvNorm(nn.Sequential):
    """Convolution, BatchNorm and, unless `relu` is off, ReLU. The size changes by `stride` alone."""

    def __init__(
        self, inputs: int, outputs: int, kernel: int = 3, stride: int = 1, relu: bool = True
    ) -> None:
        super().__init__(
            nn.Conv2d(inputs, outputs, kernel, stride, (kernel - 1) // 2, bias=False),
            nn.BatchNorm2d(outputs),
        )
        if relu:
            self.append(nn.ReLU(inplace=True))


class Residual(nn.Module):
    """ResNet's basic block. `attention`, if given, reweights the branch before the shortcut joins it."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        stride: int = 1,
        activation: Callable[..., nn.Module] = nn.ReLU,
        attention: nn.Module | None = None,
    ) -> None:
        super().__init__()
        self.first = ConvNorm(inputs, outputs, stride=stride, relu=False)
        self.second = ConvNorm(outputs, outputs, relu=False)
        self.attention = attention or nn.Identity()
        same_shape = stride == 1 and inputs == outputs
        self.shortcut = nn.Identity() if same_shape else ConvNorm(inputs, outputs, 1, stride, relu=False)
        self.activation = activation(inplace=True)

    def forward(self, maps: Tensor) -> Tensor:
        branch = self.attention(self.second(self.activation(self.first(maps))))
        return self.activation(branch.add_(self.shortcut(maps)))


def enlarge(maps: Tensor, factor: int, align_corners: bool = False) -> Tensor:
    """Bilinear upsampling."""
    if factor == 1:
        return maps
    return functional.interpolate(maps, scale_factor=factor, mode="bilinear", align_corners=align_corners)


def halve(maps: Tensor) -> Tensor:
    """2×2 max pooling."""
    return functional.max_pool2d(maps, 2)


def channel_means(maps: Tensor) -> Tensor:
    """Global average pooling, to (batch, channels, 1, 1)."""
    return maps.mean((2, 3), keepdim=True)


def descend(stages: nn.ModuleList, frames: Tensor, count: int = 4) -> tuple[Tensor, ...]:
    """The outputs of the first `count` stages, with max pooling between them."""
    features = [stages[0](frames)]
    for level in range(1, count):
        features.append(stages[level](halve(features[-1])))
    return tuple(features)
