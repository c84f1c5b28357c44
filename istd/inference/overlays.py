"""Detections drawn on their frames."""

from collections import deque
from collections.abc import Sequence

import cv2
import numpy as np

from istd.imaging.detections import Target, around
from istd.imaging.range import quantise, to_unit

COLOUR, BLACK = (0, 220, 255), (0, 0, 0)  # BGR
MARGIN = 5  # nothing is drawn this near a target
FONT, FONT_SCALE = cv2.FONT_HERSHEY_SIMPLEX, 0.4
TRAIL = 20  # frames
TINY, VIEW, ZOOM = 6, 15, 4  # a target of at most the first side gets an inset of the second, enlarged by the third


class Overlay:
    """Call it with each frame of a sequence."""

    def __init__(self) -> None:
        self._past: deque[dict[int | None, tuple[int, int]]] = deque(maxlen=TRAIL)

    def __call__(self, frame: np.ndarray, targets: Sequence[Target]) -> np.ndarray:
        """The frame in BGR, with a box, a score, a track's number and a trail for each target."""
        plain = cv2.cvtColor(quantise(to_unit(frame, rule="scene"), deep=False), cv2.COLOR_GRAY2BGR)
        picture = plain.copy()
        self._past.append({target.track: (round(target.x), round(target.y)) for target in targets if target.track})
        for target in targets:
            if trail := [places[target.track] for places in self._past if target.track in places]:
                cv2.polylines(picture, [np.array(trail, np.int32)], False, COLOUR)
            _draw_box(picture, target)
        _draw_insets(picture, plain, targets)
        for target in targets:
            near = around(target.box, MARGIN - 1)
            picture[near] = plain[near]
        return picture


def _draw_box(picture: np.ndarray, target: Target) -> None:
    left, top = target.left - MARGIN, target.top - MARGIN
    right, bottom = target.left + target.width - 1 + MARGIN, target.top + target.height - 1 + MARGIN
    cv2.rectangle(picture, (left - 1, top - 1), (right + 1, bottom + 1), BLACK)  # shows on white
    cv2.rectangle(picture, (left, top), (right, bottom), COLOUR)
    label = f"#{target.track} {target.score:.2f}" if target.track else f"{target.score:.2f}"
    (width, height), _ = cv2.getTextSize(label, FONT, FONT_SCALE, 1)
    x, y = max(min(left, picture.shape[1] - width), 0), top - 4 if top > height + 4 else bottom + height + 4
    _draw_text(picture, label, x, y)


def _draw_text(picture: np.ndarray, text: str, x: int, y: int) -> None:
    cv2.putText(picture, text, (x + 1, y + 1), FONT, FONT_SCALE, BLACK)
    cv2.putText(picture, text, (x, y), FONT, FONT_SCALE, COLOUR)


def _draw_insets(picture: np.ndarray, plain: np.ndarray, targets: Sequence[Target]) -> None:
    """The oldest or else the best tiny targets, each in a corner that holds no target."""
    side, (height, width) = VIEW * ZOOM, picture.shape[:2]
    if min(height, width) < 3 * side:
        return
    corners = [
        (x, y)
        for y in (0, height - side)
        for x in (width - side, 0)
        if all(max(abs(t.x - x - side / 2), abs(t.y - y - side / 2)) > side / 2 + VIEW for t in targets)
    ]
    tiny = sorted((t for t in targets if max(t.width, t.height) <= TINY), key=lambda t: t.track or -t.score)
    for (x, y), target in zip(corners, tiny, strict=False):
        view = cv2.getRectSubPix(plain, (VIEW, VIEW), (round(target.x), round(target.y)))
        view = cv2.normalize(view, view, 0, 255, cv2.NORM_MINMAX)
        picture[y : y + side, x : x + side] = view.repeat(ZOOM, 0).repeat(ZOOM, 1)
        cv2.rectangle(picture, (x, y), (x + side - 1, y + side - 1), COLOUR)
        _draw_text(picture, f"#{target.track}" if target.track else f"{target.x:.0f},{target.y:.0f}", x + 3, y + 12)
