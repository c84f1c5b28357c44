"""`python -m benchmarks.simulated FOLDER [MODEL]`: scores on the demo's simulated sensors, and the docs' pictures."""

import sys
from pathlib import Path

import numpy as np

from istd.data.simulator import SENSORS, simulate_frame
from istd.evaluation.evaluator import Evaluator, Scored, judge
from istd.evaluation.pictures import draw_detections
from istd.inference.detector import Detector

FRAMES, FIRST, WORST = 50, 4, 2


def mistakes(item: Scored) -> int:
    _, misses, false = judge(item)
    return len(misses) + len(false)


def main(folder: str, model: str | None = None) -> None:
    detector, first, worst = Detector.load(model), [], []
    for name, sensor in SENSORS.items():
        pairs = (simulate_frame(sensor, np.random.default_rng(seed)) for seed in range(FRAMES))
        items = [Scored(name, f"{n:06d}", frame, mask, detector(frame)) for n, (frame, mask) in enumerate(pairs)]
        scores = Evaluator().extend(items).scores()[name]
        print(f"{name:<12}Pd {100 * (scores['pd'] or 0):.0f}, Fa {1e6 * (scores['fa'] or 0):.0f}")
        first += items[:FIRST]
        worst.append(sorted(items, key=mistakes, reverse=True)[:WORST])
    Path(folder, "detections.png").write_bytes(draw_detections(first, FIRST))
    by_rank = [item for rank in zip(*worst, strict=True) for item in rank]
    Path(folder, "failures.png").write_bytes(draw_detections(by_rank, len(SENSORS)))


if __name__ == "__main__":
    main(*sys.argv[1:])
