"""The engine for the `deepspeed` launcher and everything distributed."""

import logging
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, redirect_stdout
from datetime import timedelta
from typing import Any

import torch
from torch import Tensor, distributed

from istd.config import Compute, TrainConfig
from istd.errors import InputError
from istd.inference.detector import choose_device
from istd.training.crops import Batch
from istd.training.engine import Engine
from istd.training.optimizers import create_optimizer
from istd.training.ranks import Ranks


def under_launcher() -> bool:
    return {"RANK", "LOCAL_RANK", "WORLD_SIZE"} <= os.environ.keys()


@contextmanager
def join_ranks(compute: Compute) -> Iterator[Ranks]:
    """Meet the other processes that the launcher started."""
    device = choose_device(compute.device)
    if device.type == "cuda":
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    elif "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(max(torch.get_num_threads() // int(os.environ.get("LOCAL_SIZE", 1)), 1))
    os.environ["DS_ACCELERATOR"] = device.type
    with redirect_stdout(sys.stderr):  # its log handler keeps the stream that it finds
        import deepspeed
    deepspeed.utils.logger.setLevel(logging.ERROR)
    # Training does not need this op, and compiling it takes a minute and a compiler.
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
    timeout = timedelta(seconds=compute.timeout_seconds)
    distributed.distributed_c10d.default_pg_timeout = timeout  # DeepSpeed's subgroups ignore any other
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=timeout)
    try:
        yield Ranks(device, distributed.get_rank(), distributed.get_world_size())
    finally:
        distributed.destroy_process_group()


def deepspeed_config(config: TrainConfig, ranks: int) -> dict[str, Any]:
    return {
        "train_batch_size": config.batch,
        "train_micro_batch_size_per_gpu": config.batch // (ranks * config.compute.accumulate),
        "gradient_accumulation_steps": config.compute.accumulate,
        "gradient_clipping": config.optimizer.clip,
        "zero_optimization": {"stage": config.compute.zero},
        "steps_per_print": sys.maxsize,
    }


class DeepSpeedEngine(Engine):
    capturable = False

    def _set_up(self) -> None:
        import deepspeed

        config, network = self.config, self.objective.network
        if config.compute.zero:
            raise InputError("compute.zero must be 0")
        if self.ranks.device.type == "cuda" and self.ranks.size > 1:
            torch.nn.SyncBatchNorm.convert_sync_batchnorm(network)
        self.optimizer = create_optimizer(network, config.optimizer, self.ranks.device)
        self._engine = deepspeed.initialize(
            model=self.objective, optimizer=self.optimizer, config=deepspeed_config(config, self.ranks.size)
        )[0]
        # `initialize` cannot broadcast weights that are already channels-last.
        self.objective.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._statistics = [buffer for buffer in network.buffers() if buffer.is_floating_point()]

    def learn(self, pieces: Iterable[Batch], guided: bool) -> Tensor:
        terms = []
        for piece in pieces:
            values = self._engine(*piece, guided)
            self._engine.backward(values[0])
            self._engine.step()
            terms.append(values.detach())
        if self.ranks.device.type == "cpu" and self._statistics:
            self._share_statistics()
        return torch.stack(terms).mean(0)

    def _share_statistics(self) -> None:
        """SyncBatchNorm refuses the CPU, and without it the running statistics of the ranks drift apart."""
        shared = self.ranks.mean(torch.cat([buffer.flatten() for buffer in self._statistics]))
        for buffer, values in zip(self._statistics, shared.split([b.numel() for b in self._statistics]), strict=True):
            buffer.copy_(values.view_as(buffer))
