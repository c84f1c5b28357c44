"""A rotor or a wing tip that shows apart from its aircraft is no second target."""

import numpy as np

from istd.imaging.detections import Box, decide

WIDE, PART, LIMB = 12, 0.6, 0.3  # a target of so many pixels has parts, of this share of its size and this far out


def is_part(x: float, y: float, size: float, whole: Box) -> bool:
    """Whether a blob with this centre and longer side belongs to the target, at least `WIDE`, in the box `whole`."""
    left, top, width, height = whole
    extent = max(width, height)
    outside = max(left - x, x - left - width, top - y, y - top - height)
    return size <= PART * extent and outside < LIMB * extent


def erase_parts(probabilities: np.ndarray) -> None:
    """Take the parts of large targets out of a map. No blob hides a surer one, or a threshold might drop both."""
    found = decide(probabilities, 0.5)
    wholes = [target for target in found.targets if max(target.width, target.height) >= WIDE]
    for blob in found.targets:
        size = max(blob.width, blob.height)
        if any(w.score >= blob.score and is_part(blob.x, blob.y, size, w.box) for w in wholes):
            probabilities[found.pixels(blob)] = 0
