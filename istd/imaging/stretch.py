"""The robust range of 16-bit and float frames. In torch, so that the ONNX graph holds this very code."""

import torch
from torch import Tensor
from torch.nn import functional

SAMPLE_SIDE = 100
TAIL = 100  # 1% of the sample: more than a dead column, and far more than any target
NOISE_SAMPLE_SIDE = 64
FENCE = 8.0
NOISE_LEVELS = 32.0
FULL_SCALES = (4095.0, 16383.0, 65535.0)
STRIP_PIXELS = 1 << 20
REACH = 2  # of `_mend`


def stretch(frames: Tensor) -> Tensor:
    """Map each (batch, 1, height, width) frame's darkest and brightest sound pixels to 0 and 1.

    Stuck pixels and lone spikes set no range and take their neighbours' value. The range is never so
    narrow that sensor noise fills it.
    """
    sample = _gather(frames, *_grid(frames, SAMPLE_SIDE)).flatten(2)
    low, high = (sample.topk(TAIL + 1, largest=largest).values[..., -1:, None] for largest in (False, True))
    whole = torch.compiler.is_exporting() or frames.shape[2] * frames.shape[3] <= STRIP_PIXELS
    mended, bottom, top = _ranged(*_mend(frames, low, high)) if whole else _mend_in_strips(frames, low, high)
    span = torch.maximum(top - bottom, NOISE_LEVELS * _noise(frames)).clamp(min=1e-20)
    spare = span - (top - bottom)
    return mended.sub_(bottom - spare / 3).div_(span).clamp_(0, 1)


def _mend(frames: Tensor, low: Tensor, high: Tensor) -> tuple[Tensor, Tensor]:
    """The frames less `low`: with faulty pixels mended, and with them at 0."""
    fence = FENCE * torch.maximum(high - low, high.abs() / 256)
    railed = frames == 0
    for full_scale in FULL_SCALES:
        railed = railed | (frames == full_scale)
    # Optics spread a real target over its neighbours; a faulty element stands alone.
    far = (frames < low - fence) | (frames > high + fence)
    lone = far & (_box_sum(far.float()) < 1.5)
    faulty = lone | (railed & ((frames < low) | (frames > high)))

    sound = (~faulty).float()
    offsets = frames - low
    kept = offsets * sound
    # A faulty pixel among many is part of a saturated target, which must stay.
    neighbours = _box_sum(sound)
    return torch.where(faulty & (neighbours > 5.5), _box_sum(kept) / neighbours.clamp(min=1), offsets), kept


def _ranged(mended: Tensor, kept: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    return mended, kept.amin((2, 3), keepdim=True), kept.amax((2, 3), keepdim=True)


def _mend_in_strips(frames: Tensor, low: Tensor, high: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The same result without a dozen temporaries of a large frame's size."""
    mended = torch.empty_like(frames)
    bottom = top = torch.zeros_like(low)
    rows = max(STRIP_PIXELS // frames.shape[3], 1)
    for start in range(0, frames.shape[2], rows):
        above = min(start, REACH)
        parts = _mend(frames[:, :, start - above : start + rows + REACH], low, high)
        mended[:, :, start : start + rows], least, most = _ranged(*(p[:, :, above : above + rows] for p in parts))
        bottom, top = bottom.minimum(least), top.maximum(most)
    return mended, bottom, top


def _noise(frames: Tensor) -> Tensor:
    """The noise's standard deviation, from the median deviation of a pixel from its 3×3 window."""
    steps = torch.arange(-1, 2, device=frames.device)
    rows, columns = (
        (centres[:, None] + steps).flatten().abs().clamp(max=side - 1)
        for centres, side in zip(_grid(frames, NOISE_SAMPLE_SIDE), frames.shape[2:], strict=True)
    )
    windows = _gather(frames, rows, columns).unflatten(3, (-1, 3)).unflatten(2, (-1, 3))
    deviations = (windows - windows[:, :, :, 1:2, :, 1:2]).mean((3, 5)).abs().flatten(2)
    return 1.57 * deviations.topk(NOISE_SAMPLE_SIDE**2 // 2).values[..., -1:, None]


def _grid(frames: Tensor, count: int) -> list[Tensor]:
    """Evenly spaced rows and columns."""
    return [torch.arange(count, device=frames.device) * side // count for side in frames.shape[2:]]


def _gather(frames: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    return frames.index_select(2, rows).index_select(3, columns)


def _box_sum(frames: Tensor) -> Tensor:
    """The sum of each 3×3 window, mirrored at the border."""
    wide = functional.pad(frames, (1, 1, 1, 1), mode="reflect")
    rows = wide[:, :, :-2] + wide[:, :, 1:-1] + wide[:, :, 2:]
    return rows[..., :-2] + rows[..., 1:-1] + rows[..., 2:]
