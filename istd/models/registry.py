"""Networks by name."""

from pkgutil import resolve_name
from typing import Any

from istd.errors import InputError
from istd.models.base import Network

NETWORKS = {
    "compact": "istd.models.compact:Compact",
    "sctransnet": "istd.models.sctransnet:SCTransNet",
}


def create(name: str, options: dict[str, Any] | None = None) -> Network:
    """A freshly initialised network. `options` are its constructor's arguments."""
    if name not in NETWORKS:
        raise InputError(f"unknown network {name!r}; choose from {', '.join(NETWORKS)}")
    try:
        return resolve_name(NETWORKS[name])(**(options or {}))
    except TypeError as error:
        raise InputError(f"bad model_options for {name}: {error}") from error
