"""Prediction on the CPU against plain eager `sctransnet` on the same frames."""

import torch

from benchmarks.timing import command, dataset, frames, seconds, show
from istd.inference.detector import Detector
from istd.inference.model_file import Model, ModelCard
from istd.inference.preprocessing import Preprocessing
from istd.models import registry


def compare(shape: tuple[int, int], count: int) -> None:
    size = f"{shape[1]}×{shape[0]}"
    network = registry.create("sctransnet").eval()
    with torch.no_grad():
        plain = 1e3 * seconds(lambda: network(torch.randn(1, 1, *shape)))
    raw = [frame for frame, _ in frames(8, shape)]
    large = Detector(Model(network, ModelCard("sctransnet", {}, Preprocessing(0.4, 0.2))), "cpu")
    shipped = Detector.load(device="cpu")
    show(f"sctransnet, {size}, Detector.stream", plain, 1e3 * seconds(lambda: list(large.stream(raw)), 1) / 8, "ms")
    show(f"shipped, {size}, one call of Detector", plain, 1e3 * seconds(lambda: shipped(raw[0]), 20), "ms")
    with dataset(count, shape) as root:
        taken, _, _ = command("predict", root / "images", "--out", root.parent / "out", "--device", "cpu")
    show(f"shipped, {size}, `istd predict` on {count} files, a frame", plain, 1e3 * taken / count, "ms")


def main() -> None:
    compare((512, 512), 300)
    compare((256, 320), 600)
