from dataclasses import replace

import numpy as np
import pytest

from istd import Detector, Pipeline
from istd.imaging.detections import decide
from istd.imaging.parts import erase_parts
from istd.models.model_file import load_model


def aircraft_and_speck(gap=3, score=0.8, span=40):
    probabilities = np.zeros((64, 128), np.float32)
    probabilities[28:36, 20 : 20 + span] = 0.9
    probabilities[30:33, 20 + span + gap : 23 + span + gap] = score
    return probabilities


def test_a_wing_tip_goes_and_its_aircraft_stays_whole():
    erase_parts(probabilities := aircraft_and_speck())
    assert [target.box for target in decide(probabilities, 0.01).targets] == [(20, 28, 40, 8)]


@pytest.mark.parametrize("change", [{"gap": 12}, {"score": 0.95}, {"span": 11, "gap": 1}])
def test_a_distant_or_surer_blob_and_the_neighbour_of_a_small_target_stay(change):
    erase_parts(probabilities := aircraft_and_speck(**change))
    np.testing.assert_array_equal(probabilities, aircraft_and_speck(**change))


@pytest.mark.parametrize(("drop_parts", "count"), [(True, 1), (False, 2)])
def test_the_model_file_decides_for_single_frames_and_sequences_alike(drop_parts, count, monkeypatch):
    model, frame = load_model(), np.zeros((64, 128), np.uint8)
    card = replace(model.card, inspector=replace(model.card.inspector, drop_parts=drop_parts))
    detector = Detector(replace(model, card=card), "cpu")
    monkeypatch.setattr("istd.inference.tiling.run_tiled", lambda backend, units: aircraft_and_speck()[None])
    assert len(detector(frame).targets) == count
    assert len(next(Pipeline(detector, motion="never")([frame])).targets) == count


@pytest.mark.parametrize("motion", ["auto", "never"])
def test_what_is_ignored_has_no_parts_and_hides_no_target_beside_it(motion, monkeypatch):
    frame, regions = np.zeros((64, 128), np.uint8), np.zeros((64, 128), bool)
    regions[:, :61] = True
    monkeypatch.setattr("istd.inference.tiling.run_tiled", lambda backend, units: aircraft_and_speck()[None])
    found = next(Pipeline(Detector.load(device="cpu"), motion, ignore=regions)([frame]))
    assert [target.box for target in found.targets] == [(63, 30, 3, 3)]
