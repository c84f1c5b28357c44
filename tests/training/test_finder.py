import copy

import pytest
import torch

from istd.core.card import ModelCard, Preprocessing
from istd.core.options import Noise, Optimizer, TrainConfig
from istd.models import registry
from istd.models.model_file import Model
from istd.training.batch_norm import batch_norms
from istd.training.optimizers import orthogonalise, rate_factor
from istd.training.tasks.finder import Batch, FinderTask


@pytest.fixture
def network():
    torch.manual_seed(0)
    return registry.create("compact", {"widths": [8, 8, 8, 8]})


@pytest.fixture
def batch():
    generator = torch.Generator().manual_seed(0)
    images = torch.rand(4, 1, 32, 32, generator=generator)
    return Batch(images, (images > 0.99).float(), torch.randn(4, 2, 32, 32, generator=generator))


def terms(network, batch, guided=True, **noise):
    model = Model(network, ModelCard("compact", {}, Preprocessing(0.5, 0.2)))
    return FinderTask(model, TrainConfig(noise=Noise(**noise))).train()(batch, guided)


def test_the_noise_loss_is_the_papers(network, batch):
    images, _, noise = batch
    loss, segmentation, agreement, _ = terms(
        network, batch, alpha=0.6, weight=2, kind="additive", attach="features"
    ).values()
    frames = (images - 0.5) / 0.2
    pairs = zip(network.encode(frames), network.encode(frames + 0.6 * noise[:, :1]), strict=True)
    torch.testing.assert_close(agreement, sum((a - b).square().mean() for a, b in pairs) / 4)
    torch.testing.assert_close(loss, segmentation + 2 * agreement)


def test_a_mask_teaches_the_noisy_pass_and_learns_nothing_from_it(network, batch):
    outputs = []
    network.register_forward_hook(lambda _, __, output: outputs.append(output.logits))
    loss = terms(network, batch, attach="mask")["noise_loss"]
    clean, noisy = torch.autograd.grad(loss, outputs, allow_unused=True)
    assert clean is None and noisy.abs().sum() > 0


@pytest.mark.parametrize("kind", ["clutter", "relative", "additive", "mixed"])
@pytest.mark.parametrize("attach", ["mask", "features", "output"])
def test_the_noisy_pass_teaches_but_leaves_running_statistics_alone(network, batch, kind, attach):
    plain = copy.deepcopy(network)
    terms(network, batch, kind=kind, attach=attach)["noise_loss"].backward()
    terms(plain, batch, guided=False)
    assert next(network.parameters()).grad.abs().sum() > 0
    assert all(map(torch.equal, network.buffers(), plain.buffers(), strict=True))


def test_synchronised_batch_norm_always_gets_its_running_statistics(network, batch, monkeypatch):
    """Without them its CUDA kernel wants counts of the input's type, and under bf16 it is given float32."""
    given, batch_norm = [], torch.nn.functional.batch_norm
    monkeypatch.setattr(torch.nn.functional, "batch_norm", lambda *args: given.append(args[1]) or batch_norm(*args))
    network = torch.nn.SyncBatchNorm.convert_sync_batchnorm(network)
    layers = batch_norms(network)
    layers[0].momentum = None  # a cumulative average
    terms(network, batch)
    assert len(given) > len(layers)
    assert all(mean is not None for mean in given)
    assert [layer.momentum for layer in layers] == [None] + [0.1] * (len(layers) - 1)
    assert all(layer.num_batches_tracked == 1 for layer in layers)


@pytest.mark.parametrize("shape", [(16, 8, 3, 3), (64, 8, 1, 1)])
def test_muon_keeps_the_directions_of_an_update_and_evens_their_sizes(shape):
    update = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    left, _, right = torch.linalg.svd(update.flatten(1), full_matrices=False)
    sizes = left.T @ orthogonalise([update.clone()], pad=False)[0].flatten(1) @ right.T
    torch.testing.assert_close(sizes, sizes.diag().diag(), atol=1e-3, rtol=0)
    assert 0.6 < sizes.diag().min() < sizes.diag().max() < 1.3


def test_the_rate_warms_up_then_falls_to_its_floor():
    rates = [rate_factor(step, 1000, Optimizer(warmup=0.01, floor=0.01)) for step in range(1000)]
    assert rates[:10] == pytest.approx([n / 10 for n in range(1, 11)])
    assert rates[10:] == sorted(rates[10:], reverse=True)
    assert rates[-1] == pytest.approx(0.01, abs=1e-4)


def test_updates_that_are_padded_into_one_stack_come_out_as_they_do_alone():
    shapes = [(24, 24, 3, 3), (24, 24, 3, 3), (96, 64, 3, 3), (48, 16, 1, 1), (130, 16, 3, 3)]
    generator = torch.Generator().manual_seed(0)
    updates = [10.0**-power * torch.randn(shape, generator=generator) for power, shape in enumerate(shapes)]
    together = orthogonalise([update.clone() for update in updates], pad=True)
    for update, result in zip(updates, together, strict=True):
        torch.testing.assert_close(result, orthogonalise([update], pad=False)[0], atol=1e-4, rtol=0)
