"""Networks by name."""

import inspect
from pkgutil import resolve_name
from typing import Any

from istd.core.errors import InputError
from istd.core.plugins import is_plugin
from istd.models.base import Network
from istd.models.plugin import ProbabilityNetwork, find_class

NETWORKS = {
    "slim": "istd.models.compact:Slim",
    "compact": "istd.models.compact:Compact",
    "sctransnet": "istd.models.sctransnet:SCTransNet",
    "acm": "istd.models.acm:ACM",
    "alcnet": "istd.models.alcnet:ALCNet",
    "dnanet": "istd.models.dnanet:DNANet",
    "istdunet": "istd.models.istdunet:ISTDUNet",
    "rdian": "istd.models.rdian:RDIAN",
    "uiunet": "istd.models.uiunet:UIUNet",
}


def create(name: str, options: dict[str, Any] | None = None) -> Network:
    """A freshly initialised network. `options` are its constructor's arguments."""
    if name not in NETWORKS and not is_plugin(name):
        raise InputError(f"unknown network {name!r}; choose from {', '.join(NETWORKS)}, or give package.module:Class")
    build = find_class(name) if is_plugin(name) else resolve_name(NETWORKS[name])
    try:
        module = build(**(options or {}))
    except TypeError as error:
        raise InputError(f"bad model_options for {name}: {error}") from error
    return module if isinstance(module, Network) else ProbabilityNetwork(module)


def complete_options(name: str, options: dict[str, Any]) -> dict[str, Any]:
    """`options` with the constructor's defaults filled in, so that a model file outlives a change of them."""
    if name not in NETWORKS:
        return options
    parameters = inspect.signature(resolve_name(NETWORKS[name])).parameters.values()
    return {option.name: option.default for option in parameters if option.default is not option.empty} | options
