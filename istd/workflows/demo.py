"""The whole pipeline in one call: data sets in, a scored detector and a picture out."""

from collections.abc import Sequence

from istd.core import storage
from istd.core.console import log
from istd.core.options import TrainConfig
from istd.core.resolve import Given, resolve
from istd.data.datasets import open_datasets
from istd.data.selection import select
from istd.data.simulator import simulate_datasets
from istd.evaluation.assessment import assess
from istd.evaluation.metrics import Scores
from istd.inference.detector import Detector
from istd.runtime import mlflow_log
from istd.training.start import open_init
from istd.workflows.train import run_training

SIMULATED_TRAIN, SIMULATED_TEST = 80, 30
PICTURE = "detections.png"


def run_demo(
    data: Sequence[storage.Location], out: storage.Location, given: Given, defaults: Given
) -> dict[str, Scores]:
    """With no `data`, three simulated sensors stand in. Returns the test scores."""
    folder = storage.locate(out)
    sources = [storage.locate(source) for source in data]
    stored = storage.stored_job(folder)
    init = open_init(given.get("init"), given.get("model"), stored)
    config = resolve(given, init.card if init else None, job=stored, defaults=defaults)
    open_datasets(sources, config.layout, config.labels)  # a mistyped folder or class must not claim the output
    mlflow_log.check_store()

    job = {"job": "demo", "data": sorted(map(str, sources))} | config.recipe()
    with storage.claim(folder, job, TrainConfig.absent(), given):
        if not sources and storage.stored_job(folder / "run") and storage.exists(folder / "data"):
            sources = sorted((folder / "data").iterdir(), key=str)  # another version may simulate other frames
        elif not sources:
            log.info("Simulating three sensors in %s", folder / "data")
            sources = simulate_datasets(folder / "data", SIMULATED_TRAIN, SIMULATED_TEST)
        model = run_training(sources, folder / "run", config)
        if model is None:  # under a launcher, on another rank than the first
            return {}
        samples = select(open_datasets(sources, config.layout, config.labels), "test", config.split)
        assessment = assess(Detector(model, config.compute.device), samples)
        storage.write(folder / PICTURE, assessment.picture)
        with mlflow_log.track_run(folder / "run", "run", {}) as run:
            run.log_file(PICTURE, assessment.picture)
            run.log_metrics(model.card.training["step"], assessment.metrics)
    log.info("Detections are drawn in %s", folder / PICTURE)
    return assessment.record["scores"]
