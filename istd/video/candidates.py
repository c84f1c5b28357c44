"""What may be a target in one frame: the network's blobs, sure or faint, and spots that are new to the scene."""

from dataclasses import dataclass

import cv2
import numpy as np

from istd.imaging.detections import Box, Detection, around, decide
from istd.video.background import EDGE, Change
from istd.video.tracks import Sighting

FAINT_ODDS = 20  # a faint blob has at least the threshold's odds over this
LEAST_SIGMAS, CLEAR_SIGMAS = 3.5, 9.0
MOST, PER_PIXELS = 16, 256 * 256  # faint blobs, and new spots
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
        contrast = max(float(change.spots[around(box, 1)].max()), 1e-6)
        surroundings = _surroundings(change, box, contrast, sure, strongest)
        standing = (_novelty(change, box), *surroundings, _is_spike(change, box))
        share = contrast / max(brightest - darkest, contrast)
        candidates.append(Candidate(sighting, box, logit(probability), share, sigmas, *standing))
        taken[around(box, GAP)] = True

    faint = decide(single.probabilities, threshold / (threshold + (1 - threshold) * FAINT_ODDS)).targets
    faint = sorted((target for target in faint if target.score <= threshold), key=lambda target: -target.score)
    for index, target in enumerate(single.targets + faint[:most]):
        if index < len(single.targets) or not taken[around(target.box, 0)].any():
            add(target.box, target.score, float(change.sigmas[around(target.box, 1)].max()))

    peaks = _peaks(change.sigmas, taken if blind is None else taken | blind, most)
    # Lossy video flickers in specks, far more often than normal noise would.
    inflation = max(float(change.sigmas[tuple(peaks[-1])]) / LEAST_SIGMAS, 1) if len(peaks) == most else 1
    for row, column in peaks:
        box, sigmas = (column - 1, row - 1, 3, 3), float(change.sigmas[row, column]) / inflation
        # The filter rings: where a bright thing has left, the hole has a bright rim.
        is_rim = change.residual[around(box, GAP)].min() < -2 * change.residual[row, column]
        if sigmas > LEAST_SIGMAS and not (taken[row, column] or is_rim) and _novelty(change, box):
            add(box, float(single.probabilities[around(box, 0)].max()), sigmas)
    return candidates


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
    now, usual = (patch - np.sort(patch, axis=None)[12] for patch in (change.frame[window], change.exposure[window]))
    spill = usual[1, 2] + usual[3, 2] + usual[2, 1] + usual[2, 3]
    return bool(usual[2, 2] > now[2, 2] / 2 and spill < SPILL * usual[2, 2])


def _surroundings(change: Change, box: Box, contrast: float, sure: np.ndarray, strongest: float) -> tuple[float, float]:
    """Rivalry and clutter. Other targets are neither, so a swarm may hover."""
    wide = around(box, SURROUNDINGS)
    others = ~sure[wide]
    others[around((box[0] - wide[1].start, box[1] - wide[0].start, *box[2:]), CLEARANCE)] = False
    if not (detail := np.abs(change.spots[wide][others])).size:
        return 0, 0
    noise = 1.25 * float(np.abs(change.residual[wide][others]).mean())
    rival = max(float(detail.max()) - NOISE_PEAK * noise, 0)
    return (rival * min(strongest, contrast)) ** 0.5 / contrast, float(detail.mean()) / contrast


def _novelty(change: Change, box: Box) -> float:
    """0 where a dark thing has left, and no spot has come."""
    new, whole = float(change.residual[around(box, 1)].max()), float(change.spots[around(box, 1)].max())
    return new / whole if whole > new / 5 > 0 else 0.0


def _centre(spots: np.ndarray, box: Box) -> tuple[float, float]:
    """Steadier than the centroid of a mask, whose edge flickers."""
    rows, columns = around(box, 1)
    window = spots[rows, columns]
    moments = cv2.moments((window - window.max() / 3).clip(0))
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
