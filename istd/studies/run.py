"""A study from start to end: the plan, the shards, the trials, and the record in MLflow."""

import json
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import cached_property
from statistics import fmean
from typing import Any

import yaml
from upath import UPath

from istd.core import storage
from istd.core.card import shipped_name
from istd.core.console import duration, log
from istd.core.errors import IstdError, redact
from istd.data.samples import Sample
from istd.data.shards import holds_shards
from istd.runtime import mlflow_log
from istd.runtime.actor_pool import ray_workers
from istd.runtime.quiet_ray import connect_ray
from istd.studies import estimate, records
from istd.studies.design import Resources
from istd.studies.resources import allot
from istd.studies.study_data import StudyData
from istd.studies.trial_job import TrialJob, assess_job
from istd.studies.trial_log import TrialLog
from istd.studies.trials import Study, Trial
from istd.training.losses import find_loss


class StudyRunner:
    """One study on one set of data, in one folder. Making it checks every trial's options."""

    def __init__(
        self, study: Study, data: Sequence[storage.Location], folder: UPath, shards: UPath, resources: Resources
    ) -> None:
        self.study, self.folder, self.resources = study, folder, resources
        self.data = StudyData(data, study, shards)
        self.grid = [self.data.confine(trial) for trial in study.grid(self.data.names)]
        for trial in self.grid:
            find_loss(trial.config.loss)
        self.sampled = study.design.search == "optuna"
        self.log = TrialLog(folder, study.name)

    def plan(self, ray: Any) -> dict[str, Any]:
        """Say how many runs there are, and about how long those that are left will take."""
        self.allotment = allot(self.resources, self.study.base.compute, ray.cluster_resources())
        total, left = self._count()
        seconds = self._estimate(ray, left) if left else 0.0
        done = f" ({total - left} done already)" if left < total else ""
        parallel = min(self.allotment.parallel, max(left, 1))
        log.info("%s: %d runs%s, %d at a time; about %s", self.study.name, total, done, parallel, duration(seconds))
        return {"study": self.study.name, "runs": total, "left": left, "seconds": round(seconds)}

    def run(self, ray: Any) -> dict[str, Any]:
        study, identity = self.study, self._identity()
        params = {"data": identity["data"], "search": study.design.search}
        tags = {records.KIND: study.kind, records.STUDY: study.name, records.NOTE: study.design.about}
        with storage.claim(self.folder, identity, study.base.absent(), study.given):
            self.log = TrialLog(self.folder, study.name)  # again, now that nobody else can write it
            self._prepare_data()
            with mlflow_log.track_run(self.folder, study.name, params, tags) as parent:
                if not parent.id:
                    raise IstdError(f"MLflow at {identity['mlflow']} does not answer, and a study is kept there")
                self.log.parent = parent.id
                self._log_outline(parent)
                try:
                    if self._count()[1]:
                        self._tune(self.data.test if study.kind == "ablation" else ())
                    return self._conclude(ray, parent)
                finally:
                    self._log_outline(parent)
                    # A trial that is stopped calls itself failed as it unwinds, and MLflow may have been down.
                    self.log.publish(self._trials(), journals=True)

    def _identity(self) -> dict[str, Any]:
        """What must stay the same when the study resumes. Seeds, trials and arms may be added."""
        study, design = self.study, self.study.design
        return replace(study.base, seed=study.seeds[0] if self.sampled else 0).recipe() | {
            "job": study.kind,
            "data": sorted(map(str, self.data.roots.values())),
            "mlflow": redact(mlflow_log.tracking_uri()),  # in another, the trials that are done would be missing
            "arms": {name: arm for name, arm in design.arms.items() if name in study.job.get("arms", design.arms)},
            **{key: value for key, value in asdict(design).items() if key in ("space", "train_on", "search")},
        }

    def _prepare_data(self) -> None:
        """Refuse frames, weights, code and arms that have changed, even if no trial is left. Make missing shards."""
        needed = {trial.generation for trial in self._waiting()} if self._count()[1] else set()
        arms = {f"the arm {name}": storage.digest(arm) for name, arm in self.study.design.arms.items()}
        with (
            ray_workers(self.resources.parallel and self.allotment.parallel * self.allotment.cores) as workers,
            storage.pin(self.folder, self.data.contents(self.grid) | arms),
        ):
            for generation, planned in self._shard_plan.items():
                if generation in needed or holds_shards(self.data.shard_folder(planned)):
                    self.data.generate(planned, workers)

    def _tune(self, test: Sequence[Sample]) -> None:
        from istd.studies.search import sample_trials
        from istd.studies.tuning import TrialSearcher, tune_trials

        total, left = self._count()
        # Neighbours read the same frames, so a worker seldom has to decode them again.
        waiting = sorted(self._waiting(), key=lambda t: (t.generation, t.config.fusion.top_k, t.config.crops.size))
        trials = sample_trials(self.study, self._trial_at, self.log.outcomes) if self.sampled else iter(waiting)
        searcher = TrialSearcher(trials, total if self.sampled else left, self._job_of, self.log)
        tune_trials(searcher, test, self.allotment, self.folder, self.study.base.validations if self.sampled else 0)

    def _conclude(self, ray: Any, parent: mlflow_log.Run) -> dict[str, Any]:
        """Sum up the trials. A sweep's winner is written out, and only then meets the test frames."""
        ended = [(trial, self.log.of(trial)) for trial in self._trials()]
        rows = [
            {"name": t.name, "status": o.status, "score": o.score, "failure": o.failure and records.cause_of(o.failure)}
            for t, o in ended
        ]
        finished = [trial for trial, outcome in ended if outcome.status == "finished"]
        if not finished:
            raise IstdError(f"no trial of {self.study.name} finished; the first failed with: {rows[0]['failure']}")
        if failed := sum(row["status"] == "failed" for row in rows):
            log.warning("%d of %d trials failed; the same command tries them again", failed, len(rows))
        result: dict[str, Any] = {"study": self.study.name, "run_id": parent.id, "trials": rows}
        if self.study.kind == "sweep":
            winners, score = self._best(finished)
            best, path = winners[0], self.folder / records.BEST
            heading = f"# The best setting of a sweep, which scored {100 * score:.2f} on validation frames."
            content = f"{heading}\n{yaml.safe_dump(best.config.recipe(), sort_keys=False)}".encode()
            storage.write(path, content)
            parent.log_file(records.BEST, content)
            parent.log_metrics(len(finished), {records.SCORE: score})
            for trial in winners:
                if not self.log.of(trial).tested:
                    log.info("Scoring %s on the test frames", trial.name)
                    self.allotment.call(ray, assess_job, self._job_of(trial), self.data.test)
                    self.log.update(trial, tested=True)
            result["best"] = {"name": best.arm, "point": best.point, "score": score, "config": str(path)}
        return result

    def _best(self, finished: Sequence[Trial]) -> tuple[list[Trial], float]:
        """The trials of the setting with the best mean score. A setting that lost seeds to failures comes last."""
        settings: dict[str, list[Trial]] = {}
        for trial in finished:
            settings.setdefault(trial.setting, []).append(trial)
        scored = [(seeds, fmean(self.log.of(trial).score or 0.0 for trial in seeds)) for seeds in settings.values()]
        return max(scored, key=lambda pair: (len(pair[0]), pair[1]))

    def _log_outline(self, parent: mlflow_log.Run) -> None:
        """What the report needs to lay the children out."""
        listed = [
            {"key": t.key, "arm": t.arm, "group": t.group, "point": t.point, "seed": t.config.seed}
            for t in self._trials()
        ]
        outline = {"varied": self.study.varied, "search": self.study.design.search, "trials": listed}
        parent.log_file(records.OUTLINE, json.dumps(outline, indent=1).encode())

    def _trials(self) -> list[Trial]:
        return [self._trial_at(outcome.point) for outcome in self.log.outcomes.values()] if self.sampled else self.grid

    def _waiting(self) -> list[Trial]:
        """For Optuna, the corners of the space, which stand for all its points."""
        return [trial for trial in self.grid if self.sampled or not self.log.of(trial).settled]

    def _count(self) -> tuple[int, int]:
        """All trials, and those that are left."""
        total = max(self.study.design.trials, len(self.log.outcomes)) if self.sampled else len(self.grid)
        return total, total - sum(self.log.of(trial).settled for trial in self._trials())

    def _trial_at(self, point: dict[str, Any]) -> Trial:
        return self.study.trials_at([point], self.data.names)[0]

    @cached_property
    def _shard_plan(self) -> dict[str, Trial]:
        """Made late, since a study before this one may leave shards that serve."""
        return self.data.shard_plan(self.grid)

    def _job_of(self, trial: Trial) -> TrialJob:
        shards = self.data.shard_folder(self._shard_plan[trial.generation])
        folder, config = self.log.folder(trial), self.allotment.place(trial.config)
        if config.init == "shipped":  # new trials start from the detector that their study began with
            config = replace(config, init=storage.stored_job(folder).get("init", shipped_name(self.study.job)))
        return TrialJob(shards, folder, config, self.log.tags(trial))

    def _estimate(self, ray: Any, count: int) -> float:
        allotment, waiting, tested = self.allotment, self._waiting(), self.study.kind == "ablation"
        volumes = {name: estimate.measure_volume(data, self.study.base) for name, data in self.data.datasets.items()}
        placed = [replace(trial, config=allotment.place(trial.config)) for trial in waiting]
        each = allotment.call(ray, estimate.mean_trial_seconds, placed, volumes, tested, allotment.workers)
        missing = [t for t in self.data.shard_plan(waiting).values() if not holds_shards(self.data.shard_folder(t))]
        cores = allotment.parallel * allotment.cores if self.resources.parallel else ray.cluster_resources()["CPU"]
        generation = sum(estimate.generation_seconds(trial, volumes) for trial in missing) / cores
        return generation + each * -(-count // allotment.parallel)


def run_studies(runners: Sequence[StudyRunner], dry_run: bool = False) -> list[dict[str, Any]]:
    """Every plan is told first. Gives each study's plan, with its results unless this is a `dry_run`."""
    if not dry_run:
        mlflow_log.check_store()
        for runner in runners:
            _ = runner.data.test  # a data set that has no test frames is named before Ray starts
    with connect_ray() as ray:
        plans = [runner.plan(ray) for runner in runners]
        if len(plans) > 1:
            runs, seconds = (sum(plan[key] for plan in plans) for key in ("runs", "seconds"))
            log.info("In all: %d runs; about %s", runs, duration(seconds))
        return plans if dry_run else [plan | runner.run(ray) for plan, runner in zip(plans, runners, strict=True)]
