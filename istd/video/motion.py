"""Appearance joined with motion: each frame's detection, judged again in the light of earlier frames."""

import math
from collections.abc import Callable
from dataclasses import replace

import cv2
import numpy as np

from istd.imaging.detections import Detection, Target, around, decide
from istd.imaging.parts import WIDE, is_part
from istd.video import RADIUS
from istd.video.background import Background, Change
from istd.video.camera import Camera, Step
from istd.video.candidates import GAP, Candidate, find_candidates, logit
from istd.video.history import Evidence, History
from istd.video.tracks import Track, Tracker
from istd.video.verdict import shipped_verdict

FROZEN = 0.5 / 255  # a frame that differs by no more than this anywhere is the last one again
FLASH = 1.0  # logits under the threshold at which a first sighting is held
# The verdict's scores do not depend on a threshold within so many logits of 0.5. One beyond tells of a model whose own
# scores run high or low, and the verdict's are shifted with it.
USUAL_THRESHOLDS = 2.0


class Judge:
    """Call it with each frame of a sequence."""

    def __init__(
        self, threshold: float, radius: float = RADIUS, verdict: Callable[[Evidence], np.ndarray] | None = None
    ) -> None:
        self._threshold, self._verdict = threshold, verdict or shipped_verdict()
        self._camera, self._background, self._tracker = Camera(), Background(), Tracker(radius)
        self._history = History()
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
        if step.state == "lost":
            self._background, self._history = Background(), History()
        change = self._background(frame, step.transform)
        if blind is not None:
            blind = cv2.dilate(blind.view(np.uint8), np.ones((5, 5), np.uint8)).view(bool)  # a spot's width
        candidates = find_candidates(single, self._threshold, change, blind)
        tracks = self._tracker([candidate.sighting for candidate in candidates], step.transform, self._elapsed)
        if step.state == "lost":
            scores = [candidate.appearance for candidate in candidates]
        else:
            scores = self._judge(candidates, tracks, step, change)
        detection = self._report(single, change, list(zip(candidates, tracks, scores, strict=True)))
        self._last, self._elapsed = (frame, detection), 0
        return detection

    def _judge(self, candidates: list[Candidate], tracks: list[Track], step: Step, change: Change) -> list[float]:
        self._history.carry(self._tracker.tracks, step)
        if not candidates:
            return []
        threshold = logit(self._threshold)
        offset = threshold - min(max(threshold, -USUAL_THRESHOLDS), USUAL_THRESHOLDS)
        evidence = self._history.add(candidates, tracks, step, change.frame.size, offset)
        # What only motion finds is not raised, so that a high threshold cuts it too.
        offsets = [offset if candidate.appearance > threshold else min(offset, 0) for candidate in candidates]
        scores = (self._verdict(evidence) + offsets).tolist()
        for candidate, score, has_moved in zip(candidates, scores, evidence.has_moved, strict=True):
            if score > threshold and has_moved:
                self._background.keep_out(change, around(candidate.box, GAP))
        scores = without_parts(candidates, scores, threshold)
        # A newcomer may be a flash, unless a target is missing that it may be, too far from its course to be followed.
        found = {track.number for track, score in zip(tracks, scores, strict=True) if score > threshold}
        if self._last and any(target.track not in found for target in self._last[1].targets):
            return scores
        return [min(s, threshold - FLASH) if t.hits == 1 else s for t, s in zip(tracks, scores, strict=True)]

    def _report(self, single: Detection, change: Change, judged: list[tuple[Candidate, Track, float]]) -> Detection:
        """The targets, and a map of probabilities in which each candidate peaks at its new score."""
        mask, probabilities, targets = np.zeros_like(single.mask), single.probabilities.copy(), []
        for candidate, _, score in judged:
            if score < candidate.appearance:
                lowered = probabilities[around(candidate.box, GAP)]
                np.minimum(lowered, _probability(score), out=lowered)
        for index, (candidate, track, score) in enumerate(judged):
            if index < len(single.targets):
                target = single.targets[index]
                pixels = single.pixels(target)
            elif score > candidate.appearance:
                target, pixels = _outline(change, candidate)
            else:
                continue
            if score != candidate.appearance:
                target = replace(target, score=_probability(score))
            probabilities[pixels] = single.probabilities[pixels] if score == candidate.appearance else target.score
            if target.score > self._threshold:
                mask[pixels] = True
                targets.append(self._tracker.label(target, track))
        return Detection(mask, probabilities, targets)


def without_parts(candidates: list[Candidate], scores: list[float], threshold: float) -> list[float]:
    """Motion finds rotors and wing tips too."""
    wholes = [
        c.box for c, score in zip(candidates, scores, strict=True) if score > threshold and c.sighting.size >= WIDE
    ]
    return [
        min(score, threshold - FLASH) if any(is_part(*candidate.sighting[:3], box) for box in wholes) else score
        for candidate, score in zip(candidates, scores, strict=True)
    ]


def _probability(score: float) -> float:
    return float(np.float32(1 / (1 + math.exp(-max(score, -30)))))


def _outline(change: Change, candidate: Candidate) -> tuple[Target, tuple[np.ndarray, np.ndarray]]:
    """A target that the network did not outline is the blob above half its peak."""
    rows, columns = around(candidate.box, 1)
    spots = change.spots[rows, columns]
    found = decide(spots - spots.max() + 1, 1 - max(float(spots.max()) / 2, 1e-4))
    blob = max(found.targets, key=lambda target: target.score)
    down, across = found.pixels(blob)
    x, y = columns.start, rows.start
    return replace(blob, x=blob.x + x, y=blob.y + y, left=blob.left + x, top=blob.top + y), (down + y, across + x)
