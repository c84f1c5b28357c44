"""The past of every track, summed up in the features that its verdict is made from.

The shipped verdict was fitted to these very numbers. After any change, run `python -m istd.training.track_verdict`.
"""

from typing import NamedTuple

import numpy as np

from istd.video.camera import STILL, Step, move
from istd.video.candidates import Candidate
from istd.video.tracks import ESTABLISHED, TIGHT, Track

RATES = np.array([[1], [0.25], [0.04]])  # of the latest sighting in each running mean
MEASURES = 13  # of one sighting
APPEARANCE, SIGMAS, NOVELTY, CONTRAST, RIVALRY = range(5)  # the first of them
LATEST, RECENT, USUAL = range(3)  # the running means
LOGITS = (-6.0, 4.0)  # beyond these, one model's scores say no more than another's
LONG = 48  # sightings or pixels. More changes nothing, so a track of an hour is judged like one of a minute

# A track stirs if it is new to the scene, and has moved once it also travels.
STIRRING, NEW = np.log1p(4.5), 0.3  # its sigmas, and its novelty
TRAVEL, DRIFT, FAR = 0.6, 0.1, 4.0  # pixels: at least, for each frame, and enough however long it takes
SETTLED = 24  # sightings after which a pace is known
# One too slow to stir fades into the background, so it must outrun the drift of registration.
CREEP, SLOWEST, SLIP = 1.0, 0.005, 0.2  # pixels: at least, for each frame, and for each of the camera's

# No mount holds a target within a deviation of FIXED pixels on the sensor while the scene passes.
FIXED, PASSED, FIXED_SIGHTINGS = 0.2, 5.0, 5

NEARBY, USUAL_PIXELS = 32, 320 * 256

# Places in the scene, carried along with it: where a track, its course and its spikes began, and its last sighting.
FIRST, COURSE, SPIKES, LAST = range(4)
PAST = np.dtype(
    [
        ("sightings", int),
        ("unseen", int),
        ("means", float, (len(RATES), MEASURES)),
        ("anchors", float, (4, 2)),
        ("course", int),  # sightings in a row that kept to it
        ("path", float),
        ("pan", float),  # the camera's path meanwhile
        ("pace", float),
        ("has_moved", bool),
        ("spikes", int),  # sightings in a row that were one
        ("last", float, 2),  # this and the rest are on the sensor
        ("middle", float, 2),
        ("scatter", float),
    ]
)


class Evidence(NamedTuple):
    """A row for each of a frame's candidates."""

    candidates: list[Candidate]
    features: np.ndarray
    means: np.ndarray
    """(candidates, rates, measures): the first of the features."""
    has_moved: np.ndarray
    is_on_sensor: np.ndarray
    straightness: np.ndarray
    """The share of a course's path that has led away from its start."""


class History:
    """Call `carry` for each frame, and then `add` if it has candidates."""

    def __init__(self) -> None:
        self._rows: dict[Track, int] = {}
        self._pasts = np.zeros(0, PAST)

    def carry(self, tracks: list[Track], step: Step) -> None:
        """Keep these tracks alone, and follow the camera's move."""
        rows = [self._rows.get(track, len(self._pasts)) for track in tracks]
        self._pasts = pasts = np.append(self._pasts, np.zeros(1, PAST))[rows]
        self._rows = {track: row for row, track in enumerate(tracks)}
        if step.transform is not STILL:
            pasts["anchors"] = move(pasts["anchors"].reshape(-1, 2), step.transform).reshape(-1, 4, 2)
        pasts["unseen"] += 1

    def add(self, candidates: list[Candidate], tracks: list[Track], step: Step, pixels: int, offset: float) -> Evidence:
        """`pixels` is the frame's size. `offset` is taken off the network's logits."""
        rows = [self._rows[track] for track in tracks]
        past, places = self._pasts[rows], np.array([candidate.sighting[:2] for candidate in candidates])
        new = past["sightings"] == 0
        past["anchors"][new], past["last"][new] = places[new, None], places[new]
        past["sightings"] += 1

        seen = [
            (c.appearance, c.sigmas, c.novelty, c.contrast, c.rivalry, c.clutter, c.sighting.size, c.is_spike)
            for c in candidates
        ]
        appearance, sigmas, novelty, contrast, rivalry, clutter, size, is_spike = np.array(seen, float).T
        strayed = np.array([track.strayed for track in tracks]) / (size / 3).clip(1)
        pan = _length(past["anchors"][:, LAST] - past["last"])  # the camera's move
        latest = [
            (appearance - offset).clip(*LOGITS),
            _log(sigmas, 1, LONG),
            novelty.clip(0, 1.5),
            _log(contrast, 0.003, 1),
            _log(rivalry, 0.03, 4),
            _log(clutter, 0.01, 1),
            _log(size, 0, LONG),
            is_spike,
            _log(strayed, 0.1, LONG),
            _log(_length(np.array([track.velocity for track in tracks])), 0.03, 10),
            _log(pan, 0.03, 10),
            np.log(past["unseen"]),
            np.full(len(past), step.state == "registered"),
        ]
        rates = np.maximum(RATES, 1 / past["sightings"][:, None, None])
        past["means"] += rates * (np.stack(latest, 1)[:, None] - past["means"])

        course = _follow_course(past, places, strayed, pan, is_spike > 0)
        sensor, is_on_sensor = _follow_on_sensor(past, places, is_spike > 0)
        past["has_moved"] &= ~is_on_sensor
        past["anchors"][:, LAST], past["last"], past["unseen"] = places, places, 0
        self._pasts[rows] = past
        columns = [*course, *sensor, past["has_moved"], *_company(past, places, pixels)]
        features = np.column_stack([past["means"].reshape(len(past), -1), *columns]).astype(np.float32)
        return Evidence(candidates, features, past["means"], past["has_moved"], is_on_sensor, course[-1])


def _follow_course(
    past: np.ndarray, places: np.ndarray, strayed: np.ndarray, pan: np.ndarray, is_spike: np.ndarray
) -> list[np.ndarray]:
    """How long, how far, how fast and how straight each track has gone through the scene."""
    past["course"] = course = np.where(strayed < TIGHT, past["course"] + 1, 1)
    begins, anchors, means = course == 1, past["anchors"], past["means"]
    anchors[begins, COURSE] = places[begins]
    past["path"] = np.where(begins, 0, past["path"] + _length(places - anchors[:, LAST]))
    past["has_moved"] &= ~begins | (means[:, LATEST, NOVELTY] > NEW)  # or it has jumped to something that was there
    travel = _length(places - anchors[:, COURSE])
    stirs = (means[:, RECENT, SIGMAS] > STIRRING) & (means[:, RECENT, NOVELTY] > NEW) & ~is_spike
    past["has_moved"] |= stirs & (course >= ESTABLISHED) & (travel > (DRIFT * course).clip(TRAVEL, FAR))
    past["pan"] = np.where(begins, 0, past["pan"] + pan)
    past["has_moved"] |= (course >= SETTLED) & (travel > (SLOWEST * course).clip(CREEP) + SLIP * past["pan"])
    past["pace"] = np.maximum(past["pace"], travel / course.clip(SETTLED))
    return [
        _log(past["sightings"], 0, LONG),
        _log(course, 0, LONG),
        _log(travel, 0.2, LONG),
        _log(travel / course, 0.02, 10),
        _log(past["pace"], 0.02, 2),
        (travel / (past["path"] + 0.3)).clip(max=1),
    ]


def _follow_on_sensor(
    past: np.ndarray, places: np.ndarray, is_spike: np.ndarray
) -> tuple[list[np.ndarray], np.ndarray]:
    """How much each track wavers on the sensor and how far the scene has passed it, and whether that shows a flaw."""
    error, anchors, sightings = places - past["middle"], past["anchors"], past["sightings"]
    past["middle"] += error / sightings[:, None]
    past["scatter"] += (error * (places - past["middle"])).sum(1)
    waver, passed = np.sqrt(past["scatter"].clip(0) / sightings), _length(places - anchors[:, FIRST])
    past["spikes"] = spikes = is_spike * (past["spikes"] + 1)
    anchors[spikes <= 1, SPIKES] = places[spikes <= 1]
    is_stuck_pixel = (spikes >= ESTABLISHED) & (_length(places - anchors[:, SPIKES]) > PASSED)
    is_fixed = (waver < FIXED) & (passed > PASSED) & (sightings >= FIXED_SIGHTINGS)
    return [_log(waver, 0.05, 10), _log(passed, 0.2, LONG)], is_stuck_pixel | is_fixed


def _company(past: np.ndarray, places: np.ndarray, pixels: int) -> list[np.ndarray]:
    """How many other tracks show that the scene fools the network, or that it shimmers or has traffic."""
    latest, recent = past["means"][:, LATEST], past["means"][:, RECENT]
    is_new = recent[:, NOVELTY] > 0.5
    scenery = ~past["has_moved"] & ~is_new & (latest[:, APPEARANCE] > -3)
    stirring = is_new & (recent[:, SIGMAS] > STIRRING)
    traffic = past["has_moved"] & (recent[:, APPEARANCE] < -2)

    def anywhere(kind: np.ndarray) -> np.ndarray:
        return (kind.sum() - kind) / max(pixels / USUAL_PIXELS, 1)

    def within(kind: np.ndarray, distance: float) -> np.ndarray:
        return (_length(places[:, None] - places[kind]) < distance).sum(1) - kind

    counts = (anywhere(scenery), anywhere(stirring), within(stirring, NEARBY), anywhere(traffic), within(traffic, LONG))
    return [_log(count, 1, LONG) for count in counts]


def _length(vectors: np.ndarray) -> np.ndarray:
    return np.hypot(vectors[..., 0], vectors[..., 1])


def _log(values: np.ndarray, floor: float, most: float) -> np.ndarray:
    return np.log(values.clip(0, most) + floor)
