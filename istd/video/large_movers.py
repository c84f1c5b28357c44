"""A large target moves as a few spots that each count against the others. In a shrunken frame it is one spot."""

import math

import cv2
import numpy as np

from istd.imaging.detections import Detection, decide
from istd.video.camera import STILL, Step, rescaled
from istd.video.candidates import logit
from istd.video.scale import Judged, Scale, precedence
from istd.video.verdict import shipped_verdict

SHRINK, SMALLEST_SIDE = 4, 64
LEAST_CONTRAST = 0.1  # of the frame's range. Waves and wisps of cloud are fainter
WITHIN, APART = 10, 24  # pixels from a mover's middle: to its own spots, and to the rim of another target


class LargeMovers:
    """Call it with each frame of a sequence."""

    def __init__(self, threshold: float, radius: float) -> None:
        self._scale = Scale(threshold, radius, shipped_verdict())

    def __call__(
        self, frame: np.ndarray, single: Detection, step: Step, elapsed: int, judged: list[Judged]
    ) -> list[Judged]:
        """`judged`, where one spot of each large mover that is not found yet takes that mover's score."""
        if min(frame.shape) < SMALLEST_SIDE:
            return judged
        threshold, judged = logit(self._scale.threshold), judged.copy()
        for mover in self._judge_shrunken(frame, single, step, elapsed):
            if mover.score <= threshold or not mover.has_moved or mover.candidate.contrast < LEAST_CONTRAST:
                continue
            middle = [SHRINK * (at + 0.5) - 0.5 for at in mover.candidate.sighting[:2]]
            gaps = [math.dist(middle, one.candidate.sighting[:2]) - one.candidate.sighting.size / 2 for one in judged]
            is_found = any(one.score > threshold and gap < APART for one, gap in zip(judged, gaps, strict=True))
            own = [index for index, gap in enumerate(gaps) if gap < WITHIN]
            if own and not is_found and not any(judged[index].is_on_sensor for index in own):
                best = max(own, key=lambda index: precedence(judged[index]))
                judged[best] = judged[best]._replace(score=mover.score)
        return judged

    def _judge_shrunken(self, frame: np.ndarray, single: Detection, step: Step, elapsed: int) -> list[Judged]:
        height, width = (side // SHRINK for side in frame.shape)
        small = cv2.resize(frame[: SHRINK * height, : SHRINK * width], (width, height), interpolation=cv2.INTER_AREA)
        peaks = cv2.dilate(single.probabilities, np.ones((SHRINK, SHRINK), np.uint8), anchor=(0, 0))
        found = decide(peaks[::SHRINK, ::SHRINK][:height, :width].copy(), self._scale.threshold)
        if step.transform is not STILL:
            step = step._replace(transform=rescaled(step.transform, 1 / SHRINK))
        return self._scale(small, found, None, step, elapsed)[1]
