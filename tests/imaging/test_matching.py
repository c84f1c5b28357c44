import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from skimage.metrics import structural_similarity

from istd.data.simulator import SENSORS, simulate_frame
from istd.imaging.matching import CLEARANCE, best_matches, ssim_by_tile
from istd.imaging.range import to_unit


def oracle(background, patch, top, left):
    window = background[top : top + len(patch), left : left + len(patch)]
    return structural_similarity(window.astype(float), patch.astype(float), win_size=len(patch), data_range=1)


def ssim_maps(background, patches):
    maps = np.full((len(patches), *np.subtract(background.shape, len(patches[0]) - 1)), np.nan)
    sums = cv2.integral2(background, sdepth=cv2.CV_64F, sqdepth=cv2.CV_64F)
    for index, tile, scores in ssim_by_tile(background, sums, patches, []):
        maps[index, tile.top :, tile.left :][: scores.shape[0], : scores.shape[1]] = scores
    return maps


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    seed=st.integers(0, 99),
    side=st.sampled_from([7, 15, 31, 63]),
    extra=st.tuples(st.integers(0, 200), st.integers(0, 200)),
    patches=st.sampled_from([1, 2, 3, 11]),
    # A faint texture on a high level is where float32 sums would cancel.
    level_and_spread=st.sampled_from([(0.0, 1.0), (0.2, 0.3), (0.95, 0.002)]),
)
def test_ssim_equals_scikit_image(seed, side, extra, patches, level_and_spread):
    rng = np.random.default_rng(seed)
    level, spread = level_and_spread
    background = level + spread * rng.random((side + extra[0], side + extra[1]), np.float32)
    tried = [level + spread * rng.random((side, side), np.float32) for _ in range(patches)]
    for patch, scores in zip(tried, ssim_maps(background, tried), strict=True):
        assert scores.shape == (extra[0] + 1, extra[1] + 1)
        for top, left in [(0, 0), extra, *rng.integers(scores.shape, size=(6, 2))]:
            assert scores[top, left] == pytest.approx(oracle(background, patch, top, left), abs=1e-4)


def test_every_position_of_a_scene_is_exact_across_tile_seams():
    unit = to_unit(simulate_frame(SENSORS["sim-raw16"], np.random.default_rng(0))[0])
    background, patch = unit[90:116, :150], unit[140:155, 200:215]
    (scores,) = ssim_maps(background, [patch])
    expected = [[oracle(background, patch, top, left) for left in range(136)] for top in range(12)]
    np.testing.assert_allclose(scores, expected, atol=1e-4)


def test_a_patch_is_found_where_it_was_cut_unless_a_target_is_there():
    background = np.random.default_rng(0).random((120, 150), np.float32)
    patches = [background[5:20, 5:20] * 0.8, background[60:91, 70:101]]
    occupied = np.zeros(background.shape, bool)
    assert [match[1:] for match in best_matches(background, occupied, patches)] == [(1, 60, 70), (0, 5, 5)]

    occupied[75, 85] = True
    moved = next(match for match in best_matches(background, occupied, patches) if match.patch == 1)
    assert max(abs(moved.top + 15 - 75), abs(moved.left + 15 - 85)) > 15 + CLEARANCE


def test_a_patch_with_no_room_is_left_out():
    background = np.random.default_rng(0).random((20, 40), np.float32)
    patches = [np.ones((31, 31), np.float32), background[:15, :15]]
    assert [match.patch for match in best_matches(background, np.zeros((20, 40), bool), patches)] == [1]
    assert best_matches(background, np.ones((20, 40), bool), patches) == []
