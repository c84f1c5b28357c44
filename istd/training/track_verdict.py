"""Fits the verdict on tracks: `python -m istd.training.track_verdict CLIPS --scenes DATASET...`.

It learns from the training split of the labelled clips and from simulated flights, as the shipped detector sees them.
"""

import argparse
from collections.abc import Iterable, Sequence
from itertools import groupby, pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from istd.core.console import progress
from istd.core.options import Layout, Split
from istd.data.datasets import open_datasets
from istd.data.flights import flight_clip
from istd.data.samples import read_samples
from istd.data.scenes import empty_scenes
from istd.data.selection import select
from istd.evaluation.truth import Truth
from istd.inference.detector import Detector
from istd.video.candidates import Candidate
from istd.video.history import APPEARANCE, LOGITS, MEASURES, RATES, SIGMAS, Evidence
from istd.video.motion import Judge
from istd.video.verdict import SHIPPED, Verdict, shipped_verdict

FLIGHTS, FLIGHT_WEIGHT = 200, 0.4
OTHER_DETECTOR, OTHER_EVERY = "shipped-0.1", 5  # its scores are far more extreme, as those of users' models often are
WIDTHS, STEPS, BATCH, RATE = (48, 48), 3000, 512, 0.005
# The clips show few scenes, which it would learn by heart without these.
WEIGHT_DECAY, FEATURE_NOISE, LOGIT_NOISE = 1.5, 0.2, 0.9
CAUTION = 0.5  # logits off every verdict, which gave the best F1 on clips that it had not seen
PLAIN_NOISE_SHARE = 0.1  # most sightings are plainly noise, so they are drawn less and weighted more


class Examples(NamedTuple):
    features: np.ndarray
    is_target: np.ndarray
    weight: float = 1.0


def examples_of(clip: Iterable[tuple[np.ndarray, Truth]], detector: Detector, verdict: Verdict) -> Examples:
    """The sightings of one clip. What `verdict` reports is kept out of the background, as it will be in use."""
    features: list[np.ndarray] = []
    labels: list[np.ndarray] = []

    def record(evidence: Evidence) -> np.ndarray:
        is_target, is_known = _label(evidence.candidates, truth)
        features.append(evidence.features[is_known & ~evidence.is_on_sensor])
        labels.append(is_target[is_known & ~evidence.is_on_sensor])
        return verdict(evidence)

    judge = Judge(detector.threshold, verdict=record)
    for (frame, truth), single in detector.map(clip, lambda pair: pair[0]):  # noqa: B007
        judge(detector.to_unit(frame), single, None)
    return Examples(np.concatenate(features), np.concatenate(labels)) if labels else Examples(*np.zeros((2, 0)))


def _label(candidates: list[Candidate], truth: Truth) -> tuple[np.ndarray, np.ndarray]:
    """Which are targets, and which are known. A loose box may hold several, of which the plainest is its target."""
    near = truth.near(np.array([candidate.sighting[:2] for candidate in candidates]))
    plainness = np.array([max(c.appearance + 3, 0) + (min(c.sigmas, 30) + c.sighting.size) / 10 for c in candidates])
    is_target = np.zeros(len(candidates), bool)
    for inside in near.T:
        if (free := np.flatnonzero(inside & ~is_target)).size:
            is_target[free[plainness[free].argmax()]] = True
    return is_target, is_target | ~near.any(1)


def fit(clips: Sequence[Examples], steps: int = STEPS) -> Verdict:
    torch.manual_seed(0)
    clips = [clip for clip in clips if len(clip.features)]
    features, is_target = (torch.from_numpy(np.concatenate([clip[n] for clip in clips])) for n in (0, 1))
    weights = torch.cat([torch.full((len(clip.features),), clip.weight) for clip in clips])
    is_plain = ~is_target & (features[:, APPEARANCE] < -2) & (features[:, SIGMAS] < 2)
    shares = torch.where(is_plain, PLAIN_NOISE_SHARE, 1.0)
    batches = torch.multinomial(weights * shares, steps * BATCH, replacement=True).view(steps, BATCH)
    deviation, mean = torch.std_mean(features[batches[:50].flatten()], 0)
    deviation = deviation.clamp(min=0.01)

    layers = [nn.Linear(*sizes) for sizes in pairwise((features.shape[1], *WIDTHS, 1))]
    optimizer = torch.optim.AdamW(nn.ModuleList(layers).parameters(), weight_decay=WEIGHT_DECAY)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, RATE, total_steps=steps, cycle_momentum=False)
    for batch in batches:
        values = features[batch]
        logits = values[:, APPEARANCE : len(RATES) * MEASURES : MEASURES]
        logits.add_(LOGIT_NOISE * torch.randn(BATCH, 1) * (logits > LOGITS[0])).clamp_(*LOGITS)
        values = (values - mean) / deviation + FEATURE_NOISE * torch.randn_like(values)
        for layer in layers:
            values = (scores := layer(values)).relu()
        optimizer.zero_grad()
        functional.binary_cross_entropy_with_logits(
            scores[:, 0], is_target[batch].float(), 1 / shares[batch]
        ).backward()
        optimizer.step()
        schedule.step()

    first, *others = (torch.vstack([layer.weight.T, layer.bias]).detach() for layer in layers)
    first[:-1] /= deviation[:, None]
    first[-1] -= mean @ first[:-1]
    others[-1][-1] -= CAUTION
    return Verdict([layer.numpy() for layer in (first, *others)])


def record(folder: str, scenes: Sequence[str]) -> list[Examples]:
    detector, other, verdict = Detector.load(), Detector.load(OTHER_DETECTOR), shipped_verdict()
    samples = select(open_datasets([folder], Layout()), "train", Split())
    clips = [list(clip) for _, clip in groupby(samples, lambda sample: sample.clip)]
    recorded = [
        examples_of(((item.frame, Truth.of(item)) for item in read_samples(clip)), detector, verdict)
        for clip in progress(clips, "Labelled clips", len(clips))
    ]
    real = empty_scenes(scenes, Split())
    for seed in progress(range(FLIGHTS), "Simulated flights", FLIGHTS):
        flight = (
            (f, Truth(labels=tuple(labels))) for f, labels in flight_clip(np.random.default_rng((11, seed)), real)
        )
        examples = examples_of(flight, detector if (seed + 1) % OTHER_EVERY else other, verdict)
        recorded.append(examples._replace(weight=FLIGHT_WEIGHT))
    return recorded


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clips", help="A data set of labelled clips.")
    parser.add_argument("--scenes", nargs="*", default=[], help="Data sets whose training frames to fly over.")
    parser.add_argument("--out", type=Path, default=SHIPPED, help="By default it replaces the shipped verdict.")
    arguments = parser.parse_args()
    fit(record(arguments.clips, arguments.scenes)).save(arguments.out)
