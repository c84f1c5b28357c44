"""The checked samples of one split of several data sets."""

import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from istd.core.console import log
from istd.core.errors import InputError, refuse_all
from istd.core.options import Split
from istd.data.samples import Dataset, Sample
from istd.data.scan import scan
from istd.data.splits import listed_splits, spaced, split_dataset

SplitName = Literal["train", "val", "test", "all"]


def select(datasets: Sequence[Dataset], split: SplitName, options: Split) -> list[Sample]:
    """The samples of one split, after a check of every file that decides or belongs to it."""
    # A seeded cut goes by the looks of each image and of each clip's first frame. Lists need no look at other frames.
    facts = scan([spaced(dataset, sys.maxsize) for dataset in datasets if _is_cut(dataset, split, options)])
    parts = []
    for dataset in datasets:
        if split == "all":
            samples = dataset.samples
        elif split == "test" and "test" in dataset.lists:
            samples = listed_splits(dataset)["test"]
        else:
            samples = split_dataset(dataset, facts, options)[split]
        if not samples:
            refuse_all(dataset.problems)
            remedy = "" if split == "all" else f"; list some in {split}.txt"
            remedy += ", or score every frame with `istd evaluate --split all`" if split == "test" else ""
            raise InputError(f"{dataset.name}: has no {split} frames{remedy}")
        if split != "all" and not dataset.lists:
            log.info("%s has no split lists; taking a seeded %s split of %d frames", dataset.name, split, len(samples))
        parts.append(replace(dataset, samples=samples))
    # A video's first frame stands for it, so that it is decoded only once.
    scan([replace(p, samples=[s for s in p.samples if s.key not in facts and not s.frame.number]) for p in parts])
    return [sample for part in parts for sample in part.samples]


def _is_cut(dataset: Dataset, split: SplitName, options: Split) -> bool:
    if split in ("train", "val"):
        return not (dataset.lists.keys() & {"train", "test"} and dataset.lists.get("val") and options.val_share)
    return split == "test" and "test" not in dataset.lists
