"""Poisson blending on a rectangle, solved by the sine transform."""

import numpy as np
from scipy.fft import dstn, idstn


def blend(patch: np.ndarray, window: np.ndarray) -> np.ndarray:
    """The image that has `patch`'s gradients inside and `window`'s values on the border."""
    # The answer is the patch plus a harmonic surface that makes up the difference on the border.
    surface = window.astype(np.float64) - patch
    pull = np.zeros_like(surface[1:-1, 1:-1])
    pull[0] += surface[0, 1:-1]
    pull[-1] += surface[-1, 1:-1]
    pull[:, 0] += surface[1:-1, 0]
    pull[:, -1] += surface[1:-1, -1]
    rows, columns = (2 - 2 * np.cos(np.pi * np.arange(1, n + 1) / (n + 1)) for n in pull.shape)
    surface[1:-1, 1:-1] = idstn(dstn(pull, type=1) / (rows[:, None] + columns), type=1)
    return patch + surface
