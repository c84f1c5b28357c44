"""From a map of probabilities to a mask and a list of targets."""

from dataclasses import dataclass

import cv2
import numpy as np

from istd.imaging.blobs import find_blobs
from istd.imaging.outlines import raise_to_peaks

type Box = tuple[int, int, int, int]
"""Left, top, width and height."""


@dataclass(frozen=True)
class Target:
    x: float
    y: float
    """The centroid, in pixels from the centre of the top left pixel."""
    left: int
    top: int
    width: int
    height: int
    area: int
    score: float
    """The highest probability in the target."""
    track: int | None = None
    """In a sequence, the number that the target keeps from frame to frame."""

    @property
    def box(self) -> Box:
        return self.left, self.top, self.width, self.height


@dataclass(frozen=True)
class Detection:
    mask: np.ndarray
    """bool, of the frame's size."""
    probabilities: np.ndarray
    """float32, of the frame's size."""
    targets: list[Target]

    def pixels(self, target: Target) -> tuple[np.ndarray, np.ndarray]:
        """The rows and columns of one target. Its box may hold parts of others."""
        window = self.mask[target.top : target.top + target.height, target.left : target.left + target.width]
        _, labels, stats, _ = cv2.connectedComponentsWithStats(window.astype(np.uint8), connectivity=8)
        label = (stats[1:, 2:] == (target.width, target.height, target.area)).all(1).argmax() + 1
        rows, columns = np.nonzero(labels == label)
        return rows + target.top, columns + target.left

    def only(self, targets: list[Target]) -> Detection:
        """The detection without its other targets."""
        mask = np.zeros_like(self.mask)
        for target in targets:
            mask[self.pixels(target)] = True
        return Detection(mask, self.probabilities, targets)


def around(box: Box, margin: int) -> tuple[slice, slice]:
    left, top, width, height = box
    return np.s_[max(top - margin, 0) : top + height + margin, max(left - margin, 0) : left + width + margin]


def decide(probabilities: np.ndarray, threshold: float, outline: float | None = None) -> Detection:
    """The blobs above `threshold`. With a lower `outline`, each of them keeps all its pixels above that."""
    scores = raise_to_peaks(probabilities, outline)
    targets = [
        Target(*centre, *box, area, peak)  # type: ignore[call-arg]
        for centre, box, area, peak in zip(*(a.tolist() for a in find_blobs(scores, threshold)), strict=True)
    ]
    return Detection(scores > threshold, probabilities, targets)


def erase_regions(probabilities: np.ndarray, regions: np.ndarray, threshold: float, outline: float | None) -> None:
    """Blank a map where `regions` is set. A target centred there goes whole, or its rim would be reported."""
    for target in decide(probabilities, threshold, outline).targets:
        if regions[round(target.y), round(target.x)]:
            probabilities[around(target.box, 1)] = 0
    probabilities[regions] = 0
