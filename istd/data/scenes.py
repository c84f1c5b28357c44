"""Real scenes with their targets painted out, for the simulator to draw on."""

from collections.abc import Sequence

import cv2
import numpy as np

from istd.core import storage
from istd.core.options import Layout, Split
from istd.data.datasets import open_datasets
from istd.data.labels.masks import ignored_pixels
from istd.data.samples import LabelledFrame, read_samples
from istd.data.selection import select
from istd.data.splits import spaced
from istd.imaging.range import quantise, to_unit

SPACING = 150  # a clip shows one scene, so a few of its frames are enough
MARGIN = 4  # a target's glow reaches past its label
MOST_PAINTED = 0.02  # share of a frame


def empty_scenes(folders: Sequence[storage.Location], split: Split) -> list[np.ndarray]:
    """8-bit frames of the training splits, without their validation frames."""
    datasets = [spaced(dataset, SPACING) for dataset in open_datasets(folders, Layout())]
    samples = select(datasets, "train", split)
    return [scene for item in read_samples(samples) if (scene := painted_out(item)) is not None]


def painted_out(item: LabelledFrame) -> np.ndarray | None:
    """None if too much of the frame is labelled."""
    labelled = ignored_pixels(item.targets, item.frame.shape)
    for part in (item.stored_mask, item.ignore):
        if part is not None:
            labelled |= part
    hole = cv2.dilate(labelled.view(np.uint8), np.ones((2 * MARGIN + 1,) * 2, np.uint8))
    if hole.mean() > MOST_PAINTED:
        return None
    return cv2.inpaint(quantise(to_unit(item.frame), deep=False), hole, 3, cv2.INPAINT_TELEA)
