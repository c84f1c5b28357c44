"""Frames in, detections out: the one path that `predict`, `evaluate` and the Python API share."""

import hashlib
from collections import deque
from collections.abc import Callable, Generator, Hashable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
from upath import UPath

from istd.core.errors import InputError
from istd.core.options import check_choice
from istd.imaging.detections import Detection, decide
from istd.inference.detector import Detector
from istd.media.frames import as_frame
from istd.media.images import read_frame
from istd.video import RADIUS, Motion
from istd.video.hot_pixels import mend_hot_pixels
from istd.video.motion import Judge
from istd.video.tracks import Confirmer, Tracker


class _Input[Item](NamedTuple):
    item: Item
    sequence: Hashable
    frame: np.ndarray


class _Single(NamedTuple):
    """What one frame gives alone."""

    unit: np.ndarray
    blind: np.ndarray | None
    detection: Detection


@dataclass(frozen=True, eq=False)
class Pipeline:
    """A detector with all that needs a sequence: motion, tracks and filters."""

    detector: Detector
    motion: Motion = "auto"
    """`never` judges each frame alone. Targets get tracks either way."""
    confirm: tuple[int, int] = (1, 1)
    """Report a target once it has been found in M of the last N frames."""
    radius: float = RADIUS
    """Pixels that a target may stray from its course in a frame."""
    hot_pixels: bool = False
    """Mend pixels that stay stuck."""
    ignore: np.ndarray | None = None
    """A mask of the frames' size. Nothing is reported where it is not 0."""

    def __post_init__(self) -> None:
        check_choice("motion", self.motion, Motion)
        Confirmer(*self.confirm)  # refuses a wrong M of N before any work is done
        if not self.radius > 0:
            raise InputError(f"radius must be positive, not {self.radius}")
        if self.ignore is not None:
            object.__setattr__(self, "ignore", np.ascontiguousarray(self.ignore) != 0)

    def identity(self) -> dict[str, Any]:
        """All that decides the detections."""
        options = {name: getattr(self, name) for name in ("motion", "confirm", "radius", "hot_pixels")}
        ignore = None if self.ignore is None else hashlib.sha256(self.ignore.tobytes()).hexdigest()[:16]
        return {"model": self.detector.identity(), "ignore": ignore} | options

    def check_shape(self, shape: tuple[int, ...], name: str = "frame") -> None:
        if self.ignore is not None and self.ignore.shape != shape:
            sizes = ["×".join(map(str, sides[::-1])) for sides in (shape, self.ignore.shape)]
            raise InputError(f"{name}: is {sizes[0]}, but the mask of regions to ignore is {sizes[1]}")

    def __call__(self, frames: Iterable[np.ndarray], live: bool = False) -> Iterator[Detection]:
        """One detection for each frame of one sequence. If `live`, no frame is read before the last is answered."""
        copies = map(np.array, frames)  # a camera's driver may fill the same buffer again
        return (detection for _, _, detection in self.map(copies, lambda frame: frame, lambda _: 0, live=live))

    def map[Item](
        self,
        items: Iterable[Item],
        frame_of: Callable[[Item], np.ndarray],
        sequence_of: Callable[[Item], Hashable],
        number_of: Callable[[Item], int] | None = None,
        live: bool = False,
    ) -> Generator[tuple[Item, np.ndarray, Detection]]:
        """Each item with its mended frame and its detection.

        Neighbours with the same `sequence_of` are a sequence, unless that is None. `number_of` tells of lost frames.
        """
        # One stream over all sequences, so that the workers stay busy from one to the next.
        inputs = (i for key, group in groupby(items, sequence_of) for i in self._mend(key, group, frame_of, live))
        if live:
            singles = ((each, self._detect([each])[0]) for each in inputs)
        else:
            singles = self.detector.in_batches(self._detect, inputs, lambda each: each.frame)
        with closing(singles):
            for key, group in groupby(singles, lambda pair: pair[0].sequence):
                sequence = None if key is None else _Sequence(self)
                for (item, _, frame), single in group:
                    number = number_of(item) if number_of else None
                    yield item, frame, sequence(single, number) if sequence else single.detection

    def _mend[Item](
        self, key: Hashable, items: Iterable[Item], frame_of: Callable[[Item], np.ndarray], live: bool
    ) -> Iterator[_Input[Item]]:
        waiting: deque[Item] = deque()

        def frames() -> Iterator[np.ndarray]:
            for item in items:
                waiting.append(item)
                yield as_frame(frame_of(item), "frame")

        for frame in mend_hot_pixels(frames(), live) if self.hot_pixels and key is not None else frames():
            self.check_shape(frame.shape)
            yield _Input(waiting.popleft(), key, frame)

    def _detect(self, batch: list[_Input[Any]]) -> list[_Single]:
        units = [self.detector.to_unit(each.frame) for each in batch]
        maps = self.detector.segment_batch(np.stack(units), self.ignore)
        return list(map(self._decide, (each.frame for each in batch), units, maps, strict=True))

    def _decide(self, frame: np.ndarray, unit: np.ndarray, probabilities: np.ndarray) -> _Single:
        blind = self.ignore
        if frame.dtype.kind == "f" and (missing := np.isnan(frame)).any():
            probabilities[missing] = 0
            blind = missing if blind is None else blind | missing
        return _Single(unit, blind, decide(probabilities, self.detector.threshold, self.detector.outline))


def read_regions(path: UPath) -> np.ndarray:
    """Where an image is neither black nor transparent. JPEG's ripples count as black."""
    pixels = read_frame(path)
    regions = pixels > np.nanmax(pixels) / 16
    if not regions.any():
        raise InputError(f"{path}: is all black; paint the regions to ignore in white")
    return regions


class _Sequence:
    """What is remembered from one frame to the next."""

    def __init__(self, pipeline: Pipeline) -> None:
        threshold, radius = pipeline.detector.threshold, pipeline.radius
        self._follow = Tracker(radius) if pipeline.motion == "never" else Judge(threshold, radius)
        self._confirm = Confirmer(*pipeline.confirm, radius) if pipeline.confirm[0] > 1 else None
        self._number: int | None = None

    def __call__(self, single: _Single, number: int | None) -> Detection:
        elapsed = 1 if number is None or self._number is None else max(number - self._number, 1)
        self._number = number
        if isinstance(self._follow, Tracker):
            found = replace(single.detection, targets=self._follow.follow(single.detection.targets, elapsed))
        else:
            found = self._follow(single.unit, single.detection, single.blind, elapsed)
        return found.only(self._confirm(found.targets)) if self._confirm else found
