import cv2
import numpy as np

from istd.data.flights import FRAMES, flight_clip


def test_a_seed_gives_one_clip():
    first, second = (list(flight_clip(np.random.default_rng(3))) for _ in range(2))
    assert len(first) == FRAMES
    assert all(np.array_equal(a[0], b[0]) and a[1] == b[1] for a, b in zip(first, second, strict=True))


def test_labels_lie_on_their_targets():
    patches = [
        cv2.getRectSubPix(frame, (9, 9), (label.x, label.y), patchType=cv2.CV_32F)
        for seed in range(6)
        for frame, labels in flight_clip(np.random.default_rng(seed))
        for label in labels
        if label.width < 4
    ]
    mean = np.mean(patches, 0)
    assert np.unravel_index(mean.argmax(), mean.shape) == (4, 4)
    assert mean.max() - np.median(mean) > 15
