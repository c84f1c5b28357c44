"""Detections against labels, a frame at a time."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import asdict, replace
from statistics import fmean
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.optimize import linear_sum_assignment

from istd.evaluation.metrics import Counts, Scores, average_precision, count_verdicts
from istd.evaluation.truth import Truth
from istd.imaging.blobs import Blobs, find_blobs
from istd.imaging.detections import Detection

LOGGED = ("iou", "niou", "pd", "fa", "f1", "ap")
RUNNER_UP_LEVELS = (0.5, 0.05)  # at the lower level alone, a likely target would merge with the haze around it
MOST_RUNNERS_UP = 100  # at each level in a frame; an untrained network gives thousands


class Scored(NamedTuple):
    dataset: str
    name: str
    frame: np.ndarray
    labels: np.ndarray | Truth
    detection: Detection
    clip: str | None = None
    trained_on: bool = False


class FrameResult(NamedTuple):
    name: str
    clip: str | None
    counts: Counts
    hit_ranks: Sequence[float] = ()
    false_ranks: Sequence[float] = ()
    """A rank is a blob's score, plus 1 if it was reported."""
    pairs: Sequence[tuple[str, int]] = ()
    """The ids of each target and each track that lies on it."""


class Evaluator:
    """Keeps each frame's result by data set, so that ranks can merge theirs and clips can be resampled."""

    def __init__(self) -> None:
        self.frames: dict[str, list[FrameResult]] = {}

    def add(
        self,
        labels: np.ndarray | Truth,
        detection: Detection,
        dataset: str = "",
        name: str = "",
        clip: str | None = None,
    ) -> None:
        truth, blobs = Truth.of(labels), blobs_of(detection)
        verdicts = truth.judge(blobs)
        hit_ranks, false_ranks = (1 + blobs.peaks[verdicts.hits]).tolist(), (1 + blobs.peaks[verdicts.false]).tolist()
        found = verdicts.found
        for others in _runners_up(detection):
            later = truth.judge(others, found)
            hit_ranks += others.peaks[later.hits].tolist()
            false_ranks += others.peaks[later.false].tolist()
            found = np.concatenate([found, later.found])

        tracks = [target.track for target in detection.targets]
        counts = replace(
            count_verdicts(detection.mask, blobs, truth, verdicts),
            targets_with_id=sum(track is not None for track in truth.tracks),
            blobs_with_id=sum(track is not None for track in tracks),
        )
        near = np.argwhere(truth.near(blobs.centres)) if counts.targets_with_id else ()
        counted = {*verdicts.hits, *verdicts.false}
        ids = [(truth.tracks[column], tracks[row]) for row, column in near if row in counted]
        pairs = sorted({(target, track) for target, track in ids if target is not None and track is not None})
        self.frames.setdefault(dataset, []).append(FrameResult(name, clip, counts, hit_ranks, false_ranks, pairs))

    def extend(self, scored: Iterable[Scored]) -> Self:
        for item in scored:
            self.add(item.labels, item.detection, item.dataset, item.name, item.clip)
        return self

    def scores(self) -> dict[str, Scores]:
        return {dataset: Clips(frames).scores() for dataset, frames in self.frames.items()}

    @classmethod
    def merged(cls, parts: Iterable[Evaluator]) -> Self:
        whole = cls()
        for dataset, frames in sorted((pair for part in parts for pair in part.frames.items()), key=lambda p: p[0]):
            whole.frames.setdefault(dataset, []).extend(frames)
        return whole

    def to_json(self) -> dict[str, list[Any]]:
        return {name: [[*f[:2], asdict(f.counts), *f[3:]] for f in frames] for name, frames in self.frames.items()}

    @classmethod
    def from_json(cls, stored: dict[str, list[Any]]) -> Self:
        evaluator = cls()
        for dataset, rows in stored.items():
            evaluator.frames[dataset] = [FrameResult(row[0], row[1], Counts(**row[2]), *row[3:]) for row in rows]
        return evaluator


class Clips:
    """A data set's results by clip, ready to be scored with each clip counted any number of times.

    A frame that belongs to no clip is one by itself.
    """

    def __init__(self, frames: Sequence[FrameResult]) -> None:
        groups: dict[str | int, list[FrameResult]] = {}
        for index, frame in enumerate(frames):
            groups.setdefault(index if frame.clip is None else frame.clip, []).append(frame)
        counts = [sum((f.counts for f in group), Counts(identified=_identified(group))) for group in groups.values()]
        self._total = sum(counts, Counts())
        self._counts = np.array([list(vars(clip).values()) for clip in counts], float)
        rows = [
            (rank, hit, clip)
            for clip, group in enumerate(groups.values())
            for frame in group
            for hit, ranks in enumerate((frame.false_ranks, frame.hit_ranks))
            for rank in ranks
        ]
        rank, self._hit, clip = np.array(rows, float).reshape(-1, 3).T
        self._clip = clip.astype(int)
        self._level = np.unique(-rank, return_inverse=True)[1]  # equal scores are one step of the curve

    def __len__(self) -> int:
        return len(self._counts)

    def scores(self, weights: np.ndarray | None = None) -> Scores:
        total = self._total if weights is None else Counts(*(weights @ self._counts).tolist())
        each = 1 if weights is None else weights[self._clip]
        hits, false = (np.bincount(self._level, each * kind) for kind in (self._hit, 1 - self._hit))
        return total.scores() | {"ap": average_precision(hits, false, total.targets)}


def blobs_of(detection: Detection) -> Blobs:
    rows = [(t.x, t.y, *t.box, t.area, t.score) for t in detection.targets]
    table = np.array(rows, float).reshape(-1, 8)
    return Blobs(table[:, :2], table[:, 2:6].astype(int), table[:, 6].astype(int), table[:, 7])


def judge(item: Scored) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The x and y of the hits, of the misses and of the false alarms."""
    blobs, truth = blobs_of(item.detection), Truth.of(item.labels)
    hits, found, false = truth.judge(blobs)
    return blobs.centres[hits], np.delete(truth.centres, found, axis=0), blobs.centres[false]


def as_metrics(scores: dict[str, Scores], prefix: str) -> dict[str, float]:
    """`prefix/iou` is the mean over data sets, and `prefix/iou/NAME` one data set's."""
    metrics: dict[str, float] = {}
    for measure in LOGGED:
        known = {name: value for name, measures in scores.items() if (value := measures.get(measure)) is not None}
        if known:
            metrics[f"{prefix}/{measure}"] = fmean(known.values())
        metrics |= {f"{prefix}/{measure}/{name}": value for name, value in known.items()}
    return metrics


def _runners_up(detection: Detection) -> Iterable[Blobs]:
    """The blobs that were not reported, which a lower threshold would add."""
    taken = detection.mask
    for level in RUNNER_UP_LEVELS:
        blobs = find_blobs(np.where(taken, np.float32(np.inf), detection.probabilities), level)
        order = np.argsort(-blobs.peaks, kind="stable")
        new = order[np.isfinite(blobs.peaks[order])][:MOST_RUNNERS_UP]
        if len(new):
            yield Blobs(*(column[new] for column in blobs))
        taken = taken | (detection.probabilities > level)


def _identified(clip: Sequence[FrameResult]) -> int:
    """IDF1's true positives: the frames that targets share with tracks, paired one to one so that these are most."""
    shared = Counter((target, track) for frame in clip for target, track in frame.pairs)
    if not shared:
        return 0
    rows, columns = (np.unique(ids, return_inverse=True)[1] for ids in zip(*shared, strict=True))
    table = np.zeros((rows.max() + 1, columns.max() + 1), int)
    table[rows, columns] = list(shared.values())
    return int(table[linear_sum_assignment(table, maximize=True)].sum())
