"""The paper's training step against a plain one, and training from shards against a batch held in memory."""

import json
import sys
from collections.abc import Callable
from dataclasses import replace
from itertools import count
from pathlib import Path

import torch
import yaml
from torch.nn import functional

from benchmarks.baseline_network import PlainSCTransNet
from benchmarks.timing import command, dataset, seconds, show
from istd.core import storage
from istd.core.memory import restart_without_thread_cache, reuse_freed_memory
from istd.core.options import Compute, Split, TrainConfig
from istd.generation.build import generate
from istd.inference.backends.torch_backend import choose_device
from istd.training.engine import Engine
from istd.training.ranks import Ranks
from istd.training.sampling import BatchSampler
from istd.training.start import initial_model
from istd.training.trainer import Trainer

DEVICE = choose_device("auto")
ON_GPU = DEVICE.type == "cuda"


def recipe(name: str) -> TrainConfig:
    config = TrainConfig.from_dict(yaml.safe_load((Path(__file__).parents[1] / "jobs" / name).read_text()))
    return replace(config, split=Split(val_share=0), epochs=None, validations=1)


def step_seconds(step: Callable[[], object], steps: int, warmups: int) -> float:
    def run(times: int) -> None:
        for _ in range(times):
            step()
        if ON_GPU:
            torch.cuda.synchronize()

    run(warmups)
    return seconds(lambda: run(steps), repeats=1, warmups=0) / steps


def plain_step() -> Callable[[], None]:
    """Eager float32, and the noisy frames go through the whole network."""
    network = PlainSCTransNet().to(DEVICE)
    optimizer = torch.optim.Adam(network.parameters(), 1e-3)
    frames = torch.randn(8, 1, 256, 256, device=DEVICE)
    masks = (frames > 3).float()

    def step() -> None:
        clean, noisy = network(frames), network(frames + 0.6 * torch.randn_like(frames))
        loss = functional.mse_loss(clean.logits.sigmoid(), noisy.logits.sigmoid())
        for logits in (clean.logits, *clean.sides):
            loss = loss + functional.binary_cross_entropy_with_logits(logits, masks)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    return step


def trainer_for(config: TrainConfig, root: Path) -> Trainer:
    shards, out, ranks = storage.locate(root.parent / "shards"), storage.locate(root.parent / "run"), Ranks(DEVICE)
    manifest = generate([root], shards, config)
    start = initial_model(config, ranks).normalised(manifest.mean, manifest.std)
    return Trainer(start, shards, manifest, out, config, ranks)


def first_stage(trainer: Trainer) -> tuple[Engine, BatchSampler]:
    engine = Engine(trainer.tasks[0], trainer.ranks)
    return engine, engine.task.sampler(trainer.caches.at(0), engine.ema.network, trainer.ranks)


def measure_step(variant: str) -> None:
    """Runs in a process of its own, so that the peak memory is this variant's."""
    step: Callable[[], object]
    if variant == "plain":
        step = plain_step()
    else:
        restart_without_thread_cache()  # both as `istd train` does
        reuse_freed_memory()
        config = replace(recipe("paper.yaml"), compute=Compute(compile=variant == "compiled"))
        with dataset(16, (256, 256)) as root:
            (engine, sampler), numbers = first_stage(trainer_for(config, root)), count()
        step = lambda: engine.step(sampler, next(numbers))  # noqa: E731
    taken = step_seconds(step, *((30, 6) if ON_GPU else (2, 1)))
    print(json.dumps([taken, torch.cuda.max_memory_allocated() / 1e9 if ON_GPU else None]))


def paper_step() -> None:
    results = {}
    for variant in ("plain", "default", "compiled") if ON_GPU else ("plain", "default"):
        _, host_gb, output = command(variant, module="benchmarks.training")
        taken, device_gb = json.loads(output)
        results[variant] = taken, device_gb or host_gb
    plain = results.pop("plain")
    for variant, ours in results.items():
        show(f"sctransnet step, batch 8, {DEVICE.type}, {variant}", plain[0], ours[0], "s")
        show("  its peak memory", plain[1], ours[1], "GB")


def feeding(steps: int) -> None:
    """The whole loop, with sampling, augmentation and averaging, against the engine's step alone.

    Mining is off: it is work for the network, and a batch in memory has none.
    """
    reuse_freed_memory()
    config = recipe("default.yaml")
    config = replace(config, steps=steps, crops=replace(config.crops, decoy_tries=1), compute=Compute(compile=ON_GPU))
    with dataset(64, (512, 512)) as root:
        trainer = trainer_for(config, root)
        rates: list[float] = []
        trainer.run(lambda step, metrics: rates.append(metrics["train/crops_per_second"]))
        (engine, sampler), numbers = first_stage(trainer), count()
    held = sampler.batch(0)
    settled = rates[len(rates) // 5 :]
    from_shards = sum(config.batch / rate for rate in settled) / len(settled)
    in_memory = step_seconds(lambda: engine.learn(held, engine.task.guided(next(numbers))), steps * 4 // 5, 8)
    show(f"default step, {DEVICE.type}: batch in memory, from shards", in_memory, from_shards, "s")


def limit() -> None:
    square = torch.randn(2048, 2048, device=DEVICE)
    rate = 2 * len(square) ** 3 / step_seconds(lambda: square @ square, 5, 2)
    print(f"  limit: float32 matrix products run at {rate / 1e9:.0f} GFLOP/s")


def main() -> None:
    paper_step()
    limit()
    feeding(1000 if ON_GPU else 80)


if __name__ == "__main__":
    measure_step(sys.argv[1])
