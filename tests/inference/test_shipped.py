from dataclasses import asdict

import numpy as np
import pytest
import torch
import yaml
from torch.utils.flop_counter import FlopCounterMode

from istd.convert.export import export
from istd.core.card import SHIPPED, SHIPPED_NAMES
from istd.core.options import TrainConfig, flatten
from istd.data.simulator import SENSORS, simulate_frame
from istd.evaluation.metrics import Counts
from istd.inference.detector import Detector
from istd.models.cascade import find_spots
from istd.models.model_file import load_model
from tests.spoiled_frames import SPOILERS, TARGET, raw_scene
from tests.support import count, scene


@pytest.fixture(scope="module")
def detector():
    return Detector.load(device="cpu")


def test_it_is_small_and_cheap_even_with_as_many_spots_as_it_inspects():
    model = load_model()
    frame, _ = scene((256, 256), [(y, x) for y in range(30, 256, 48) for x in range(30, 256, 48)])
    frames = model.card.preprocessing.normalise(torch.from_numpy(frame)[None, None] / 255)
    with torch.no_grad():
        assert (
            len(find_spots(model.network.finder(frames).logits[0, 0], model.card.inspector)[0])
            == model.card.inspector.spots
        )
        with FlopCounterMode(display=False) as counter:
            model.network(frames)
    assert 0 < counter.get_total_flops() / 2 <= 1e9
    assert SHIPPED.stat().st_size < 5e6


@pytest.mark.parametrize("pitch", [12, 30])
def test_every_target_of_a_swarm_is_found(detector, pitch):
    places = [(40 + pitch * row, 40 + pitch * column) for row in range(6) for column in range(6)]
    found = np.array([(target.y, target.x) for target in detector(scene((256, 256), places)[0]).targets])
    assert len(found) == len(places)
    assert np.linalg.norm(found[:, None] - places, axis=2).min(0).max() < 1.5


def assert_only_the_target(detection):
    assert [(target.y, target.x) for target in detection.targets] == [pytest.approx(TARGET, abs=1)]


@pytest.mark.parametrize("shape", [(64, 80), (240, 320)])
@pytest.mark.parametrize("spoiler", SPOILERS)
def test_a_small_part_of_a_raw_frame_hides_no_target_and_adds_none(detector, spoiler, shape):
    assert_only_the_target(detector(SPOILERS[spoiler](raw_scene(shape))))


def test_depth_and_contrast_change_nothing(detector):
    counts = raw_scene()
    for frame in (counts, (counts - 7900).astype("u1"), counts / 25 - 273, np.rint(counts / 10 - 700).astype("u1")):
        assert_only_the_target(detector(frame))


def test_a_saturated_target_is_found(detector):
    frame = raw_scene()
    frame[29:32, 40:43] = 16383
    assert_only_the_target(detector(frame))


def test_lone_pixels_stuck_at_white_are_no_targets(detector):
    frame = (raw_scene((240, 320)) - 7900).astype("u1")
    frame[tuple(np.random.default_rng(0).integers(50, 230, (2, 10)))] = 255
    assert_only_the_target(detector(frame))


def test_it_exports(tmp_path):
    assert export(load_model(), tmp_path / "shipped.onnx", "uint16") < 1e-3


@pytest.mark.parametrize("name", SHIPPED_NAMES)
def test_its_recipe_is_the_one_that_made_it_and_its_file_names_its_whole_architecture(name):
    card = load_model(name).card
    recipe = flatten(yaml.safe_load((SHIPPED.parents[1] / "recipes" / f"{name}.yaml").read_text()))
    assert recipe.items() <= flatten(asdict(TrainConfig.from_dict(card.training["config"], stored=True))).items()
    assert card.options.keys() == {"widths", "depths"}
    assert len(card.inspector.widths) == 4


def test_its_inspector_has_the_options_of_the_base_recipe():
    recipe = yaml.safe_load((SHIPPED.parents[1] / "recipes" / "shipped-base.yaml").read_text())
    assert recipe["inspector_options"].items() <= asdict(load_model().card.inspector).items()


@pytest.mark.parametrize(
    ("sensor", "least_pd", "most_fa"),
    # The model card's figures, less one target.
    [("sim-cloud", 0.81, 2e-4), ("sim-ground", 0.93, 1e-5), ("sim-raw16", 0.86, 1e-5)],
)
def test_it_scores_on_the_simulated_sensors_as_its_card_says(detector, sensor, least_pd, most_fa):
    pairs = [simulate_frame(SENSORS[sensor], np.random.default_rng(seed)) for seed in range(50)]
    scores = sum((count(detector(frame).mask, mask) for frame, mask in pairs), Counts()).scores()
    assert scores["pd"] > least_pd
    assert scores["fa"] < most_fa


@pytest.mark.parametrize(
    ("background", "noise", "dtype"), [(0, 0, "u1"), (255, 0, "u1"), (90, 6, "u1"), (8000, 3, "u2")]
)
def test_an_empty_scene_gives_no_target(detector, background, noise, dtype):
    frame, _ = scene((256, 320), targets=[], background=background, noise=noise, dtype=dtype)
    assert detector(frame).targets == []
