"""The data of a study: which data sets a trial may see, and the shards that trials share."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from upath import UPath

from istd.core import storage
from istd.core.console import log
from istd.core.errors import InputError
from istd.data.datasets import dataset_roots, open_datasets
from istd.data.samples import Sample
from istd.data.scan import FrameInfo, fingerprint, scan
from istd.data.selection import select
from istd.data.shards import holds_shards
from istd.data.splits import spaced, split_dataset
from istd.generation.build import generate
from istd.runtime.workers import Workers
from istd.studies.trials import Study, Trial
from istd.training.start import open_init, weights_and_code


class StudyData:
    def __init__(self, data: Sequence[storage.Location], study: Study, shards: UPath) -> None:
        if given := next((source for source in data if holds_shards(storage.locate(source))), None):
            raise InputError(f"{given}: holds shards; a study makes its own, so give the data set folders")
        base = study.base
        self._opened = open_datasets(data, base.layout, base.labels)
        self.datasets = {dataset.name: spaced(dataset, base.labels.spacing) for dataset in self._opened}
        """Of each clip, the frames that training takes."""
        self.roots = dict(zip(self.datasets, dataset_roots(data, base.layout), strict=True))
        self.names = sorted(self.datasets)
        self._shards, self._split, self._job = shards, base.split, study.job

    @cached_property
    def test(self) -> list[Sample]:
        return select(self._opened, "test", self._split)

    def contents(self, trials: Sequence[Trial]) -> dict[str, Any]:
        """Digests of what the trials' options only name: the frames of each split, starting weights and plug-ins."""
        contents: dict[str, Any] = {}
        for name, dataset in self.datasets.items():
            for part, samples in split_dataset(dataset, self._facts, self._split).items():
                contents[f"the {part} split of {name}"] = fingerprint(samples, self._facts)
        for config in {(t.config.init, t.config.model, t.config.loss): t.config for t in trials}.values():
            contents |= weights_and_code(config, open_init(config.init, config.model, self._job))
        return contents

    def confine(self, trial: Trial) -> Trial:
        """The trial, with no way left to learn from the data sets that it does not train on."""
        config = trial.config
        left_out = [name for name in self.names if name not in trial.datasets]
        if left_out and (start := open_init(config.init, config.model, self._job)):
            for name in left_out:
                frames = {self._facts[sample.key].frame_digest for sample in self.datasets[name].samples}
                if name in start.card.datasets or start.trained_frames & frames:
                    raise InputError(f"init {config.init} was trained on {name}, which '{trial.setting}' leaves out")
        reference = config.alignment.reference
        if reference and any(self._lies_in(reference, name) for name in left_out):
            config = replace(config, alignment=replace(config.alignment, reference=None))
        return replace(trial, config=config)

    def shard_plan(self, trials: Sequence[Trial]) -> dict[str, Trial]:
        """For each generation config, a trial whose K serves them all. Shards of a larger K are used if they exist."""
        plan = {trial.generation: trial for trial in sorted(trials, key=lambda trial: trial.config.fusion.top_k)}
        for generation, trial in plan.items():
            made = [int(path.name.rpartition("-k")[2]) for path in self._shards.glob(f"{self._stem(trial)}-k*")]
            top_k = min((k for k in made if k >= trial.config.fusion.top_k), default=trial.config.fusion.top_k)
            config = replace(trial.config, fusion=replace(trial.config.fusion, top_k=top_k))
            plan[generation] = replace(trial, config=config)
        return plan

    def shard_folder(self, planned: Trial) -> UPath:
        return self._shards / f"{self._stem(planned)}-k{planned.config.fusion.top_k}"

    def generate(self, planned: Trial, workers: Workers) -> None:
        """Shards that are already there are checked against the data, and mended if need be."""
        folder = self.shard_folder(planned)
        log.info("%s %s", "Checking the shards in" if holds_shards(folder) else "Generating shards in", folder)
        manifest = generate([self.roots[name] for name in planned.datasets], folder, planned.config, workers)
        if not manifest.validation and planned.config.split.val_share:
            raise InputError(f"{', '.join(planned.datasets)}: too few frames to hold any out for validation")

    def _stem(self, trial: Trial) -> str:
        return storage.digest([trial.generation, [str(self.roots[name]) for name in trial.datasets]])[:8]

    def _lies_in(self, reference: str, name: str) -> bool:
        if reference in self.names:
            return reference == name
        folder, root = storage.locate(reference).resolve(), self.roots[name].resolve()
        return folder.is_relative_to(root) or root.is_relative_to(folder)

    @cached_property
    def _facts(self) -> dict[str, FrameInfo]:
        return scan(list(self.datasets.values()))
