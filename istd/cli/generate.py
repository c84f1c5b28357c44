from collections.abc import Sequence
from dataclasses import asdict

from jsonargparse.typing import PositiveInt

from istd.cli.common import Parser, print_result, table
from istd.core import storage
from istd.core.console import log
from istd.core.options import DataConfig, TrainConfig
from istd.core.resolve import begun_with, build


def run(argv: Sequence[str]) -> None:
    parser = Parser("generate")
    parser.add_argument("--data", nargs="+", required=True, help="Data set folders, or a folder of them.")
    parser.add_argument("--out", required=True, help="Folder for the shards.")
    parser.add_argument("--workers", type=PositiveInt | None, help="Ray actors. Default: one a core, for large data.")
    parser.add_options(DataConfig())
    parser.pass_over(TrainConfig)  # so that one recipe serves both commands
    arguments, given = parser.parse_given(argv, DataConfig)
    config = build(DataConfig, begun_with(storage.stored_job(storage.locate(arguments.out)), DataConfig), given)

    from istd.data.datasets import dataset_roots
    from istd.generation.build import generate
    from istd.runtime.actor_pool import ray_workers

    dataset_roots(arguments.data, config.layout)  # a mistyped folder is refused before Ray starts
    with ray_workers(arguments.workers) as workers:
        manifest = generate(arguments.data, arguments.out, config, workers, given)
    fusion = manifest.fusion
    log.info(
        "Fused %d samples from %d of %d patches; the most used tenth gave %.0f%%. Dropped %d that faded.",
        *(fusion[key] for key in ("samples", "patches_used", "patches")),
        100 * fusion["share_from_top_tenth"],
        fusion["faded"],
    )
    if (fused := fusion["fused_targets"]) and (real := fusion["real_targets"]):
        medians = (targets[key] for targets in (fused, real) for key in ("area", "contrast"))
        log.info("The median fused target has area %g and contrast %.2f; the median real one, %g and %.2f.", *medians)
    rows = [
        [name, *entry.frames.values(), *(f"{value:.3f}" for value in (entry.mean, entry.gamma, entry.aligned_mean))]
        for name, entry in manifest.datasets.items()
    ]
    shown = table(("data set", "train", "val", "test", "mean", "gamma", "aligned mean"), rows)
    print_result(asdict(manifest) | {"shards": len(manifest.shards)}, arguments.json, shown)
