"""`python -m benchmarks.robustness DATASET [MODEL]`: IoU / Pd / Fa on the test frames, through a worse sensor."""

import sys
from collections.abc import Callable

import cv2
import numpy as np

from istd.core.options import Layout, Split
from istd.data.datasets import open_datasets
from istd.data.samples import read_samples
from istd.data.selection import select
from istd.evaluation.evaluator import Evaluator
from istd.inference.detector import Detector

rng = np.random.default_rng(0)
CHANGES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "none": lambda frame: frame,
    "noise, σ 5": lambda frame: frame + rng.normal(0, 5, frame.shape),
    "noise, σ 10": lambda frame: frame + rng.normal(0, 10, frame.shape),
    "noise, σ 20": lambda frame: frame + rng.normal(0, 20, frame.shape),
    "column stripes, σ 8": lambda frame: frame + rng.normal(0, 8, frame.shape[1]),
    "half the contrast": lambda frame: (frame + frame.mean()) / 2,
    "a tenth of the contrast": lambda frame: frame / 10 + 100,
    "blur, σ 1 px": lambda frame: cv2.GaussianBlur(frame, (0, 0), 1),
}


def main(data: str, model: str | None = None) -> None:
    detector = Detector.load(model)
    items = list(read_samples(select(open_datasets([data], Layout()), "test", Split())))
    for name, change in CHANGES.items():
        changed = (np.rint(change(item.frame.astype(np.float32))).clip(0, 255).astype(np.uint8) for item in items)
        evaluator = Evaluator()
        for item, detection in zip(items, detector.stream(changed), strict=True):
            evaluator.add(item.mask, detection)
        iou, pd, fa = (evaluator.scores()[""][key] or 0 for key in ("iou", "pd", "fa"))
        print(f"{name:<25}{100 * iou:5.1f} / {100 * pd:.1f} / {1e6 * fa:.1f}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
