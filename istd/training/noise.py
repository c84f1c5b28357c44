"""The noisy view of a crop, for noise-guided learning."""

import torch
from torch import Tensor
from torch.nn import functional

from istd.core.options import Noise

PAPER_ALPHA = 0.6
GRAINS = ((1, 1.0), (4, 1.25), (8, 2.5))  # pixels across, and the greatest strength as a multiple of alpha
LOG_GAINS = (-1.0, 0.5)


def perturb(frames: Tensor, noise: Tensor, options: Noise) -> Tensor:
    """`noise` has two standard normal values a pixel."""
    first, second = noise[:, :1], noise[:, 1:]
    if options.kind == "clutter":
        return _cluttered(frames, first, second, options.alpha)
    if options.kind == "relative":
        return frames + options.alpha * frames.std((2, 3), keepdim=True) * first
    if options.kind == "additive":
        return frames + options.alpha * first
    return frames + options.alpha / PAPER_ALPHA * (0.1 * first + 0.5 * frames * second)


def _cluttered(frames: Tensor, field: Tensor, spare: Tensor, alpha: float) -> Tensor:
    """As another sensor might see them: with another contrast, and with blotches of a target's size that are none."""
    gain, *strengths = torch.special.ndtr(spare[..., :1, : 1 + len(GRAINS)]).split(1, -1)  # uniform, for each crop
    side, clutter = frames.shape[-1], torch.zeros_like(frames)
    for (grain, most), strength in zip(GRAINS, strengths, strict=True):
        cells = side // grain
        coarse = field if grain == 1 else spare[..., cells : 2 * cells, :cells]
        clutter += most * strength * functional.interpolate(coarse, side, mode="bicubic")
    contrast, level = torch.std_mean(frames, (2, 3), keepdim=True)
    low, high = LOG_GAINS
    return level + (low + (high - low) * gain).exp() * (frames - level + alpha * contrast * clutter)
