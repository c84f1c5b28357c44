"""How the cluster is shared out among trials."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from istd.config import Compute
from istd.errors import InputError, IstdError
from istd.workflows.studies.design import Resources

Result = TypeVar("Result")

OVERHEAD_GB = 2.0  # of a worker, beside its decoded frames


@dataclass(frozen=True)
class Allotment:
    workers: int
    cpus: int
    gpus: float
    parallel: int

    @property
    def cores(self) -> int:
        return self.workers * self.cpus

    def call(self, ray: Any, function: Callable[..., Result], *arguments: Any) -> Result:
        """Run a function on what one worker gets, which the driver's machine may not have."""
        try:
            return ray.get(ray.remote(num_cpus=self.cpus, num_gpus=self.gpus)(function).remote(*arguments))
        except ray.exceptions.RayTaskError as error:
            raise error.cause if isinstance(error.cause, IstdError) else error from None


def allot(asked: Resources, compute: Compute, cluster: dict[str, float]) -> Allotment:
    """A trial that could never start would wait for ever, so it is refused."""
    cores, cards = cluster.get("CPU", 0), cluster.get("GPU", 0)
    wants_gpu = compute.device == "cuda" or (compute.device == "auto" and cards > 0)
    gpus = float(wants_gpu) if asked.gpus is None else asked.gpus
    room = [cores // (asked.workers * asked.cpus)] + ([cards * int(1 / gpus) // asked.workers] if gpus else [])
    if not min(room):
        raise InputError(
            f"a trial needs {asked.workers * asked.cpus} cores and {asked.workers * gpus:g} GPUs, "
            f"but Ray has {cores:g} and {cards:g}; see resources.workers, resources.cpus and resources.gpus"
        )
    by_memory = cluster.get("memory", 0) // (asked.workers * (compute.memory_gb + OVERHEAD_GB) * 1e9)
    return Allotment(asked.workers, asked.cpus, gpus, int(min(*room, asked.parallel or max(by_memory, 1))))
