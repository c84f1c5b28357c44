"""Any models and folders of predictions, scored on the same frames, as a paper's table and figures."""

import re
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib
import pandas as pd

from istd.core import storage
from istd.core.card import SHIPPED_NAMES, model_location
from istd.core.console import log
from istd.core.errors import InputError
from istd.core.options import Split
from istd.data.datasets import Dataset
from istd.data.samples import Sample
from istd.data.selection import select
from istd.evaluation.assessment import assess
from istd.evaluation.evaluator import Scored
from istd.evaluation.scoring import Subject, predict
from istd.inference.detector import Detector
from istd.models.model_file import FORMAT, read_tensors
from istd.studies import records
from istd.studies.report import figures
from istd.studies.report.formats import Table, as_csv, as_latex, as_markdown
from istd.studies.report.frames import frames_figure, most_different
from istd.studies.report.methods import methods_table
from istd.studies.report.page import PAGE, render
from istd.studies.report.published import KEYS, MEASURES
from istd.training.trainer import MODEL

MLFLOW_RUN = re.compile(r"(?:runs:/)?([0-9a-f]{32})/?")
MOST_FRAMES = 24
DPI = 200


def open_methods(entries: Sequence[str], plugins: Sequence[str], device: str) -> dict[str, list[Subject]]:
    """The seeds of each method, from entries of the form NAME=THING. Either side may hold a `=` too."""
    methods: dict[str, list[Subject]] = {}
    for entry in dict.fromkeys(entries):
        cuts = [(entry[:place], entry[place + 1 :]) for place, sign in enumerate(entry) if sign == "="]
        cuts = [(name.strip(), thing) for name, thing in cuts if name.strip() and thing]
        if not cuts:
            raise InputError(f"{entry}: give each method as NAME=THING, such as ours=runs/ours")
        name, thing = next((cut for cut in cuts if _exists(cut[1])), (None, cuts[0][1]))
        if name is None:
            raise InputError(f"{thing}: is no file, no folder, no MLflow run id and not `shipped`")
        methods.setdefault(name, []).append(_open(thing, plugins, device))
    return methods


def compare(
    methods: dict[str, list[Subject]],
    datasets: Sequence[Dataset],
    out: storage.Location,
    published: pd.DataFrame,
    frames: Sequence[str] = (),
) -> tuple[dict[str, Any], Table]:
    """Score every seed on the test frames, and write the tables, the figures and the page to `out`."""
    folder, subjects = storage.locate(out), [subject for seeds in methods.values() for subject in seeds]
    storage.check_claimable(folder)
    # Where a data set has no lists, the first trained model's cut keeps that model's test frames unseen.
    cut: dict = next((config["split"] for config in map(_config, subjects) if "split" in config), {})
    samples = select(datasets, "test", Split.from_dict(cut))
    named = _find_frames(frames, samples)
    with storage.claim(folder, {"job": "compare"}):
        runs = pd.DataFrame(row for name, seeds in methods.items() for row in _assess(name, seeds, samples))
        table, leads = methods_table(runs, published)
        shown = named or most_different(runs.drop_duplicates("setting"))
        columns = [_predict(seeds[0], samples, shown) for seeds in methods.values()]
        with matplotlib.rc_context(figures.STYLE):
            drawn = {
                "pd-fa": figures.pd_against_fa(runs),
                "detections": frames_figure(list(methods), list(zip(*columns, strict=True))),
            }
            files = {f"{key}.{kind}": figures.encode(drawn[key], kind, DPI) for key in drawn for kind in ("png", "pdf")}
        rows = [
            [run.setting, dataset, run.seed, *(scores[measure] for measure in MEASURES)]
            for run in runs.itertuples()
            for dataset, scores in run.assessment["scores"].items()
        ]
        curves, detections = (figures.Picture(key, key, files[f"{key}.png"]) for key in drawn)
        texts = {
            "scores.csv": as_csv(Table("scores", "", KEYS + MEASURES, rows), decimals=12),
            "table.tex": as_latex(table),
            "table.md": as_markdown(table),
            PAGE: render("compare.html", table=table, curves=curves, detections=detections),
        }
        for name, content in (files | {name: text.encode(errors="replace") for name, text in texts.items()}).items():
            storage.write(folder / name, content, durable=False)
    result = {
        "page": str(folder / PAGE),
        "files": [*texts, *files],
        "scores": [dict(zip(KEYS + MEASURES, row, strict=True)) for row in rows],
        "leads": [lead._asdict() for lead in leads],
        "frames": [f"{dataset}/{name}" for dataset, name in shown],
    }
    return result, table


def _exists(thing: str) -> bool:
    return thing in SHIPPED_NAMES or bool(MLFLOW_RUN.fullmatch(thing)) or storage.exists(storage.locate(thing))


def _open(thing: str, plugins: Sequence[str], device: str) -> Subject:
    """Every model runs in torch, the shipped one too, so that their latencies compare."""
    if thing in SHIPPED_NAMES:
        return Detector.load(model_location(thing), device)
    if (run := MLFLOW_RUN.fullmatch(thing)) and not storage.exists(storage.locate(thing)):
        if not (found := records.find_runs(f"attributes.run_id = '{run[1]}'")):
            raise InputError(f"{thing}: MLflow's experiment has no such run; see MLFLOW_EXPERIMENT_NAME")
        if not (content := records.read_artifact(found[0], MODEL)):
            raise InputError(f"{thing}: this MLflow run holds no model")
        with tempfile.TemporaryDirectory() as scratch:
            Path(scratch, run[1]).write_bytes(content)
            return _open(str(Path(scratch, run[1])), plugins, device)
    path = storage.locate(thing)
    if path.is_dir():
        kind = storage.stored_job(path).get("job")
        if models := [file for file in (path / MODEL, path / "run" / MODEL) if storage.exists(file)]:
            path = models[0]
        elif kind in (None, "predict"):
            return path
        else:
            raise InputError(f"{path}: holds a job of `istd {kind}`, but no {MODEL}")
    network = read_tensors(path, "model", FORMAT)[1].get("network")
    return Detector.load(path, device, plugin=network if network in plugins else None)


def _config(subject: Subject) -> dict[str, Any]:
    return subject.card.training.get("config", {}) if isinstance(subject, Detector) else {}


def _assess(name: str, seeds: Sequence[Subject], samples: Sequence[Sample]) -> list[dict[str, Any]]:
    """Seeds go by the numbers that they were trained with if those tell them apart, and else by their order."""
    numbers = [_config(subject).get("seed") for subject in seeds]
    rows = []
    for seed, subject in zip(
        numbers if len(set(numbers) - {None}) == len(seeds) else range(len(seeds)), seeds, strict=True
    ):
        log.info("Scoring %s%s", name, f", seed {seed}" if len(seeds) > 1 else "")
        assessment = assess(subject, samples).record
        rows.append({"setting": name, "trained_on": "", "seed": seed, "averages": {}, "assessment": assessment})
    return rows


def _find_frames(wanted: Sequence[str], samples: Sequence[Sample]) -> list[tuple[str, str]]:
    found: dict[tuple[str, str], None] = {}
    for name in wanted:
        matching = [s for s in samples if {name, name.rpartition(".")[0]} & {s.name, f"{s.dataset}/{s.name}"}]
        if not matching:
            raise InputError(f"--frames: {name} is not a test frame; those are named like {samples[0].key}")
        found |= dict.fromkeys((sample.dataset, sample.name) for sample in matching)
    if len(found) > MOST_FRAMES:
        raise InputError(f"--frames: names {len(found)} frames, and the figure has room for {MOST_FRAMES}")
    return list(found)


def _predict(subject: Subject, samples: Sequence[Sample], shown: Sequence[tuple[str, str]]) -> list[Scored]:
    """The `shown` frames as they were scored: a clip from its start, and a folder by the scale of all its files."""
    clips = {(s.dataset, s.clip or s.name) for s in samples if (s.dataset, s.name) in shown}
    needed = [s for s in samples if (s.dataset, s.clip or s.name) in clips or not isinstance(subject, Detector)]
    scored = {
        (item.dataset, item.name): item for item in predict(subject, needed) if (item.dataset, item.name) in shown
    }
    return [scored[key] for key in shown]
