"""A frame's labels, and the rule by which a detection hits one."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from istd.data.samples import Label, LabelledFrame
from istd.imaging.blobs import Blobs, find_blobs

TOLERANCE = 3
ROUNDING = 1e-9  # a centroid that lies exactly on the limit must not fall to either side by chance


class Verdicts(NamedTuple):
    """Indices. A blob that is neither a hit nor false lies in a region that is ignored."""

    hits: np.ndarray
    found: np.ndarray
    """The label of each hit."""
    false: np.ndarray


@dataclass(frozen=True)
class Truth:
    """Either a true mask, whose blobs are the targets, or boxes and points."""

    mask: np.ndarray | None = None
    labels: tuple[Label, ...] = ()
    ignore: np.ndarray | None = None
    """Pixels that count neither as target nor as background."""

    @classmethod
    def of(cls, labels: np.ndarray | LabelledFrame | Truth) -> Truth:
        if isinstance(labels, LabelledFrame):
            return cls(labels.mask if labels.sample.has_true_mask else None, labels.targets, labels.ignore)
        return labels if isinstance(labels, Truth) else cls(np.asarray(labels, bool))

    def __len__(self) -> int:
        return len(self.centres)

    @cached_property
    def centres(self) -> np.ndarray:
        if self.mask is not None:
            return self._blobs.centres
        return np.array([(label.x, label.y) for label in self.labels], float).reshape(-1, 2)

    @cached_property
    def boxes(self) -> np.ndarray:
        """(n, 4) left, top, width and height, between the pixels' edges: the top left pixel spans -0.5 to 0.5."""
        if self.mask is not None:
            return self._blobs.boxes - (0.5, 0.5, 0, 0)
        sizes = np.array([(label.width, label.height) for label in self.labels], float).reshape(-1, 2)
        return np.hstack([self.centres - sizes / 2, sizes])

    @property
    def areas(self) -> np.ndarray:
        return self.boxes[:, 2:].prod(1) if self.mask is None else self._blobs.areas

    @cached_property
    def tracks(self) -> list[str | None]:
        """The id of each target. A blob of a mask takes that of the nearest label, if the mask was drawn from any."""
        if self.mask is None:
            return [label.track for label in self.labels]
        if not self.labels:
            return [None] * len(self)
        return [self.labels[index].track for index in Truth(labels=self.labels).distances(self.centres).argmin(1)]

    def pixel_boxes(self, shape: tuple[int, ...]) -> np.ndarray:
        """Left, top, width and height of each target's pixels, within the frame. A point gets its neighbours too."""
        corners, sizes = self.boxes[:, :2] + 0.5, self.boxes[:, 2:]
        margin = sizes == 0
        first = (np.floor(corners) - margin).clip(0, np.subtract(shape[::-1], 1))
        last = (np.ceil(corners + sizes) + margin).clip(first + 1, shape[::-1])
        return np.hstack([first, last - first]).astype(int)

    def filled(self, shape: tuple[int, ...]) -> np.ndarray:
        """The true mask, or else one of the boxes."""
        if self.mask is not None:
            return self.mask
        mask = np.zeros(shape, bool)
        for left, top, width, height in self.pixel_boxes(shape):
            mask[top : top + height, left : left + width] = True
        return mask

    def distances(self, centres: np.ndarray) -> np.ndarray:
        return np.hypot(centres[:, :1] - self.centres[:, 0], centres[:, 1:] - self.centres[:, 1])

    def near(self, centres: np.ndarray) -> np.ndarray:
        """Whether a blob with each of these centroids (rows) could hit each target (columns)."""
        if self.mask is not None:
            return self.distances(centres) < TOLERANCE - ROUNDING
        return (np.abs(centres[:, None] - self.centres) <= self.boxes[:, 2:] / 2 + TOLERANCE + ROUNDING).all(2)

    def judge(self, blobs: Blobs, taken: np.ndarray | None = None) -> Verdicts:
        """Match blobs and targets one to one. The `taken` targets have been hit already."""
        near, distances = self.near(blobs.centres), self.distances(blobs.centres)
        if taken is not None:
            near[:, taken] = False
        by_score = self.mask is None or taken is not None
        hits, found = _best_first(near, distances, blobs.peaks) if by_score else _most_pairs(near, distances)
        false = (np.bincount(hits, minlength=len(near)) == 0).nonzero()[0]
        if self.ignore is not None:
            false = false[[not _touches(self.ignore, x, y) for x, y in blobs.centres[false]]]
        return Verdicts(hits, found, false)

    def counted(self, pixels: np.ndarray) -> np.ndarray:
        """A mask or a map with zero where it is ignored."""
        return pixels if self.ignore is None else pixels * ~self._void

    @property
    def pixels(self) -> int:
        """How many pixels the pixel scores are over."""
        if self.mask is None:
            return 0
        return self.mask.size - (0 if self.ignore is None else int(np.count_nonzero(self._void)))

    @cached_property
    def _void(self) -> np.ndarray:
        assert self.ignore is not None
        return self.ignore if self.mask is None else self.ignore & ~self.mask

    @cached_property
    def _blobs(self) -> Blobs:
        assert self.mask is not None
        return find_blobs(self.mask)


def _most_pairs(near: np.ndarray, distances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """As many pairs as can be, then the closest."""
    forbidden = TOLERANCE * (near.shape[1] + 1)  # costs more than all allowed pairs together
    rows, columns = linear_sum_assignment(np.where(near, distances, forbidden))
    allowed = near[rows, columns]
    return rows[allowed], columns[allowed]


def _best_first(near: np.ndarray, distances: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From the best score down, each blob takes the nearest target that is still free."""
    rows, columns = np.nonzero(near)
    order = np.lexsort((distances[rows, columns], -scores[rows].astype(float)))
    pairs: dict[int, int] = {}
    taken = set()
    for row, column in zip(rows[order].tolist(), columns[order].tolist(), strict=True):
        if row not in pairs and column not in taken:
            pairs[row] = column
            taken.add(column)
    return np.array(list(pairs), int), np.array(list(pairs.values()), int)


def _touches(region: np.ndarray, x: float, y: float) -> bool:
    """Whether a centroid lies in the region, grown as a box is."""
    (top, bottom), (left, right) = (
        (max(int(np.ceil(centre - TOLERANCE - 0.5)), 0), int(centre + TOLERANCE + 0.5) + 1) for centre in (y, x)
    )
    return bool(region[top:bottom, left:right].any())
