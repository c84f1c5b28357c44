"""Pd and Fa at 100 thresholds against labelling each threshold with scikit-image."""

import cv2
import numpy as np
from skimage import measure

from benchmarks.timing import frames, seconds, show
from istd.evaluation.curves import THRESHOLDS, Curves


def plain_curve(probabilities: np.ndarray, truth: np.ndarray) -> list[tuple[int, int]]:
    targets = [region.centroid for region in measure.regionprops(measure.label(truth, connectivity=2))]
    points = []
    for threshold in THRESHOLDS:
        blobs = measure.regionprops(measure.label(probabilities > threshold, connectivity=2))
        found = 0
        for target in targets:
            if near := [blob for blob in blobs if np.hypot(*np.subtract(blob.centroid, target)) < 3]:
                blobs.remove(near[0])
                found += 1
        points.append((found, sum(blob.area for blob in blobs)))
    return points


def compare(shape: tuple[int, int], false_spots: int) -> None:
    rng = np.random.default_rng(0)
    pairs = []
    for _, truth in frames(6, shape):
        spots = truth.astype(np.float32)
        spots[tuple(rng.integers(shape, size=(false_spots, 2)).T)] = rng.uniform(0, 5, false_spots)
        pairs.append((cv2.GaussianBlur(spots, (0, 0), 1).clip(0, 1), truth))
    baseline = seconds(lambda: [plain_curve(*pair) for pair in pairs], 1, 0) / len(pairs)
    ours = seconds(lambda: [Curves().add(*pair) for pair in pairs]) / len(pairs)
    show(f"100-threshold curve, {shape[1]}×{shape[0]}, {false_spots} false spots", 1e3 * baseline, 1e3 * ours, "ms")


def main() -> None:
    for shape, false_spots in (((512, 512), 3), ((256, 256), 3), ((512, 512), 100)):
        compare(shape, false_spots)
