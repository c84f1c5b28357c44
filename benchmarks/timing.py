"""What the benchmarks share: clocks, scratch data and the row that they print."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from statistics import median

import cv2
import numpy as np

from istd.data.simulator import SENSORS, simulate_frame
from istd.media.images import encode


def seconds(work: Callable[[], object], repeats: int = 5, warmups: int = 1) -> float:
    """The median time of a call."""
    times = []
    for _ in range(warmups + repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return median(times[warmups:])


def command(*arguments: object, module: str = "istd", checkout: Path | None = None) -> tuple[float, float, str]:
    """Seconds, peak GB and stdout of a whole command in a process of its own, run from `checkout` if given."""
    start = time.perf_counter()
    with tempfile.TemporaryFile("w+") as log:
        words = [sys.executable, "-m", module, *map(str, arguments)]
        child = subprocess.Popen(words, stdout=subprocess.PIPE, stderr=log, text=True, cwd=checkout)
        assert child.stdout
        output = child.stdout.read()
        _, status, usage = os.wait4(child.pid, 0)
        if status:
            log.seek(0)
            raise RuntimeError(log.read())
    return time.perf_counter() - start, usage.ru_maxrss / 1e6, output


def show(what: str, baseline: float, ours: float, unit: str) -> None:
    print(f"{what:<58}{baseline:>10.4g}{ours:>10.4g} {unit:<4}{baseline / ours:>7.2f}x", flush=True)


def frames(count: int, shape: tuple[int, int], seed: int = 0) -> list[tuple[np.ndarray, np.ndarray]]:
    """Simulated 8-bit frames with their masks."""
    sensor = replace(SENSORS["sim-ground"], shape=shape)
    return [simulate_frame(sensor, np.random.default_rng((seed, index))) for index in range(count)]


def pan(count: int, shape: tuple[int, int]) -> Iterator[np.ndarray]:
    """A simulated scene that passes by, with fresh noise in each frame."""
    (height, width), rng = shape, np.random.default_rng(0)
    scene = frames(1, (height, width + count))[0][0]
    for number in range(count):
        view = cv2.warpAffine(scene, np.array([[1, 0, -0.7 * number], [0, 1, 0]]), (width, height))
        yield (view + rng.normal(0, 1.5, shape)).clip(0, 255).astype(np.uint8)


@contextmanager
def dataset(count: int, shape: tuple[int, int]) -> Iterator[Path]:
    """A scratch data set whose frames are all for training. Its parent folder is free for outputs."""
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch) / "frames"
        scenes = [[encode(pixels) for pixels in pair] for pair in frames(min(count, 50), shape)]
        for column, kind in enumerate(("images", "masks")):
            (root / kind).mkdir(parents=True)
            for index in range(count):
                (root / kind / f"{index:06d}.png").write_bytes(scenes[index % len(scenes)][column])
        (root / "train.txt").write_text("\n".join(f"{index:06d}" for index in range(count)))
        yield root
