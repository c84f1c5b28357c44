"""Records runs in MLflow: a local SQLite file, or the server that MLFLOW_TRACKING_URI names."""

import logging
import os
import re
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filelock import FileLock
from upath import UPath

from istd import __version__, storage
from istd.config import flatten

if TYPE_CHECKING:
    from mlflow import MlflowClient

LOCAL_STORE = "mlflow.db"
RUN_RECORD = "mlflow-run.json"
LONGEST_VALUE = 6000


def tracking_uri() -> str:
    """Absolute, so that it means the same to every worker."""
    uri = os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{LOCAL_STORE}"
    return f"sqlite:///{_store_file(uri)}" if _store_file(uri) else uri


def _store_file(uri: str) -> Path | None:
    return Path(uri.removeprefix("sqlite:///")).absolute() if uri.startswith("sqlite:///") else None


def open_experiment() -> tuple["MlflowClient", str]:
    """A client, and the id of the experiment that MLFLOW_EXPERIMENT_NAME names; `istd` by default."""
    os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
    from mlflow import MlflowClient
    from mlflow.exceptions import MlflowException

    logging.getLogger("mlflow").setLevel(logging.WARNING)
    uri, name = tracking_uri(), os.environ.get("MLFLOW_EXPERIMENT_NAME", "istd")
    store = _store_file(uri)
    if store:
        with FileLock(f"{store}.lock"):  # two first runs would both create the tables
            client = MlflowClient(uri)
    else:
        client = MlflowClient(uri)
    if not client.get_experiment_by_name(name):
        try:
            client.create_experiment(name, str(store.with_name("mlruns") / name) if store else None)
        except MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":
                raise
    experiment = client.get_experiment_by_name(name)
    assert experiment
    return client, experiment.experiment_id


class Run:
    def __init__(self, client: "MlflowClient", run_id: str) -> None:
        self._client, self.id = client, run_id

    def log_metrics(self, step: int, metrics: dict[str, float]) -> None:
        from mlflow.entities import Metric

        now = int(time.time() * 1000)
        self._client.log_batch(self.id, [Metric(_key(key), value, now, step) for key, value in metrics.items()])

    def log_params(self, params: dict[str, Any]) -> None:
        from mlflow.entities import Param

        flat = flatten(params).items()
        self._client.log_batch(self.id, params=[Param(_key(key), str(value)[:LONGEST_VALUE]) for key, value in flat])

    def log_file(self, name: str, content: bytes) -> None:
        with tempfile.TemporaryDirectory() as folder:
            (Path(folder) / name).write_bytes(content)
            self._client.log_artifact(self.id, str(Path(folder) / name))


@contextmanager
def track_run(folder: UPath, name: str, params: dict[str, Any], tags: dict[str, str] | None = None) -> Iterator[Run]:
    """The MLflow run of the job in `folder`: a new one, or the one that the job had before it stopped."""
    client, experiment = open_experiment()
    from mlflow.exceptions import MlflowException

    record = folder / RUN_RECORD
    run = None
    if record.exists():
        try:
            run = Run(client, client.get_run(storage.read_json(record)["run_id"]).info.run_id)
            client.update_run(run.id, "RUNNING")
        except MlflowException as error:
            if error.error_code not in (
                "RESOURCE_DOES_NOT_EXIST",
                "INVALID_PARAMETER_VALUE",
            ):  # gone, or deleted
                raise
            run = None
    if run is None:
        run = Run(
            client,
            client.create_run(experiment, run_name=name, tags=code_version() | (tags or {})).info.run_id,
        )
        run.log_params(params)
        storage.write_json(record, {"run_id": run.id})
    try:
        yield run
    except BaseException:
        client.set_terminated(run.id, "FAILED")
        raise
    client.set_terminated(run.id)


def code_version() -> dict[str, str]:
    tags = {"istd.version": __version__}
    checkout = Path(__file__).parents[1]
    if (checkout / ".git").exists():
        command = ["git", "-C", str(checkout), "describe", "--always", "--dirty", "--abbrev=40"]
        tags["mlflow.source.git.commit"] = subprocess.run(command, capture_output=True, text=True).stdout.strip()
    return tags


def _key(name: str) -> str:
    """A data set may be named anything; MLflow's keys may not."""
    return re.sub(r"[^\w\-. /]", "_", name)
