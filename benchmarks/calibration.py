"""`python -m benchmarks.calibration DATASET...`: how well a two-stage model's scores match the share of real targets.

It reads the validation frames that the model's own options give, and prints the calibration that suits them best.
"""

import argparse
from dataclasses import replace

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, logit

from istd.core.options import TrainConfig
from istd.data.datasets import open_datasets
from istd.data.samples import LabelledFrame, read_samples
from istd.data.selection import select
from istd.data.splits import spaced
from istd.evaluation.evaluator import blobs_of
from istd.evaluation.truth import Truth
from istd.inference.detector import Detector
from istd.models.model_file import load_model

PROBE_SCALE, PROBE_OFFSET = 0.25, 0.5  # scores then tell confident verdicts apart, and doubtful spots are reported too
BINS = np.linspace(0.5, 1, 6)


def judged(detector: Detector, items: list[LabelledFrame]) -> tuple[np.ndarray, np.ndarray]:
    """The score of each detection, and whether it is real."""
    rows = []
    for item, detection in zip(items, detector.stream(item.frame for item in items), strict=True):
        blobs = blobs_of(detection)
        hits, _, false = Truth.of(item).judge(blobs)
        rows += [(score, 1) for score in blobs.peaks[hits]] + [(score, 0) for score in blobs.peaks[false]]
    scores, real = np.array(rows).T
    return scores, real


def main(folders: list[str], model_file: str | None) -> None:
    model = load_model(model_file)
    config = TrainConfig.from_dict(model.card.training["config"], stored=True)
    datasets = [spaced(d, config.labels.spacing) for d in open_datasets(folders, config.layout, config.labels)]
    items = list(read_samples(select(datasets, "val", config.split)))

    scores, real = judged(Detector(model), items)
    bins, error = np.digitize(scores, BINS[1:-1]), 0.0
    for index in np.unique(bins):
        mean, share, count = scores[bins == index].mean(), real[bins == index].mean(), (bins == index).sum()
        error += abs(mean - share) * count / len(scores)
        print(f"{count:4} detections with a mean score of {mean:.2f}: {share:.2f} are real")
    print(f"Expected calibration error on {len(items)} frames: {error:.3f}")

    probe = replace(model.card.inspector, verdict_scale=PROBE_SCALE, verdict_offset=PROBE_OFFSET)
    scores, real = judged(Detector(replace(model, card=replace(model.card, inspector=probe))), items)
    verdicts = (logit(scores.clip(max=1 - 1e-7)) - PROBE_OFFSET) / PROBE_SCALE
    fit = minimize(lambda line: np.logaddexp(0, (1 - 2 * real) * (line[0] * verdicts + line[1])).mean(), [1, 0]).x
    kept = expit(fit[0] * verdicts + fit[1]) > 0.5
    print(f"inspector_options: {{verdict_scale: {fit[0]:.2f}, verdict_offset: {fit[1]:.2f}}}")
    print(f"That keeps {real[kept].sum():.0f} of {real.sum():.0f} hits, and {(1 - real[kept]).sum():.0f} false alarms")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", help="Data sets that have validation frames.")
    parser.add_argument("--model", dest="model_file")
    main(**vars(parser.parse_args()))
