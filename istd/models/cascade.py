"""Two stages: any network finds the spots worth a look, and the inspector judges and outlines each."""

import math
from typing import cast

import torch
from torch import Tensor
from torch.nn import functional

from istd.models.base import Network, Output
from istd.models.inspector import CLOSE, VIEW, Inspector

CELL = 4  # a spot is the peak of 3×3 cells of this side
GRID = 4 * CELL  # maps are multiples of this, so that they have at least SPOTS cells
LEAST_LOGIT = -5.5
SPOTS, PER_PIXELS = 16, 256 * 256  # bounds the cost. Any further spot keeps the finder's answer
BLOB_RADIUS = 12
BLOB_DEPTH = 1.5  # a doubtful spot's blob is what lies within this of its peak logit
# Chosen on validation frames. Every stored model predicts through them, so a change needs a new model format.
FINDER_IN_VERDICT, FINDER_IN_OUTLINE = 0.6, 0.3
USUAL_AREA, DOUBT_OF_SIZE = 16, 1.5  # training favours large targets, and a large false one costs most
NOTHING = -30.0


class Cascade(Network):
    """For prediction only: the two stages are trained one after the other."""

    def __init__(self, finder: Network, inspector: Inspector) -> None:
        super().__init__()
        self.finder, self.inspector = finder, inspector
        self.multiple = math.lcm(finder.multiple, GRID)
        self.reach = finder.reach and finder.reach + CLOSE // 2 + 2 * BLOB_RADIUS + 2 * CELL

    def forward(self, frames: Tensor) -> Output:
        rough = self.finder(frames).logits
        refined = [self._refine(frame, own) for frame, own in zip(frames[:, 0], rough[:, 0], strict=True)]
        return Output(torch.stack(refined)[:, None], (), ())

    def _refine(self, frame: Tensor, rough: Tensor) -> Tensor:
        rows, columns, peaks = find_spots(rough)
        verdicts, outlines = self._inspect(frame.flatten()[_around(frame, rows, columns, VIEW)[0]])
        places, inside = _around(rough, rows, columns, CLOSE)
        rough, peaks = rough.flatten(), peaks[:, None, None]
        outlines = outlines.lerp(rough[places], FINDER_IN_OUTLINE)
        largeness = (outlines.sigmoid().sum((1, 2), keepdim=True) / USUAL_AREA).clamp(min=1).log()
        # A target is kept or dropped whole, and the doubt about it does not eat into its outline.
        logits = outlines.minimum(verdicts + FINDER_IN_VERDICT * peaks - DOUBT_OF_SIZE * largeness)
        logits = torch.where(peaks > LEAST_LOGIT, logits, rough[places])
        places, logits = places.flatten(), torch.where(inside, logits, NOTHING).flatten()
        cleared = rough.scatter(0, places, torch.full_like(logits, NOTHING))
        return cleared.scatter_reduce(0, places, logits, "amax").view(frame.shape)

    def _inspect(self, views: Tensor) -> tuple[Tensor, Tensor]:
        """The mean answer for each view and its transpose."""
        verdicts, outlines = self.inspector(torch.stack([views, views.mT], 1).flatten(0, 1)[:, None])
        plain, transposed = outlines.reshape(-1, 2, CLOSE, CLOSE).unbind(1)
        return verdicts.reshape(-1, 2, 1, 1).mean(1), (plain + transposed.mT) / 2


def find_spots(logits: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The rows, columns and peak logits of the likeliest spots of a (height, width) map.

    There is always one, even under LEAST_LOGIT, since an exported graph cannot take an empty batch.
    """
    height, width = logits.shape
    cells, places = functional.max_pool2d(logits[None, None], CELL, return_indices=True)
    cells = torch.where(cells == functional.max_pool2d(cells, 3, 1, 1), cells, -math.inf)
    peaks, order = cells.flatten().topk(SPOTS * ((height * width + PER_PIXELS - 1) // PER_PIXELS))
    count = cast(int, (peaks > LEAST_LOGIT).sum().clamp(min=1).item())
    torch._check(count >= 1)
    peaks, places = peaks.narrow(0, 0, count), places.flatten()[order.narrow(0, 0, count)]
    rows = places // width
    return *_centred(logits, rows, places - rows * width, peaks), peaks


def _centred(logits: Tensor, rows: Tensor, columns: Tensor, peaks: Tensor) -> tuple[Tensor, Tensor]:
    """The centroid of the blob at each peak, which may be on a wing tip."""
    places, inside = _around(logits, rows, columns, 2 * BLOB_RADIUS + 1)
    high = (inside & (logits.flatten()[places] >= (peaks - BLOB_DEPTH).clamp(max=0)[:, None, None])).float()
    steps = torch.arange(-BLOB_RADIUS, BLOB_RADIUS + 1, device=logits.device)
    adjacent = ((steps[:, None] - steps).abs() <= 1).float()
    blob = high * ((steps[:, None] == 0) & (steps == 0))
    for _ in range(BLOB_RADIUS):
        blob = (adjacent @ blob @ adjacent).clamp(max=1) * high
    down, across = ((blob.sum(axis) * steps).sum(1) / blob.sum((1, 2)).clamp(min=1) for axis in (2, 1))
    return rows + down.round().long(), columns + across.round().long()


def _around(image: Tensor, rows: Tensor, columns: Tensor, side: int) -> tuple[Tensor, Tensor]:
    """Flat indices of a square at each point, where the image's edge repeats, and which of them lie inside it."""
    height, width = image.shape
    steps = torch.arange(side, device=image.device) - side // 2
    y, x = rows[:, None, None] + steps[:, None], columns[:, None, None] + steps
    own_y, own_x = y.clamp(0, height - 1), x.clamp(0, width - 1)
    return own_y * width + own_x, (own_y == y) & (own_x == x)
