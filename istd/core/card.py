"""What a model file says about its model. With the weights, this decides every prediction.

A file that lacks a field is read with the field's default, so no default here may ever change.
"""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from istd.core.errors import InputError
from istd.core.options import Options, Polarity, RangeRule, within
from istd.core.storage import Location

if TYPE_CHECKING:
    from torch import Tensor

FORMAT = 3  # 1 had no inspector, and 2 had only its widths and no range rule
SHIPPED = Path(__file__).parents[1] / "inference" / "shipped.safetensors"
SHIPPED_GRAPH = SHIPPED.with_suffix(".onnx")
SHIPPED_NAMES = ("shipped", "shipped-0.1")
SPOT_AREA = 256 * 256


def model_location(name: Location | None) -> Location:
    """The file of a detector that comes with the package, or else `name` as it is."""
    return SHIPPED.with_stem(str(name or "shipped")) if not name or name in SHIPPED_NAMES else name


def shipped_name(job: Mapping[str, Any] | None) -> str:
    """A stored job of version 1 was begun on the first release's detector, and goes on with that one."""
    return "shipped-0.1" if job and "version" not in job else "shipped"


@dataclass(frozen=True)
class Preprocessing(Options):
    """From a raw frame to the network's input."""

    mean: float
    std: float
    polarity: Polarity = "bright"
    gamma: float = 1.0
    """Aligns a new sensor's frames to the ones trained on."""
    padding: Literal["replicate", "constant"] = "replicate"
    """How the bottom and right are filled up to the network's multiple. `constant` is 0 after normalising."""
    range: RangeRule = "depth"
    """The rule that scales a raw frame to 0..1."""

    def normalise(self, unit: Tensor) -> Tensor:
        return (unit - self.mean) / self.std


@dataclass(frozen=True)
class InspectorOptions(Options):
    """The second stage: which spots it looks at, what it sees of each, and how its answer joins the finder's."""

    widths: list[int] = field(default_factory=lambda: [16, 32, 48, 64])
    """Its channels at the full, a half, a quarter and an eighth of the resolution."""
    view: int = within(96, 8, 2048)
    """Side of the square that it sees around a spot, a multiple of `close`."""
    close: int = within(32, 8, 256)
    """Side of the view's middle, which is seen at full resolution and outlined. A multiple of 8."""
    core: int = within(13, 1)
    """Side of the part of the middle whose contrast scales the view."""
    faintest: float = within(0.09, 1e-6)
    """The least contrast, in normalised units. It keeps a flat view's noise from being scaled up to a target."""
    cell: int = within(4, 1, 16)
    """A spot is the finder's peak among 3×3 cells of this side."""
    spots: int = within(16, 1, 1024)
    """The most spots inspected in 256×256 pixels, which bounds the cost. Any further spot keeps the finder's answer."""
    least_logit: float = within(-5.5, -30)
    """A spot whose peak is not above this keeps the finder's answer too."""
    blob_radius: int = within(12, 0, 64)
    """A view is centred on the finder's blob, as far as that lies within this many pixels of its peak."""
    blob_depth: float = within(1.5, 0)
    """A doubtful spot's blob is what lies within this of its peak logit."""
    finder_in_verdict: float = within(0.6, 0)
    """Weight of the finder's peak, which is added to the inspector's verdict."""
    finder_in_outline: float = within(0.3, 0, 1)
    """The finder's share in the outline."""
    usual_area: float = within(16, 1)
    doubt_of_size: float = within(1.5, 0)
    """The verdict falls by this times log(area / usual_area), since a large false target costs most."""
    verdict_scale: float = within(1.0, 1e-6)
    verdict_offset: float = within(0.0, -math.inf)
    """The calibration: the final verdict, a logit, is `verdict_scale` times the joined one plus this."""
    drop_parts: bool = False
    """Whether a small blob right beside a large target counts as a part of it, and is not reported."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.close % 8 or self.view % self.close or self.core > self.close:
            raise InputError(f"view must be a multiple of close ({self.close}), and that of 8 and at least core")
        if 2 * self.spots * self.cell**2 > SPOT_AREA:
            raise InputError(f"{self.spots} spots are too many for cells of {self.cell} pixels")

    @property
    def grid(self) -> int:
        """A map whose sides are multiples of this has at least as many cells as spots."""
        return self.cell << math.ceil(math.log2(self.spots) / 2)


@dataclass(frozen=True)
class ModelCard:
    network: str
    options: dict[str, Any]
    preprocessing: Preprocessing
    threshold: float = 0.5
    datasets: dict[str, str] = field(default_factory=dict)
    """The fingerprint of each data set trained on."""
    training: dict[str, Any] = field(default_factory=dict)
    """The config, the step that was kept, and its validation scores."""
    outline: float | None = None
    """If set below the threshold, a target that passes the threshold keeps all its pixels above this."""
    inspector: InspectorOptions | None = None
    """The second stage, if there is one."""

    def __post_init__(self) -> None:
        if not (isinstance(self.threshold, Real) and 0 < float(self.threshold) < 1):
            raise InputError(f"threshold must lie between 0 and 1, not {self.threshold!r}")

    @classmethod
    def read(cls, stored: dict[str, Any]) -> ModelCard:
        """The inverse of `asdict`. Other keys are passed over."""
        values = {option.name: stored[option.name] for option in fields(cls) if option.name in stored}
        values["preprocessing"] = Preprocessing(**values["preprocessing"])
        if values.get("inspector") is not None:
            values["inspector"] = InspectorOptions(**values["inspector"])
        return cls(**values)

    def identity(self, weights: str) -> dict[str, Any]:
        """What decides the predictions of the weights with this digest.

        What format 2 could not say is left out while it has its default, so that older jobs still match.
        """
        identity = {"weights": weights, "threshold": self.threshold, "outline": self.outline}
        identity |= asdict(self.preprocessing)
        if self.preprocessing.range == "depth":
            del identity["range"]
        if self.inspector:
            usual = asdict(InspectorOptions(self.inspector.widths))
            identity |= {
                f"inspector.{key}": value for key, value in asdict(self.inspector).items() if value != usual[key]
            }
        return identity
