"""Pixel and object scores. Frames are counted, counts are added up, and ratios come last."""

from dataclasses import dataclass, replace

import numpy as np

from istd.evaluation.truth import Truth, Verdicts
from istd.imaging.blobs import Blobs

type Scores = dict[str, float | int | None]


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
    targets_with_id: int = 0
    blobs_with_id: int = 0
    identified: int = 0
    """Hits by the one track that is their target's. It is counted for a whole clip."""

    def __add__(self, other: Counts) -> Counts:
        return Counts(*(mine + theirs for mine, theirs in zip(vars(self).values(), vars(other).values(), strict=True)))

    def scores(self) -> Scores:
        """Plain fractions; None where there is nothing to divide by, as for pixels without true masks."""
        reported = self.found + self.false_blobs
        scores: Scores = {
            "iou": ratio(self.intersection, self.union),
            "niou": ratio(self.frame_iou_sum, self.frames_with_target),
            "pd": ratio(self.found, self.targets),
            "fa": ratio(self.false_pixels, self.pixels),
            "fa_legacy": ratio(self.legacy_false_pixels, self.pixels),
            "frames": self.frames,
            "targets": self.targets,
            "f1": 2 * self.found / (self.targets + reported) if self.targets else None,
            "object_precision": ratio(self.found, reported),
            "false_per_frame": ratio(self.false_blobs, self.frames),
        }
        if self.targets_with_id:
            tracked = self.blobs_with_id or not reported
            scores["idf1"] = 2 * self.identified / (self.targets + reported) if tracked else None
        return scores


def ratio(part: float, whole: float) -> float | None:
    return part / whole if whole else None


def count_verdicts(predicted: np.ndarray, blobs: Blobs, truth: Truth, verdicts: Verdicts) -> Counts:
    objects = Counts(frames=1, targets=len(truth), found=len(verdicts.hits), false_blobs=len(verdicts.false))
    if truth.mask is None:
        return objects
    false_areas = blobs.areas[verdicts.false]
    intersection = int(np.count_nonzero(predicted & truth.mask))
    union = int(np.count_nonzero(truth.counted(predicted) | truth.mask))
    return replace(
        objects,
        pixels=truth.pixels,
        intersection=intersection,
        union=union,
        frames_with_target=int(len(truth) > 0),
        frame_iou_sum=intersection / union if len(truth) else 0.0,
        false_pixels=int(false_areas.sum()),
        # Published code skips a false blob that has the area of a matched one.
        legacy_false_pixels=int(false_areas[~np.isin(false_areas, blobs.areas[verdicts.hits])].sum()),
    )


def average_precision(hits: np.ndarray, false: np.ndarray, targets: float) -> float | None:
    """The area under Pascal VOC's all-point curve, from the hits and false alarms at each score, best first."""
    found = np.cumsum(hits)
    precision = found / np.maximum(found + np.cumsum(false), 1)
    return ratio(float(hits @ np.maximum.accumulate(precision[::-1])[::-1]), targets)
