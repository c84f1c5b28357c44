"""What may be a target in one frame: the network's blobs, sure or faint, and spots that are new to the scene."""

from dataclasses import dataclass
from statistics import median

import cv2
import numpy as np

from istd.imaging.detections import Box, Detection, around, decide
from istd.video.background import EDGE, Change
from istd.video.tracks import Sighting

FAINT_ODDS = 20  # a faint blob has at least the threshold's odds over this
LEAST_SIGMAS, CLEAR_SIGMAS = 3.5, 9.0
MOST, PER_PIXELS = 16, 256 * 256  # faint blobs, and new spots
BRIGHT = 0.12  # a contrast. Waves, wisps of cloud and distant traffic are fainter
GAP = 4  # between candidates
CLEARANCE, SURROUNDINGS = 6, 16  # a candidate's surroundings lie between these distances from its box
NOISE_PEAK = 2.5  # deviations of a peak in the surroundings that are put down to noise
BLOCK = 32
SPILL = 0.3  # optics put more than this share of a point's height into its four neighbours together


@dataclass(frozen=True)
class Candidate:
    sighting: Sighting
    box: Box
    appearance: float
    """The network's logit."""
    contrast: float
    """Its height in the frame that is filtered for point targets, as a share of the frame's range."""
    sigmas: float
    """How surely it is new to the scene."""
    novelty: float
    """The share of its contrast that is new to the scene."""
    rivalry: float
    """Other peaks, next to it and anywhere, over its contrast. A lamp has rivals; a drone in the sky has none."""
    clutter: float
    """The mean detail next to it, over its contrast."""
    is_spike: bool
    """It is one pixel wide, and has long been on that pixel."""


def logit(probability: float) -> float:
    probability = min(max(probability, 1e-7), 1 - 1e-7)
    return float(np.log(probability / (1 - probability)))


def find_candidates(single: Detection, threshold: float, change: Change, blind: np.ndarray | None) -> list[Candidate]:
    """The first are the targets of `single`, in their order. No spot is found where `blind` is set."""
    most = MOST * -(-single.mask.size // PER_PIXELS)
    sure = np.zeros(single.mask.shape, bool)
    for target in single.targets:
        sure[around(target.box, GAP)] = True
    taken, strongest = sure.copy(), _strongest_elsewhere(change.spots)
    darkest, brightest, _, _ = cv2.minMaxLoc(change.frame)
    candidates: list[Candidate] = []

    def add(box: Box, probability: float, sigmas: float) -> None:
        faint = len(candidates) >= len(single.targets) and sigmas < CLEAR_SIGMAS
        sighting = Sighting(*_centre(change.spots, box), max(box[2:]), faint)
        contrast = max(_highest(change.spots, box), 1e-6)
        surroundings = _surroundings(change, box, contrast, sure, strongest)
        standing = (_novelty(change, box), *surroundings, _is_spike(change, box))
        share = contrast / max(brightest - darkest, contrast)
        candidates.append(Candidate(sighting, box, logit(probability), share, sigmas, *standing))
        taken[around(box, GAP)] = True

    faint = decide(single.probabilities, threshold / (threshold + (1 - threshold) * FAINT_ODDS)).targets
    faint = sorted((target for target in faint if target.score <= threshold), key=lambda target: -target.score)
    for index, target in enumerate(single.targets + faint[:most]):
        if index < len(single.targets) or not taken[around(target.box, 0)].any():
            add(target.box, target.score, _highest(change.sigmas, target.box))

    peaks = _peaks(change.sigmas, taken if blind is None else taken | blind, most)
    # Lossy video flickers in specks, far more often than normal noise would.
    inflation = max(float(change.sigmas[tuple(peaks[-1])]) / LEAST_SIGMAS, 1) if len(peaks) == most else 1
    for row, column in peaks:
        box, sigmas = (column - 1, row - 1, 3, 3), float(change.sigmas[row, column]) / inflation
        # The filter rings: where a bright thing has left, the hole has a bright rim.
        is_rim = cv2.minMaxLoc(change.residual[around(box, GAP)])[0] < -2 * change.residual[row, column]
        if sigmas > LEAST_SIGMAS and not (taken[row, column] or is_rim) and _novelty(change, box):
            add(box, _highest(single.probabilities, box, 0), sigmas)
    return candidates


def _highest(values: np.ndarray, box: Box, margin: int = 1) -> float:
    """On so few pixels, OpenCV is several times as fast as NumPy."""
    return cv2.minMaxLoc(values[around(box, margin)])[1]


def _strongest_elsewhere(spots: np.ndarray) -> float:
    """The fifth highest peak of the frame's blocks, since one target may touch four."""
    peaks = np.maximum.reduceat(spots, range(0, spots.shape[1], BLOCK), axis=1)
    peaks = np.maximum.reduceat(peaks, range(0, len(spots), BLOCK)).ravel()
    return max(float(np.sort(peaks)[-min(5, len(peaks))]), 0)


def _is_spike(change: Change, box: Box) -> bool:
    rows, columns = around(box, 0)
    _, _, _, (x, y) = cv2.minMaxLoc(change.frame[rows, columns])
    window = around((columns.start + x, rows.start + y, 1, 1), 2)
    if max(box[2:]) > 5 or change.frame[window].size < 25:
        return False
    now, usual = change.frame[window].ravel().tolist(), change.exposure[window].ravel().tolist()
    level = median(usual)
    height, spill = usual[12] - level, usual[7] + usual[11] + usual[13] + usual[17] - 4 * level
    return bool(spill < SPILL * height and height > (now[12] - median(now)) / 2)


def _surroundings(change: Change, box: Box, contrast: float, sure: np.ndarray, strongest: float) -> tuple[float, float]:
    """Rivalry and clutter. Other targets are neither, so a swarm may hover."""
    wide = around(box, SURROUNDINGS)
    others = (~sure[wide]).view(np.uint8)
    others[around((box[0] - wide[1].start, box[1] - wide[0].start, *box[2:]), CLEARANCE)] = 0
    if not (pixels := cv2.countNonZero(others)):
        return 0, 0
    detail, noise = (cv2.norm(each[wide], cv2.NORM_L1, others) / pixels for each in (change.spots, change.residual))
    rival = max(cv2.norm(change.spots[wide], cv2.NORM_INF, others) - NOISE_PEAK * 1.25 * noise, 0)
    return (rival * min(strongest, contrast)) ** 0.5 / contrast, detail / contrast


def _novelty(change: Change, box: Box) -> float:
    """0 where a dark thing has left, and no spot has come."""
    new, whole = _highest(change.residual, box), _highest(change.spots, box)
    return new / whole if whole > new / 5 > 0 else 0.0


def _centre(spots: np.ndarray, box: Box) -> tuple[float, float]:
    """Steadier than the centroid of a mask, whose edge flickers."""
    rows, columns = around(box, 1)
    window = spots[rows, columns]
    moments = cv2.moments(np.maximum(window - _highest(spots, box) / 3, 0))
    if not moments["m00"]:
        return box[0] + (box[2] - 1) / 2, box[1] + (box[3] - 1) / 2
    return columns.start + moments["m10"] / moments["m00"], rows.start + moments["m01"] / moments["m00"]


def _peaks(sigmas: np.ndarray, taken: np.ndarray, most: int) -> list[list[int]]:
    """The row and column of the highest local maxima."""
    peaks = (sigmas > LEAST_SIGMAS) & (sigmas == cv2.dilate(sigmas, np.ones((5, 5), np.uint8))) & ~taken
    rows, columns = np.divmod(np.flatnonzero(peaks), sigmas.shape[1])
    inside = (np.minimum(rows, columns) >= EDGE) & (rows < len(sigmas) - EDGE) & (columns < sigmas.shape[1] - EDGE)
    places = np.stack([rows, columns], 1)[inside]
    return places[np.argsort(-sigmas[tuple(places.T)], kind="stable")[:most]].tolist()
