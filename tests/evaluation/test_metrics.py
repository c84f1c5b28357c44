import pickle

import numpy as np
import pytest
from scipy import ndimage

from istd.evaluation.curves import Curves
from istd.evaluation.evaluator import Evaluator
from istd.evaluation.metrics import Counts
from istd.imaging.detections import decide
from tests.support import count


def mask_with(*pixels):
    mask = np.zeros((32, 32), bool)
    for pixel in pixels:
        mask[pixel] = True
    return mask


def test_legacy_fa_skips_false_blobs_with_the_area_of_a_hit():
    counts = count(mask_with(np.s_[2:4, 2:4], np.s_[10:12, 10:12], np.s_[20:22, 2:4]), mask_with(np.s_[2:4, 2:4]))
    assert (counts.found, counts.false_pixels, counts.legacy_false_pixels) == (1, 8, 0)


@pytest.mark.parametrize(("pixel", "found"), [((12, 12), 1), ((10, 13), 0)])
def test_a_match_is_strictly_under_three_pixels(pixel, found):
    assert count(mask_with(pixel), mask_with((10, 10))).found == found


def test_matching_is_optimal_where_greedy_would_lose_a_target():
    # The first blob is near both targets; the second is near the first target alone.
    assert count(mask_with((9, 12), (12, 9)), mask_with((10, 10), (10, 14))).found == 2


def test_one_blob_finds_one_target():
    assert count(mask_with((10, 11)), mask_with((10, 10), (10, 12))).found == 1


def test_iou_is_pooled_and_niou_is_a_mean_over_frames_with_a_target():
    large, small, none = mask_with(np.s_[:3, :3]), mask_with((5, 5)), mask_with()
    scores = (count(large, large) + count(none, small) + count(small, none)).scores()
    assert scores == {
        "iou": 9 / 11,
        "niou": 0.5,
        "pd": 0.5,
        "fa": 1 / 3072,
        "fa_legacy": 1 / 3072,
        "frames": 3,
        "targets": 2,
        "f1": 0.5,
        "object_precision": 0.5,
        "false_per_frame": 1 / 3,
    }


def test_without_targets_pd_is_null_and_fa_is_given():
    scores = count(mask_with((1, 1)), mask_with()).scores()
    assert (scores["pd"], scores["niou"], scores["fa"]) == (None, None, 1 / 1024)


def test_the_evaluators_of_two_ranks_merge_into_that_of_one():
    whole, ranks = Evaluator(), [Evaluator(), Evaluator()]
    for index in range(7):
        frame = mask_with(np.s_[5:8, 5:8]), decide(np.float32(mask_with(np.s_[5:8, index + 4 : index + 7])), 0.5)
        for evaluator in (whole, ranks[index % 2]):
            evaluator.add(*frame, dataset="b" if index else "c")
    merged = Evaluator.merged(pickle.loads(pickle.dumps(ranks))).scores()
    assert list(merged) == ["b", "c"]
    assert merged["b"] == pytest.approx(whole.scores()["b"])
    assert (merged["b"]["pd"], merged["c"]["pd"]) == (0.5, 1)


def test_each_point_of_the_curves_equals_counting_at_its_threshold():
    rng = np.random.default_rng(0)
    maps = [ndimage.gaussian_filter((rng.random((90, 110)) > sparsity) * 14.0, 1.5) for sparsity in (0.99, 0.999, 1)]
    pairs = [((m * rng.uniform(0.7, 1, m.shape)).clip(0, 1).astype(np.float32), np.roll(m, 2, 0) > 0.6) for m in maps]
    curves = Curves()
    for pair in pairs:
        curves.add(*pair)
    for threshold, point in zip(curves.thresholds, curves.points(), strict=True):
        counts = sum((count(probabilities > threshold, truth) for probabilities, truth in pairs), Counts())
        assert (point["pd"], point["fa"]) == (counts.scores()["pd"], counts.scores()["fa"])
        assert point["false_per_frame"] == counts.false_blobs / 3
        assert point["recall"] == counts.intersection / sum(truth.sum() for _, truth in pairs)
