import pytest
import torch
from torch.nn import functional

from istd.core.options import Noise
from istd.training.noise import perturb


def crops(side, count=64):
    generator = torch.Generator().manual_seed(0)
    return torch.rand(count, 1, side, side, generator=generator), torch.randn(count, 2, side, side, generator=generator)


def test_relative_noise_follows_each_crops_contrast():
    frames, noise = crops(32, 4)
    frames *= torch.tensor([0.01, 0.1, 1, 10])[:, None, None, None]
    added = perturb(frames, noise, Noise(alpha=0.3, kind="relative")) - frames
    assert (added.std((1, 2, 3)) / frames.std((1, 2, 3))).tolist() == pytest.approx([0.3] * 4, rel=0.1)


@pytest.mark.parametrize("side", [32, 50, 96])
def test_clutter_follows_a_crops_gain_and_level_and_ignores_the_other_crops(side):
    frames, noise = crops(side, 4)
    expected = 7 * perturb(frames, noise, Noise())[2:] - 3
    torch.testing.assert_close(perturb(7 * frames[2:] - 3, noise[2:], Noise()), expected, atol=1e-4, rtol=0)


def test_clutter_has_blotches_of_a_targets_size_where_grain_averages_out():
    frames, noise = crops(64)

    def blotchiness(kind):
        noisy = perturb(frames, noise, Noise(kind=kind))
        return functional.avg_pool2d(noisy, 4).std() / noisy.std()

    assert blotchiness("clutter") > 1.5 * blotchiness("relative")


def test_clutter_gives_each_crop_a_contrast_of_its_own():
    frames, noise = crops(32)
    gains = perturb(frames, noise, Noise(alpha=0)).std((1, 2, 3)) / frames.std((1, 2, 3))
    assert 0.36 < gains.min() < 0.45 and 1.4 < gains.max() < 1.65
