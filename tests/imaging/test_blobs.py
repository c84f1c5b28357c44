import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from skimage import measure

from istd.imaging.blobs import find_blobs, find_decoys
from istd.imaging.range import to_unit
from tests.support import scene


@settings(max_examples=60, deadline=None, derandomize=True)
@given(seed=st.integers(0, 999), threshold=st.sampled_from([0.6, 0.9, 0.99, 1.0]))
def test_blobs_equal_scikit_images(seed, threshold):
    values = np.random.default_rng(seed).random((23, 31))
    regions = measure.regionprops(measure.label(values > threshold, connectivity=2), values)
    expected = [(r.intensity_max, *r.centroid[::-1], r.bbox[1], r.bbox[0], r.area) for r in regions]
    found = [
        (peak, *centre, *box[:2], area) for centre, box, area, peak in zip(*find_blobs(values, threshold), strict=True)
    ]
    np.testing.assert_allclose(sorted(found), sorted(expected))


def test_the_first_decoy_is_the_bright_spot_that_has_no_label():
    frame, _ = scene(targets=[(40, 60), (70, 20)])
    _, mask = scene(targets=[(40, 60)])
    decoys = find_decoys(to_unit(frame), mask, 3)
    assert np.abs(decoys[0] - (20, 70)).max() <= 1
    assert (np.abs(decoys - (60, 40)).max(axis=1) > 6).all()
