"""The detector: a frame in, a mask and targets out."""

import copy
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import torch
from torch import nn
from torch.nn.utils import fuse_conv_bn_eval

from istd import storage
from istd.config import Polarity
from istd.data.images import as_frame
from istd.errors import InputError
from istd.imaging.blobs import find_blobs
from istd.imaging.range import to_unit
from istd.inference.model_file import Model, load_model
from istd.inference.preprocessing import Segmenter
from istd.inference.tiling import run_tiled
from istd.models.base import Network


@dataclass(frozen=True)
class Target:
    x: float
    y: float
    """The centroid, in pixels from the centre of the top left pixel."""
    left: int
    top: int
    width: int
    height: int
    area: int
    score: float
    """The highest probability in the target."""


@dataclass(frozen=True)
class Detection:
    mask: np.ndarray
    probabilities: np.ndarray
    targets: list[Target]


class Detector:
    def __init__(self, model: Model, device: str | torch.device = "auto") -> None:
        self.model = model
        self.threshold = model.card.threshold
        self.device = choose_device(device)
        self.segmenter = Segmenter(fold_batch_norm(model.network), model.card.preprocessing)
        self.segmenter.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    @classmethod
    def load(
        cls,
        path: storage.Location | None = None,
        device: str = "auto",
        threshold: float | None = None,
        polarity: Polarity | None = None,
        plugin: str | None = None,
    ) -> "Detector":
        """The detector in a model file; by default, the shipped one. The other options override the file's."""
        model = load_model(path, plugin)
        card = model.card
        if threshold is not None:
            if not 0 < threshold < 1:
                raise InputError(f"threshold must lie between 0 and 1, not {threshold}")
            card = replace(card, threshold=threshold)
        if polarity:
            card = replace(card, preprocessing=replace(card.preprocessing, polarity=polarity))
        return cls(replace(model, card=card), device)

    def __call__(self, frame: np.ndarray) -> Detection:
        """Find the targets in a raw frame: 8-bit, 16-bit or float, of any size."""
        probabilities = self.probabilities(frame)
        targets = [
            Target(*centre, *box, area, peak)  # type: ignore[call-arg]
            for centre, box, area, peak in zip(
                *(a.tolist() for a in find_blobs(probabilities, self.threshold)), strict=True
            )
        ]
        return Detection(probabilities > self.threshold, probabilities, targets)

    def probabilities(self, frame: np.ndarray) -> np.ndarray:
        unit = to_unit(as_frame(np.asarray(frame), "frame"))
        network = self.segmenter.network
        return run_tiled(self._segment, unit, network.multiple, network.reach)

    @torch.inference_mode()
    def _segment(self, unit: np.ndarray) -> np.ndarray:
        return self.segmenter(torch.from_numpy(unit)[None, None].to(self.device))[0, 0].cpu().numpy()


def choose_device(name: str | torch.device) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    device = torch.device(name)
    if device.type == "cuda" and not torch.cuda.is_available():
        raise InputError("device is cuda, but torch finds no GPU")
    return device


def fold_batch_norm(network: Network) -> Network:
    """A copy for prediction, in which each BatchNorm that follows a convolution is part of it."""
    folded = copy.deepcopy(network).eval().requires_grad_(False)
    for sequence in [module for module in folded.modules() if isinstance(module, nn.Sequential)]:
        for index, (first, second) in enumerate(pairwise(list(sequence))):
            if type(first) is nn.Conv2d and type(second) is nn.BatchNorm2d and second.track_running_stats:
                sequence[index], sequence[index + 1] = fuse_conv_bn_eval(first, second), nn.Identity()
    return folded
