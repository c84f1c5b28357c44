"""Scores of a model or of saved predictions, at a threshold that is given or found on validation frames."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cached_property

from istd.core import storage
from istd.core.console import log
from istd.core.errors import InputError, IstdError
from istd.core.options import Split
from istd.data.samples import Dataset, Sample
from istd.data.selection import SplitName, select
from istd.evaluation.bootstrap import Intervals, intervals
from istd.evaluation.curves import Curves
from istd.evaluation.evaluator import Evaluator
from istd.evaluation.metrics import Scores
from istd.evaluation.mistakes import Review
from istd.evaluation.operating_point import OUTLINE, choose_threshold, new_curves, warn_if_too_few
from istd.evaluation.page import PAGE, write_page
from istd.evaluation.scoring import Subject, predict, seen_by
from istd.inference.detector import Detector
from istd.video import Motion


@dataclass
class Evaluation:
    evaluator: Evaluator
    scores: dict[str, Scores]

    @cached_property
    def intervals(self) -> dict[str, Intervals]:
        return {name: intervals(frames) for name, frames in self.evaluator.frames.items()}


def evaluate(
    datasets: Sequence[Dataset],
    subject: Subject,
    split: SplitName = "test",
    threshold: float | None = None,
    false_alarms: float | None = None,
    curves_file: storage.Location | None = None,
    save: storage.Location | None = None,
    out: storage.Location | None = None,
    motion: Motion = "auto",
) -> Evaluation:
    """A budget of `false_alarms` a frame sets the threshold. `out` gets a page of the worst mistakes."""
    detector = subject if isinstance(subject, Detector) else None
    model = detector.model if detector and save else None  # an exported graph has none, and is refused now
    # The cut that the model was trained with, or its held-out frames would not be the ones scored.
    cut = Split.from_dict(detector.card.training.get("config", {}).get("split", {})) if detector else Split()
    cut = replace(cut, val_share=cut.val_share or Split().val_share)
    outline = detector.outline if detector else None
    samples = select(datasets, split, cut)
    folder = storage.locate(out) if out else None

    with storage.claim(folder, {"job": "evaluate"}) if folder else nullcontext():
        if false_alarms is not None:
            threshold, outline = _find_threshold(subject, select(datasets, "val", cut), false_alarms, motion), OUTLINE
        evaluator = Evaluator()
        curves: dict[str, Curves] = defaultdict(lambda: Curves(outline=outline))
        reviews: dict[str, Review] = defaultdict(Review)
        for item in predict(subject, samples, threshold, outline, motion):
            evaluator.extend([item])
            if curves_file:
                curves[item.dataset].add(item.detection.probabilities, item.labels)
            if folder:
                reviews[item.dataset].add(item, seen_by(subject, item.frame))
        found = {} if false_alarms is None else {"threshold": threshold}
        result = Evaluation(evaluator, {name: scores | found for name, scores in evaluator.scores().items()})
        if folder:
            write_page(folder, split, result.scores, result.intervals, reviews)
            log.info("The worst misses and false alarms are in %s", folder / PAGE)

    if curves_file:
        storage.write_json(storage.locate(curves_file), {name: curve.points() for name, curve in curves.items()})
    if model and save:
        from istd.models.model_file import save_model  # late: it imports torch

        save_model(model.with_threshold(threshold or model.card.threshold, outline), save)
        log.info("Wrote %s", save)
    return result


def _find_threshold(subject: Subject, samples: Sequence[Sample], false_alarms: float, motion: Motion) -> float:
    """The threshold at which each data set's validation frames keep to this many false alarms a frame."""
    curves = {sample.dataset: new_curves() for sample in samples}
    for item in predict(subject, samples, motion=motion):
        if not item.trained_on:
            curves[item.dataset].add(item.detection.probabilities, item.labels)
    if seen := ", ".join(name for name, curve in curves.items() if not curve.frames):
        raise InputError(f"{seen}: the model was trained on its validation frames, so they set no threshold")
    frames = [curve.frames for curve in curves.values()]
    warn_if_too_few(min(frames), false_alarms)
    threshold = choose_threshold(list(curves.values()), list(curves.values()), false_alarms)
    if threshold is None:
        raise IstdError(f"no threshold keeps the validation frames to {false_alarms:g} false alarms a frame")
    log.info("Threshold %.7g, from %d validation frames", threshold, sum(frames))
    return threshold
