"""A sequence at one scale: its candidates, followed and scored."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from istd.imaging.detections import Detection, around
from istd.video.background import Background, Change
from istd.video.camera import Step
from istd.video.candidates import GAP, Candidate, find_candidates, logit
from istd.video.history import Evidence, History
from istd.video.tracks import Track, Tracker

# The verdict's scores do not depend on a threshold within so many logits of 0.5. One beyond tells of a model whose own
# scores run high or low, and the verdict's are shifted with it.
USUAL_THRESHOLDS = 2.0

type Scorer = Callable[[Evidence], np.ndarray]


class Judged(NamedTuple):
    candidate: Candidate
    track: Track
    score: float
    """A logit."""
    has_moved: bool = False
    is_on_sensor: bool = False


def precedence(spot: Judged) -> tuple[bool, float]:
    """Among the spots of one target. One that has been reported goes first, so that the target keeps its number."""
    return spot.track.number is not None, spot.score


class Scale:
    """Call it with each frame of a sequence."""

    def __init__(self, threshold: float, radius: float, verdict: Scorer) -> None:
        self.threshold, self.tracker, self._verdict = threshold, Tracker(radius), verdict
        self._background, self._history = Background(), History()

    def __call__(
        self, frame: np.ndarray, single: Detection, blind: np.ndarray | None, step: Step, elapsed: int
    ) -> tuple[Change, list[Judged]]:
        """The first that are judged are the targets of `single`, in their order."""
        if step.state == "lost":
            self._background, self._history = Background(), History()
        change = self._background(frame, step.transform)
        candidates = find_candidates(single, self.threshold, change, blind)
        tracks = self.tracker([candidate.sighting for candidate in candidates], step.transform, elapsed)
        if step.state == "lost":
            return change, [Judged(c, track, c.appearance) for c, track in zip(candidates, tracks, strict=True)]
        self._history.carry(self.tracker.tracks, step)
        return change, self._judge(candidates, tracks, step, change) if candidates else []

    def _judge(self, candidates: list[Candidate], tracks: list[Track], step: Step, change: Change) -> list[Judged]:
        threshold = logit(self.threshold)
        offset = threshold - min(max(threshold, -USUAL_THRESHOLDS), USUAL_THRESHOLDS)
        evidence = self._history.add(candidates, tracks, step, change.frame.size, offset)
        # What only motion finds is not raised, so that a high threshold cuts it too.
        offsets = [offset if candidate.appearance > threshold else min(offset, 0) for candidate in candidates]
        scores = (self._verdict(evidence) + offsets).tolist()
        judged = list(map(Judged, candidates, tracks, scores, evidence.has_moved, evidence.is_on_sensor, strict=True))
        for one in judged:
            if one.score > threshold and one.has_moved:
                self._background.keep_out(change, around(one.candidate.box, GAP))
        return judged
