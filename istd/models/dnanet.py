"""DNA-Net: a nested U-Net whose every node hears from its own level and from the levels above and below.

Li et al., "Dense Nested Attention Network for Infrared Small Target Detection", IEEE TIP 2023.
"""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from istd.models.base import Network, Output
from istd.models.blocks import BlockAttention, Residual, channels_last, descend, enlarge, halve

WIDTHS = (16, 32, 64, 128, 256)


def node(inputs: int, width: int) -> nn.Sequential:
    """Residual blocks with attention: one at full size, two below."""
    blocks = nn.Sequential()
    for incoming in (inputs,) if width == WIDTHS[0] else (inputs, width):
        attention = BlockAttention(width, width // 16, bias=False, mix=nn.Conv2d(2, 1, 7, 1, 3, bias=False))
        blocks.append(Residual(incoming, width, attention=attention))
    return blocks


def nested_column(column: int) -> nn.ModuleList:
    """The nodes that have `column` nodes before them on their level, from the top level down."""
    return nn.ModuleList(
        node(column * WIDTHS[level] + WIDTHS[level + 1] + (WIDTHS[level - 1] if level else 0), WIDTHS[level])
        for level in range(5 - column)
    )


class DNANet(Network):
    def __init__(self) -> None:
        super().__init__()
        self.encoder = nn.ModuleList(node(inputs, width) for inputs, width in pairwise((1, *WIDTHS)))
        self.columns = nn.ModuleList(nested_column(column) for column in (1, 2, 3, 4))
        self.narrow = nn.ModuleList(nn.Conv2d(width, WIDTHS[0], 1) for width in WIDTHS[1:])
        self.pyramid = node(5 * WIDTHS[0], WIDTHS[0])
        self.heads = nn.ModuleList(nn.Conv2d(WIDTHS[0], 1, 1) for _ in range(4))

    def encode(self, frames: Tensor) -> tuple[Tensor, ...]:
        return descend(self.encoder, channels_last(frames))

    def forward(self, frames: Tensor) -> Output:
        features = self.encode(frames)
        levels = [[maps] for maps in (*features, self.encoder[4](halve(features[3])))]
        for column in self.columns:
            for level, blocks in enumerate(column.children()):
                heard = [*levels[level], enlarge(levels[level + 1][-1], 2, align_corners=True)]
                if level:
                    above = levels[level - 1][-1]
                    heard.append(functional.interpolate(above, scale_factor=0.5, mode="bilinear", align_corners=True))
                levels[level].append(blocks(torch.cat(heard, 1)))
        lower = [
            enlarge(self.narrow[level - 1](levels[level][-1]), 2**level, align_corners=True) for level in (4, 3, 2, 1)
        ]
        logits = self.heads[3](self.pyramid(torch.cat([*lower, levels[0][-1]], 1)))
        sides = tuple(self.heads[side](levels[0][side + 1]) for side in range(3)) if self.training else ()
        return Output(logits, sides, features)
