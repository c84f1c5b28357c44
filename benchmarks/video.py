"""Motion and tracks against single frames: their cost, and their scores on labelled clips.

`python -m benchmarks video` gives the cost. `python -m benchmarks.video DATASET... --split val` gives the scores.
"""

import argparse
import time
from collections import Counter, defaultdict
from itertools import groupby, islice

import numpy as np

from benchmarks.timing import pan, show
from istd import Detector, Pipeline
from istd.core.options import Layout
from istd.data.datasets import open_datasets
from istd.data.samples import read_samples
from istd.evaluation.evaluator import Evaluator, blobs_of
from istd.evaluation.truth import Truth
from istd.imaging.detections import decide


def main() -> None:
    """CPU time for a frame of a simulated pan. The baseline is the same detector on single frames."""
    detector = Detector.load(device="cpu")
    for height, width in ((256, 320), (512, 640)):
        clip = list(pan(60, (height, width)))
        detector(clip[0])
        taken = []
        for run in (detector.stream, Pipeline(detector)):
            start = time.process_time()
            count = sum(1 for _ in run(clip))
            taken.append(1e3 * (time.process_time() - start) / count)
        show(f"motion and tracks, {width}×{height}, CPU time a frame", *taken, "ms")


def score(folders: list[str], split: str, limit: int | None, model: str | None) -> None:
    detector = Detector.load(model, "cpu")
    maps: list[np.ndarray] = []
    segment = detector.segment_batch

    def remembered(units: np.ndarray, ignore: np.ndarray | None) -> np.ndarray:
        """The network runs once for both rows."""
        maps[:] = (found := segment(units, ignore)).copy()
        return found

    detector.segment_batch = remembered
    print(f"{'':<28}{'frames':>8}{'F1':>8}{'AP':>8}{'Pd':>8}{'false/frame':>13}{'main track':>12}")
    for dataset in open_datasets(folders, Layout()):
        samples = [sample for sample in dataset.samples if split == "all" or sample.name in dataset.lists[split]]
        samples = [sample for _, clip in groupby(samples, lambda s: s.clip) for sample in islice(clip, limit)]
        single, moving = Evaluator(), Evaluator()
        numbers, alone = defaultdict(Counter), 0
        steps = Pipeline(detector).map(read_samples(samples), lambda i: i.frame, lambda i: i.sample.clip, live=True)
        for item, _, detection in steps:
            truth = Truth.of(item)
            single.add(truth, decide(maps[0], detector.threshold, detector.outline))
            moving.add(truth, detection)
            if len(item.targets) == 1:  # the labels have no ids
                alone += 1
                numbers[item.sample.clip].update(
                    detection.targets[hit].track for hit in truth.judge(blobs_of(detection)).hits
                )
        share = f"{100 * sum(max(clip.values(), default=0) for clip in numbers.values()) / alone:.1f}"
        for name, evaluator, kept in (("single frames", single, "-"), ("motion", moving, share)):
            scores = evaluator.scores()[""]
            row = "".join(f"{100 * scores[key]:>8.1f}" for key in ("f1", "ap", "pd"))
            print(f"{f'{dataset.name}, {name}':<28}{len(samples):>8}{row}{scores['false_per_frame']:>13.3f}{kept:>12}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", help="Labelled data sets of clips, with lists of their splits.")
    parser.add_argument("--split", choices=("val", "test", "all"), default="val")
    parser.add_argument("--limit", type=int, help="Take only the first so many frames of each clip.")
    parser.add_argument("--model")
    score(**vars(parser.parse_args()))
