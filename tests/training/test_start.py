import torch

from istd.core.options import TrainConfig
from istd.models.model_file import load_model
from istd.training.ranks import Ranks
from istd.training.start import initial_model
from istd.training.trainer import MODEL
from tests.support import quick_config, train_here

CPU = Ranks(torch.device("cpu"))


def test_a_resized_finder_inherits_the_common_channels_and_keeps_its_inspector():
    old = load_model("shipped-0.1").network
    config = TrainConfig(init="shipped-0.1", model_options={"widths": [16, 40, 48, 64, 96]})
    new = initial_model(config, CPU).model.network
    ours, theirs = (network.finder.encoder[1].entry[1][0].weight for network in (new, old))
    assert (ours.shape[:2], theirs.shape[:2]) == ((40, 16), (32, 24))
    assert torch.equal(ours[:32], theirs[:, :16])
    assert torch.equal(new.inspector.verdict.weight, old.inspector.verdict.weight)


def test_a_resized_model_is_saved_with_its_own_widths(shards, model_file, tmp_path):
    train_here(shards, tmp_path, quick_config(init=str(model_file), model_options={"widths": [8, 8, 16, 24]}))
    model = load_model(tmp_path / MODEL)
    assert model.card.options["widths"] == [8, 8, 16, 24]
    assert model.network.encoder[3].residual[0].out_channels == 24
