from itertools import islice

import numpy as np
import pytest

from istd import Detector
from istd.data.flights import flight_clip
from istd.evaluation.truth import Truth
from istd.training.sightings import examples_of
from istd.training.track_verdict import fit
from istd.video.history import APPEARANCE
from istd.video.verdict import Verdict, shipped_verdict


@pytest.fixture(scope="module")
def clips():
    """Flights that the shipped verdict was not fitted to."""
    detector, flights = Detector.load(device="cpu"), (flight_clip(np.random.default_rng((0, n))) for n in range(12))
    labelled = (((frame, Truth(labels=tuple(labels))) for frame, labels in islice(clip, 24)) for clip in flights)
    return [examples_of(clip, detector, shipped_verdict()) for clip in labelled]


def f1(score, clips):
    features, is_target = (np.concatenate([clip[n] for clip in clips if len(clip.features)]) for n in (0, 1))
    reported = score(features) > 0
    return 2 * (reported & is_target).sum() / (reported.sum() + is_target.sum())


def single_frames(features):
    return features[:, APPEARANCE]


def test_the_shipped_verdict_suits_the_features_and_beats_single_frames(clips):
    assert f1(shipped_verdict().logits, clips) > f1(single_frames, clips) + 0.05


def test_a_verdict_is_fitted_and_saved(clips, tmp_path):
    fit(clips, steps=200).save(tmp_path / "verdict.json")
    saved = Verdict.load(tmp_path / "verdict.json")
    assert f1(saved.logits, clips) > f1(single_frames, clips) + 0.05
