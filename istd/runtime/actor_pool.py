"""Ray actors as a pool of workers that outlives any of them."""

import time
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

import cv2

from istd.core.console import log
from istd.core.errors import IstdError
from istd.core.memory import reuse_freed_memory
from istd.runtime.quiet_ray import connect_ray, names_a_cluster
from istd.runtime.workers import Workers, in_process

ATTEMPTS = 5
FEW_CALLS = 2  # such as one shard of training frames and one of validation frames
WAIT_FOR_A_CORE_SECONDS = 900.0  # long enough for an autoscaler to bring a node


class Worker:
    """Holds no state, so any actor can take any call."""

    def start(self) -> str:
        from ray.util import get_node_ip_address

        cv2.setNumThreads(1)
        reuse_freed_memory()
        return get_node_ip_address()

    def run(self, function: Callable[[Any, Any], Any], item: Any, shared: Any) -> Any:
        return function(item, shared)


class ActorPool:
    """Gives calls only to actors that are running, and gives a lost actor's call to another.

    Ray's own retries wait for the same actor to restart, which never happens once its node's cores are gone.
    """

    def __init__(self, ray: Any, count: int) -> None:
        self._ray = ray
        self._kind = ray.remote(num_cpus=1, scheduling_strategy="SPREAD")(Worker)
        self._nodes: dict[Any, str | None] = {}
        """Every actor, with its node's address once it runs."""
        self._starting: dict[Any, Any] = {}
        self._failed_starts = 0
        self._start_limit = ATTEMPTS * count
        self.calls: Counter[str | None] = Counter()
        """Finished calls by node."""
        for _ in range(count):
            self._add_actor()

    def __call__(self, function: Callable[[Any, Any], Any], items: Sequence[Any], shared: Any) -> Iterator[Any]:
        reference = self._ray.put(shared)
        waiting, results, losses = deque(range(len(items))), {}, Counter[int]()
        idle = deque(actor for actor, node in self._nodes.items() if node)
        running: dict[Any, tuple[Any, int]] = {}
        for wanted in range(len(items)):
            while wanted not in results:
                while idle and waiting:
                    actor, index = idle.popleft(), waiting.popleft()
                    running[actor.run.remote(function, items[index], reference)] = actor, index
                call = self._next_finished(list(running))
                if call in self._starting:
                    idle.extend(self._started(call))
                    continue
                actor, index = running.pop(call)
                try:
                    results[index] = self._ray.get(call)
                except self._ray.exceptions.RayTaskError as error:
                    raise error.cause if isinstance(error.cause, IstdError) else error from None
                except self._ray.exceptions.RayError as error:
                    losses[index] += 1
                    if losses[index] == ATTEMPTS:
                        raise IstdError(f"{ATTEMPTS} workers died on the same frames: {error}") from error
                    log.warning("lost a worker on %s; another takes over its frames", self._nodes[actor])
                    self._replace(actor)
                    waiting.appendleft(index)
                else:
                    self.calls[self._nodes[actor]] += 1
                    idle.append(actor)
            yield results.pop(wanted)

    def close(self) -> None:
        for actor in self._nodes:
            self._ray.kill(actor)

    def _next_finished(self, running: list[Any]) -> Any:
        deadline = time.monotonic() + WAIT_FOR_A_CORE_SECONDS
        while running or time.monotonic() < deadline:
            if finished := self._ray.wait([*self._starting, *running], timeout=min(WAIT_FOR_A_CORE_SECONDS, 60))[0]:
                return finished[0]
            if not running:
                log.info("Waiting for a free core in the Ray cluster")
        raise IstdError(f"the Ray cluster had no free core for {WAIT_FOR_A_CORE_SECONDS:g} s; the same command resumes")

    def _add_actor(self) -> None:
        actor = self._kind.remote()
        self._nodes[actor] = None
        self._starting[actor.start.remote()] = actor

    def _started(self, call: Any) -> list[Any]:
        """The actor, if it did start."""
        actor = self._starting.pop(call)
        try:
            self._nodes[actor] = self._ray.get(call)
        except self._ray.exceptions.RayError as error:
            self._failed_starts += 1
            if self._failed_starts == self._start_limit:
                raise IstdError(f"workers do not start; is istd installed on every node? {error}") from error
            self._replace(actor)
            return []
        return [actor]

    def _replace(self, actor: Any) -> None:
        self._ray.kill(actor)  # it may only be out of reach
        del self._nodes[actor]
        self._add_actor()


@contextmanager
def ray_workers(count: int | None = None) -> Iterator[Workers]:
    """Up to `count` actors of one core each, as cores come free; by default, one for every core of the cluster.

    With no `count` and no cluster to join, Ray starts only when there is work to share, since that takes seconds.
    """
    with ExitStack() as stack:
        pool = cache(lambda: stack.enter_context(_actor_pool(count)))

        def when_needed(function: Callable[[Any, Any], Any], items: Sequence[Any], shared: Any) -> Iterator[Any]:
            return (pool() if len(items) > FEW_CALLS else in_process)(function, items, shared)

        yield pool() if count or names_a_cluster() else when_needed


@contextmanager
def _actor_pool(count: int | None) -> Iterator[Workers]:
    with connect_ray() as ray:
        pool = ActorPool(ray, count or max(int(ray.cluster_resources().get("CPU", 0)), 1))
        try:
            yield pool
        finally:
            pool.close()
        if len(pool.calls) > 1:
            log.info("Calls on each node: %s", ", ".join(f"{node} {calls}" for node, calls in pool.calls.items()))
