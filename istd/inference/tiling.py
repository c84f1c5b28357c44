"""Large frames, a tile at a time."""

from collections.abc import Callable
from itertools import product

import numpy as np

LARGEST_TILE = 1536
DEFAULT_REACH = 128  # for networks that see the whole frame, where no overlap is exact


def run_tiled(
    segment: Callable[[np.ndarray], np.ndarray], unit: np.ndarray, multiple: int, reach: int | None
) -> np.ndarray:
    """`segment` on overlapping tiles. Tiles start on the network's grid and overlap by its reach, so no seam shows."""
    if unit.size <= LARGEST_TILE**2:
        return segment(unit)
    halo = -(-(reach or DEFAULT_REACH) // multiple) * multiple
    core = max(LARGEST_TILE - 2 * halo, halo) // multiple * multiple
    result = np.empty(unit.shape, np.float32)
    for top, left in product(*(range(0, side, core) for side in unit.shape)):
        above, before = min(top, halo), min(left, halo)
        tile = segment(unit[top - above : top + core + halo, left - before : left + core + halo])
        result[top : top + core, left : left + core] = tile[above : above + core, before : before + core]
    return result
