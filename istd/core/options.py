"""Every option of generation and training, declared once. YAML keys, flags and --help come from here."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields
from typing import Any, Literal, Self, get_args, get_origin

from istd.core.errors import InputError, refuse_secrets

Polarity = Literal["bright", "dark"]
RangeRule = Literal["scene", "depth"]


def within(default: Any, low: float, high: float = math.inf) -> Any:
    """A field whose numeric values must lie in low..high."""
    return field(default=default, metadata={"range": (low, high)})


def added(default: Any, absent: Any, low: float = -math.inf, high: float = math.inf) -> Any:
    """A field that came after the first release. What was stored without it means `absent`, whatever the default."""
    return field(default=default, metadata={"absent": absent, "range": (low, high)})


def check_choice(name: str, value: Any, choices: Any) -> None:
    """Refuse a value that is not one of a `Literal`'s."""
    if value not in get_args(choices):
        raise InputError(f"{name} must be one of {', '.join(map(str, get_args(choices)))}, not {value!r}")


@dataclass(frozen=True)
class Options:
    def __post_init__(self) -> None:
        for option in fields(self):
            value = getattr(self, option.name)
            if isinstance(value, str | dict):
                refuse_secrets(str(value))
            if value is None and type(None) not in get_args(option.type):
                raise InputError(f"{option.name} has no value")
            for kind in (option.type, *(get_args(option.type) if isinstance(value, str) else ())):
                if get_origin(kind) is Literal:
                    check_choice(option.name, value, kind)
            if "range" in option.metadata and isinstance(value, int | float):
                low, high = option.metadata["range"]
                if not (low <= value <= high and math.isfinite(value)):
                    allowed = f"at least {low}" if high == math.inf else f"from {low} to {high}"
                    raise InputError(f"{option.name} must be {allowed}, not {value}")

    @classmethod
    def from_dict(cls, values: Mapping[str, Any], stored: bool = False) -> Self:
        """The inverse of `dataclasses.asdict`. Keys that belong to another class are left out.

        A missing key takes its default or, if the values were `stored` by istd, what its absence means.
        """
        known: dict[str, Any] = {}
        for option in fields(cls):
            kind: Any = option.type
            if hasattr(kind, "from_dict") and (stored or option.name in values):
                known[option.name] = kind.from_dict(values.get(option.name, {}), stored)
            elif option.name in values:
                known[option.name] = values[option.name]
            elif stored and "absent" in option.metadata:
                known[option.name] = option.metadata["absent"]
        return cls(**known)

    @classmethod
    def absent(cls) -> dict[str, Any]:
        """What each key means where a stored job lacks it."""
        return asdict(cls.from_dict({}, stored=True))

    def for_digest(self) -> dict[str, Any]:
        """`asdict` without the added fields that do what was done before them, so that old digests still hold."""
        values: dict[str, Any] = {}
        for option in fields(self):
            value = getattr(self, option.name)
            if isinstance(value, Options):
                values |= {option.name: section} if (section := value.for_digest()) else {}
            elif "absent" not in option.metadata or value != option.metadata["absent"]:
                values[option.name] = value
        return values


@dataclass(frozen=True)
class Layout(Options):
    """Where a data set keeps its files, if it is not in a known layout."""

    images: str | None = None
    """Folder of frames, inside each data set's folder or absolute."""
    masks: str | None = None
    """Folder of masks, likewise."""


@dataclass(frozen=True)
class LabelOptions(Options):
    """How boxes, points and labelled video are used."""

    classes: list[str] | None = added(None, absent=None)  # noqa: RUF009
    """Classes that are targets. Default: every class."""
    skip: list[str] | None = added(None, absent=None)  # noqa: RUF009
    """Frames that hold a label of one of these classes are left out."""
    spacing: int = added(15, absent=15, low=1)
    """Training takes one frame in this many from a clip."""
    masks: Literal["outline", "middle"] = added("outline", absent="outline")
    """What is learned of a box: the `outline` found in its pixels, or its `middle`, which suits crowds."""


@dataclass(frozen=True)
class Split(Options):
    """How frames are held out. Near-duplicates stay on one side."""

    val_share: float = within(0.1, 0, 0.9)
    """Share of the training split cut off for validation. 0 trains on all of it."""
    test_share: float = within(0.2, 0, 0.9)
    """Share kept for testing, in a data set that has no split lists."""
    seed: int = within(0, 0)
    """Seed of both cuts."""


@dataclass(frozen=True)
class Alignment(Options):
    """Cross-view Channel Alignment: one gamma for each data set."""

    method: Literal["exact", "paper", "none"] = "exact"
    """`exact` lands on the reference's mean, `paper` uses the paper's formula."""
    reference: str | None = None
    """A data set's name, or a folder of unlabelled frames. Default: the largest data set."""


@dataclass(frozen=True)
class Fusion(Options):
    """Top-K Poisson fusion of targets into other frames."""

    top_k: int = within(1, 0, 99)
    """New samples for each background. 0 turns fusion off."""
    select: Literal["even", "paper"] = added("even", absent="paper")
    """`even` deals the patches out evenly. `paper` keeps those that suit a background best, which are the faintest."""
    candidates: int | Literal["all"] = within(64, 1)
    """Patches that each background tries. With `even`, it stops as soon as K of them have blended."""
    patch: int = within(31, 7, 255)
    """Side of a patch, odd. Larger targets get larger patches."""
    min_ssim: float = within(0.0, 0, 1)
    """A match must score above this."""
    min_contrast: float = within(0.5, 0, 1)
    """Share of its contrast that a target must keep in the blend."""
    source_frames: int = within(8192, 1)
    """Most frames that patches are cut from, which bounds memory on large data."""
    seed: int = within(0, 0)
    """Seed of the candidate draws."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.patch % 2 == 0:
            raise InputError(f"patch must be odd, not {self.patch}")


@dataclass(frozen=True)
class DataConfig(Options):
    """From data set folders to shards."""

    layout: Layout = field(default_factory=Layout)
    labels: LabelOptions = field(default_factory=LabelOptions)
    split: Split = field(default_factory=Split)
    alignment: Alignment = field(default_factory=Alignment)
    fusion: Fusion = field(default_factory=Fusion)
    polarity: Polarity = "bright"
    """Whether targets are brighter or darker than their surroundings. Stored with the model."""
    range: RangeRule = added("scene", absent="depth")  # noqa: RUF009
    """How pixels become intensities: `scene` by what the frame shows, `depth` by its bit depth. Stored likewise."""
    shard_frames: int = within(64, 1)
    """Backgrounds in a shard."""


@dataclass(frozen=True)
class Crops(Options):
    """What a batch is made of."""

    size: int = within(96, 32, 2048)
    """Side of a crop."""
    fused_share: float = within(0.05, 0, 1)
    """Share of crops taken from fused samples, whatever K is."""
    target_share: float = within(0.6, 0, 1)
    """Share of the other crops that must hold a target."""
    decoy_share: float = within(0.3, 0, 1)
    """Share of the other crops that must hold a bright spot that is no target. The rest are random."""
    decoy_tries: int = within(6, 1)
    """Each decoy is the one of this many that fools the network most. 1 turns this mining off."""
    mistakes: Literal["likely", "all"] = added("likely", absent="likely")
    """The finder's false spots that the inspector learns from. After a long run, too few of them are `likely`."""
    balance: float = within(0.5, 0, 1)
    """0 draws from data sets by their size, 1 draws from them equally."""
    size_bias: float = within(0.3, 0, 1)
    """A target is drawn in proportion to its area to this power."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.target_share + self.decoy_share > 1:
            raise InputError("target_share and decoy_share must not add up to more than 1")


@dataclass(frozen=True)
class Augment(Options):
    """The chance of each change to a crop. Flips and transposes are always on."""

    warp: float = within(0.2, 0, 1)
    """Scale and rotation."""
    tone: float = within(0.7, 0, 1)
    """Each of gain, offset and gamma; at half this chance, alignment is undone."""
    sensor: float = within(0.15, 0, 1)
    """Each of blur and noise; stripes and lost bit depth at half this chance, an empty scene at a tenth."""


@dataclass(frozen=True)
class Noise(Options):
    """Noise-guided representation learning."""

    alpha: float = within(0.4, 0)
    """Strength of the noise, in units of each crop's contrast or, if `additive`, of the frames'. 0 turns it off."""
    weight: float = within(0.5, 0)
    """Weight of the noise loss."""
    every: int = within(2, 1)
    """The noisy pass runs on one step in this many."""
    kind: Literal["clutter", "relative", "additive", "mixed"] = "clutter"
    """`clutter` has blotches too, `relative` only grain. `additive` is the paper's, `mixed` its authors' script's."""
    attach: Literal["mask", "features", "output"] = "mask"
    """What the noisy pass must match: the clean pass's `mask`, four encoder stages' `features`, or its `output`."""


@dataclass(frozen=True)
class Optimizer(Options):
    """The update rule and its schedule."""

    name: Literal["muon", "adam"] = "muon"
    """`muon` orthogonalises the updates of hidden convolutions and leaves the rest to Adam."""
    lr: float = within(0.01, 0)
    """Adam's peak learning rate."""
    muon_lr: float = within(0.015, 0)
    """Muon's peak learning rate."""
    weight_decay: float = within(0.02, 0)
    """Decoupled decay of the hidden convolutions."""
    schedule: Literal["cosine", "steps"] = "cosine"
    """`steps` divides the rate by 10 at half and at three quarters of the run."""
    warmup: float = within(0.02, 0, 1)
    """Share of the run over which the rate rises."""
    floor: float = within(0.01, 0, 1)
    """Where the cosine ends, as a share of the peak."""
    clip: float = within(5.0, 0)
    """Largest gradient norm. 0 turns clipping off."""
    average: float = within(0.03, 0, 1)
    """The saved weights are a moving average over this share of the steps so far. 0 turns it off."""


@dataclass(frozen=True)
class Compute(Options):
    """How a run uses its machines. These may change when it resumes."""

    device: Literal["auto", "cpu", "cuda"] = "auto"
    """`auto` takes a GPU if there is one."""
    mixed_precision: bool = True
    """bf16 on a GPU, or on a CPU that has instructions for it."""
    compile: bool = False
    """Use torch.compile and, on a GPU, CUDA graphs. Slow to start."""
    accumulate: int = within(1, 1)
    """Pieces that each rank cuts its part of the batch into, to save memory."""
    zero: int = within(0, 0, 2)
    """DeepSpeed's ZeRO stage."""
    memory_gb: float = within(4.0, 0.0001)
    """Decoded frames that a rank holds at once. Larger data is streamed."""
    checkpoint_seconds: float = within(120.0, 0)
    """Time between checkpoints."""
    timeout_seconds: float = within(600.0, 1)
    """How long a rank waits for the others."""


@dataclass(frozen=True)
class TrainConfig(DataConfig):
    """From data set folders or shards to a model file."""

    model: str = "slim"
    """The network's name, or your own as package.module:Class."""
    model_options: dict[str, Any] = field(default_factory=dict)
    """Arguments of the network's constructor."""
    init: str | None = None
    """A model file to start from, or `shipped`. Unless its `widths` change, the defaults become a short, gentle run."""
    steps: int = within(4000, 1)
    """Optimizer steps."""
    epochs: float | None = within(None, 0)
    """Passes over the original training frames, in place of `steps`."""
    inspector_steps: int | None = within(None, 0)
    """Steps of a second stage that judges and outlines each spot found. Default: 0; `steps` if `init` has one."""
    inspector_options: dict[str, Any] = field(default_factory=dict, metadata={"absent": {}})
    """Changes to the second stage, such as `view`, the side of what it sees, or `spots`, the most that it inspects."""
    batch: int = within(16, 1)
    """Crops in a step, over all ranks together."""
    loss: str = "balanced"
    """`balanced`, `per_target`, `bce` (the paper's), `soft_iou`, `focal`, `sls`, or package.module:function."""
    freeze_batch_norm: bool = False
    """Keep BatchNorm's statistics as they are at the start."""
    validations: int = within(4, 1)
    """How often validation frames are scored, evenly over the run."""
    keep: Literal["best", "last"] = "best"
    """Which weights become the model. `best` goes by mean validation IoU, or AP where there are no true masks."""
    seed: int = within(0, 0)
    """Seed of the weights, the batches and the noise."""
    crops: Crops = field(default_factory=Crops)
    augment: Augment = field(default_factory=Augment)
    noise: Noise = field(default_factory=Noise)
    optimizer: Optimizer = field(default_factory=Optimizer)
    compute: Compute = field(default_factory=Compute)

    def recipe(self) -> dict[str, Any]:
        """The options that make a run what it is."""
        return {key: value for key, value in asdict(self).items() if key != "compute"}


FINE_TUNING = TrainConfig(
    steps=300,
    batch=8,
    freeze_batch_norm=True,
    validations=1,
    keep="last",
    fusion=Fusion(top_k=5),
    noise=Noise(alpha=0.6, weight=0.1, every=8, kind="additive", attach="features"),
    optimizer=Optimizer(lr=0.001, muon_lr=0.002, weight_decay=0, warmup=0.1),
)
"""The defaults of a run that starts from a trained model. Those above would wipe out what it knows."""


@dataclass(frozen=True)
class AdaptConfig(Options):
    """From a new sensor's frames without targets to a model file."""

    false_alarms: float = within(0.5, 0)
    """False alarms a frame that the threshold allows."""
    frames: int = within(400, 3)
    """Frames to use, evenly spaced. Half tune the network, a quarter set the threshold, a quarter are held out."""
    steps: int = within(FINE_TUNING.steps, 1)
    """Optimizer steps."""
    seed: int = within(0, 0)
    """Seed of the cut, the planted targets and the batches."""
    blend: float = within(0.5, 0, 1)
    """Where the final weights lie between the first ones (0) and the tuned ones (1). Halfway forgets less."""
    data_polarity: Polarity = "bright"
    """The polarity of the labelled data sets."""
    layout: Layout = field(default_factory=Layout)
    labels: LabelOptions = field(default_factory=LabelOptions)
    optimizer: Optimizer = FINE_TUNING.optimizer


def flatten(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested options under dotted keys, as the flags spell them."""
    flat: dict[str, Any] = {}
    for key, value in values.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, dict) else {f"{prefix}{key}": value}
    return flat


def differences(stored: Mapping[str, Any], wanted: Mapping[str, Any]) -> list[str]:
    """One line for each key whose value differs."""
    old, new = flatten(stored), flatten(wanted)
    return [
        f"{key} is {old.get(key)!r} there and {new.get(key)!r} here"
        for key in sorted(old.keys() | new.keys())
        if old.get(key) != new.get(key)
    ]
