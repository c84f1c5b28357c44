"""Simulated clips: targets that fly or hover over the scenes of `istd.data.clutter`, seen by a camera that may move.

They teach the verdict on a track what real labelled clips lack: faint movers over ground, and flaws of the sensor.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator
from scipy.ndimage import gaussian_filter1d

from istd.data.clutter import (
    COLUMNS,
    ROWS,
    SHAPE,
    SIDE,
    add_defects,
    aircraft,
    blurred,
    burn_in,
    cluttered_scene,
    compress,
    digitised,
    log_uniform,
)
from istd.data.labels.shapes import Label

FRAMES = 64
MIDDLE = SIDE // 2


class _Flight(NamedTuple):
    places: np.ndarray
    """x, y in the scene at each frame."""
    heights: np.ndarray
    shape: np.ndarray
    """Of a frame's size, with its peak of 1 in the middle."""
    size: float


def flight_clip(rng: Generator, real: Sequence[np.ndarray] = ()) -> Iterator[tuple[np.ndarray, list[Label]]]:
    """8-bit frames with their targets. Some are drawn on a `real` scene."""
    scene, noise, blur = cluttered_scene(rng, real)
    noise *= rng.uniform(0.3, 1)
    if rng.random() < 0.5:
        _add_specks(scene, noise, rng)
    flights = [flight for _ in range(rng.choice((0, 1, 2, 3, 4, 6))) if (flight := _flight(scene, noise, blur, rng))]
    shifts = _camera(flights, rng)
    courses = [flight.places - shifts for flight in flights]
    sensor = _sensor(noise, courses, rng)
    # A lens that bends, and air that shimmers, leave traces of the scene that no registration takes out.
    bend = 1 + rng.normal(0, 0.02) * ((COLUMNS - MIDDLE) ** 2 + (ROWS - MIDDLE) ** 2) / MIDDLE**2
    rays = np.dstack([(COLUMNS - MIDDLE) * bend, (ROWS - MIDDLE) * bend]) + MIDDLE
    shimmer = (rng.random() < 0.3) * rng.uniform(0, 0.25)
    for time, shift in enumerate(shifts):
        air = cv2.resize(rng.normal(0, shimmer, (12, 12, 2)), SHAPE, interpolation=cv2.INTER_CUBIC)
        view = (rays + shift + air).astype(np.float32)
        frame, labels = cv2.remap(scene, view, None, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT), []
        for flight, course in zip(flights, courses, strict=True):
            x, y = course[time].tolist()
            move = np.array([[1, 0, x - MIDDLE], [0, 1, y - MIDDLE]])
            frame += flight.heights[time] * cv2.warpAffine(flight.shape, move, SHAPE)
            if -1 < min(x, y) <= max(x, y) < SIDE:
                labels.append(Label(x, y, flight.size, flight.size))
        yield sensor(frame, time), labels


def _add_specks(scene: np.ndarray, noise: float, rng: Generator) -> None:
    """Warm stones and lamps among other clutter. In one frame they look like targets."""
    detail = cv2.dilate(scene - blurred(scene, 3), np.ones((25, 25), np.uint8))
    for x, y in rng.uniform(0, SIDE, (rng.integers(2, 20), 2)):
        if (clutter := detail[int(y), int(x)]) > 3 * noise:
            scene += min(rng.uniform(1, 3) * clutter, 0.5) * _spot(x, y, log_uniform(rng, 0.5, 1.5), rng)


def _spot(x: float, y: float, width: float, rng: Generator) -> np.ndarray:
    return np.exp(-((COLUMNS - x) ** 2 / rng.uniform(1, 2) + (ROWS - y) ** 2).clip(0, 30 * width**2) / width**2 / 2)


def _flight(scene: np.ndarray, noise: float, blur: float, rng: Generator) -> _Flight | None:
    """None if it could not be seen. One that hovers from the start stands clear, or its label would be a guess."""
    start, speed = rng.uniform(20, SIDE - 20, 2), log_uniform(rng, *((0.15, 4) if rng.random() < 0.85 else (4, 25)))
    heading = rng.uniform(0, 2 * np.pi) + np.cumsum(_wander(rng, 8)[:, 0]) * rng.uniform(0, 0.05)
    speeds = speed * np.exp(rng.uniform(0, 0.3) * _wander(rng, 8)[:, 0])
    hovers = rng.random() < 0.15
    if hovers or rng.random() < 0.2:
        speeds *= gaussian_filter1d(1.0 * (np.arange(FRAMES) < (0 if hovers else rng.integers(15, 45))), 3)
    places = start + np.cumsum(speeds[:, None] * np.stack([np.cos(heading), np.sin(heading)], 1), 0)
    places += start - places[rng.integers(FRAMES)]  # a fast one enters and leaves
    if rng.random() < 0.85:
        width = log_uniform(rng, 0.45, 1.8)
        shape = _spot(MIDDLE, MIDDLE, width, rng)
    else:
        width = log_uniform(rng, 4, 30)
        shape = blurred(aircraft(MIDDLE, MIDDLE, width, rng), blur)
    height = max(log_uniform(rng, 0.05, 0.5), rng.uniform(7, 12) * noise)
    if hovers or width > 3:
        window = tuple(slice(max(int(at - 14 - width), 0), int(at + 14 + width)) for at in start[::-1])
        height = max(height, 5 * (scene - blurred(scene, 5))[window].max())
    if height + scene[int(start[1]), int(start[0])] > 1.05:
        return None
    twinkle = np.exp(rng.uniform(0, 0.2) * _wander(rng, rng.uniform(0.3, 4))[:, 0])
    return _Flight(places, (height * twinkle).astype(np.float32), shape / shape.max(), 2 * width)


def _camera(flights: list[_Flight], rng: Generator) -> np.ndarray:
    """The scene's x, y at the top left pixel of each frame: fixed, panning, or following the first target."""
    kind, shake = rng.random(), log_uniform(rng, 0.05, 1.5) * _wander(rng, rng.uniform(1, 5))
    if kind < 0.35:
        return shake * (rng.random() < 0.4)
    if kind < 0.8 or not flights:
        return shake + np.arange(FRAMES)[:, None] * rng.normal(0, log_uniform(rng, 0.05, 2.5), 2)
    return flights[0].places - flights[0].places[0] + rng.uniform(0.4, 3) * _wander(rng, rng.uniform(2, 6))


def _sensor(noise: float, courses: list[np.ndarray], rng: Generator) -> Callable[[np.ndarray, int], np.ndarray]:
    """Makes a frame of intensities and their time. Its flaws stay in their places, which no target passes."""
    passed = np.zeros(SHAPE, bool)
    for course in courses:
        passed[tuple(course.round().astype(int).clip(0, SIDE - 1).T[::-1])] = True
    grain, sharpening = rng.choice((0.1, 0.1, 0.6, 1.0)), (rng.random() < 0.3) * rng.uniform(0.3, 1.2)
    pattern = noise * (rng.uniform(0, 0.6) * rng.standard_normal(SHAPE) + rng.uniform(0, 0.4) * rng.normal(0, 1, SIDE))
    gains = np.where(np.arange(FRAMES) < rng.integers(3 * FRAMES), 1, rng.uniform(0.6, 1.3))
    gains = gains * (log_uniform(rng, 0.3, 1) if rng.random() < 0.2 else 1)
    flaws = [(flaw, rng.integers(1 << 32)) for flaw in (burn_in, add_defects) if rng.random() < 0.25]
    quality = int(rng.integers(70, 98)) if rng.random() < 0.3 else None

    def expose(scene: np.ndarray, time: int) -> np.ndarray:
        fresh = blurred(rng.standard_normal(SHAPE, np.float32), grain)
        scene = scene + pattern + noise * fresh / fresh.std()
        scene += sharpening * (scene - blurred(scene, 1.5))
        frame = digitised(scene, gains[time])
        if quality:
            compress(frame, quality)
        for flaw, seed in flaws:
            flaw(frame, passed, np.random.default_rng(seed))
        return frame

    return expose


def _wander(rng: Generator, frames: float) -> np.ndarray:
    """Two values for each frame, of deviation 1, that change over about so many `frames`."""
    values = gaussian_filter1d(rng.standard_normal((FRAMES, 2)), frames, axis=0)
    return (values - values.mean(0)) / values.std(0)
