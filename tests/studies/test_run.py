"""Whole studies on Ray Tune, and what MLflow, the report and the UI then show of them."""

import base64
import csv
import json
import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path
from statistics import fmean, stdev
from urllib.parse import parse_qs, urlsplit
from urllib.request import ProxyHandler, Request, build_opener

import psutil
import pytest

from istd.core import storage
from istd.models.model_file import load_model, save_model
from istd.runtime import mlflow_log
from istd.runtime.quiet_ray import connect_ray
from istd.studies import records
from istd.studies.trial_log import TrialLog
from istd.training.trainer import MODEL
from tests.processes import contents
from tests.support import write_dataset

TINY = """
model_options: {widths: [8, 16, 16, 16]}
steps: 4
batch: 8
validations: 1
crops: {size: 48}
fusion: {candidates: 8}
resources: {parallel: 1}
"""
STORED = Path(__file__).parents[1] / "golden" / "sweep"
ODD_NAME = "=<b>$x_1 & 100% | ours"


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """One Ray, one store and one folder of shards for all these studies."""
    folder = tmp_path_factory.mktemp("studies")
    (folder / "tiny.yaml").write_text(TINY)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{folder}/mlflow.db")
        patch.setenv("MLFLOW_TRACKING_PASSWORD", "hunter2")
        patch.chdir(folder)  # where Ray starts is where its workers look for plug-ins
        with connect_ray():
            yield folder


@pytest.fixture
def study(istd, home, datasets):
    def run(*arguments, config="{}"):
        (home / "more.yaml").write_text(config)
        shared = ("--data", *datasets[:2], "--shards", home / "shards", "--json")
        return istd(*arguments, *shared, "--config", home / "tiny.yaml", "--config", home / "more.yaml")

    return run


def children(result):
    return {run.info.run_name: run for run in records.find_trials(result["run_id"]).values()}


def test_a_sweep_outlives_a_failure_and_its_best_config_trains_the_same_model(study, istd, model_file, tmp_path):
    # From trained weights, so that a rate which wipes them out scores less than one which does not.
    config = f"init: {model_file}\nspace: {{optimizer.lr: [1, 1e-4, 1e30]}}"
    code, result, errors = study("sweep", "--top_k", 5, "--out", tmp_path / "my sweep", config=config)
    assert code == 0
    assert errors.index("sweep: 3 runs, 1 at a time; about") < errors.index("shards")
    wiped, kept, failed = result["trials"]
    assert (failed["status"], kept["status"]) == ("failed", "finished")
    assert result["best"]["point"]["optimizer.lr"] == 1e-4
    assert result["best"]["score"] == kept["score"] > (wiped["score"] or 0)

    runs = children(result)
    winner, loser = (runs[f"{trial['name']} (sweep)"] for trial in (kept, failed))
    assert loser.info.status == "FAILED"
    assert "NaN" in loser.data.tags[records.FAILURE]
    assert [run for run in runs.values() if "test/iou" in run.data.metrics] == [winner]
    assert {"seed", "fingerprint.sim-cloud", "optimizer.lr"} <= winner.data.params.keys()
    assert winner.data.metrics["score"] == pytest.approx(winner.data.metrics["val/iou"])
    assert not any(b"hunter2" in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())

    [hint] = re.findall("^  istd (.*)", errors, re.MULTILINE)
    code, again, _ = istd(*shlex.split(hint), "--json")
    assert fmean(scores["iou"] for scores in again["validation"].values()) == pytest.approx(kept["score"], abs=0.02)

    code, _, errors = study("sweep", "--top_k", 5, "--out", tmp_path / "my sweep", config=config + "\nloss: bce")
    assert (code, "holds another job" in errors) == (2, True)


def test_an_interrupted_search_resumes_and_asha_still_knows_the_earlier_trials(
    study, model_file, tmp_path, monkeypatch
):
    config = f"init: {model_file}\nsearch: optuna\ntrials: 3\nvalidations: 2\nspace: {{optimizer.lr: [1e-4, 1, 2]}}"
    arguments = ("sweep", "--name", "search", "--top_k", 5, "--out", tmp_path)
    publish = TrialLog.publish

    def interrupt(trial_log, trials, journals=False):
        publish(trial_log, trials, journals)
        if not journals:
            os.kill(os.getpid(), signal.SIGINT)

    with monkeypatch.context() as patch:
        patch.setattr(TrialLog, "publish", interrupt)
        patch.setattr("istd.studies.search._suggest", lambda asked, key, axis: axis[0])  # the gentle rate
        code, _, errors = study(*arguments, config=config)
    assert (code, "stopped after 1 of 3 trials" in errors) == (130, True)
    [model] = tmp_path.glob(f"trials/*/{MODEL}")
    written = model.stat().st_mtime_ns

    code, result, errors = study(*arguments, config=config)
    assert (code, "3 runs (1 done already)" in errors) == (0, True)
    assert [trial["status"] for trial in result["trials"]] == ["finished", "stopped", "stopped"]
    assert model.stat().st_mtime_ns == written
    assert [run.info.status for run in children(result).values()] == ["FINISHED", "KILLED", "KILLED"]


@pytest.mark.skipif(len(psutil.Process().cpu_affinity()) < 2, reason="needs a core for each worker")
def test_a_trial_can_take_two_workers(study, tmp_path):
    (tmp_path / "pair.yaml").write_text("arms: {two: {}}")
    code, result, _ = study("ablate", tmp_path / "pair.yaml", "--out", tmp_path, "--resources.workers", 2)
    assert code == 0
    [run] = children(result[0]).values()
    assert (run.info.status, run.data.params["ranks"]) == ("FINISHED", "2")


def test_an_ablation_is_reported_from_mlflow_alone(study, istd, datasets, model_file, tmp_path):
    arms = {"plain": {"noise.alpha": 0}, ODD_NAME: {"steps": 6}}
    (tmp_path / "mine.yaml").write_text(json.dumps({"arms": arms, "seeds": [0, 1], "init": str(model_file)}))
    out, report = tmp_path / "out", tmp_path / "report"
    code, [result], _ = study("ablate", tmp_path / "mine.yaml", "--out", out)
    assert (code, [trial["status"] for trial in result["trials"]]) == (0, ["finished"] * 4)
    models = sorted(out.glob(f"mine/trials/plain*/{MODEL}"))
    assert [load_model(model).card.training["config"]["seed"] for model in models] == [0, 1]
    evaluated = [istd("evaluate", "--data", datasets[0], "--model", model, "--json")[1] for model in models]
    ious = [100 * scores["sim-cloud"]["iou"] for scores in evaluated]
    assert min(ious) > 0
    shutil.rmtree(out)

    assert istd("report", "mine", "--out", report)[0] == 0
    plain, odd = csv.DictReader((report / "mine/test-sim-cloud.csv").read_text().splitlines())
    assert (float(plain["IoU"]), float(plain["IoU spread"])) == pytest.approx((fmean(ious), stdev(ious)), abs=0.01)
    assert (plain["flags"], odd["flags"], odd["setting"]) == ("", "other total_steps", f"'{ODD_NAME}")
    method = next(csv.DictReader((report / "mine/table.csv").read_text().splitlines()))
    assert (method["method"], method["sim-cloud IoU"]) == ("plain", plain["IoU"])
    page = (report / "index.html").read_text()
    assert "=&lt;b&gt;$x_1 &amp; 100%" in page
    assert ODD_NAME not in page
    assert all(link.startswith(("data:", "#")) for link in re.findall(r'(?:src|href)="([^"]*)', page))
    for plot in ("seeds", "pd-fa", "roc", "pd-by-target", "alignment"):
        assert base64.b64encode((report / f"mine/{plot}.png").read_bytes()).decode() in page
    assert page.count("data:image/jpeg") == 2
    assert "mine" in istd("report", "yours", "--out", report)[2]

    with subprocess.Popen([sys.executable, "-m", "istd", "ui"], stdout=subprocess.PIPE, text=True) as ui:
        try:
            link = urlsplit(next(line for line in ui.stdout if line.startswith("mine: ")).split()[1])
            processes = psutil.Process(ui.pid).children(recursive=True)
            listening = {c.laddr.ip for p in processes for c in p.net_connections() if c.status == psutil.CONN_LISTEN}
            view = urlsplit(link.fragment)
            experiment, api = Path(view.path).parts[2], f"http://{link.netloc}/api/2.0/mlflow"
            opener = build_opener(ProxyHandler({}))
            with opener.open(f"{api}/experiments/get?experiment_id={experiment}") as answer:
                tags = {tag["key"]: tag["value"] for tag in json.load(answer)["experiment"]["tags"]}
            shared = json.loads(tags[f"mlflow.sharedViewState.{parse_qs(view.query)['viewStateShareKey'][0]}"])
            query = {"experiment_ids": [experiment], "filter": shared["searchFilter"]}
            request = Request(f"{api}/runs/search", json.dumps(query).encode(), {"Content-Type": "application/json"})
            with opener.open(request) as answer:
                shown = {run["info"]["run_name"] for run in json.load(answer)["runs"]}
        finally:
            ui.terminate()
    assert (listening, shown) == ({"127.0.0.1"}, children(result).keys())
    assert {"params.`noise.alpha`", "params.`steps`", "metrics.`test/iou`"} <= set(shared["selectedColumns"])
    assert ui.returncode == 0
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection((link.hostname, link.port))


def test_a_sweep_on_boxes_is_ranked_by_ap(istd, home, model_file, tmp_path):
    names = [f"{number:02d}" for number in range(12)]
    data = write_dataset(tmp_path / "boxes", names)
    shutil.rmtree(data / "masks")
    rows = [f"images/{name}.png,0,{30 + 11 * n % 60},{20 + 7 * n % 50},7,7" for n, name in enumerate(names)]
    (data / "labels.csv").write_text("\n".join(["source,frame,x,y,width,height", *rows]))
    options = ("--name", "boxes", "--alpha", 0, "--top_k", 0, "--init", model_file, "--config", home / "tiny.yaml")
    code, result, _ = istd("sweep", *options, "--data", data, "--out", tmp_path / "out", "--json")
    [run] = children(result).values()
    assert (code, "val/iou" in run.data.metrics) == (0, False)
    assert result["best"]["score"] == run.data.metrics["val/ap"] > 0
    assert istd("report", "boxes", "--out", tmp_path / "report")[0] == 0
    for table, metric in (("summary", "val/ap"), ("test-boxes", "test/ap")):
        [row] = csv.DictReader((tmp_path / f"report/boxes/{table}.csv").read_text().splitlines())
        assert float(row["AP"]) == pytest.approx(100 * run.data.metrics[metric], abs=0.01)


def test_a_finished_study_refuses_other_frames_weights_and_code(istd, home, datasets, model_file, tmp_path):
    data, init = shutil.copytree(datasets[0], tmp_path / "set"), Path(shutil.copy(model_file, tmp_path))
    plugin = home / "study_loss.py"
    plugin.write_text(
        "from istd.training.losses import bce\n\n\ndef loss(outputs, masks):\n    return bce(outputs, masks)\n"
    )
    design = tmp_path / "mine.yaml"
    design.write_text(f"arms: {{tuned: {{init: {init}, loss: 'study_loss:loss'}}}}")
    arguments = ("ablate", design, "--data", data, "--out", tmp_path / "out", "--config", home / "tiny.yaml", "--json")
    test_frame = sorted((data / "images").iterdir())[-1]
    other = load_model(init)
    next(other.network.parameters()).data *= 2
    save_model(other, tmp_path / "other")
    edits = {
        "the test split of set": (test_frame, (datasets[0] / "images/000000.png").read_bytes()),
        f"the model in {init}": (init, (tmp_path / "other").read_bytes()),
        "the code of study_loss:loss": (plugin, plugin.read_bytes().replace(b"return", b"return 2 *")),
        "arms.tuned.loss": (design, design.read_bytes().replace(b"study_loss:loss", b"bce")),
    }
    assert istd(*arguments)[0] == 0
    before = contents(tmp_path / "out")
    for named, (path, content) in edits.items():
        original = path.read_bytes()
        path.write_bytes(content)
        code, _, errors = istd(*arguments)
        assert (code, named in errors, contents(tmp_path / "out")) == (2, True, before)
        path.write_bytes(original)


def test_a_sweep_of_version_1_resumes_and_sends_the_trial_that_mlflow_missed(
    study, istd, datasets, tmp_path, monkeypatch
):
    """The folder and the runs are stored ones. The last trial is made to run while MLflow is down."""
    monkeypatch.setattr(mlflow_log, "__version__", "0.1.0")  # a late run is tagged with the version that sends it
    out = storage.locate(tmp_path / "out")
    places = {"data": sorted(map(str, datasets[:2])), "mlflow": mlflow_log.tracking_uri()}
    storage.write_json(out / "job.json", json.loads((STORED / "job.json").read_text()) | places)
    shutil.copy(STORED / "trials.json", out)
    stored, parent = json.loads((STORED / "runs.json").read_text()), {}
    for old in stored:
        folder = out / "trials" / old["tags"][records.TRIAL] if parent else out
        with socket.socket() as down, pytest.MonkeyPatch.context() as patch:
            down.bind(("127.0.0.1", 0))
            if old is stored[-1]:
                patch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{down.getsockname()[1]}")
            with mlflow_log.track_run(
                folder, old["tags"][records.RUN_NAME], old["params"], old["tags"] | parent
            ) as run:
                run.log_metrics(60, old["metrics"])
                for name, content in old["files"].items():
                    run.log_file(name, json.dumps(content).encode())
        parent = parent or {records.PARENT: run.id}
    assert len(records.find_trials(parent[records.PARENT])) == 3

    code, result, errors = study("sweep", "--alpha", 0, 0.4, "--top_k", 0, 1, "--out", out, config="steps: 60")
    assert (code, "4 runs (4 done already)" in errors, result["best"]["name"]) == (0, True, "alpha=0, K=1")
    assert not list(out.glob(f"trials/*/{mlflow_log.JOURNAL}"))
    assert istd("report", result["run_id"], "--out", tmp_path / "report")[0] == 0
    for name in ("summary.md", "test-sim-cloud.md"):
        assert (tmp_path / "report/sweep" / name).read_text() == (STORED / name).read_text()


def test_data_without_test_frames_is_refused_before_ray_starts(istd, tmp_path, monkeypatch):
    names = [f"frame{n}" for n in range(12)]
    write_dataset(root := tmp_path / "frames", names)
    (root / "train.txt").write_text("\n".join(names))
    monkeypatch.setattr("istd.studies.run.connect_ray", lambda: pytest.fail("Ray was started"))
    code, _, errors = istd("sweep", "--data", root, "--out", tmp_path / "out", "--split.test_share", 0)
    assert (code, "frames: has no test frames" in errors) == (2, True)
    assert not (tmp_path / "out").exists()
