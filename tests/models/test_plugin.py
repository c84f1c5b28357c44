"""A user's own network, named as package.module:Class."""

import re
import sys
from pathlib import Path

import pytest
import torch

from istd.core.card import ModelCard, Preprocessing
from istd.core.errors import InputError
from istd.core.options import Crops, Noise
from istd.models.model_file import Model, load_model, save_model
from istd.models.plugin import to_logits
from istd.models.registry import create
from istd.training.trainer import MODEL
from tests.support import quick_config, save, scene, train_here

DOCUMENTED = re.findall(r"```python\n(.*?)```", (Path(__file__).parents[2] / "docs/networks.md").read_text(), re.S)[0]
OTHERS = """
import torch
from torch import nn

class Plain(nn.Sequential):
    def __init__(self, width=8):
        super().__init__(
            nn.Conv2d(1, width, 5, padding=2), nn.BatchNorm2d(width), nn.ReLU(), nn.Conv2d(width, 1, 1), nn.Sigmoid()
        )

class Supervised(nn.Module):
    def __init__(self, place=0, mode="test"):
        super().__init__()
        self.place, self.mode, self.layer = place, mode, nn.Conv2d(1, 3, 3, padding=1)

    def forward(self, frames):
        maps = self.layer(frames).sigmoid().chunk(3, 1)
        return maps if self.mode == "train" else maps[self.place]

class Logits(nn.Conv2d):
    def __init__(self):
        super().__init__(1, 1, 1)

class Shrunk(nn.Sequential):
    def __init__(self):
        super().__init__(nn.MaxPool2d(2), nn.Sigmoid())

class Colour(nn.Conv2d):
    def __init__(self):
        super().__init__(3, 1, 1)

def function():
    pass
"""


@pytest.fixture(autouse=True)
def user_folder(tmp_path, monkeypatch):
    """The working directory, which holds the user's code and is not yet on the import path."""
    (tmp_path / "mine.py").write_text(DOCUMENTED)
    (tmp_path / "others.py").write_text(OTHERS)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry])
    yield
    for module in ("mine", "others"):
        sys.modules.pop(module, None)


def train(shards, out, model, **changes):
    reports = []
    config = quick_config(model=model, model_options={}, crops=Crops(size=32), noise=Noise(every=1), **changes)
    train_here(shards, out, config, lambda step, metrics: reports.append(metrics))
    return reports


@pytest.mark.parametrize("model", ["mine:Tiny", "others:Plain", "others:Supervised"])
def test_it_trains_with_the_noise_loss(model, shards, tmp_path):
    reports = train(shards, tmp_path / "run", model, steps=300)
    losses = [report["train/segmentation_loss"] for report in reports]
    assert sum(losses[-5:]) < sum(losses[:5])
    assert all(report["train/noise_loss"] > 0 for report in reports)


def test_the_documented_example_is_under_20_lines():
    assert len(DOCUMENTED.splitlines()) < 20


def test_probabilities_get_no_second_sigmoid_and_carry_the_noise_loss():
    network, frames = create("others:Plain", {"width": 4}), torch.randn(2, 1, 32, 32)
    probabilities, output = network.inner(frames), network(frames)
    torch.testing.assert_close(output.logits.sigmoid(), probabilities)
    torch.testing.assert_close(output.features, (probabilities,))
    torch.testing.assert_close(network.encode(frames), (probabilities,))


@pytest.mark.parametrize("place", [0, 2])
def test_the_prediction_is_found_among_deeply_supervised_outputs(place):
    network, frames = create("others:Supervised", {"place": place}), torch.randn(1, 1, 32, 32)
    expected = network.inner.layer(frames)[:, place : place + 1]
    trained, evaluated = network(frames), network.eval()(frames)
    assert (len(trained.sides), len(evaluated.sides)) == (2, 0)
    torch.testing.assert_close((trained.logits, evaluated.logits), (expected, expected))


def test_saturated_probabilities_stay_finite_and_a_missed_target_keeps_its_gradient():
    scores = torch.tensor([-200.0, -20.0, 200.0], requires_grad=True)
    logits = to_logits(scores.sigmoid())
    logits.sum().backward()
    assert logits.isfinite().all() and scores.grad.isfinite().all()
    assert scores.grad[1] == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("acn", "choose from slim, compact, .*acm.* or give package.module:Class"),
        ("absent:Net", "cannot import the network 'absent:Net': No module named"),
        ("others:Absent", "has no attribute 'Absent'"),
        ("./others.py:Plain", "cannot import"),
        ("others:function", "not a subclass of torch.nn.Module"),
        ("others:Logits", "outside 0..1"),
        ("others:Shrunk", r"not \(1, 1, 128, 128\)"),
        ("others:Colour", "Colour fails on a frame"),
    ],
)
def test_a_wrong_network_is_explained(name, message):
    with pytest.raises(InputError, match=message):
        create(name)


def test_a_model_file_imports_code_only_when_the_user_names_it(istd, shards, datasets, tmp_path):
    train(shards, tmp_path / "run", "others:Plain")
    path = tmp_path / "run" / MODEL
    del sys.modules["others"]
    evaluate = ("evaluate", "--data", datasets[0], "--model", path, "--json")
    for trusted in ((), ("--plugin", "mine:Tiny")):
        code, _, error = istd(*evaluate, *trusted)
        assert code == 2 and "--plugin others:Plain" in error
    with pytest.raises(InputError, match="would import others:Plain"):
        train(shards, tmp_path / "refused", "compact", init=str(path))
    assert "others" not in sys.modules

    code, scores, _ = istd(*evaluate, "--plugin", "others:Plain")
    assert code == 0 and scores[datasets[0].name]["frames"] == 4
    assert train(shards, tmp_path / "again", "others:Plain", init=str(path))


def test_its_checkpoint_can_be_imported(istd, tmp_path):
    theirs, frames = create("others:Plain").inner, torch.randn(2, 1, 32, 32)
    theirs(frames)  # moves the statistics
    torch.save({"state_dict": {f"model.{key}": t for key, t in theirs.state_dict().items()}}, "theirs.pth")
    assert istd("import", "theirs.pth", "--model", "others:Plain", "--out", "ours", "--dataset", "IRSTD-1K")[0] == 0
    ours = load_model("ours", plugin="others:Plain").network
    torch.testing.assert_close(ours(frames).logits.sigmoid(), theirs.eval()(frames))
    code, _, error = istd("import", "theirs.pth", "--model", "mine:Tiny", "--out", "wrong")
    assert code == 2 and "is not a checkpoint of mine:Tiny" in error


def test_predict_refuses_a_folder_that_other_code_wrote(istd, tmp_path):
    save_model(Model(create("mine:Tiny"), ModelCard("mine:Tiny", {}, Preprocessing(0.4, 0.2))), "tiny")
    command = ("predict", save(tmp_path / "in/a.png", scene()[0]), "--out", "out", "--model", "tiny")
    assert istd(*command, "--plugin", "mine:Tiny")[0] == istd(*command, "--plugin", "mine:Tiny")[0] == 0
    Path("mine.py").write_text(DOCUMENTED.replace("logits=self.head", "logits=-self.head"))
    code, _, error = istd(*command, "--plugin", "mine:Tiny")
    assert code == 2 and "mine:Tiny" in error
