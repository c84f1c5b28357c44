"""Exact SSIM between a patch and every position of a background, the whole patch as one window.

Means and variances come from box sums. The covariance is a correlation, done by FFT on tiles small
enough for the cache, and two patches share each transform as its real and imaginary parts.
"""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

import cv2
import numba
import numpy as np

from istd.imaging.blobs import find_blobs

C1, C2 = 0.01**2, 0.03**2  # SSIM's stabilisers for a data range of 1
TILE_SIDES = (64, 128, 256, 512)
BLOCKED_VARIANCE = 1e30  # scores a position 0
CLEARANCE = 2  # pixels kept between a patch and a target that is already there


class Match(NamedTuple):
    ssim: float
    patch: int
    """Index into the patches that were tried."""
    top: int
    left: int


def best_matches(background: np.ndarray, occupied: np.ndarray, patches: Sequence[np.ndarray]) -> list[Match]:
    """Each patch at its best position clear of `occupied`, best first. Patches that fit nowhere are left out."""
    matches = []
    for side in sorted({len(patch) for patch in patches if len(patch) <= min(background.shape)}):
        chosen = [index for index, patch in enumerate(patches) if len(patch) == side]
        maps = ssim_maps(background, [patches[index] for index in chosen], occupied)
        for index, scores in zip(chosen, maps, strict=True):
            top, left = divmod(int(scores.argmax()), scores.shape[1])
            if scores[top, left] > 1e-12:
                matches.append(Match(float(scores[top, left]), index, top, left))
    return sorted(matches, key=lambda match: (-match.ssim, match.patch))


def ssim_maps(
    background: np.ndarray, patches: Sequence[np.ndarray], occupied: np.ndarray | None = None
) -> Iterator[np.ndarray]:
    """For each patch, all of one size, its SSIM at every top-left corner. Positions on `occupied` score 0."""
    side = len(patches[0])
    count = side * side
    mean, variance = _window_moments(background, side)
    if occupied is not None:
        for left, top, width, height in find_blobs(occupied).boxes:
            rows, columns = (
                slice(max(start - CLEARANCE - side + 1, 0), start + length + CLEARANCE)
                for start, length in ((top, height), (left, width))
            )
            variance[rows, columns] = BLOCKED_VARIANCE

    tile = min((t for t in TILE_SIDES if t > side), key=lambda t: t * t * (len(_corners(mean.shape, t, side)) + 1))
    corners = _corners(mean.shape, tile, side)
    spectra = [_spectrum([background[top : top + tile, left : left + tile]], tile) for top, left in corners]

    cross, covariances = np.empty((2, tile, tile, 2), np.float32)
    for start in range(0, len(patches), 2):
        pair = patches[start : start + 2]
        kernel = _spectrum(pair, tile).conj() * np.float32(1 / (tile * tile * (count - 1)))
        moments = np.array([(patch.mean(), patch.var(ddof=1)) for patch in (pair[0], pair[-1])], np.float32)
        scores = np.empty((2, *mean.shape), np.float32)
        for (top, left), spectrum in zip(corners, spectra, strict=True):
            np.multiply(spectrum, kernel, out=cross.view(np.complex64))
            cv2.dft(cross, covariances, cv2.DFT_INVERSE)
            _score_tile(covariances.reshape(tile, -1), mean, variance, moments, top, left, tile - side + 1, scores)
        yield from scores[: len(pair)]


def _window_moments(image: np.ndarray, side: int) -> tuple[np.ndarray, np.ndarray]:
    """The mean and sample variance of each window. In float64: a variance is a small difference of large sums."""
    valid = np.s_[: image.shape[0] - side + 1, : image.shape[1] - side + 1]
    mean = cv2.boxFilter(image, cv2.CV_64F, (side, side), anchor=(0, 0))[valid]
    variance: np.ndarray = cv2.sqrBoxFilter(image, cv2.CV_64F, (side, side), anchor=(0, 0))[valid]
    variance -= mean * mean
    return mean.astype(np.float32), variance.astype(np.float32) * np.float32(side**2 / (side**2 - 1))


def _corners(positions: tuple[int, ...], tile: int, side: int) -> list[tuple[int, ...]]:
    return list(product(*(range(0, length, tile - side + 1) for length in positions)))


def _spectrum(parts: Sequence[np.ndarray], tile: int) -> np.ndarray:
    """The transform of one or two arrays as real and imaginary parts. Centring them keeps float32 exact."""
    packed = np.zeros((tile, tile, 2), np.float32)
    for channel, part in enumerate(parts):
        packed[: part.shape[0], : part.shape[1], channel] = part - np.float32(cv2.mean(part)[0])
    return cv2.dft(packed).view(np.complex64)


@numba.njit(cache=True, fastmath=True, error_model="numpy", nogil=True)
def _score_tile(
    covariances: np.ndarray,
    mean: np.ndarray,
    variance: np.ndarray,
    moments: np.ndarray,
    top: int,
    left: int,
    stride: int,
    scores: np.ndarray,
) -> None:
    two, c1, c2 = np.float32(2), np.float32(C1), np.float32(C2)
    mean_a, variance_a, mean_b, variance_b = moments[0, 0], moments[0, 1], moments[1, 0], moments[1, 1]
    right = min(left + stride, mean.shape[1])
    for row in range(top, min(top + stride, mean.shape[0])):
        both, means, variances = covariances[row - top], mean[row, left:right], variance[row, left:right]
        first, second = scores[0, row, left:right], scores[1, row, left:right]
        for column in range(right - left):
            level, spread = means[column], variances[column] + c2
            first[column] = ((two * level * mean_a + c1) * (c2 + two * both[2 * column])) / (
                (level * level + mean_a * mean_a + c1) * (spread + variance_a)
            )
            # Conjugating the kernel negated the second patch's covariance.
            second[column] = ((two * level * mean_b + c1) * (c2 - two * both[2 * column + 1])) / (
                (level * level + mean_b * mean_b + c1) * (spread + variance_b)
            )
