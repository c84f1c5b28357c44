"""One training step, from the step's number to updated weights."""

from collections.abc import Callable

import torch
from torch import Tensor

from istd.models.registry import NETWORKS
from istd.training.crops import Batch, Cutter
from istd.training.engine import Engine
from istd.training.objective import is_guided
from istd.training.pool import Pool
from istd.training.sampling import Sampler

EAGER_STEPS = 3  # before capture, so that cuDNN has chosen its kernels and the optimizer has its state


class Stepper:
    """Trains on one pool."""

    def __init__(self, pool: Pool, engine: Engine) -> None:
        config, device = engine.config, engine.ranks.device
        self.pool, self._engine = pool, engine
        self.sampler = Sampler(pool, config)
        self.cut: Callable[[Tensor], Batch] = Cutter(pool, config.crops.size, config.seed, device)
        if config.compute.compile:
            self.cut = torch.compile(self.cut)
        # A user's own network may do things that a graph cannot replay.
        replay = device.type == "cuda" and engine.capturable and config.model in NETWORKS
        self._learn = _Replayer(self._learn_eagerly) if replay else self._learn_eagerly

    def __call__(self, step: int) -> Tensor:
        ranks = self._engine.ranks
        # Dropout on a CPU then follows from the step, like the batch, and a resumed run repeats it.
        torch.default_generator.manual_seed(hash((self._engine.config.seed, step, ranks.rank)))
        rows = torch.from_numpy(self.sampler.draw(step)).chunk(ranks.size)[ranks.rank]
        if ranks.device.type == "cuda":
            rows = rows.pin_memory().to(ranks.device, non_blocking=True)
        # Crops have one size, so a search for the fastest kernels pays. Validation frames have many.
        searching, torch.backends.cudnn.benchmark = torch.backends.cudnn.benchmark, True
        try:
            return self._learn(rows, is_guided(step, self._engine.config.noise))
        finally:
            torch.backends.cudnn.benchmark = searching

    def _learn_eagerly(self, rows: Tensor, guided: bool) -> Tensor:
        return self._engine.learn(map(self.cut, rows.chunk(self._engine.config.compute.accumulate)), guided)


class _Replayer:
    """Runs a step as one CUDA graph. Its thousand small kernels take longer to launch than to run."""

    def __init__(self, learn: Callable[[Tensor, bool], Tensor]) -> None:
        self._learn = learn
        self._stream = torch.cuda.Stream()
        self._eager_left = {False: EAGER_STEPS, True: EAGER_STEPS}
        self._graphs: dict[bool, tuple[torch.cuda.CUDAGraph, Tensor, Tensor]] = {}

    def __call__(self, rows: Tensor, guided: bool) -> Tensor:
        if self._eager_left[guided]:
            self._eager_left[guided] -= 1
            torch.cuda.synchronize()
            with torch.cuda.stream(self._stream):
                terms = self._learn(rows, guided)
            torch.cuda.synchronize()
            return terms
        if guided not in self._graphs:
            graph, held = torch.cuda.CUDAGraph(), rows.clone()
            with (
                torch.cuda.graph(graph, stream=self._stream),
                torch.backends.cudnn.flags(enabled=True, benchmark=True),
            ):
                self._graphs[guided] = graph, held, self._learn(held, guided)
        graph, held, terms = self._graphs[guided]
        held.copy_(rows)
        graph.replay()
        return terms.clone()
