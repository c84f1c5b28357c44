"""The model that a run starts from."""

from collections.abc import Mapping
from dataclasses import fields, replace
from numbers import Real
from typing import Any, NamedTuple

import torch

from istd.core import storage
from istd.core.card import InspectorOptions, ModelCard, Preprocessing, shipped_name
from istd.core.errors import InputError
from istd.core.options import TrainConfig
from istd.core.plugins import is_plugin, source_digest
from istd.core.resolve import other_widths
from istd.models import registry
from istd.models.cascade import Cascade
from istd.models.inspector import Inspector
from istd.models.model_file import Model, load_model
from istd.training.losses import find_loss
from istd.training.prior import expect_background
from istd.training.ranks import Ranks


class Start(NamedTuple):
    model: Model
    new_inspector: Inspector | None
    """For a run that adds a second stage."""

    def normalised(self, mean: float, std: float) -> Start:
        preprocessing = replace(self.model.card.preprocessing, mean=mean, std=std)
        return self._replace(model=replace(self.model, card=replace(self.model.card, preprocessing=preprocessing)))


def open_init(init: str | None, network: str | None = None, job: Mapping[str, Any] | None = None) -> Model | None:
    """The model that the option `init` names. One that is a plug-in must be named as the `network` too."""
    init = shipped_name(job) if init == "shipped" else init
    return load_model(init, plugin=network) if init else None


def initial_model(config: TrainConfig, ranks: Ranks, init: Model | None = None) -> Start:
    """What a run starts from, once the config is known to suit it and the ranks. Pass `init` if it is open already."""
    pieces = ranks.size * config.compute.accumulate
    if config.batch % pieces:
        raise InputError(f"batch is {config.batch}, which {pieces} pieces (ranks × accumulate) cannot share")
    find_loss(config.loss)
    init = init or open_init(config.init, config.model)
    torch.manual_seed(config.seed)
    if init:
        # The shards are already aligned, whatever sensor the first model was set up for.
        preprocessing = replace(init.card.preprocessing, polarity=config.polarity, range=config.range, gamma=1.0)
        model = replace(init, card=replace(init.card, preprocessing=preprocessing, threshold=0.5))
        if widths := other_widths(init.card, config.model_options):
            model = _resized(model, widths)
    else:
        card = ModelCard(config.model, config.model_options, Preprocessing(0, 1, config.polarity, range=config.range))
        model = Model(registry.create(config.model, config.model_options), card)
        if config.loss not in ("bce", "soft_iou"):  # the published recipes keep their published start
            expect_background(model.network)
    multiple = (model.network.finder if isinstance(model.network, Cascade) else model.network).multiple
    if config.crops.size % multiple:
        raise InputError(f"crops.size must be a multiple of {multiple} for {model.card.network}")
    options = _inspector_options(config, model.card.inspector)
    if model.card.inspector:
        return Start(replace(model, card=replace(model.card, inspector=options)), None)
    return Start(model, Inspector(options) if config.inspector_steps else None)


def _resized(model: Model, widths: list[int]) -> Model:
    """Its finder with other widths. Each layer inherits the channels that it has in common with the old one."""
    card, old = replace(model.card, options=model.card.options | {"widths": widths}), model.network
    finder = registry.create(card.network, card.options)
    trained = (old.finder if isinstance(old, Cascade) else old).state_dict()
    for name, tensor in finder.state_dict().items():
        common = tuple(slice(min(sizes)) for sizes in zip(tensor.shape, trained[name].shape, strict=True))
        tensor[common] = trained[name][common]
    return replace(model, network=Cascade(finder, old.inspector) if isinstance(old, Cascade) else finder, card=card)


def _inspector_options(config: TrainConfig, trained: InspectorOptions | None) -> InspectorOptions:
    changes, known = config.inspector_options, [option.name for option in fields(InspectorOptions)]
    if unknown := sorted(changes.keys() - known):
        raise InputError(f"inspector_options has no {unknown[0]}; choose from {', '.join(known)}")
    if changes and not (trained or config.inspector_steps):
        raise InputError("inspector_options are for a second stage; give inspector_steps too")
    if wrong := [name for name, value in changes.items() if not isinstance(value, list if name == "widths" else Real)]:
        raise InputError(f"inspector_options.{wrong[0]} cannot be {changes[wrong[0]]!r}")
    if trained and changes.get("widths", trained.widths) != trained.widths:
        raise InputError(f"init {config.init}: a run from it keeps its inspector's widths, {trained.widths}")
    return replace(trained or InspectorOptions(), **changes)


def weights_and_code(config: TrainConfig, init: Model | None) -> dict[str, str]:
    """Digests of what the options only name: the model in `init`, and the user's own network and loss."""
    code = {f"the code of {name}": source_digest(name) for name in (config.model, config.loss) if is_plugin(name)}
    return code | ({f"the model in {config.init}": storage.digest(init.identity())} if init else {})
