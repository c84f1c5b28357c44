"""The processes of a run. Alone, every exchange is a no-op."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import torch
from torch import Tensor, distributed

from istd.errors import IstdError

Value = TypeVar("Value")


@dataclass(frozen=True)
class Ranks:
    device: torch.device
    rank: int = 0
    size: int = 1

    @property
    def first(self) -> bool:
        return self.rank == 0

    def mean(self, values: Tensor) -> Tensor:
        if self.size == 1:
            return values
        total = values.to(self.device, copy=True)
        distributed.all_reduce(total)
        return total / self.size

    def gather(self, work: Callable[[], Value]) -> list[Value]:
        """Every rank's result of `work`, on every rank. If one fails, all do, and none is left waiting."""
        if self.size == 1:
            return [work()]
        outcome: Value | IstdError
        try:
            outcome = work()
        except IstdError as error:
            outcome = error
        outcomes: list = [None] * self.size
        distributed.all_gather_object(outcomes, outcome)
        for other in outcomes:
            if isinstance(other, IstdError):
                raise other
        return outcomes

    def on_first(self, work: Callable[[], Value]) -> Value:
        """Do `work` once, and give every rank its result."""
        return self.gather(lambda: [work()] if self.first else [])[0][0]
