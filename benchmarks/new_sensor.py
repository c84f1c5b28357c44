"""The table of docs/new-sensor.md: one data set plays a new sensor, with 0, 10 and 50 labelled frames.

python -m benchmarks.new_sensor --sensor IRSTD-1K --others NUAA-SIRST NUDT-SIRST --out DIR

It first trains a model on the others, unless --model gives one that has never seen the sensor. It resumes.
"""

import argparse
import json
import shutil
from pathlib import Path

import cv2
import numpy as np

from benchmarks.timing import command
from istd.core.options import Layout, Split
from istd.data.datasets import open_datasets
from istd.data.samples import Sample, read_samples
from istd.data.selection import select
from istd.evaluation.operating_point import OUTLINE
from istd.media.images import encode
from istd.models.model_file import load_model, save_model

TARGET_FREE_FRAMES = 400
RECIPE = Path(__file__).parents[1] / "jobs" / "short.yaml"
HALO = np.ones((11, 11), np.uint8)  # a target glows past its label


def paint_out(samples: list[Sample], folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    for item in read_samples(samples):
        painted = cv2.inpaint(item.frame, cv2.dilate(item.mask.astype(np.uint8), HALO), 3, cv2.INPAINT_TELEA)
        (folder / f"{item.sample.name}.png").write_bytes(encode(painted))
    return folder


def copy_labelled(samples: list[Sample], folder: Path) -> Path:
    for kind in ("images", "masks"):
        (folder / kind).mkdir(parents=True, exist_ok=True)
    for sample in samples:
        shutil.copyfile(sample.frame.path, folder / "images" / Path(sample.frame.path).name)
        shutil.copyfile(str(sample.labels), folder / "masks" / Path(str(sample.labels)).name)
    (folder / "train.txt").write_text("\n".join(sample.name for sample in samples))
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sensor", required=True)
    parser.add_argument("--others", nargs="+", required=True)
    parser.add_argument("--model")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--split", choices=("val", "test"), default="test")
    options = parser.parse_args()
    if not options.model:
        first = options.out / "first"
        command("train", "--data", *options.others, "--out", first, "--config", RECIPE)
        options.model = first / "model.safetensors"

    training = select(open_datasets([options.sensor], Layout()), "train", Split())
    training = [training[index] for index in np.random.default_rng(0).permutation(len(training))]
    adapt = ("adapt", paint_out(training[-TARGET_FREE_FRAMES:], options.out / "target-free"), "--model", options.model)
    runs = {"adapt": adapt, "adapt --data": (*adapt, "--data", *options.others)}
    for count in (10, 50):
        labelled = copy_labelled(training[:count], options.out / f"labelled-{count}")
        runs[f"train --init, {count} frames"] = ("train", "--data", labelled, "--init", options.model)

    print("| Model | IoU % | Pd % | Fa 1e-6 | Threshold | Seconds |\n|---|---|---|---|---|---|")
    report("as it is", options.model, 0, options)
    for number, (name, arguments) in enumerate(runs.items()):
        taken = command(*arguments, "--out", options.out / f"run-{number}")[0]
        report(name, options.out / f"run-{number}" / "model.safetensors", taken, options)
    if alone := json.loads((options.out / "run-0" / "adaptation.json").read_text())["threshold_alone"]:
        raised = options.out / "threshold-alone.safetensors"
        save_model(load_model(options.model).with_threshold(alone["threshold"], OUTLINE), raised)
        report("as it is, with a threshold for adapt's budget", raised, 0, options)


def report(name: str, model: Path, taken: float, options: argparse.Namespace) -> None:
    output = command("evaluate", "--data", options.sensor, "--model", model, "--split", options.split, "--json")[2]
    [scores] = json.loads(output).values()
    figures = f"{100 * scores['iou']:.1f} | {100 * scores['pd']:.1f} | {1e6 * scores['fa']:.1f}"
    print(f"| {name} | {figures} | {load_model(model).card.threshold:.4g} | {taken:.0f} |", flush=True)


if __name__ == "__main__":
    main()
