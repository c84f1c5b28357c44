import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage, sparse
from scipy.sparse.linalg import spsolve

from istd.imaging.poisson import blend


def solve_directly(patch, window):
    """One equation for each pixel: the patch's Laplacian inside, the window's value on the border."""
    inside = np.pad(np.ones(np.subtract(patch.shape, 2), bool), 1).ravel()
    down, across = (sparse.diags([1.0, -2.0, 1.0], [-1, 0, 1], shape=(n, n)) for n in patch.shape)
    system = sparse.diags(inside * 1.0) @ sparse.kronsum(across, down) + sparse.diags(~inside * 1.0)
    known = np.where(inside, ndimage.laplace(patch).ravel(), window.ravel())
    return spsolve(system.tocsc(), known).reshape(patch.shape)


@settings(max_examples=30, deadline=None, derandomize=True)
@given(seed=st.integers(0, 99), height=st.integers(3, 40), width=st.integers(3, 40))
def test_blend_equals_a_sparse_direct_solve(seed, height, width):
    patch, window = np.random.default_rng(seed).random((2, height, width))
    np.testing.assert_allclose(blend(patch, window), solve_directly(patch, window), atol=1e-9)
