"""Helpers that several test files use."""

from dataclasses import asdict, replace

import av
import numpy as np
import torch

from istd.core import storage
from istd.core.options import Crops, DataConfig, Fusion, TrainConfig
from istd.data.shards import Manifest
from istd.evaluation.metrics import count_verdicts
from istd.evaluation.truth import Truth
from istd.imaging.blobs import find_blobs
from istd.media.images import encode
from istd.training.engine import Engine
from istd.training.ranks import Ranks
from istd.training.start import initial_model
from istd.training.trainer import Trainer

DATA_CONFIG = DataConfig(fusion=Fusion(top_k=2, candidates=8), shard_frames=8)


def quick_config(**changes):
    """A tiny network on small crops, to go with the `shards` fixture."""
    quick = {"model_options": {"widths": [8, 16, 16, 16]}, "steps": 6, "batch": 8, "validations": 1}
    return replace(TrainConfig.from_dict(asdict(DATA_CONFIG) | quick), **{"crops": Crops(size=48)} | changes)


def trainer_for(shards, out, config, ranks=None, engine=Engine):
    folder, ranks = storage.locate(shards), ranks or Ranks(torch.device("cpu"))
    manifest, start = ranks.together(lambda: Manifest.load(folder)), initial_model(config, ranks)
    start = start if config.init else start.normalised(manifest.mean, manifest.std)
    return Trainer(start, folder, manifest, storage.locate(out), config, ranks, engine)


def train_here(shards, out, config, report=lambda step, metrics: None):
    """Train in this process, without MLflow."""
    return trainer_for(shards, out, config).run(report)


def scene(shape=(96, 128), targets=((40, 60),), background=60, peak=90, noise=1.5, dtype=np.uint8, seed=0):
    """A noisy flat frame with a Gaussian spot at each (row, column), and its mask."""
    rows, columns = np.ogrid[: shape[0], : shape[1]]
    spots = np.zeros(shape, np.float32)
    for row, column in targets:
        spots += np.exp(-((rows - row) ** 2) / 4.5) * np.exp(-((columns - column) ** 2) / 4.5)
    frame = background + peak * spots + noise * np.random.default_rng(seed).standard_normal(shape, np.float32)
    return (frame if np.dtype(dtype).kind == "f" else np.rint(frame)).astype(dtype), spots > 0.35


def save(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(encode(pixels, path.suffix.lower()))
    return path


def write_dataset(root, names, images="images", masks="masks", ending="", **options):
    """One `scene` for each name, each with a background and a target of its own."""
    for index, name in enumerate(names):
        frame, mask = scene(**{"targets": [(20 + 7 * index % 50, 30 + 11 * index % 60)], "seed": index} | options)
        save(root / images / f"{name}.png", frame)
        save(root / masks / f"{name}{ending}.png", mask)
    return root


def write_video(path, frames, codec="ffv1"):
    """Lossless by default, at the frames' own depth."""
    grey = "gray16le" if frames[0].dtype == np.uint16 else "gray"
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, 30)
        stream.cctx.height, stream.cctx.width = frames[0].shape
        stream.cctx.pix_fmt = {"ffv1": grey, "mjpeg": "yuvj420p"}.get(codec, "yuv420p")
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format=grey)))
        container.mux(stream.encode())
    return path


def count(predicted, mask):
    """The counts of one frame, from a predicted mask."""
    blobs, truth = find_blobs(predicted), Truth(mask)
    return count_verdicts(predicted, blobs, truth, truth.judge(blobs))
