"""IoU, nIoU, Pd and Fa. Frames are counted, counts are added up, and ratios come last."""

from dataclasses import astuple, dataclass

import numpy as np
from scipy.optimize import linear_sum_assignment

from istd.imaging.blobs import Blobs, find_blobs

MATCH_DISTANCE = 3 - 1e-9  # strictly under 3 px, whatever the rounding of a centroid

Scores = dict[str, float | int | None]


@dataclass(frozen=True)
class Counts:
    frames: int = 0
    pixels: int = 0
    intersection: int = 0
    union: int = 0
    frames_with_target: int = 0
    frame_iou_sum: float = 0.0
    targets: int = 0
    found: int = 0
    false_blobs: int = 0
    false_pixels: int = 0
    legacy_false_pixels: int = 0

    def __add__(self, other: "Counts") -> "Counts":
        return Counts(*(mine + theirs for mine, theirs in zip(astuple(self), astuple(other), strict=True)))

    def scores(self) -> Scores:
        """Plain fractions; None where there is nothing to divide by."""
        return {
            "iou": ratio(self.intersection, self.union),
            "niou": ratio(self.frame_iou_sum, self.frames_with_target),
            "pd": ratio(self.found, self.targets),
            "fa": ratio(self.false_pixels, self.pixels),
            "fa_legacy": ratio(self.legacy_false_pixels, self.pixels),
            "frames": self.frames,
            "targets": self.targets,
        }


def ratio(part: float, whole: float) -> float | None:
    return part / whole if whole else None


def count(predicted: np.ndarray, truth: np.ndarray) -> Counts:
    """The counts of one frame, from two masks of one shape."""
    predicted, truth = np.asarray(predicted, bool), np.asarray(truth, bool)
    blobs, targets = find_blobs(predicted), find_blobs(truth)
    hits, _ = match(blobs, targets)
    false_areas = np.delete(blobs.areas, hits)
    intersection, union = int(np.count_nonzero(predicted & truth)), int(np.count_nonzero(predicted | truth))
    has_target = len(targets.areas) > 0
    return Counts(
        frames=1,
        pixels=truth.size,
        intersection=intersection,
        union=union,
        frames_with_target=int(has_target),
        frame_iou_sum=intersection / union if has_target else 0.0,
        targets=len(targets.areas),
        found=len(hits),
        false_blobs=len(false_areas),
        false_pixels=int(false_areas.sum()),
        # Published code skips a false blob that has the area of a matched one.
        legacy_false_pixels=int(false_areas[~np.isin(false_areas, blobs.areas[hits])].sum()),
    )


def match(blobs: Blobs, targets: Blobs) -> tuple[np.ndarray, np.ndarray]:
    """Indices of matched blobs and of their targets: as many pairs as can be, then the closest."""
    distances = np.linalg.norm(blobs.centres[:, None] - targets.centres, axis=2)
    near = distances < MATCH_DISTANCE
    forbidden = MATCH_DISTANCE * (len(targets.areas) + 1)  # costs more than all allowed pairs together
    rows, columns = linear_sum_assignment(np.where(near, distances, forbidden))
    allowed = near[rows, columns]
    return rows[allowed], columns[allowed]
