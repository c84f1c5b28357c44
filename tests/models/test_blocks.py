"""Each shortcut taken for speed, against the plain operations that it stands for."""

import pytest
import torch
from torch.nn import functional

from istd.models.blocks import EnlargedProjection, channels_last
from istd.models.rdian import directional_contrast
from istd.models.sctransnet import convolve_doubled


def test_convolve_doubled_is_nearest_upsampling_then_a_convolution():
    maps, kernel = torch.randn(2, 3, 5, 7).double(), torch.randn(4, 3, 3, 3).double()
    plain = functional.conv2d(functional.interpolate(maps, scale_factor=2), kernel, padding=1)
    torch.testing.assert_close(convolve_doubled(maps, kernel), plain)


@pytest.mark.parametrize("training", [True, False])
def test_enlarged_projection_is_the_same_as_upsampling_first(training):
    layer, maps = EnlargedProjection(6, 4).double(), torch.randn(2, 6, 3, 5).double()
    layer(maps)  # moves the statistics
    layer.train(training)
    plain = layer.project(functional.interpolate(maps, scale_factor=4, mode="bilinear")).relu()
    torch.testing.assert_close(layer(maps), plain)


def test_channels_last_frames_lead_a_pointwise_convolution():
    frames = torch.randn(2, 1, 8, 8)
    assert torch.equal(channels_last(frames), frames)
    maps = functional.conv2d(channels_last(frames), torch.randn(4, 1, 1, 1))
    assert maps.is_contiguous(memory_format=torch.channels_last)


def test_directional_contrast_answers_a_spot_and_not_an_edge():
    spot, edge = torch.zeros(2, 1, 1, 11, 11)
    spot[..., 5, 5], edge[..., 5:] = 3, 3
    assert directional_contrast(spot)[0, 0, 5, 5] == 4 * 3**2
    assert directional_contrast(edge)[..., 2:-2, 2:-2].abs().max() == 0
