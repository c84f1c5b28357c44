"""Targets followed from frame to frame."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from istd.core.errors import InputError
from istd.imaging.detections import Target
from istd.video import RADIUS
from istd.video.camera import STILL, move

PATIENCE = 15  # frames that a track waits to be seen again
MEMORY = 6  # sightings that set its course
LEAP = 48.0  # pixels
ESTABLISHED = 3  # sightings
TIGHT = 2.5  # pixels that a faint sighting may stray from an established course
HANDICAP = 3.0  # pixels added to the distance of a doubtful track or sighting, so that the sure ones pair first


class Sighting(NamedTuple):
    x: float
    y: float
    size: float = 0.0
    """The longer side. A large target's centre wanders more."""
    faint: bool = False
    """It would be no target on its own, so it must keep closer to a course."""


@dataclass(eq=False)
class Track:
    position: np.ndarray
    """Where it is expected, in the pixels of the latest frame."""
    last: Sighting
    time: int
    """Of the last sighting."""
    seen: list[int]
    """The calls within the tracker's window that found it."""
    velocity: np.ndarray = field(default_factory=lambda: np.zeros(2))
    """Over the scene, in pixels a frame."""
    hits: int = 1
    strayed: float = 0.0
    """How far the last sighting was from where it was expected."""
    number: int | None = None
    """From 1, in the order in which tracks are first reported."""


class Tracker:
    """Gives each sighting its track. Call it once for each frame.

    A sighting may stray `radius` pixels from a track's course, and a track ends when `window` calls have not seen it.
    A `plain` tracker takes the course from the last two sightings, and pairs by distance alone.
    """

    def __init__(self, radius: float, window: int = PATIENCE, plain: bool = False) -> None:
        self._radius, self._window, self._plain = radius, window, plain
        self.tracks: list[Track] = []
        self._calls = self._time = self._numbered = 0

    def __call__(self, sightings: Sequence[Sighting], transform: np.ndarray = STILL, elapsed: int = 1) -> list[Track]:
        """`transform` is the camera's move, and `elapsed` the number of frames, since the last call."""
        self._calls += 1
        self._time += elapsed
        for track in self.tracks:
            track.seen = [call for call in track.seen if call > self._calls - self._window]
        # Most faint sightings are noise, which is not worth waiting for.
        self.tracks = [
            track
            for track in self.tracks
            if track.seen and (not track.last.faint or self._calls - track.seen[-1] <= track.hits)
        ]
        ahead = np.array([track.position + elapsed * track.velocity for track in self.tracks]).reshape(-1, 2)
        for track, position in zip(self.tracks, move(ahead, transform), strict=True):
            track.position = position
        pairs, shared = self._pair(sightings, transform is STILL) if sightings and self.tracks else ({}, set())
        for index, sighting in enumerate(sightings):
            if index in pairs:
                self._correct(pairs[index], sighting, steer=index not in shared)
            else:
                pairs[index] = Track(np.array(sighting[:2], float), sighting, self._time, [self._calls])
                self.tracks.append(pairs[index])
        return [pairs[index] for index in range(len(sightings))]

    def label(self, target: Target, track: Track) -> Target:
        if track.number is None:
            track.number = self._numbered = self._numbered + 1
        return replace(target, track=track.number)

    def follow(self, targets: Sequence[Target], elapsed: int = 1) -> list[Target]:
        """The targets of the next frame, with their tracks' numbers."""
        tracks = self([Sighting(t.x, t.y, max(t.width, t.height)) for t in targets], elapsed=elapsed)
        return list(map(self.label, targets, tracks, strict=True))

    def _pair(self, sightings: Sequence[Sighting], may_jerk: bool) -> tuple[dict[int, Track], set[int]]:
        """The track of each sighting that has one, nearest first; and the sightings that are two targets in one."""
        x, y, size, faint = np.array(sightings, float).T[:, :, None]
        states = [(*t.position, *t.last, t.hits, self._time - t.time, np.hypot(*t.velocity)) for t in self.tracks]
        to_x, to_y, last_x, last_y, _, was_faint, hits, gap, speed = np.array(states, float).T
        distances = np.hypot(x - to_x, y - to_y)
        tight = TIGHT + size / 2 + (0.2 + 0.2 * speed) * gap
        gates = np.where((faint + was_faint > 0) & (hits > 1), tight, self._radius + size / 2)
        costs = distances
        if not self._plain:
            fresh = np.array([track.seen[-1] == self._calls - 1 for track in self.tracks])
            # Without a velocity, or the camera's move, the next place is little more than a guess.
            unforeseen = (faint + was_faint == 0) & ((hits == 1) | may_jerk) & fresh
            gates = np.where(unforeseen, gates.clip(LEAP), gates)
            # What is stuck on the sensor ignores the camera's jerks.
            distances = np.where(np.hypot(x - last_x, y - last_y) < 0.3, distances.clip(max=1), distances)
            costs = distances + HANDICAP * (faint / 2 + was_faint / 2 + (hits < ESTABLISHED))
            costs += 0.2 * gap - np.log(hits.clip(max=50)) / 2  # a fresh or a long track goes first
        near = np.argwhere(distances <= gates)
        pairs: dict[int, Track] = {}
        free = np.ones(len(self.tracks), bool)
        for sighting, track in near[np.argsort(costs[tuple(near.T)], kind="stable")].tolist():
            if free[track] and sighting not in pairs:
                pairs[sighting], free[track] = self.tracks[track], False
        hidden = free & (hits >= ESTABLISHED) & (was_faint == 0) & (distances < TIGHT + size / 2)
        return pairs, set() if self._plain else set(np.flatnonzero(hidden.any(1)).tolist())

    def _correct(self, track: Track, sighting: Sighting, steer: bool) -> None:
        """An alpha-beta filter, with the gains of a least-squares line."""
        error = sighting[:2] - track.position
        track.hits += 1
        track.strayed = float(np.hypot(*error))
        if track.hits > ESTABLISHED and track.strayed > self._radius:
            track.position = track.position + error  # the camera jerked, which says nothing of the velocity
        elif steer or track.hits <= ESTABLISHED:
            n = min(track.hits, 2 if self._plain else MEMORY)
            track.position = track.position + 2 * (2 * n - 1) / (n * (n + 1)) * error
            track.velocity = track.velocity + 6 / (n * (n + 1)) * error / (self._time - track.time)
        track.last, track.time = sighting, self._time
        track.seen.append(self._calls)


class Confirmer:
    """Passes a target once it has been found in `hits` of the last `window` frames. Call it once for each frame."""

    def __init__(self, hits: int, window: int, radius: float = RADIUS) -> None:
        if not 1 <= hits <= window:
            raise InputError(f"confirm needs 1 ≤ M ≤ N, not {hits} of {window}")
        self._hits, self._tracker = hits, Tracker(radius, window, plain=True)

    def __call__(self, targets: Sequence[Target]) -> list[Target]:
        tracks = self._tracker([Sighting(target.x, target.y) for target in targets])
        return [target for target, track in zip(targets, tracks, strict=True) if len(track.seen) >= self._hits]
