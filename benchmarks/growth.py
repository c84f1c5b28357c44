"""How each command's time and memory grow with ten times the frames, and ten times the pixels."""

import shutil
from fractions import Fraction
from pathlib import Path

import numpy as np

from benchmarks.timing import command, dataset, pan
from istd.media.video import VideoWriter

FRAMES, SHAPE, LARGER = 60, (256, 320), (810, 1012)
STEPS = 10  # few, so that what grows with the data shows


def write_clip(folder: Path, count: int, shape: tuple[int, int]) -> Path:
    folder.mkdir()
    writer = VideoWriter(folder / "clip.mp4", Fraction(30), shape)
    for frame in pan(count, shape):
        writer.add(np.dstack([frame] * 3))
    writer.close()
    return folder


def measure(count: int, shape: tuple[int, int]) -> dict[str, tuple[float, float]]:
    results = {}
    with dataset(count, shape) as root:

        def run(name: str, *arguments: object) -> Path:
            out = root.parent / f"out{len(results)}"
            results[name] = command(*arguments, "--out", out)[:2]
            return out

        run("inspect", "inspect", root)
        shards = run("generate", "generate", "--data", root, "--split.val_share", 0)
        run("train", "train", "--data", shards, "--steps", STEPS)
        predicted = run("predict", "predict", root / "images")
        run("evaluate", "evaluate", "--data", root, "--split", "all")
        run("adapt", "adapt", root / "images", "--steps", STEPS)
        (root / "train.txt").rename(root / "test.txt")
        run("compare", "compare", f"saved={predicted}", "--data", root)

        # Detections serve as labels, as in docs/new-sensor.md.
        shutil.copy(predicted / "detections.csv", (boxes := root / "images") / "labels.csv")
        run("generate, boxes", "generate", "--data", boxes, "--split.val_share", 0, "--split.test_share", 0)
        clips = write_clip(root.parent / "clips", count, shape)
        tracked = run("predict, video", "predict", clips, "--no_masks")
        run("the same, overlays", "predict", clips, "--no_masks", "--overlays")
        shutil.copy(tracked / "detections.csv", clips / "labels.csv")
        run("evaluate, video", "evaluate", "--data", clips, "--split", "all")
    return results


def main() -> None:
    base, more, larger = measure(FRAMES, SHAPE), measure(10 * FRAMES, SHAPE), measure(FRAMES, LARGER)
    for name, (taken, memory) in base.items():
        print(
            f"{name:<20}{taken:5.1f} s {memory:.2f} GB;"
            f" 10× frames: {more[name][0] / taken:.1f}× time, {more[name][1]:.2f} GB;"
            f" 10× pixels: {larger[name][0] / taken:.1f}× time, {larger[name][1]:.2f} GB"
        )
