"""What a detector or a folder of predictions says of labelled frames."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import PurePosixPath

import numpy as np
from upath import UPath

from istd.core.console import log, progress
from istd.data.samples import Sample, read_samples
from istd.evaluation.evaluator import Scored
from istd.evaluation.saved import read_predictions
from istd.evaluation.truth import Truth
from istd.imaging.range import to_unit
from istd.inference.detector import Detector
from istd.inference.pipeline import Pipeline
from istd.media.frames import digest
from istd.media.sources import counting_order
from istd.video import Motion

type Subject = Detector | UPath
"""What is scored: a detector, or a folder of predictions."""


def predict(
    subject: Subject,
    samples: Sequence[Sample],
    threshold: float | None = None,
    outline: float | None = None,
    motion: Motion = "auto",
) -> Iterator[Scored]:
    """A `threshold` with its `outline` replaces the subject's own."""
    if motion == "always":
        samples = _folders_as_clips(samples)
    if not isinstance(subject, Detector):
        return read_predictions(subject, samples, threshold, outline)
    return _run(Pipeline(subject.with_threshold(threshold, outline) if threshold else subject, motion), samples)


def seen_by(subject: Subject, frame: np.ndarray) -> np.ndarray:
    """A frame in 0..1, with the detector's polarity and range rule."""
    return subject.to_unit(frame) if isinstance(subject, Detector) else to_unit(frame, rule="scene")


def _run(pipeline: Pipeline, samples: Sequence[Sample]) -> Iterator[Scored]:
    seen = []
    detected = pipeline.map(
        read_samples(samples),
        frame_of=lambda item: item.frame,
        sequence_of=lambda item: None if item.sample.clip is None else (item.sample.dataset, item.sample.clip),
        number_of=lambda item: item.sample.frame.number or 0,  # images have none, and count as one frame apart
    )
    for item, _, detection in progress(detected, "Predicting", len(samples)):
        sample = item.sample
        if trained_on := digest(item.frame) in pipeline.detector.trained_frames:
            seen.append(sample.key)
        yield Scored(sample.dataset, sample.name, item.frame, Truth.of(item), detection, sample.clip, trained_on)
    if seen:
        names = ", ".join(seen[:5]) + (", …" if len(seen) > 5 else "")
        log.warning("the model was trained on %d of these %d frames: %s", len(seen), len(samples), names)


def _folders_as_clips(samples: Sequence[Sample]) -> list[Sample]:
    """The images of each folder become a clip, in counting order."""
    clips: dict[tuple[str, str], list[Sample]] = {}
    for sample in samples:
        clip = sample.clip or str(PurePosixPath(sample.name).parent)
        clips.setdefault((sample.dataset, clip), []).append(replace(sample, clip=clip))
    return [s for clip in clips.values() for s in sorted(clip, key=lambda s: counting_order(UPath(s.frame.path)))]
