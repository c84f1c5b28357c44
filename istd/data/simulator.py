"""Three unlike simulated sensors, for the demo and the tests."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import islice

import cv2
import numpy as np
from upath import UPath

from istd.core import storage
from istd.media.images import encode

type Simulate = Callable[[np.random.Generator], tuple[np.ndarray, np.ndarray]]


@dataclass(frozen=True)
class Sensor:
    shape: tuple[int, int]
    cloud: float
    clutter: float
    noise: float
    stripes: float
    gamma: float
    counts: tuple[int, int] = (0, 255)
    """The raw values of intensities 0 and 1."""


SENSORS = {
    "sim-cloud": Sensor((256, 256), cloud=0.3, clutter=0.0, noise=0.006, stripes=0.0, gamma=1.6),
    "sim-ground": Sensor((240, 320), cloud=0.08, clutter=0.25, noise=0.01, stripes=0.002, gamma=0.7),
    "sim-raw16": Sensor((192, 256), cloud=0.15, clutter=0.1, noise=0.018, stripes=0.02, gamma=1, counts=(7600, 8400)),
}


def simulate_frame(sensor: Sensor, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """A raw frame with up to three targets, and its mask."""
    height, width = sensor.shape
    rows, columns = np.mgrid[:height, :width].astype(np.float32)
    scene = rng.uniform(0.15, 0.3) + rng.uniform(-0.05, 0.15) * rows / height
    scene += sensor.cloud * np.tanh(texture(sensor.shape, 0.55, rng).clip(0))
    horizon = height * rng.uniform(0.35, 0.7) + 8 * texture(sensor.shape, 0.5, rng)[0]
    ground = 0.5 + 0.25 * texture(sensor.shape, 0.8, rng)
    for _ in range(8):  # buildings, whose corners tempt a detector
        top, left = rng.integers(height), rng.integers(width)
        ground[top : top + rng.integers(10, 40), left : left + rng.integers(10, 40)] += rng.uniform(-0.3, 0.5)
    scene += sensor.clutter * cv2.GaussianBlur(ground * (rows > horizon), (0, 0), 0.8)

    mask = np.zeros(sensor.shape, bool)
    for _ in range(rng.choice(4, p=(0.1, 0.5, 0.25, 0.15))):
        down, across = rows - rng.uniform(4, height - 4), columns - rng.uniform(4, width - 4)
        angle, size = rng.uniform(0, np.pi), rng.uniform(0.9, 2.2)
        along = (across * np.cos(angle) + down * np.sin(angle)) / (size * rng.uniform(1, 1.8))
        beside = (down * np.cos(angle) - across * np.sin(angle)) / size
        spot = np.exp(-np.minimum(along**2 + beside**2, 100) / 2)
        scene += rng.uniform(0.15, 0.45) * spot
        mask |= spot > 0.35

    scene += rng.normal(0, sensor.noise, sensor.shape) + rng.normal(0, sensor.stripes, width)
    low, high = sensor.counts
    raw = np.rint(low + (high - low) * scene.clip(0, 1) ** (1 / sensor.gamma))
    return raw.astype(np.uint8 if high < 256 else np.uint16), mask


def simulate_datasets(folder: UPath, train: int, test: int, seed: int = 0) -> list[UPath]:
    """Write one data set for each sensor."""
    for number, (dataset, sensor) in enumerate(SENSORS.items()):
        write_dataset(folder / dataset, partial(simulate_frame, sensor), (seed, number), train=train, test=test)
    return [folder / dataset for dataset in SENSORS]


def write_dataset(root: UPath, simulate: Simulate, seed: tuple[int, ...], **splits: int) -> None:
    """In BasicIRSTD's layout, with this many frames in each split."""
    names = [f"{index:06d}" for index in range(sum(splits.values()))]
    for index, name in enumerate(names):
        for kind, pixels in zip(("images", "masks"), simulate(np.random.default_rng((*seed, index))), strict=True):
            storage.write(root / kind / f"{name}.png", encode(pixels), durable=False)
    unlisted = iter(names)
    for split, count in splits.items():
        storage.write(root / "img_idx" / f"{split}_{root.name}.txt", "\n".join(islice(unlisted, count)).encode())


def texture(shape: tuple[int, int], roughness: float, rng: np.random.Generator) -> np.ndarray:
    """Fractal noise of unit variance."""
    octaves = (rng.standard_normal((2**octave + 1,) * 2).astype(np.float32) for octave in range(2, 7))
    layers = [
        roughness**index * cv2.resize(grid, shape[::-1], interpolation=cv2.INTER_CUBIC)
        for index, grid in enumerate(octaves)
    ]
    total = np.sum(layers, axis=0)
    return total / total.std()
