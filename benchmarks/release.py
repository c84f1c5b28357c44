"""`python -m benchmarks.release CHECKOUT DATASETS`: whole commands beside those of an earlier release, on real frames.

CHECKOUT holds that release's source, as from `git worktree add`. DATASETS holds IRSTD-1K and Halmstad.
"""

import shutil
import sys
import tempfile
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from statistics import median

import av
import cv2

from benchmarks.timing import command, dataset, show
from istd import read_frames

FOLDER_FRAMES, CLIPS = 300, 2
TIMED_STEPS, STEP_ROUNDS = 100, 3


def join_clips(clips: list[Path], path: Path, scale: int) -> Path:
    with av.open(str(path), "w") as container:
        stream = container.add_stream("h264", 30, {"crf": "14"}, width=320 * scale, height=256 * scale)
        for frame in (frame for clip in clips for frame in read_frames(clip)):
            larger = cv2.resize(frame, None, fx=scale, fy=scale, interpolation=cv2.INTER_CUBIC)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(larger, "gray").reformat(format="yuv420p")))
        container.mux(stream.encode())
    return path


def compare_steps(sides: tuple[Path, Path], outs: Iterator[Path]) -> None:
    """A long run less a short one. The sides take turns, since a shared machine's speed drifts."""
    shards = {side: next(outs) for side in sides}
    with dataset(60, (256, 320)) as frames:
        for side in sides:
            command("generate", "--data", frames, "--out", shards[side], "--split.val_share", 0, checkout=side)

    def train(side: Path, steps: int) -> float:
        return command("train", "--data", shards[side], "--out", next(outs), "--steps", steps, checkout=side)[0]

    for _ in range(STEP_ROUNDS):
        times = [1e3 * (train(side, 8 + TIMED_STEPS) - train(side, 8)) / TIMED_STEPS for side in sides]
        show("train, a step of the default recipe", *times, "ms")


def main(earlier: Path, datasets: Path, scratch: Path) -> None:
    outs = (scratch / f"out{number}" for number in count())
    sides = (earlier, Path(__file__).parents[1])

    def compare(what: str, *arguments: object, repeats: int = 1) -> None:
        times = [[command(*arguments, "--out", next(outs), checkout=side)[0] for side in sides] for _ in range(repeats)]
        show(what, *map(median, zip(*times, strict=True)), "s")

    images = sorted((datasets / "IRSTD-1K" / "images").iterdir())[-FOLDER_FRAMES:]
    (folder := scratch / "frames").mkdir()
    for image in images:
        shutil.copy(image, folder)
    compare("predict, one frame from a cold start", "predict", images[0], repeats=3)
    compare(f"predict, {FOLDER_FRAMES} frames of 512×512", "predict", folder)
    clips = sorted((datasets / "Halmstad").rglob("*.mp4"))[20::137]
    for scale in (1, 2):
        clip = join_clips(clips[: CLIPS // scale], scratch / f"{scale}.mp4", scale)
        compare(f"predict, video of {320 * scale}×{256 * scale}", "predict", clip, "--no_masks")
    compare("generate, IRSTD-1K with K = 5", "generate", "--data", datasets / "IRSTD-1K", "--fusion.top_k", 5)
    compare_steps(sides, outs)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(*(Path(name).resolve() for name in (*sys.argv[1:], folder)))
