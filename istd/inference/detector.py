"""The detector: a frame in, a mask and targets out. It is NumPy around a back end, which alone may need torch."""

import ctypes
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from istd.core import storage
from istd.core.card import SHIPPED, SHIPPED_GRAPH, model_location
from istd.core.errors import InputError
from istd.core.install import is_full, require_full
from istd.core.options import Polarity
from istd.imaging.detections import Detection, decide, erase_regions
from istd.imaging.parts import erase_parts
from istd.imaging.range import to_unit
from istd.inference import tiling
from istd.inference.backends import Backend
from istd.inference.backends.onnx_backend import OnnxModel, read_onnx
from istd.inference.threads import map_in_order
from istd.media.frames import as_frame

if TYPE_CHECKING:
    import torch

    from istd.models.model_file import Model


GPU_BATCHES_UNDER_WAY = 3  # one is prepared and one is decided while the GPU runs the third


class Detector:
    def __init__(self, model: Model | OnnxModel, device: str | torch.device = "auto") -> None:
        self._model = model
        self.card, self.trained_frames = model.card, model.trained_frames
        self.threshold, self.outline = model.card.threshold, model.card.outline
        if isinstance(model, OnnxModel):
            if str(device) not in ("auto", "cpu"):
                raise InputError(f"device must be cpu or auto for an ONNX file, not {device!r}")
            self.backend: Backend = model.backend
        else:
            from istd.inference.backends.torch_backend import TorchBackend

            self.backend = TorchBackend(model, device)
        self.device = self.backend.device

    @classmethod
    def load(
        cls,
        path: storage.Location | None = None,
        device: str = "auto",
        threshold: float | None = None,
        polarity: Polarity | None = None,
        plugin: str | None = None,
    ) -> Detector:
        """The detector in a model file or an exported `.onnx`, or the shipped one. The options override the file's."""
        on_cpu = device == "cpu" or (device == "auto" and not _may_have_gpu())
        path = None if path == "shipped" else path
        file = storage.locate(SHIPPED_GRAPH if on_cpu and not path else model_location(path))
        if file.suffix.lower() == ".onnx":
            model: Model | OnnxModel = read_onnx(file, storage.read(file))
        else:
            require_full(f"{file}: a model that is not exported to ONNX" if path else f"device {device}")
            from istd.models.model_file import load_model

            model = load_model(file, plugin)
        card = model.card
        if threshold is not None:
            card = replace(card, threshold=threshold)
        if polarity is not None:
            card = replace(card, preprocessing=replace(card.preprocessing, polarity=polarity))
        return cls(replace(model, card=card), device)

    @property
    def model(self) -> Model:
        """The network in torch with this detector's card, to train or to save."""
        if not isinstance(self._model, OnnxModel):
            return self._model
        if (path := self._model.backend.path) != storage.locate(SHIPPED_GRAPH):
            raise InputError(f"{path}: an exported graph only predicts; give the model file that it was made from")
        from istd.models.model_file import load_model

        return replace(load_model(SHIPPED), card=self.card)

    def with_threshold(self, threshold: float, outline: float | None) -> Detector:
        card = replace(self.card, threshold=float(threshold), outline=outline)
        return Detector(replace(self._model, card=card), self.device)

    def identity(self) -> dict[str, Any]:
        """What decides its predictions. It is the same on every back end."""
        return self._model.identity()

    def __call__(self, frame: np.ndarray) -> Detection:
        """Find the targets in a raw frame: 8-bit, 16-bit or float, of any size."""
        return self._detect([frame])[0]

    def stream(self, frames: Iterable[np.ndarray]) -> Iterator[Detection]:
        """The same as calling the detector on each frame, but on several at once. It reads a few frames ahead."""
        # A camera's driver may fill the same buffer again.
        return (detection for _, detection in self.map(map(np.array, frames), lambda frame: frame))

    def map[Item](
        self, items: Iterable[Item], frame_of: Callable[[Item], np.ndarray]
    ) -> Generator[tuple[Item, Detection]]:
        """Like `stream`, for frames that come with something else."""
        return self.in_batches(lambda batch: self._detect([frame_of(item) for item in batch]), items, frame_of)

    def probabilities(self, frame: np.ndarray) -> np.ndarray:
        return self.probabilities_of([frame])[0]

    def probabilities_of(self, frames: Sequence[np.ndarray]) -> np.ndarray:
        """The probabilities of raw frames of one shape. A pixel that is NaN holds no data, and so no target."""
        frames = [as_frame(np.asarray(frame), "frame") for frame in frames]
        maps = self.segment_batch(np.stack([self.to_unit(frame) for frame in frames]))
        for frame, probabilities in zip(frames, maps, strict=True):
            if frame.dtype.kind == "f":
                probabilities[np.isnan(frame)] = 0
        return maps

    def to_unit(self, frame: np.ndarray) -> np.ndarray:
        """A raw frame as the intensities that `segment` takes."""
        return to_unit(frame, self.card.preprocessing.polarity, self.card.preprocessing.range)

    def segment(self, unit: np.ndarray) -> np.ndarray:
        """The probabilities of float32 intensities that are already in 0..1, with bright targets."""
        return self.segment_batch(unit[None])[0]

    def segment_batch(self, units: np.ndarray, ignore: np.ndarray | None = None) -> np.ndarray:
        """`segment` on a (batch, height, width) stack. Nothing is found where the mask `ignore` is set."""
        maps = tiling.run_tiled(self.backend, units)
        for probabilities in maps:
            if ignore is not None:  # first, or a small target could go as a part of something that is ignored
                erase_regions(probabilities, ignore, self.threshold, self.outline)
            if self.card.inspector and self.card.inspector.drop_parts:
                erase_parts(probabilities)
        return maps

    def segment_all(self, units: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        """`segment` on each, several at once."""
        return (
            found for _, found in self.in_batches(lambda batch: self.segment_batch(np.stack(batch)), units, np.asarray)
        )

    def in_batches[Item, Result](
        self,
        function: Callable[[list[Item]], Iterable[Result]],
        items: Iterable[Item],
        frame_of: Callable[[Item], np.ndarray],
    ) -> Generator[tuple[Item, Result]]:
        """Each item with its result, in order. `function` gets one item at a time on each core, or a GPU's batch."""
        on_gpu, tile = self.device != "cpu", tiling.LARGEST_TILE**2
        batches = _batches(items, frame_of, tile) if on_gpu else ([item] for item in items)
        room = tile * (GPU_BATCHES_UNDER_WAY if on_gpu else 1)
        with closing(
            map_in_order(function, batches, lambda batch: len(batch) * frame_of(batch[0]).size / room)
        ) as done:
            for batch, results in done:
                yield from zip(batch, results, strict=True)

    def _detect(self, frames: Sequence[np.ndarray]) -> list[Detection]:
        return [decide(probabilities, self.threshold, self.outline) for probabilities in self.probabilities_of(frames)]


def _batches[Item](items: Iterable[Item], frame_of: Callable[[Item], np.ndarray], pixels: int) -> Iterator[list[Item]]:
    """Runs of frames of one shape. A run has at most this many pixels, or else a single frame."""
    batch: list[Item] = []
    for item in items:
        frame = frame_of(item)
        if batch and (frame.shape != frame_of(batch[0]).shape or (len(batch) + 1) * frame.size > pixels):
            yield batch
            batch = []
        batch.append(item)
    if batch:
        yield batch


def _may_have_gpu() -> bool:
    """Whether the full package and a GPU's driver are installed. Asking torch itself would take seconds."""
    if not is_full():
        return False
    for driver in ("libcuda.so.1", "nvcuda.dll"):
        with suppress(OSError):
            return bool(ctypes.CDLL(driver))
    return Path("/dev/kfd").exists()  # AMD's
