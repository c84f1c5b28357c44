"""Layers that several networks share."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional


class ConvNorm(nn.Sequential):
    """Convolution, BatchNorm and, unless `relu` is off, ReLU. The size changes by `stride` alone."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        kernel: int = 3,
        stride: int = 1,
        relu: bool = True,
        dilation: int = 1,
        groups: int = 1,
    ) -> None:
        padding = dilation * (kernel - 1) // 2
        super().__init__(
            nn.Conv2d(inputs, outputs, kernel, stride, padding, dilation, groups, bias=False),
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


class EnlargedProjection(nn.Module):
    """Bilinear upsampling, a 1×1 convolution, BatchNorm and ReLU, upsampling as late as it can."""

    def __init__(self, width: int, factor: int) -> None:
        super().__init__()
        self.factor = factor
        self.project = ConvNorm(width, width, 1, relu=False)

    def forward(self, maps: Tensor) -> Tensor:
        # Upsampling commutes with the convolution and with fixed statistics, but changes a batch's variance.
        convolution, norm = self.project
        maps = convolution(maps)
        if norm.training:
            return norm(enlarge(maps, self.factor)).relu_()
        return enlarge(norm(maps), self.factor).relu_()


class PooledNorm(nn.BatchNorm2d):
    """BatchNorm for 1×1 maps. A batch of one has no variance, so it gets the running statistics."""

    def forward(self, maps: Tensor) -> Tensor:
        if self.training and maps.shape[0] == 1:
            return functional.batch_norm(maps, self.running_mean, self.running_var, self.weight, self.bias)
        return super().forward(maps)


class BottleneckGate(nn.Sequential):
    """Weights in 0..1 for each channel: at every pixel, or if `pooled` for the frame as a whole."""

    def __init__(self, width: int, pooled: bool) -> None:
        norm = PooledNorm if pooled else nn.BatchNorm2d
        super().__init__(
            nn.AdaptiveAvgPool2d(1) if pooled else nn.Identity(),
            nn.Conv2d(width, width // 4, 1, bias=False),
            norm(width // 4),
            nn.ReLU(inplace=True),
            nn.Conv2d(width // 4, width, 1, bias=False),
            norm(width),
            nn.Sigmoid(),
        )


class PixelGate(nn.Module):
    """A weight in 0..1 for each pixel, from the mean and the maximum of the channels around it."""

    def __init__(self, mix: nn.Module) -> None:
        super().__init__()
        self.mix = mix

    def forward(self, maps: Tensor) -> Tensor:
        return self.mix(torch.cat([maps.mean(1, keepdim=True), maps.amax(1, keepdim=True)], 1)).sigmoid()


class BlockAttention(nn.Module):
    """CBAM (Woo et al., ECCV 2018): reweights the channels, then the pixels through the layer `mix`."""

    def __init__(self, width: int, hidden: int, bias: bool, mix: nn.Module) -> None:
        super().__init__()
        self.channels = nn.Sequential(
            nn.Conv2d(width, hidden, 1, bias=bias),
            nn.ReLU(inplace=True),
            nn.Conv2d(hidden, width, 1, bias=bias),
        )
        self.pixels = PixelGate(mix)

    def forward(self, maps: Tensor) -> Tensor:
        peaks = maps.amax((2, 3), keepdim=True)
        maps = maps * (self.channels(channel_means(maps)) + self.channels(peaks)).sigmoid()
        return maps * self.pixels(maps)


class Head(nn.Sequential):
    """FCN's head: logits by way of a quarter of the channels."""

    def __init__(self, width: int, dropout: float = 0.1) -> None:
        super().__init__(ConvNorm(width, width // 4), nn.Dropout(dropout), nn.Conv2d(width // 4, 1, 1))


def enlarge(maps: Tensor, factor: int, align_corners: bool = False) -> Tensor:
    """Bilinear upsampling. It keeps the dtype, which CUDA's autocast would raise to float32."""
    if factor == 1:
        return maps
    larger = functional.interpolate(maps, scale_factor=factor, mode="bilinear", align_corners=align_corners)
    return larger.to(maps.dtype)


def halve(maps: Tensor) -> Tensor:
    """2×2 max pooling."""
    return functional.max_pool2d(maps, 2)


def channel_means(maps: Tensor) -> Tensor:
    """Global average pooling, to (batch, channels, 1, 1)."""
    # The gradient of a sum is a view. That of `mean` is a full map, and not a channels_last one.
    return maps.sum((2, 3), keepdim=True) / (maps.shape[2] * maps.shape[3])


def channels_last(frames: Tensor) -> Tensor:
    """One-channel frames with the strides that make a 1×1 convolution answer in channels_last. No copy."""
    return frames.squeeze(1).unsqueeze(3).permute(0, 3, 1, 2)


def descend(stages: nn.ModuleList, maps: Tensor, pool: bool = True) -> tuple[Tensor, ...]:
    """The outputs of the first four stages, with max pooling between them unless `pool` is off."""
    features = [stages[0](maps)]
    for level in (1, 2, 3):
        features.append(stages[level](halve(features[-1]) if pool else features[-1]))
    return tuple(features)
