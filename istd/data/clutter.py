"""A simulated data set of what fools a detector: wisps of cloud, lamps, branches, burnt-in symbols and sensor defects.

The real data sets have few of these, and few swarms, points or large targets. They are drawn on real scenes too, or a
network would learn to pass over them only where the scene is simulated. `python -m istd.data.clutter` writes it.
"""

import argparse
import math
import string
from collections.abc import Sequence
from functools import partial

import cv2
import numpy as np
from numpy.random import Generator

from istd.core import storage
from istd.core.options import Split
from istd.data.scenes import empty_scenes
from istd.data.simulator import texture, write_dataset

TRAINING_FRAMES, VALIDATION_FRAMES = 7000, 300
SIDE = 256
SHAPE = (SIDE, SIDE)
ROWS, COLUMNS = np.mgrid[:SIDE, :SIDE].astype(np.float32)
LETTERS = list(string.digits * 3 + string.ascii_uppercase + "   ..::,-+/*'")


def cluttered_frame(rng: Generator, real: Sequence[np.ndarray] = ()) -> tuple[np.ndarray, np.ndarray]:
    """An 8-bit frame and its mask. About half of the frames hold no target, and half are drawn on a `real` scene."""
    scene, noise, blur = cluttered_scene(rng, real)
    mask = _add_targets(scene, noise, blur, rng) if rng.random() < 0.55 else np.zeros(SHAPE, bool)
    frame = _sensor(scene, noise, rng)
    if rng.random() < 0.35:
        burn_in(frame, mask, rng)
    if rng.random() < 0.3:
        compress(frame, int(rng.integers(60, 95)))
    if rng.random() < 0.3:
        add_defects(frame, mask, rng)
    return frame, mask


def cluttered_scene(rng: Generator, real: Sequence[np.ndarray]) -> tuple[np.ndarray, float, float]:
    """Intensities without a target, and the deviations of a sensor's noise and blur that suit them."""
    on_real = bool(real) and rng.random() < 0.5
    base = _window(real[int(rng.integers(len(real)))], rng) if on_real else np.zeros(SHAPE, np.float32)
    scene = base.copy() if on_real else _sky(rng)
    for chance, add in ((0.55, _ground), (0.35, _buildings), (0.3, _lamps), (0.25, _trees), (0.07, _sun)):
        if rng.random() < (chance * 0.5 * (add is not _ground) if on_real else chance):
            add(scene, rng)
    noise = log_uniform(rng, 0.002, 0.01 if on_real else 0.03)
    blur = rng.uniform(0.45, 1.1)
    return base + blurred(scene - base, blur), noise, blur


def _window(scene: np.ndarray, rng: Generator) -> np.ndarray:
    """Part of a real scene, dimmed so that what is drawn on it does not saturate."""
    zoom = max(log_uniform(rng, 0.7, 1.4) if rng.random() < 0.3 else 1, SIDE / min(scene.shape))
    scene = cv2.resize(scene, [math.ceil(zoom * side) for side in scene.shape[::-1]], interpolation=cv2.INTER_CUBIC)
    top, left = rng.integers(np.subtract(scene.shape, SIDE - 1))
    return scene[top : top + SIDE, left : left + SIDE] * np.float32(rng.uniform(0.5, 1) / 255)


def _sky(rng: Generator) -> np.ndarray:
    sky = rng.uniform(0.1, 0.4) + rng.uniform(-0.1, 0.25) * ROWS / SIDE
    sky += rng.uniform(-0.3, 0.3) * ((ROWS / SIDE - 0.5) ** 2 + (COLUMNS / SIDE - 0.5) ** 2)
    if rng.random() < 0.7:
        clouds = texture((SIDE, int(SIDE * rng.uniform(1, 3))), rng.uniform(0.45, 0.8), rng)[:, :SIDE]
        sky += log_uniform(rng, 0.05, 0.5) * np.tanh((rng.uniform(0.5, 2) * (clouds - rng.uniform(-0.5, 1.2))).clip(0))
    return sky.astype(np.float32)


def _ground(scene: np.ndarray, rng: Generator) -> None:
    """Land or sea, whose speckle has many bright points that are all alike."""
    horizon = SIDE * rng.uniform(-0.2, 0.85) + log_uniform(rng, 0.5, 20) * texture(SHAPE, rng.uniform(0.5, 0.9), rng)[0]
    size = rng.uniform(0.6, 2)
    grain = cv2.GaussianBlur(rng.standard_normal(SHAPE, np.float32), (0, 0), size * rng.uniform(1, 3), sigmaY=size)
    grain = np.maximum(grain / grain.std(), rng.uniform(-3, 1)) * (1 + 0.7 * np.tanh(texture(SHAPE, 0.6, rng)))
    land = (
        rng.uniform(0.2, 0.6)
        + log_uniform(rng, 0.02, 0.12) * texture(SHAPE, 0.8, rng)
        + log_uniform(rng, 0.01, 0.07) * grain
    )
    np.copyto(scene, land, where=horizon + rng.normal(0, 0.08) * COLUMNS < ROWS)


def _buildings(scene: np.ndarray, rng: Generator) -> None:
    for _ in range(rng.integers(2, 12)):
        (left, top), (width, height) = rng.integers((0, 60), SIDE - 8), rng.integers(12, 110, 2)
        wall = scene[top : top + 2 * height, left : left + width]
        wall[:] = rng.uniform(0.2, 0.7) + 0.3 * (wall - wall.mean())
        pitch, glow, lit = rng.integers(5, 14, 2), rng.uniform(-0.15, 0.4), rng.uniform(0.5, 1)
        window = rng.integers(2, pitch - 1)
        for y in range(2, len(wall), pitch[0]):
            for x in range(2, wall.shape[1], pitch[1]):
                wall[y : y + window[0], x : x + window[1]] += glow * rng.uniform(0.4, 1) * (rng.random() < lit)
        wall[: rng.integers(3)] += rng.uniform(0, 0.3)  # the roof's edge


def _lamps(scene: np.ndarray, rng: Generator) -> None:
    """A bright point on a pole or a wire is no target."""
    for _ in range(rng.integers(1, 7)):
        x, y = rng.integers(SIDE, size=2).tolist()
        level = float(scene[y, x] + rng.choice((-0.5, 1, 1, 1)) * rng.uniform(0.12, 0.35))
        foot = (x + int(rng.normal(0, 10)), SIDE) if rng.random() < 0.75 else (int(rng.choice((0, SIDE))), y + 30)
        cv2.line(scene, (x, y), foot, level, int(rng.integers(1, 4)))
        head = (x + int(rng.integers(-12, 13) * (rng.random() < 0.5)), y - int(rng.integers(4)))
        cv2.line(scene, (x, y), head, level, int(rng.integers(1, 3)))
        axes = (int(rng.integers(1, 6)), int(rng.integers(1, 3)))
        cv2.ellipse(scene, head, axes, 0, 0, 360, max(level, float(scene[y, x])) + rng.uniform(0, 0.45), -1)


def _trees(scene: np.ndarray, rng: Generator) -> None:
    level, leaf = rng.uniform(0.35, 0.8), int(rng.integers(3))
    twigs = [
        (np.array([rng.uniform(0, SIDE), SIDE]), -np.pi / 2, rng.uniform(25, 70)) for _ in range(rng.integers(1, 4))
    ]
    while twigs:
        start, angle, length = twigs.pop()
        end = start + length * np.array([np.cos(angle), np.sin(angle)])
        tip = end.astype(int).tolist()
        cv2.line(scene, start.astype(int).tolist(), tip, level + rng.normal(0, 0.03), 1 + int(length / 18))
        if length > 9:
            twigs += [
                (end, angle + rng.normal(0, 0.55), length * rng.uniform(0.5, 0.8)) for _ in range(rng.integers(2, 4))
            ]
        elif leaf:
            cv2.circle(scene, tip, int(rng.integers(1, leaf + 1)), level + rng.normal(0, 0.08), -1)


def _sun(scene: np.ndarray, rng: Generator) -> None:
    x, y = rng.permutation([rng.uniform(0, SIDE), rng.choice((0, SIDE)) + rng.normal(0, 8)])
    scene += 0.6 * (1 - np.tanh((np.hypot(COLUMNS - x, ROWS - y) - rng.uniform(14, 60)) / rng.uniform(1, 8)))


def _add_targets(scene: np.ndarray, noise: float, blur: float, rng: Generator) -> np.ndarray:
    """Each stands clear of the clutter around it, so that no label is a guess."""
    mask = np.zeros(SHAPE, bool)
    places = rng.uniform(5, SIDE - 5, (rng.integers(1, 3), 2))
    size, peak = log_uniform(rng, 0.6, 2.4), log_uniform(rng, 0.08, 0.6)
    if swarm := rng.random() < 0.03:
        grid = np.argwhere(np.ones(rng.integers(2, 7, 2)))
        pitch = rng.uniform(5 + 3 * size, 22)
        places = (rng.uniform(10, 110, 2) + pitch * (grid + rng.normal(0, rng.uniform(0, 0.12), grid.shape))).clip(
            0, 250
        )
    points = not swarm and rng.random() < 0.25  # as sharp as optics allow, so only other sharp things hide them
    detail = scene - blurred(scene, 1.5 if points else 5)
    for x, y in places:
        reach = 12
        if points:
            spot = _point(x, y, rng)
        elif swarm or rng.random() < 0.65:
            spot = np.exp(-((COLUMNS - x) ** 2 / rng.uniform(1, 2) + (ROWS - y) ** 2).clip(0, 400) / (2 * size**2))
        else:
            reach += int(span := log_uniform(rng, 4, 48))
            spot = blurred(aircraft(x, y, span, rng), blur)
            spot /= spot.max()
        around = detail[max(int(y) - reach, 0) : int(y) + reach, max(int(x) - reach, 0) : int(x) + reach]
        height = max(peak * rng.uniform(0.8, 1.2), 7 * noise, (6 if swarm else 3.5) * around.max())
        if height + scene[int(y), int(x)] < 1.1:
            scene += height * spot
            mask |= spot > 0.35
    return mask


def _point(x: float, y: float, rng: Generator) -> np.ndarray:
    """Unlike a faulty pixel, it spills into its neighbours."""
    distance = ((COLUMNS - x) ** 2 + (ROWS - y) ** 2).clip(0, 20)
    spot = np.exp(-distance / (2 * rng.uniform(0.35, 0.6) ** 2)) + rng.uniform(0.05, 0.2) * np.exp(-distance / 2)
    return spot / spot.max()


def aircraft(x: float, y: float, span: float, rng: Generator) -> np.ndarray:
    """A body with arms or wings, and sometimes a warm motor on each."""
    shape = np.zeros(SHAPE, np.float32)
    tilt, squash, motors = rng.normal(0, 0.3), rng.uniform(0.2, 0.7), rng.random() < 0.6
    centre, arms = (int(x), int(y)), rng.choice((2, 4, 4, 6))
    for angle in rng.uniform(0, np.pi) * (arms > 2) + np.arange(arms) * 2 * np.pi / arms:
        across, down = span * np.cos(angle), span * squash * np.sin(angle)
        tip = (int(x + across - tilt * down), int(y + down + tilt * across))
        cv2.line(shape, centre, tip, rng.uniform(0.55, 0.9), 1 + int(span / rng.uniform(5, 10)))
        if motors:
            cv2.circle(shape, tip, int(span / 8), 1, -1)
    body = (int(span * rng.uniform(0.25, 0.5)) + 1, int(span * rng.uniform(0.15, 0.3)) + 1)
    return cv2.ellipse(shape, centre, body, np.degrees(tilt), 0, 360, rng.uniform(0.7, 1), -1)


def _sensor(scene: np.ndarray, noise: float, rng: Generator) -> np.ndarray:
    grain = blurred(rng.standard_normal(SHAPE, np.float32), rng.choice((0.1, 0.1, 0.6, 1.0)))
    scene = scene + noise * (
        grain / grain.std() * rng.uniform(0.3, 1) + (rng.random() < 0.3) * rng.normal(0, 0.6, SIDE)
    )
    scene += (rng.random() < 0.3) * rng.uniform(0.3, 1.2) * (scene - blurred(scene, 1.5))  # a camera's sharpening
    gain = log_uniform(rng, 0.12, 0.5) if rng.random() < 0.15 else 1
    return digitised(scene, gain)


def digitised(scene: np.ndarray, gain: float) -> np.ndarray:
    return np.rint(255 * (0.4 + gain * (scene - 0.4)).clip(0, 1)).astype(np.uint8)


def compress(frame: np.ndarray, quality: int) -> None:
    """Give it the artefacts of JPEG."""
    frame[:] = cv2.imdecode(cv2.imencode(".jpg", frame, [cv2.IMWRITE_JPEG_QUALITY, quality])[1], cv2.IMREAD_GRAYSCALE)


def burn_in(frame: np.ndarray, mask: np.ndarray, rng: Generator) -> None:
    ink = np.zeros(SHAPE, np.uint8)
    thickness, smooth = int(rng.integers(1, 3)), int(rng.choice((cv2.LINE_8, cv2.LINE_AA)))
    for _ in range(rng.integers(1, 6)):
        text, corner = "".join(rng.choice(LETTERS, rng.integers(2, 14))), rng.integers((-10, 8), SIDE - 4)
        cv2.putText(ink, text, corner.tolist(), int(rng.integers(5)), rng.uniform(0.3, 0.7), 255, thickness, smooth)
    centre, gap, arm = rng.integers(60, SIDE - 60, 2), rng.integers(0, 16), rng.integers(6, 30)
    for way in np.array([(1, 0), (0, 1), (-1, 0), (0, -1)]) if rng.random() < 0.6 else ():
        cv2.line(ink, centre + gap * way, centre + (gap + arm) * way, 255, thickness, smooth)
        corner = centre + (way + way[::-1] * (-1, 1)) * (gap + arm + 12)
        for side in (way, way[::-1] * (-1, 1)) if arm % 2 else ():
            cv2.line(ink, corner, corner - side * (4 + arm // 3), 255, thickness, smooth)
    ink[_near(mask)] = 0
    if rng.random() < 0.4:
        frame[cv2.dilate(ink, np.ones((3, 3), np.uint8)) > 127] //= 4
    frame[:] = frame + ink / 255 * (min(int(frame.max()) + rng.integers(100), 255) - frame.astype(float))


def add_defects(frame: np.ndarray, mask: np.ndarray, rng: Generator) -> None:
    faulty = frame.copy()
    for y, x in rng.integers(SIDE, size=(rng.integers(20), 2)):
        faulty[y : y + 1 + (rng.random() < 0.15), x : x + 1 + (rng.random() < 0.15)] = rng.choice((0, 255, 255))
    for y, x in rng.integers(SIDE, size=(rng.integers(8), 2)):  # pixels that are only too warm
        faulty[y, x] = min(int(faulty[y, x]) + log_uniform(rng, 15, 120), 255)
    if rng.random() < 0.25:
        faulty[:, rng.integers(SIDE)] = rng.choice((0, 255))
    if rng.random() < 0.25:
        faulty[np.hypot(ROWS - SIDE / 2, COLUMNS - SIDE / 2) > rng.uniform(125, 170)] = 0
    if rng.random() < 0.4:  # rows of telemetry
        rows = np.s_[: rng.integers(1, 5)] if rng.random() < 0.5 else np.s_[-rng.integers(1, 5) :]
        words = rng.integers(128, 256, faulty[rows].shape)
        faulty[rows] = words * (blurred(rng.random(words.shape), rng.uniform(0.1, 2)) > rng.uniform(0.4, 0.7))
    np.copyto(frame, faulty, where=~_near(mask))


def _near(mask: np.ndarray) -> np.ndarray:
    return cv2.dilate(mask.view(np.uint8), np.ones((15, 15), np.uint8)) > 0


def blurred(image: np.ndarray, sigma: float) -> np.ndarray:
    return cv2.GaussianBlur(image, (0, 0), sigma)


def log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Write the simulated data set of clutter.")
    parser.add_argument("folder", type=storage.locate, help="A new or empty folder.")
    parser.add_argument("--scenes", nargs="*", default=[], help="Data sets whose training frames to draw on.")
    arguments = parser.parse_args()
    root = arguments.folder
    if root.exists() and any(root.iterdir()):
        parser.error(f"{root}: holds other files; name a new or empty folder")
    simulate = partial(cluttered_frame, real=empty_scenes(arguments.scenes, Split()))
    write_dataset(root, simulate, (7,), train=TRAINING_FRAMES, val=VALIDATION_FRAMES)
