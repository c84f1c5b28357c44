from dataclasses import asdict, dataclass

import pytest

from istd.cli.demo import QUICK
from istd.core import storage
from istd.core.card import ModelCard, Preprocessing
from istd.core.errors import InputError
from istd.core.options import FINE_TUNING, Alignment, DataConfig, Fusion, Optimizer, Options, TrainConfig, added
from istd.core.resolve import begun_with, build, overlay, resolve

DARK = ModelCard("acm", {"blocks": 3}, Preprocessing(0.3, 0.2, "dark", range="scene"))


def test_a_run_from_a_model_is_gentle_and_takes_its_intensities_whatever_the_command():
    config = resolve({"init": "file", "batch": 2}, DARK, defaults=QUICK)
    assert (config.optimizer, config.freeze_batch_norm) == (FINE_TUNING.optimizer, True)
    assert (config.model, config.polarity, config.range) == ("acm", "dark", "scene")
    assert (config.batch, config.crops.size) == (2, 64)


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ({"model": "compact"}, "model is 'acm' there and 'compact' here"),
        ({"model_options": {"blocks": 4}}, "blocks is 3 there and 4 here"),
        ({"model_options.nonsense": 1}, "nonsense is None there and 1 here"),
    ],
)
def test_a_network_that_is_not_the_models_is_refused(given, said):
    assert resolve({"init": "file", "model": "acm", "model_options": {"blocks": 3}}, DARK).model == "acm"
    with pytest.raises(InputError, match=said):
        resolve({"init": "file"} | given, DARK)


@pytest.mark.parametrize("network", ["slim", "compact"])
def test_a_run_that_changes_a_models_widths_is_a_full_one(network):
    card = ModelCard(network, {"widths": [24, 32, 48], "depths": [2, 1]}, DARK.preprocessing)
    config = resolve({"init": "file", "model_options.widths": [16, 32, 64]}, card)
    assert (config.steps, config.optimizer, config.freeze_batch_norm) == (TrainConfig.steps, Optimizer(), False)
    assert config.polarity == "dark"
    assert resolve({"init": "file", "model_options.widths": [24, 32, 48]}, card).optimizer == FINE_TUNING.optimizer
    for other in ({"widths": [16, 32]}, {"widths": [16, 32, 64], "depths": [1, 1]}):
        with pytest.raises(InputError, match="keeps its network"):
            resolve({"init": "file", "model_options": other}, card)


def test_white_hot_shards_do_not_turn_a_dark_model_unasked():
    with pytest.raises(InputError, match="--polarity dark"):
        resolve({"init": "file"}, DARK, DataConfig())
    assert resolve({"init": "file", "polarity": "bright"}, DARK, DataConfig()).polarity == "bright"


def test_later_layers_win_and_stay_as_they_are():
    user = {"epochs": 3, "model_options": {"a": 1}}
    config = build(TrainConfig, overlay(user, {"steps": 2, "model_options.b": 2}))
    assert (config.steps, config.epochs, config.model_options) == (2, None, {"a": 1, "b": 2})
    assert user == {"epochs": 3, "model_options": {"a": 1}}


@dataclass(frozen=True)
class Before(Options):
    rate: int = 1
    size: int = 1


@dataclass(frozen=True)
class After(Before):
    """One default has changed, and one option is new."""

    rate: int = 2
    extra: int = added(9, absent=0)


def test_a_folder_survives_new_options_and_defaults_but_not_a_dropped_flag(tmp_path):
    def run(kind, given):
        folder = storage.locate(tmp_path)
        config = build(kind, begun_with(storage.stored_job(folder), kind), given)
        with storage.claim(folder, asdict(config), kind.absent(), given):
            return config

    first = run(Before, {"size": 5})
    assert run(After, {"size": 5}) == After(rate=1, size=5, extra=0)
    assert run(After, {"size": 5}).for_digest() == first.for_digest()
    with pytest.raises(InputError, match="size is 5 there and 1 here"):
        run(After, {})
    with pytest.raises(InputError, match="extra is 0 there and 9 here"):
        run(After, {"size": 5, "extra": 9})


@pytest.mark.parametrize(
    "make", [lambda: DataConfig(polarity="Dark"), lambda: Alignment(method="exakt"), lambda: Fusion(candidates="any")]
)
def test_a_wrong_choice_is_refused_in_python_too(make):
    with pytest.raises(InputError, match="must be one of"):
        make()
