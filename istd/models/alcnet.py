"""ALCNet as BasicIRSTD has it: a deeper ACM encoder under a feature pyramid.

Dai et al., "Attentional Local Contrast Networks for Infrared Small Target Detection", IEEE TGRS 2021.
This variant, whose scores the comparisons quote, leaves out that paper's local contrast measure.
"""

from torch import Tensor, nn

from istd.models.acm import Modulation, learned_upsampling, resnet_encoder
from istd.models.base import Network, Output
from istd.models.blocks import Head, descend, enlarge


class ALCNet(Network):
    def __init__(self) -> None:
        super().__init__()
        self.encoder = resnet_encoder(depth=4)
        self.merge = nn.ModuleList(Modulation(width) for width in (16, 32))
        self.upsample = learned_upsampling(8)
        self.head = Head(8)

    def encode(self, frames: Tensor) -> tuple[Tensor, ...]:
        return descend(self.encoder, frames, pool=False)

    def forward(self, frames: Tensor) -> Output:
        features = self.encode(frames)
        maps = self.merge[0](self.merge[1](features[3], features[2]), features[1])
        return Output(enlarge(self.head(self.upsample(maps)), 2), (), features)
