"""Detections as a picture, with hits, misses and false alarms marked."""

from collections.abc import Iterable, Sequence
from itertools import islice

import cv2
import numpy as np

from istd.data.images import encode
from istd.evaluation.metrics import match
from istd.evaluation.scoring import Scored
from istd.imaging.blobs import find_blobs
from istd.imaging.range import quantise, to_unit

HIT, MISS, FALSE_ALARM = (80, 220, 80), (255, 160, 40), (60, 60, 255)  # BGR
LEGEND = (("hit", HIT), ("miss", MISS), ("false alarm", FALSE_ALARM))
CELL, INSET, ZOOMED = 320, 96, 24


def examples(scored: Iterable[Scored], count: int = 8) -> list[Scored]:
    """The first few frames, with those that hold a target in front."""
    return sorted(islice(scored, 2 * count), key=lambda item: not item.truth.any())[:count]


def draw_detections(items: Sequence[Scored], threshold: float, columns: int = 4) -> bytes:
    """A PNG of frames in a grid. Each has a zoomed inset of its worst spot, with the predicted outline."""
    cells = [_cell(item, threshold) for item in items]
    columns = min(columns, len(cells))
    cells += [np.zeros_like(cells[0])] * (-len(cells) % columns)
    legend = np.zeros((24, CELL * columns, 3), np.uint8)
    for index, (label, colour) in enumerate(LEGEND):
        cv2.putText(legend, label, (8 + 60 * index, 17), cv2.FONT_HERSHEY_SIMPLEX, 0.5, colour)
    return encode(np.vstack([*(np.hstack(cells[i : i + columns]) for i in range(0, len(cells), columns)), legend]))


def _cell(item: Scored, threshold: float) -> np.ndarray:
    grey = quantise(to_unit(item.frame), deep=False)
    scale = (CELL - 2) / max(grey.shape)
    shrunk = cv2.resize(grey, tuple(max(round(side * scale), 1) for side in grey.shape[::-1]))
    cell = np.zeros((CELL, CELL, 3), np.uint8)
    cell[: shrunk.shape[0], : shrunk.shape[1]] = shrunk[..., None]

    blobs, targets = find_blobs(item.probabilities, threshold), find_blobs(item.truth)
    hits, found = match(blobs, targets)
    marks = [(centre, MISS) for centre in np.delete(targets.centres, found, axis=0)]
    marks += [(centre, FALSE_ALARM) for centre in np.delete(blobs.centres, hits, axis=0)]
    marks += [(centre, HIT) for centre in blobs.centres[hits]]
    for centre, colour in marks:
        cv2.circle(cell, np.rint(centre * scale).astype(int).tolist(), 11, colour, 1, cv2.LINE_AA)
    if marks:
        (x, y), colour = marks[0]
        top = 0 if y * scale > CELL / 2 else CELL - INSET - 2  # away from what it shows
        cell[top : top + INSET, -INSET - 2 : -2] = _inset(grey, item.probabilities > threshold, int(x), int(y), colour)
    cv2.putText(cell, f"{item.dataset} {item.name}", (4, 14), cv2.FONT_HERSHEY_SIMPLEX, 0.42, (0, 220, 255))
    return cell


def _inset(grey: np.ndarray, mask: np.ndarray, x: int, y: int, colour: tuple[int, int, int]) -> np.ndarray:
    def zoom(pixels: np.ndarray) -> np.ndarray:
        window = np.pad(pixels, ZOOMED // 2, mode="edge")[y : y + ZOOMED, x : x + ZOOMED]
        return cv2.resize(window, (INSET, INSET), interpolation=cv2.INTER_NEAREST)

    inset = cv2.cvtColor(zoom(grey), cv2.COLOR_GRAY2BGR)
    outlines, _ = cv2.findContours(zoom(mask.view(np.uint8)), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
    cv2.drawContours(inset, outlines, -1, colour)
    return cv2.rectangle(inset, (0, 0), (INSET - 1, INSET - 1), colour)
