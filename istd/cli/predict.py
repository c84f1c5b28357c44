import os
import sys
from collections.abc import Sequence
from typing import Any

from jsonargparse import Namespace
from jsonargparse.typing import NonNegativeInt, PositiveFloat, PositiveInt

from istd.cli.common import Parser, add_detector_options, load_detector, print_result
from istd.core.card import SHIPPED_NAMES, shipped_name
from istd.core.console import log
from istd.core.errors import InputError
from istd.video import RADIUS, Motion

SWITCHES = {
    "jsonl": "Print a line of JSON for each frame.",
    "overlays": "Draw the targets on each image, and into an MP4 for each video or stack.",
    "probabilities": "Write probability maps as 8-bit PNG.",
    "coco": "Write coco.json.",
    "mot": "Write the tracks of each sequence in MOTChallenge's format.",
    "no_masks": "Write no masks, which for long video are many files.",
    "masks": "Write masks for live input too.",
    "hot_pixels": "In a sequence, mend pixels that stay stuck.",
}
NEED_A_FOLDER = ("overlays", "probabilities", "coco", "coco_ids", "mot", "masks")


def run(argv: Sequence[str]) -> None:
    arguments = _parser().parse_args(argv)
    if not arguments.out and (not arguments.jsonl or any(arguments[name] for name in NEED_A_FOLDER)):
        raise InputError("name a folder with --out; only --jsonl needs none")
    try:
        found = _predict(arguments)
    except BrokenPipeError:  # the reader of the lines has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return
    text = f"{found['targets']} targets in {found['frames']} frames"
    text += f", and {found['dropped']} frames dropped" if found.get("dropped") else ""
    text += f"; see {arguments.out}" if arguments.out else ""
    if arguments.jsonl:
        log.info("%s", text)
    else:
        print_result(found, arguments.json, text)


def _parser() -> Parser:
    parser = Parser("predict")
    parser.add_argument(
        "inputs",
        nargs="+",
        help="Images, TIFF stacks, videos, or folders of them; or one stream's URL, camera, or - for stdin.",
    )
    parser.add_argument("--out", help="Folder for masks/ and detections.csv.")
    add_detector_options(parser)
    for name, purpose in SWITCHES.items():
        parser.add_argument(f"--{name}", action="store_true", help=purpose)
    parser.add_argument("--coco_ids", metavar="FILE", help="Write coco-results.json for this COCO ground truth.")
    parser.add_argument(
        "--motion",
        type=Motion | None,
        help="Use earlier frames: `auto` (the default) in videos, stacks and live input, `always` in folders too.",
    )
    parser.add_argument("--ignore", metavar="FILE", help="An image. Nothing is reported where it is not black.")
    parser.add_argument(
        "--confirm",
        type=PositiveInt,
        nargs=2,
        metavar=("M", "N"),
        default=[1, 1],
        help="In a sequence, report a target once it has been found in M of the last N frames.",
    )
    parser.add_argument(
        "--radius",
        type=PositiveFloat,
        default=RADIUS,
        help="Pixels that a target may stray from its course in a frame.",
    )
    parser.add_argument(
        "--workers",
        type=NonNegativeInt | None,
        help="Ray actors to spread the files over. Default: one a core under `ray job submit`, and otherwise none.",
    )
    return parser


def _predict(arguments: Namespace) -> dict[str, Any]:
    from istd.core import storage
    from istd.inference.folder import ABSENT, Outputs
    from istd.inference.pipeline import Pipeline, read_regions
    from istd.inference.predict import predict
    from istd.inference.spread import Spread, is_ray_job
    from istd.media.sources import is_live

    live = any(map(is_live, arguments.inputs))
    if live and len(arguments.inputs) > 1:
        raise InputError("a live source must be the only input")
    folder = storage.locate(arguments.out) if arguments.out else None
    begun = storage.stored_job(folder) if folder else {}
    motion: Motion = (ABSENT | begun)["motion"] if begun else "auto"
    arguments.model = arguments.model or shipped_name(begun)
    pipeline = Pipeline(
        load_detector(arguments),
        arguments.motion or motion,
        tuple(arguments.confirm),
        arguments.radius,
        arguments.hot_pixels,
        read_regions(storage.locate(arguments.ignore)) if arguments.ignore else None,
    )
    masks = not arguments.no_masks and (arguments.masks or not live)
    outputs = Outputs(masks, **{name: arguments[name] for name in ("jsonl", *NEED_A_FOLDER) if name != "masks"})
    if live:
        from istd.inference.live import predict_live

        return predict_live(pipeline, arguments.inputs[0], folder, outputs)
    if not (is_ray_job() and pipeline.detector.device == "cpu" if arguments.workers is None else arguments.workers):
        return predict(pipeline, arguments.inputs, folder, outputs)
    from istd.runtime.actor_pool import ray_workers

    model = arguments.model if arguments.model in SHIPPED_NAMES else str(storage.locate(arguments.model))
    loading = (model, "cpu", arguments.threshold, arguments.polarity, arguments.plugin)
    with ray_workers(arguments.workers) as workers:
        return predict(pipeline, arguments.inputs, folder, outputs, Spread(workers, loading, folder))
