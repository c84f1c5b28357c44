"""Appearance joined with motion: each frame's detection, judged again in the light of earlier frames."""

import math
from dataclasses import replace

import cv2
import numpy as np

from istd.imaging.detections import Detection, Target, around
from istd.imaging.parts import WIDE, is_part
from istd.video import RADIUS
from istd.video.background import Change
from istd.video.camera import Camera
from istd.video.candidates import BRIGHT, GAP, Candidate, logit
from istd.video.large_movers import LargeMovers
from istd.video.scale import Judged, Scale, Scorer, precedence
from istd.video.tracks import Track
from istd.video.verdict import shipped_verdict

FROZEN = 0.5 / 255  # a frame that differs by no more than this anywhere is the last one again
FLASH = 1.0  # logits under the threshold at which a first sighting is held


class Judge:
    """Call it with each frame of a sequence."""

    def __init__(self, threshold: float, radius: float = RADIUS, verdict: Scorer | None = None) -> None:
        self._threshold, self._camera = threshold, Camera()
        self._scale = Scale(threshold, radius, verdict or shipped_verdict())
        self._large_movers = LargeMovers(threshold, radius)
        self._last: tuple[np.ndarray, Detection] | None = None
        self._elapsed = 0

    def __call__(self, frame: np.ndarray, single: Detection, blind: np.ndarray | None, elapsed: int = 1) -> Detection:
        """`frame` holds bright intensities in 0..1, and `single` is what the network finds in it alone.

        No target may lie where `blind` is set. `elapsed` is more than 1 after lost frames.
        """
        self._elapsed += elapsed
        if self._last and self._last[0].shape != frame.shape:
            self._camera = Camera()
        elif self._last and cv2.norm(frame, self._last[0], cv2.NORM_INF) <= FROZEN:
            return self._last[1]
        step = self._camera(frame)
        if blind is not None:
            blind = cv2.dilate(blind.view(np.uint8), np.ones((5, 5), np.uint8)).view(bool)  # a spot's width
        change, judged = self._scale(frame, single, blind, step, self._elapsed)
        judged = self._large_movers(frame, single, step, self._elapsed, judged)
        detection = self._report(single, change, judged if step.state == "lost" else self._hold_back(judged))
        self._last, self._elapsed = (frame, detection), 0
        return detection

    def _hold_back(self, judged: list[Judged]) -> list[Judged]:
        """Parts of large targets, such as the rotors and wing tips that motion finds too, and flashes."""
        threshold = logit(self._threshold)

        def held(one: Judged) -> Judged:
            return one._replace(score=min(one.score, threshold - FLASH))

        wholes = [c.box for c, _, score, *_ in judged if score > threshold and c.sighting.size >= WIDE]
        judged = [
            held(one) if any(is_part(*one.candidate.sighting[:3], box) for box in wholes) else one for one in judged
        ]
        spare = _on_other_movers(judged, threshold)
        judged = [held(one) if one.track in spare else one for one in judged]
        # A newcomer may be a flash, unless a target is missing that it may be, too far from its course to be followed.
        found = {one.track.number for one in judged if one.score > threshold}
        if self._last and any(target.track not in found for target in self._last[1].targets):
            return judged
        return [held(one) if one.track.hits == 1 else one for one in judged]

    def _report(self, single: Detection, change: Change, judged: list[Judged]) -> Detection:
        """The targets, and a map of probabilities in which each candidate peaks at its new score."""
        mask, probabilities, targets = np.zeros_like(single.mask), single.probabilities.copy(), []
        for candidate, _, score, *_ in judged:
            if score < candidate.appearance:
                lowered = probabilities[around(candidate.box, GAP)]
                np.minimum(lowered, _probability(score), out=lowered)
        for index, (candidate, track, score, *_) in enumerate(judged):
            target = single.targets[index] if index < len(single.targets) else None
            if not target and score <= candidate.appearance:
                continue
            pixels = single.pixels(target) if target else _outline(change, candidate)
            is_unchanged = target is not None and score == candidate.appearance
            probability = target.score if target and is_unchanged else _probability(score)
            probabilities[pixels] = single.probabilities[pixels] if is_unchanged else probability
            if probability > self._threshold:
                mask[pixels] = True
                target = replace(target, score=probability) if target else _target_of(*pixels, probability)
                targets.append(self._scale.tracker.label(target, track))
        return Detection(mask, probabilities, targets)


def _probability(score: float) -> float:
    return float(np.float32(1 / (1 + math.exp(-max(score, -30)))))


def _on_other_movers(judged: list[Judged], threshold: float) -> set[Track]:
    """A bright mover that the network misses has a spot at each end. These are the tracks of all but one."""
    found = [one for one in judged if one.score > threshold]
    kept = [one.candidate.sighting for one in found if one.candidate.appearance > threshold]
    spots = [one for one in found if one.candidate.appearance <= threshold and one.candidate.contrast > BRIGHT]
    spare = set()
    for candidate, track, *_ in sorted(spots, key=precedence, reverse=True):
        if any(math.dist(candidate.sighting[:2], other[:2]) < WIDE + other.size / 2 for other in kept):
            spare.add(track)
        else:
            kept.append(candidate.sighting)
    return spare


def _outline(change: Change, candidate: Candidate) -> tuple[np.ndarray, np.ndarray]:
    """The rows and columns of a target that the network did not outline: the blob above half its peak."""
    rows, columns = around(candidate.box, 1)
    spots = change.spots[rows, columns]
    _, peak, _, (x, y) = cv2.minMaxLoc(spots)
    _, blobs = cv2.connectedComponents((spots > peak - max(peak / 2, 1e-4)).view(np.uint8))
    down, across = np.nonzero(blobs == blobs[y, x])
    return down + rows.start, across + columns.start


def _target_of(rows: np.ndarray, columns: np.ndarray, score: float) -> Target:
    left, top, width, height = cv2.boundingRect(np.stack([columns, rows], 1).astype(np.int32))
    return Target(float(columns.mean()), float(rows.mean()), left, top, width, height, len(rows), score)
