"""Frames side by side on the cores, which keeps them busier than splitting each layer of one frame."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import torch

Item = TypeVar("Item")
Result = TypeVar("Result")


def map_in_order(
    function: Callable[[Item], Result], items: Iterable[Item], load: Callable[[Item], float]
) -> Generator[tuple[Item, Result], None, None]:
    """Each item with its result. The caller's thread stays free to read the next items and write the last.

    The loads of the items under way add up to 1 at most, which bounds memory. An item of more than half
    that would run alone anyway, so it gets all cores.
    """
    cores = torch.get_num_threads()
    pool = ThreadPoolExecutor(cores, "detect", _use_one_core)
    pending: deque[tuple[Item, Future[Result]]] = deque()
    try:
        for item in items:
            while pending and (len(pending) > 2 * cores or load(item) + sum(load(own) for own, _ in pending) > 1):
                yield _take(pending)
            if load(item) > 0.5:
                while pending:
                    yield _take(pending)
                yield item, function(item)
            else:
                pending.append((item, pool.submit(function, item)))
        while pending:
            yield _take(pending)
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(cores)  # the workers' setting is also the default of later threads


def _take(pending: deque[tuple[Item, Future[Result]]]) -> tuple[Item, Result]:
    item, future = pending.popleft()
    return item, future.result()


def _use_one_core() -> None:
    torch.get_num_threads()  # torch sets a thread up at its first use, which would undo the next line
    torch.set_num_threads(1)
