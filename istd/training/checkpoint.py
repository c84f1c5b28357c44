"""Everything that a run needs to go on, in one file that is replaced whole."""

from dataclasses import dataclass, field
from typing import Any

from torch import Tensor
from upath import UPath

from istd import storage
from istd.inference.model_file import read_tensors, write_tensors
from istd.training.engine import Engine
from istd.training.optimizers import Average

FORMAT = 1
CHECKPOINT = "checkpoint.safetensors"


@dataclass
class State:
    """Batches and noise follow from the step, so it is also the position in the data."""

    engine: Engine
    average: Average
    step: int = 0
    kept_weights: dict[str, Tensor] = field(default_factory=dict)
    kept: dict[str, Any] = field(default_factory=dict)
    """The step and the validation scores of the weights that will become the model."""

    def save(self, folder: UPath) -> None:
        parts = {
            "network": self.engine.objective.network.state_dict(),
            "average": self.average.network.state_dict(),
            "optimizer": self.engine.optimizer_state(),
            "kept": self.kept_weights,
        }
        tensors = {f"{part}:{name}": tensor for part, named in parts.items() for name, tensor in named.items()}
        header = {"kind": "checkpoint", "format": FORMAT, "step": self.step, "kept": self.kept}
        self.engine.ranks.on_first(lambda: write_tensors(folder / CHECKPOINT, tensors, header))

    def restore(self, folder: UPath) -> None:
        """Take up the folder's checkpoint, if it has one. Only the first rank needs to see the folder."""
        path = folder / CHECKPOINT
        stored = self.engine.ranks.on_first(
            lambda: read_tensors(path, "checkpoint", FORMAT) if storage.exists(path) else None
        )
        if stored is None:
            return
        tensors, header = stored

        def part(wanted: str) -> dict[str, Tensor]:
            return {key.partition(":")[2]: value for key, value in tensors.items() if key.startswith(f"{wanted}:")}

        self.engine.objective.network.load_state_dict(part("network"))
        self.average.network.load_state_dict(part("average"))
        self.engine.load_optimizer_state(part("optimizer"))
        self.step, self.kept, self.kept_weights = header["step"], header["kept"], part("kept")
