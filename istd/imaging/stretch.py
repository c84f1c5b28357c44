"""The robust range of 16-bit and float frames. In torch, so that the ONNX graph holds this very code."""

import torch
from torch import Tensor
from torch.nn import functional

SAMPLE_SIDE = 100
TAIL = 100  # 1% of the sample: more than a dead column, and far more than any target
FENCE = 8.0
NOISE_LEVELS = 32.0
FULL_SCALES = (4095.0, 16383.0, 65535.0)


def stretch(frames: Tensor) -> Tensor:
    """Map each (batch, 1, height, width) frame's darkest and brightest sound pixels to 0 and 1.

    Stuck pixels and lone spikes set no range and take their neighbours' value. The range is never so
    narrow that sensor noise fills it.
    """
    sample = _sample(frames)
    low, high = sample[..., TAIL : TAIL + 1], sample[..., -TAIL - 1 : -TAIL]
    fence = FENCE * torch.maximum(high - low, high.abs() / 256)

    railed = frames == 0
    for full_scale in FULL_SCALES:
        railed = railed | (frames == full_scale)
    # Optics spread a real target over its neighbours; a faulty element stands alone.
    far = (frames < low - fence) | (frames > high + fence)
    lone = far & (_box_sum(far.float()) < 1.5)
    faulty = lone | (railed & ((frames < low) | (frames > high)))

    sound = (~faulty).float()
    offsets = (frames - low) * sound
    bottom, top = offsets.amin((2, 3), keepdim=True), offsets.amax((2, 3), keepdim=True)
    # A faulty pixel among many is part of a saturated target, which must stay.
    neighbours = _box_sum(sound)
    mended = torch.where(faulty & (neighbours > 5.5), _box_sum(offsets) / neighbours.clamp(min=1), frames - low)

    steps = _sample((mended - _box_sum(mended) / 9).abs())
    noise = 1.57 * steps[..., SAMPLE_SIDE**2 // 2 : SAMPLE_SIDE**2 // 2 + 1]  # from the median deviation
    span = torch.maximum(top - bottom, NOISE_LEVELS * noise).clamp(min=1e-20)
    spare = span - (top - bottom)
    return ((mended - bottom + spare / 3) / span).clamp(0, 1)


def _sample(frames: Tensor) -> Tensor:
    """A regular grid of each frame's pixels, sorted along the last axis."""
    rows, columns = (torch.arange(SAMPLE_SIDE, device=frames.device) * side // SAMPLE_SIDE for side in frames.shape[2:])
    return frames.index_select(2, rows).index_select(3, columns).reshape(-1, 1, 1, SAMPLE_SIDE**2).sort().values


def _box_sum(frames: Tensor) -> Tensor:
    """The sum of each 3×3 window, mirrored at the border."""
    wide = functional.pad(frames, (1, 1, 1, 1), mode="reflect")
    rows = wide[:, :, :-2] + wide[:, :, 1:-1] + wide[:, :, 2:]
    return rows[..., :-2] + rows[..., 1:-1] + rows[..., 2:]
