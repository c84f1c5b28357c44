import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from istd.imaging.alignment import align, histogram, solve_gamma


def frame(seed, a, b):
    return np.random.default_rng(seed).beta(a, b, (64, 64)).astype(np.float32)


@settings(max_examples=30, deadline=None, derandomize=True)
@given(seed=st.integers(0, 99), a=st.floats(2, 5), b=st.floats(2, 5), reference=st.floats(0.2, 0.7))
def test_the_exact_gamma_lands_on_the_reference_mean(seed, a, b, reference):
    unit = frame(seed, a, b)
    assert align(unit, solve_gamma(histogram(unit), reference)).mean() == pytest.approx(reference, abs=1e-3)


def test_the_papers_gamma_takes_the_mean_itself_to_the_reference():
    unit = frame(0, 2, 5)
    gamma = solve_gamma(histogram(unit), 0.5, "paper")
    assert unit.mean() ** (1 / gamma) == pytest.approx(0.5, abs=1e-3)
    assert align(unit, gamma).mean() < 0.49


@pytest.mark.parametrize("method", ["exact", "paper"])
@pytest.mark.parametrize("level", [0, 1])
def test_black_and_white_frames_are_left_alone(method, level):
    assert solve_gamma(histogram(np.full((8, 8), level, np.float32)), 0.4, method) == 1
