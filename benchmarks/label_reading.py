"""How the time and memory of reading labels and of scoring against them grow: `python -m benchmarks label_reading`.

The smaller sizes are those of Halmstad (labels.csv on video) and of HIT-UAV (VOC). Each video is a link to one file.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import av
import cv2
import numpy as np

from benchmarks.timing import command, frames
from istd.data.labels.shapes import Label
from istd.evaluation.bootstrap import intervals
from istd.evaluation.evaluator import Evaluator
from istd.evaluation.truth import Truth
from istd.imaging.detections import decide
from istd.media.images import encode

CLIPS, CLIP_FRAMES, IMAGES, BOXES = 274, 320, 300, 7
TEST_CLIPS, TEST_IMAGES = 67, 55
OPEN = """
import resource, sys, time
from istd.core.options import Layout
from istd.data.datasets import open_datasets
start = time.process_time()
[dataset] = open_datasets([sys.argv[1]], Layout())
assert not dataset.problems, dataset.problems[0]
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
print(f"{dataset.format:<12}{len(dataset.samples):>9,} frames {time.process_time() - start:6.1f} s {peak:5.2f} GB")
"""


def write_videos(root: Path, count: int) -> None:
    with av.open(str(root / ".clip.mp4"), "w") as container:
        stream = container.add_stream("h264", 30, width=320, height=256)
        for frame in [av.VideoFrame.from_ndarray(np.zeros((256, 320), np.uint8), "gray")] * CLIP_FRAMES + [None]:
            container.mux(stream.encode(frame and frame.reformat(format="yuv420p")))
    with (root / "labels.csv").open("w") as table:
        table.write("source,frame,x,y,width,height,label\n")
        for clip in range(count):
            (root / f"{clip}.mp4").symlink_to(".clip.mp4")
            table.writelines(f"{clip}.mp4,{n},{n / 2},87.5,24.2,15.3,drone\n" for n in range(CLIP_FRAMES))


def write_voc(root: Path, count: int) -> None:
    picture = encode(frames(1, (512, 640))[0][0])
    edges = "<xmin>9</xmin><ymin>9</ymin><xmax>20</xmax><ymax>30</ymax>"
    objects = f"<object><name>Person</name><bndbox>{edges}</bndbox></object>" * BOXES
    for index in range(count):
        (root / f"{index}.png").write_bytes(picture)
        (root / f"{index}.xml").write_text(f"<annotation>{objects}</annotation>")


def score_clips(count: int) -> None:
    """Matching, the scores and their intervals, without the detector: a hit and a false alarm in each frame."""
    probabilities = np.zeros((256, 320), np.float32)
    probabilities[85:90, 98:103], probabilities[20:22, 30:32] = 0.9, 0.6
    evaluator, detection, start = Evaluator(), decide(probabilities, 0.5), time.process_time()
    for index in range(count * CLIP_FRAMES):
        evaluator.add(Truth(labels=(Label(100, 87, 24, 15),)), detection, "", str(index), str(index // CLIP_FRAMES))
    intervals(evaluator.frames[""])
    print(f"{'scoring':<12}{count * CLIP_FRAMES:>9,} frames {time.process_time() - start:6.1f} s", flush=True)


def evaluate_images(count: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        write_voc(Path(folder), count)
        taken, _, _ = command("evaluate", "--data", folder, "--split", "all")
    print(f"{'evaluate':<12}{count:>9,} frames {taken:6.1f} s", flush=True)


def main() -> None:
    cv2.setNumThreads(1)  # its idle threads would count as CPU time
    for write, count in ((write_videos, CLIPS), (write_voc, IMAGES)):
        for times in (1, 10):
            with tempfile.TemporaryDirectory() as folder:
                write(Path(folder), times * count)
                subprocess.run([sys.executable, "-c", OPEN, folder], check=True)
    for times in (1, 10):
        score_clips(times * TEST_CLIPS)
        evaluate_images(times * TEST_IMAGES)
