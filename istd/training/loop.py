"""The training loop. It knows nothing of Ray, DeepSpeed or MLflow, and reports through a callback."""

import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from functools import partial

import torch
from torch import Tensor
from upath import UPath

from istd.config import TrainConfig
from istd.console import log, track
from istd.data.shards import Manifest, training_digests
from istd.errors import InputError, IstdError, Stopped
from istd.inference.detector import Detector
from istd.inference.model_file import Model, ModelCard, load_model, save_model
from istd.inference.preprocessing import Preprocessing
from istd.models import registry
from istd.training.checkpoint import State
from istd.training.engine import Engine
from istd.training.objective import TERMS, Objective, is_guided
from istd.training.optimizers import Average, rate_factor, set_rate
from istd.training.pool import PoolSource
from istd.training.prior import expect_background
from istd.training.ranks import Ranks
from istd.training.stepper import Stepper
from istd.training.validation import as_metrics, validate

MODEL = "model.safetensors"
CURVE_POINTS = 100
GPU_STEPS_BETWEEN_CHECKS = 25  # each check waits for the device

Report = Callable[[int, dict[str, float]], None]


def initial_model(config: TrainConfig, ranks: Ranks, mean: float = 0, std: float = 1) -> Model:
    """The model that a run starts from, once the config is known to suit it and the ranks."""
    pieces = ranks.size * config.compute.accumulate
    if config.batch % pieces:
        raise InputError(f"batch is {config.batch}, which {pieces} pieces (ranks × accumulate) cannot share")
    torch.manual_seed(config.seed)
    if config.init:
        start = load_model(None if config.init == "shipped" else config.init, plugin=config.model)
        # The shards are already aligned, whatever sensor the first model was set up for.
        preprocessing = replace(start.card.preprocessing, polarity=config.polarity, gamma=1.0)
        model = replace(start, card=replace(start.card, preprocessing=preprocessing, threshold=0.5))
    else:
        card = ModelCard(config.model, config.model_options, Preprocessing(mean, std, config.polarity))
        model = Model(registry.create(config.model, config.model_options), card)
        if config.loss == "balanced":  # the published recipes keep their published start
            expect_background(model.network)
    if config.crops.size % model.network.multiple:
        raise InputError(f"crops.size must be a multiple of {model.network.multiple} for {model.card.network}")
    return model


class Trainer:
    def __init__(
        self, shards: UPath, out: UPath, config: TrainConfig, ranks: Ranks, engine: type[Engine] = Engine
    ) -> None:
        self.shards, self.out, self.ranks = shards, out, ranks
        self.manifest = ranks.together(lambda: Manifest.load(shards))
        self.model = initial_model(config, ranks, self.manifest.mean, self.manifest.std)
        self.config = config = replace(config, model=self.model.card.network, model_options=self.model.card.options)
        frames = sum(shard.samples for shard in self.manifest.tiers(0, 0))
        self.steps = config.total_steps(frames)
        self.pools = PoolSource(shards, self.manifest, config, ranks.rank, ranks.size)
        learner = engine(Objective(self.model.network, self.model.card.preprocessing, config), config, ranks)
        self.state = State(learner, Average(self.model.network, config.optimizer.average))
        self.state.restore(out)

    def run(self, report: Report = lambda step, metrics: None) -> Model:
        """Train from the last checkpoint to the end, and write the model file."""
        state, config = self.state, self.config
        if state.step:
            log.info("Resuming at step %d of %d", state.step, self.steps)
        validations = {math.ceil(self.steps * n / config.validations) for n in range(1, config.validations + 1)}
        check_every = GPU_STEPS_BETWEEN_CHECKS if self.ranks.device.type == "cuda" else 1
        stepper: Stepper | None = None
        recent: list[Tensor] = []
        saved = reported = time.monotonic()
        with _stop_requests() as stop:
            for step in track(range(state.step, self.steps), "Training", self.steps, state.step):
                if stepper is None or self.pools.window(step) != self.pools.window(step - 1):
                    stepper = None  # the last pool goes before the next but one is loaded
                    stepper = Stepper(
                        self.ranks.together(partial(self.pools.at, step)), state.engine, state.average.network
                    )
                # For a network with dropout, so that it too resumes exactly on a CPU.
                torch.default_generator.manual_seed(hash((config.seed, step, self.ranks.rank)))
                set_rate(state.engine.optimizer, rate_factor(step, self.steps, config.optimizer))
                recent.append(stepper(step))
                state.average.update(step)
                state.step = step + 1

                validating = state.step in validations
                if not validating and state.step % check_every:
                    continue
                overdue = time.monotonic() - saved > config.compute.checkpoint_seconds
                stopping, overdue = self.ranks.mean(torch.tensor([stop.is_set(), overdue]).float()).bool().tolist()
                saving = validating or stopping or overdue
                if saving or len(recent) >= self.steps / CURVE_POINTS:
                    metrics = self._summarise(recent, reported) | (self._validate() if validating else {})
                    if saving:
                        state.save(self.out)
                        saved = time.monotonic()
                    report(state.step, metrics)
                    recent, reported = [], time.monotonic()
                if stopping and state.step < self.steps:
                    raise Stopped(f"stopped at step {state.step} of {self.steps}; run the same command to resume")
        return self._finish()

    def _summarise(self, recent: list[Tensor], since: float) -> dict[str, float]:
        step = self.state.step
        held = [tensor.sum() for tensor in self.model.network.state_dict().values() if tensor.is_floating_point()]
        # In one exchange, so that a NaN on any rank ends them all, before anything is saved.
        shared = self.ranks.mean(torch.cat([torch.stack(recent).sum(0), torch.stack(held)])).tolist()
        if not all(map(math.isfinite, shared)):
            raise IstdError(
                f"the loss or the weights turned NaN by step {step}; no checkpoint holds them. "
                "Train with a lower learning rate, in a new folder"
            )
        totals = dict(zip(TERMS, shared, strict=False))
        metrics = {f"train/{term}": totals[term] / len(recent) for term in TERMS[:2]}
        if guided := sum(is_guided(past, self.config.noise) for past in range(step - len(recent), step)):
            metrics |= {f"train/{term}": totals[term] / guided for term in TERMS[2:]}
        return metrics | {
            "train/rate_factor": rate_factor(step - 1, self.steps, self.config.optimizer),
            "train/crops_per_second": len(recent) * self.config.batch / (time.monotonic() - since),
        }

    def _validate(self) -> dict[str, float]:
        """Score the averaged weights, and keep them if they are the ones to ship so far."""
        state = self.state
        detector = Detector(replace(self.model, network=state.average.network), self.ranks.device)
        scores = validate(detector, self.shards, self.manifest.validation, self.ranks)
        metrics = as_metrics(scores, "val")
        iou = metrics.get("val/iou", 0.0)
        if scores:
            each = ", ".join(f"{name} {100 * (own['iou'] or 0):.1f}" for name, own in scores.items())
            log.info("Step %d of %d: validation IoU %.1f (%s)", state.step, self.steps, 100 * iou, each)
        if self.config.keep == "last" or iou >= state.kept.get("iou", 0.0):
            state.kept = {"step": state.step, "iou": iou, "validation": scores}
            state.kept_weights = {name: t.cpu().clone() for name, t in state.average.network.state_dict().items()}
        return metrics

    def _finish(self) -> Model:
        network, start = self.state.average.network, self.model
        network.load_state_dict(self.state.kept_weights)
        training = {"config": asdict(self.config), "steps": self.steps} | self.state.kept
        card = replace(start.card, datasets=start.card.datasets | self.manifest.fingerprints, training=training)
        digests = self.ranks.on_first(lambda: training_digests(self.shards))
        model = Model(network, card, start.trained_frames.union(digests))
        self.ranks.on_first(lambda: save_model(model, self.out / MODEL))
        return model


@contextmanager
def _stop_requests() -> Iterator[threading.Event]:
    """Turn SIGTERM and Ctrl-C into a request, so that the run saves first."""
    stop = threading.Event()
    signals = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    previous = {number: signal.signal(number, lambda *_: stop.set()) for number in signals}
    try:
        yield stop
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
