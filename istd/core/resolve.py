"""A run's options, worked out once from what the user gave and what the run builds on."""

import json
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from istd.core.card import ModelCard
from istd.core.console import log
from istd.core.errors import InputError
from istd.core.options import FINE_TUNING, DataConfig, Options, TrainConfig, differences, flatten

type Given = Mapping[str, Any]
"""The options that the user set, under dotted keys. `model_options` may be one value."""

FIRST_DEFAULTS = Path(__file__).with_name("first_defaults.json")  # those of jobs of version 1; it never changes


def resolve(
    given: Given,
    start: ModelCard | None = None,
    shards: DataConfig | None = None,
    job: Mapping[str, Any] | None = None,
    defaults: Given | None = None,
) -> TrainConfig:
    """Lay these over each other, the later winning: the command's `defaults`; fine-tuning from `start`, the card of
    the model that `init` names; the defaults that the stored `job` was begun with; the options of the `shards`;
    and what the user has `given`."""
    begun = begun_with(job or {}, TrainConfig)
    made = flatten(asdict(shards)) if shards else {}
    config = build(TrainConfig, defaults or {}, _fine_tuning(start, given) if start else {}, begun, made, given)
    if start:
        _check_network(given, config, start)
        if shards and not job:
            _check_intensities(given, shards, start)
    return config


def build[Config: Options](kind: type[Config], *layers: Given) -> Config:
    """Options from layers of dotted keys, the later winning."""
    values: dict[str, Any] = {}
    for layer in layers:
        for key, value in layer.items():
            *parents, last = key.split(".")
            section = values
            for parent in parents:
                section[parent] = dict(section.get(parent, {}))  # a copy, so that the layers stay as they are
                section = section[parent]
            section[last] = value
    return kind.from_dict(values)


def overlay(*layers: Given) -> dict[str, Any]:
    """What the user gave in several places, such as a study's file and its arm. The later wins."""
    given: dict[str, Any] = {}
    for layer in layers:
        given |= ({"epochs": None} if "steps" in layer else {}) | dict(layer)  # both say how long a run is
    return given


def begun_with(job: Mapping[str, Any], kind: type[Options]) -> dict[str, Any]:
    """The options that a stored job took from the defaults of its day, so that the same command still resumes it.

    Those that its user gave are not among them, so dropping a flag is a change like any other.
    """
    if not job or ("version" in job and job["given"] is None):
        return {}
    stored = flatten(kind.absent()) | flatten(job)
    names = [key for key in flatten(kind.absent()) if not key.startswith("compute.")]
    if "version" in job:
        return {key: stored[key] for key in names if key not in job["given"]}
    tables = json.loads(FIRST_DEFAULTS.read_text())
    first = tables["all"] | tables.get(job.get("job"), tables["init"] if job.get("init") else {})
    return {key: stored[key] for key in names if stored[key] == first.get(key, stored[key])}


def other_widths(start: ModelCard, model_options: Mapping[str, Any]) -> list[int] | None:
    """A run's widths, if it gives the stages of the `slim` or `compact` network that it starts from other ones."""
    old, new = start.options.get("widths"), model_options.get("widths")
    alike = start.network in ("slim", "compact") and old and isinstance(new, list) and len(new) == len(old)
    return new if alike and new != old else None


def _fine_tuning(start: ModelCard, given: Given) -> dict[str, Any]:
    usual = flatten(asdict(TrainConfig()))
    gentle = {key: value for key, value in flatten(asdict(FINE_TUNING)).items() if value != usual[key]}
    # A short, gentle run would not mend a network whose channels have changed.
    resized = other_widths(start, build(TrainConfig, given).model_options)
    return ({} if resized else gentle) | {
        "model": start.network,
        "polarity": start.preprocessing.polarity,
        "range": start.preprocessing.range,
    }


def _check_network(given: Given, config: TrainConfig, start: ModelCard) -> None:
    asked = {"model": given.get("model", start.network), "model_options": config.model_options}
    options = start.options | ({"widths": widths} if (widths := other_widths(start, config.model_options)) else {})
    held = {"model": start.network, "model_options": {key: options.get(key) for key in config.model_options}}
    if changed := differences(held, asked):
        raise InputError(f"init {config.init}: a run from it keeps its network, but {'; '.join(changed)}")


def _check_intensities(given: Given, shards: DataConfig, start: ModelCard) -> None:
    """The new model takes the shards' polarity and range rule."""
    if (start.preprocessing.polarity, shards.polarity) == ("dark", "bright") and "polarity" not in given:
        raise InputError(
            "the model is for black-hot frames, but the shards were generated for white-hot ones. Generate them "
            "with --polarity dark or, if their targets are bright, give --polarity bright"
        )
    for name in ("polarity", "range"):
        if (old := getattr(start.preprocessing, name)) != (new := getattr(shards, name)) and name not in given:
            log.warning("the model's %s is %s and the shards' is %s; the new model takes the shards'", name, old, new)
