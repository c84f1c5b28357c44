"""Scores on the validation shards, split over the ranks."""

from collections.abc import Iterator, Sequence
from statistics import fmean

from upath import UPath

from istd.data.shards import Shard, read_shard
from istd.evaluation.metrics import Counts, Scores
from istd.evaluation.scoring import Scored, scores_of, tally
from istd.inference.detector import Detector
from istd.training.ranks import Ranks


def predict_shards(
    detector: Detector, folder: UPath, shards: Sequence[Shard], rank: int = 0, ranks: int = 1
) -> Iterator[Scored]:
    """This rank's share of the frames: whole shards if there are plenty, else every n-th frame."""
    by_shard = len(shards) >= 4 * ranks
    for shard in shards[rank::ranks] if by_shard else shards:
        for index, (image, mask, meta) in enumerate(read_shard(folder, shard)):
            if by_shard or index % ranks == rank:
                yield Scored(meta["dataset"], meta["name"], image, mask, detector.probabilities(image))


def validate(detector: Detector, folder: UPath, shards: Sequence[Shard], ranks: Ranks) -> dict[str, Scores]:
    parts = ranks.gather(
        lambda: tally(predict_shards(detector, folder, shards, ranks.rank, ranks.size), detector.threshold)
    )
    names = sorted({name for part in parts for name in part})
    return scores_of({name: sum((part.get(name, Counts()) for part in parts), Counts()) for name in names})


def as_metrics(scores: dict[str, Scores], prefix: str) -> dict[str, float]:
    """`prefix/iou` is the mean over data sets, and `prefix/iou/NAME` one data set's."""
    metrics: dict[str, float] = {}
    for measure in ("iou", "niou", "pd", "fa"):
        known = {name: value for name, own in scores.items() if (value := own[measure]) is not None}
        if known:
            metrics[f"{prefix}/{measure}"] = fmean(known.values())
        metrics |= {f"{prefix}/{measure}/{name}": value for name, value in known.items()}
    return metrics
