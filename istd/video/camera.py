"""How the camera moves: corners of a key frame, followed into each later frame."""

from typing import Literal, NamedTuple

import cv2
import numpy as np

WORKING_SIDE = 400  # larger frames are halved until they fit
CORNERS, FEWEST_CORNERS = 80, 10
NOISE_CORNERS = 0.6  # white noise of deviation 1 has no corner this strong
FAINTEST_CORNER = 1e-3  # lossy video hides its noise
KEY_FRAMES, KEY_SHIFT = 16, 12.0  # a key frame serves for this many frames or working pixels
LEAST_SPREAD = 0.12  # of the frame's side. Corners that huddle closer may all lie on one target
STILL = np.eye(3)


class Step(NamedTuple):
    """The camera's move since the frame before."""

    transform: np.ndarray
    """3×3, from that frame's pixels to this one's. The identity unless the frames are registered."""
    state: Literal["registered", "featureless", "lost"]


class _Search(NamedTuple):
    weakest: float
    """The weakest corner to follow, as a share of the tenth."""
    window: int
    tolerance: float
    fewest: int
    """Corners in a key frame. Wide windows overlap, so a few corners of mere noise would agree."""


# Faint corners may be the sensor's own pattern, which never moves, so they wait until the strong ones fail.
SHARP, SOFT = _Search(0.3, 15, 0.5, FEWEST_CORNERS), _Search(0, 31, 1.0, 3 * FEWEST_CORNERS)


class _Key(NamedTuple):
    texture: np.ndarray
    corners: np.ndarray
    strengths: np.ndarray
    search: _Search


class Camera:
    """Call it with each frame of a sequence, as float32. The frames have one size."""

    def __init__(self) -> None:
        self._key: _Key | None = None
        self._previous: tuple[np.ndarray, np.ndarray] | None = None
        self._age = 0
        self._from_key = self._last = np.eye(3)

    def __call__(self, frame: np.ndarray) -> Step:
        scale = 1
        while max(frame.shape) > WORKING_SIDE and min(frame.shape) >= 64:
            frame, scale = cv2.pyrDown(frame), 2 * scale
        texture = _texture(frame)
        key = self._key
        found = self._follow(texture) if key else None
        if found is None and self._previous and key and len(key.corners) >= FEWEST_CORNERS:
            self._start_from(*self._previous, SOFT)
            found = self._follow(texture)
        self._last = np.eye(3) if found is None else found @ np.linalg.inv(self._from_key)
        self._previous = frame, texture
        self._age += 1
        if found is None or self._age >= KEY_FRAMES or np.abs(found[:2, 2]).max() > KEY_SHIFT:
            self._start_from(frame, texture, SHARP)
        else:
            self._from_key = found
        if found is not None:
            return Step(rescaled(self._last, scale), "registered")
        assert self._key
        plain = key and max(len(key.corners), len(self._key.corners)) < 2 * FEWEST_CORNERS
        return Step(STILL, "featureless" if plain else "lost")

    def _start_from(self, frame: np.ndarray, texture: np.ndarray, search: _Search) -> None:
        self._key, self._age, self._from_key = _Key(texture, *_corners(frame, search.weakest), search), 0, np.eye(3)

    def _follow(self, texture: np.ndarray) -> np.ndarray | None:
        """The transform from the key frame, if the camera has kept its pace or has jumped."""
        assert self._key
        if len(self._key.corners) < self._key.search.fewest:
            return None
        found = _register(self._key, texture, self._last @ self._from_key)
        return _register(self._key, texture, _jump(self._key.texture, texture)) if found is None else found


def move(points: np.ndarray, transform: np.ndarray) -> np.ndarray:
    """(n, 2) x, y under a 3×3 transform."""
    moved = points @ transform[:, :2].T + transform[:, 2]
    return moved[:, :2] / moved[:, 2:]


def rescaled(transform: np.ndarray, scale: float) -> np.ndarray:
    """The same transform, for frames that are `scale` times as wide."""
    return np.diag([scale, scale, 1]) @ transform @ np.diag([1 / scale, 1 / scale, 1])


def _texture(frame: np.ndarray) -> np.ndarray:
    """8 bits that a change of gain or level leaves alone."""
    detail = cv2.GaussianBlur(frame, (5, 5), 0.9) - cv2.blur(frame, (31, 31))
    return cv2.addWeighted(detail, 32 / (float(detail[::2, ::2].std()) + 1e-9), detail, 0, 128, dtype=cv2.CV_8U)


def _corners(frame: np.ndarray, weakest: float) -> tuple[np.ndarray, np.ndarray]:
    """The strongest corner of each cell of a grid, so that a caption or a target cannot outvote the scene."""
    smooth = cv2.GaussianBlur(frame, (5, 5), 0.9)
    strength = np.sqrt(cv2.cornerMinEigenVal(smooth, 7).clip(0))
    side = max(round((frame.size / (2 * CORNERS)) ** 0.5), 8)
    rows, columns = ((length - 8) // side for length in frame.shape)
    if min(rows, columns) < 1:
        return np.empty((0, 2)), np.empty(0)
    grid = strength[4 : 4 + rows * side, 4 : 4 + columns * side].reshape(rows, side, columns, side).swapaxes(1, 2)
    cells = grid.reshape(rows * columns, -1)
    peaks, places = cells.max(1), cells.argmax(1)
    tenth = np.sort(peaks)[-min(FEWEST_CORNERS, len(peaks))]
    floor = max(NOISE_CORNERS * _noise(frame), weakest * tenth, FAINTEST_CORNER)
    best = np.argsort(-peaks, kind="stable")[: min(CORNERS, (peaks > floor).sum())]
    (row, column), (down, across) = np.divmod(best, columns), np.divmod(places[best], side)
    return 4.0 + np.stack([column * side + across, row * side + down], 1), peaks[best].clip(max=tenth)


def _noise(frame: np.ndarray) -> float:
    """The deviation of white noise, from differences that a smooth scene does not have."""
    cross = frame[:-1:4, :-1:4] - frame[1::4, :-1:4] - frame[:-1:4, 1::4] + frame[1::4, 1::4]
    return 0.74 * float(np.median(np.abs(cross))) if cross.size else 0.0


def _jump(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """A shift too large for corners to follow."""
    (x, y), _ = cv2.phaseCorrelate(before.astype(np.float32) - 128, after.astype(np.float32) - 128)
    return np.array([[1, 0, x], [0, 1, y], [0, 0, 1]])


def _register(key: _Key, texture: np.ndarray, guess: np.ndarray) -> np.ndarray | None:
    """The transform from the key frame that most of its corners agree on, if there is one."""
    window, tolerance = key.search.window, key.search.tolerance
    starts, guesses = key.corners.astype(np.float32), move(key.corners, guess).astype(np.float32)
    ends, status, _ = cv2.calcOpticalFlowPyrLK(
        key.texture,
        texture,
        starts,
        guesses,
        winSize=(window, window),
        maxLevel=2,
        criteria=(cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 10, 0.02),
        flags=cv2.OPTFLOW_USE_INITIAL_FLOW,
    )
    followed = status.ravel() > 0
    starts, ends, strengths = starts[followed], ends[followed], key.strengths[followed]
    if len(starts) < FEWEST_CORNERS:
        return None
    rigid, votes = cv2.estimateAffinePartial2D(starts, ends, ransacReprojThreshold=tolerance, maxIters=100)
    if rigid is None:
        return None
    agree = votes.ravel() > 0
    transform = _fit(starts[agree], ends[agree], strengths[agree])
    spread = starts.std(0) / texture.shape[::-1]
    # A wide lens needs perspective, which corners along one horizon cannot settle.
    if agree.mean() < 0.8 and spread.min() > 1.5 * LEAST_SPREAD:
        wide, more = cv2.findHomography(starts, ends, cv2.RANSAC, tolerance, maxIters=100)
        if wide is not None and more.sum() > 1.2 * agree.sum():
            transform, agree = wide, more.ravel() > 0
    if agree.sum() < max(FEWEST_CORNERS, len(starts) / 3) or not 0.5 < np.linalg.det(transform[:2, :2]) < 2:
        return None
    return transform if (starts[agree].std(0) / texture.shape[::-1]).max() > LEAST_SPREAD else None


def _fit(starts: np.ndarray, ends: np.ndarray, strengths: np.ndarray) -> np.ndarray:
    """The shift, turn and zoom of least squares. A weak corner's place is less sure, and is pulled by fixed noise."""
    before, after = (points @ [1, 1j] for points in (starts, ends))
    terms = np.stack([before, np.ones_like(before)], 1)
    turn, shift = np.linalg.lstsq(terms * strengths[:, None], after * strengths, rcond=None)[0]
    return np.array([[turn.real, -turn.imag, shift.real], [turn.imag, turn.real, shift.imag], [0, 0, 1]])
