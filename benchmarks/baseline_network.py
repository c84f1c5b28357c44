"""SCTransNet's function with its U-Net in the plain order of operations and torch's default layout, as the baseline."""

import torch
from torch import Tensor
from torch.nn import functional

from istd.models.base import Output
from istd.models.blocks import descend, enlarge, halve
from istd.models.sctransnet import SCTransNet


class PlainSCTransNet(SCTransNet):
    """It keeps our faster transformer and our in-place operations, so it is no slower than the authors' code."""

    def forward(self, frames: Tensor) -> Output:
        features = descend(self.encoder, frames)
        grids = self.transformer([embed(maps) for embed, maps in zip(self.embed, features, strict=True)])
        decoded = [self.encoder[4](halve(features[3]))]
        for level in (3, 2, 1, 0):
            (norm, restore), merge, deep = self.restore[level], self.decoder[level], decoded[0]
            restored = restore.project(enlarge(norm(grids[level]).contiguous(), restore.factor)).relu()
            skip = restored + features[level] + features[level]
            means = (functional.adaptive_avg_pool2d(maps, 1) for maps in (skip, deep))
            gate = ((merge.skip_gate(next(means)) + merge.deep_gate(next(means))) / 2).sigmoid()
            joined = torch.cat([(skip * gate).relu(), functional.interpolate(deep, scale_factor=2.0)], 1)
            decoded.insert(0, merge.second(merge.first(joined)))
        return self.read_out(decoded, features)
