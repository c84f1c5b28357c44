"""Ray actors as a pool of workers."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import cv2

from istd.errors import IstdError
from istd.runtime import connect_ray
from istd.workers import Workers

RETRIES = 5


class Worker:
    """Holds no state, so a restarted actor can take any call."""

    def __init__(self) -> None:
        cv2.setNumThreads(1)

    def run(self, function: Callable[[Any, Any], Any], item: Any, shared: Any) -> Any:
        return function(item, shared)


@contextmanager
def ray_workers(count: int | None = None) -> Iterator[Workers]:
    """`count` actors of one core each; by default, one for every free core of the cluster."""
    with connect_ray() as ray:
        cores = int(ray.cluster_resources().get("CPU", 1))
        count = count or max(int(ray.available_resources().get("CPU", 0)), 1)
        # More actors than cores would wait for ever, so they share the cores instead.
        remote = ray.remote(
            num_cpus=1 if count <= cores else 0,
            max_restarts=RETRIES,
            max_task_retries=RETRIES,
            scheduling_strategy="SPREAD",
        )(Worker)
        actors = [remote.remote() for _ in range(count)]

        def workers(function: Callable[[Any, Any], Any], items: Sequence[Any], shared: Any) -> Iterator[Any]:
            reference = ray.put(shared)
            try:
                yield from ray.util.ActorPool(actors).map(
                    lambda actor, item: actor.run.remote(function, item, reference), items
                )
            except ray.exceptions.RayTaskError as error:
                raise error.cause if isinstance(error.cause, IstdError) else error from None

        try:
            yield workers
        finally:
            for actor in actors:
                ray.kill(actor)
