from collections.abc import Sequence
from dataclasses import asdict
from typing import Literal

from istd.cli.common import Parser, add_detector_options, load_detector, print_result, scores_table
from istd.config import Layout, Split
from istd.errors import InputError


def run(argv: Sequence[str]) -> None:
    parser = Parser("evaluate")
    parser.add_argument("--data", nargs="+", required=True, help="Data set folders, or a folder of them.")
    add_detector_options(parser)
    parser.add_argument("--predictions", help="A folder of masks or probability maps, in place of a model.")
    parser.add_argument("--split", type=Literal["test", "val", "train", "all"], default="test", help="Frames to score.")
    parser.add_argument("--curves", help="Write Pd-Fa, ROC and precision-recall points to this JSON file.")
    parser.add_class_arguments(Layout, "layout")
    arguments = parser.parse_args(argv)
    if arguments.model and arguments.predictions:
        raise InputError("give --model or --predictions, not both")

    from istd import storage
    from istd.data.datasets import open_datasets
    from istd.evaluation import scoring
    from istd.evaluation.curves import Curves

    datasets = open_datasets(arguments.data, Layout(**arguments.layout.as_dict()))
    if arguments.predictions:
        samples = scoring.select(datasets, arguments.split, Split())
        scored = scoring.read_predictions(storage.locate(arguments.predictions), samples)
        threshold = arguments.threshold or 0.5
    else:
        detector = load_detector(arguments)
        # The cut that the model was trained with, or its held-out frames would not be the ones scored.
        cut = detector.model.card.training.get("config", {}).get("split", asdict(Split()))
        scored = scoring.run_detector(detector, scoring.select(datasets, arguments.split, Split(**cut)))
        threshold = detector.threshold
    curves: dict[str, Curves] = {}
    scores = scoring.scores_of(scoring.tally(scoring.traced(scored, curves) if arguments.curves else scored, threshold))
    if arguments.curves:
        storage.write_json(storage.locate(arguments.curves), {name: own.points() for name, own in curves.items()})
    print_result(scores, arguments.json, scores_table(scores))
