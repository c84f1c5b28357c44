"""Starts Ray so that it listens on loopback alone and calls nobody."""

import logging
import os
import secrets
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from istd.core.console import log
from istd.core.errors import IstdError

BOOTSTRAP_FILE = "ray_bootstrap_config.yaml"
# Ray's workers are not ranks of the launcher that started their driver.
LAUNCHER_VARIABLES = ("RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_SIZE", "MASTER_ADDR", "MASTER_PORT")


def names_a_cluster() -> bool:
    return os.environ.get("RAY_ADDRESS", "") not in ("", "local")


@contextmanager
def connect_ray() -> Iterator[Any]:
    """The `ray` module, connected: to the cluster in RAY_ADDRESS, as under `ray job submit`, or to one of our own."""
    if "ray" in sys.modules and sys.modules["ray"].is_initialized():
        yield sys.modules["ray"]
        return
    embedded = not names_a_cluster()
    if embedded:
        # Ray reads these when it is imported.
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
        os.environ.setdefault("RAY_AUTH_MODE", "token")
        os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
    import ray

    with tempfile.TemporaryDirectory(prefix="istd-home-") as scratch:
        if embedded:
            log.info("Starting Ray on this machine")
            ray._private.ray_constants.ENABLE_RAY_CLUSTER = False  # the caller may have imported Ray before
            with _quiet_home(Path(scratch)), _environment(dict.fromkeys(LAUNCHER_VARIABLES)):
                try:
                    ray.init("local", include_dashboard=False, logging_level=logging.ERROR, log_to_driver=False)
                except Exception as error:  # a start that times out, as on a busy machine, is a plain Exception
                    raise IstdError(f"Ray did not start ({error}); run the same command again") from error
        else:
            try:
                ray.init(logging_level=logging.ERROR)
            except (ConnectionError, ray.exceptions.AuthenticationError) as error:
                raise IstdError(f"RAY_ADDRESS: cannot join {os.environ['RAY_ADDRESS']} ({error})") from error
        try:
            yield ray
        finally:
            ray.shutdown()


@contextmanager
def _quiet_home(scratch: Path) -> Iterator[None]:
    """A Ray head asks cloud metadata addresses who it is, unless HOME holds a bootstrap file.

    The scratch HOME links to everything in the real one, so workers still find credentials and packages.
    """
    home = Path.home()
    (scratch / BOOTSTRAP_FILE).write_text("{}\n")
    for entry in home.glob("*"):
        if entry.name != BOOTSTRAP_FILE:
            (scratch / entry.name).symlink_to(entry)
    # With usage statistics off, a head still reports that they are off, unless it has nowhere to report to.
    with _environment({"HOME": str(scratch), "RAY_USAGE_STATS_ENABLED": "0", "RAY_USAGE_STATS_REPORT_URL": ""}):
        yield


@contextmanager
def _environment(changes: Mapping[str, str | None]) -> Iterator[None]:
    """None takes a variable away."""

    def apply(values: Mapping[str, str | None]) -> None:
        for name, value in values.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value

    before = {name: os.environ.get(name) for name in changes}
    apply(changes)
    try:
        yield
    finally:
        apply(before)


def run_quietly(command: list[str]) -> int:
    """Run a command that starts Ray, such as `ray start --head`, under the quiet HOME."""
    with tempfile.TemporaryDirectory(prefix="istd-home-") as scratch, _quiet_home(Path(scratch)):
        child = subprocess.Popen(command)
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: child.terminate())
        return child.wait()
