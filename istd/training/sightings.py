"""What the verdict on tracks learns from: every sighting in a clip, and whether it is a target."""

from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from istd.core.console import progress
from istd.core.options import Layout, Split
from istd.data.datasets import open_datasets
from istd.data.flights import flight_clip
from istd.data.samples import read_samples
from istd.data.scenes import empty_scenes
from istd.data.selection import select
from istd.evaluation.truth import Truth
from istd.inference.detector import Detector
from istd.video.candidates import Candidate
from istd.video.history import Evidence
from istd.video.motion import Judge
from istd.video.verdict import Verdict, shipped_verdict

FLIGHTS, FLIGHT_WEIGHT = 200, 0.4
OTHER_DETECTOR, OTHER_EVERY = "shipped-0.1", 5  # its scores are far more extreme, as those of users' models often are


class Examples(NamedTuple):
    features: np.ndarray
    is_target: np.ndarray
    weight: float = 1.0


def examples_of(clip: Iterable[tuple[np.ndarray, Truth]], detector: Detector, verdict: Verdict) -> Examples:
    """The sightings of one clip. What `verdict` reports is kept out of the background, as it will be in use."""
    features: list[np.ndarray] = []
    labels: list[np.ndarray] = []

    def recording_verdict(evidence: Evidence) -> np.ndarray:
        is_target, is_known = _label(evidence.candidates, truth)
        kept = is_known & ~evidence.is_on_sensor
        features.append(evidence.features[kept])
        labels.append(is_target[kept])
        return verdict(evidence)

    judge = Judge(detector.threshold, verdict=recording_verdict)
    for (frame, truth), single in detector.map(clip, lambda pair: pair[0]):  # noqa: B007
        judge(detector.to_unit(frame), single, None)
    return Examples(np.concatenate(features), np.concatenate(labels)) if labels else Examples(*np.zeros((2, 0)))


def _label(candidates: list[Candidate], truth: Truth) -> tuple[np.ndarray, np.ndarray]:
    """Which are targets, and which are known. A loose box may hold several, of which the plainest is its target."""
    near = truth.near(np.array([candidate.sighting[:2] for candidate in candidates]))
    plainness = np.array([max(c.appearance + 3, 0) + (min(c.sigmas, 30) + c.sighting.size) / 10 for c in candidates])
    is_target = np.zeros(len(candidates), bool)
    for inside in near.T:
        if (free := np.flatnonzero(inside & ~is_target)).size:
            is_target[free[plainness[free].argmax()]] = True
    return is_target, is_target | ~near.any(1)


def record(folder: str, scenes: Sequence[str]) -> list[Examples]:
    detector, other, verdict = Detector.load(), Detector.load(OTHER_DETECTOR), shipped_verdict()
    samples = select(open_datasets([folder], Layout()), "train", Split())
    clips = [list(clip) for _, clip in groupby(samples, lambda sample: sample.clip)]
    recorded = [
        examples_of(((item.frame, Truth.of(item)) for item in read_samples(clip)), detector, verdict)
        for clip in progress(clips, "Labelled clips", len(clips))
    ]
    real = empty_scenes(scenes, Split())
    for seed in progress(range(FLIGHTS), "Simulated flights", FLIGHTS):
        flight = (
            (f, Truth(labels=tuple(labels))) for f, labels in flight_clip(np.random.default_rng((11, seed)), real)
        )
        examples = examples_of(flight, detector if (seed + 1) % OTHER_EVERY else other, verdict)
        recorded.append(examples._replace(weight=FLIGHT_WEIGHT))
    return recorded
