"""Files in, masks and a table of detections out."""

import csv
import io
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict

from upath import UPath

from istd import storage
from istd.console import track
from istd.data.datasets import distinct_names
from istd.data.images import encode, list_images, read_frame
from istd.errors import InputError, refuse_all
from istd.inference.detector import Detector

COLUMNS = ("source", "frame", "x", "y", "width", "height", "area", "score")


def predict(detector: Detector, inputs: Sequence[storage.Location], out: storage.Location) -> dict[str, int]:
    """A file that cannot be read does not stop the others; one error at the end names them all."""
    folder = storage.locate(out)
    roots = list(dict.fromkeys(storage.locate(source) for source in inputs))
    sources = name_sources(roots, folder)
    table = io.StringIO()
    rows = csv.writer(table, lineterminator="\n")
    rows.writerow(COLUMNS)
    problems, targets = [], 0
    with storage.claim(
        folder, {"job": "predict", "inputs": list(map(str, roots)), "model": asdict(detector.model.card)}
    ):
        for name, path in track(sources.items(), "Predicting", len(sources)):
            try:
                detection = detector(read_frame(path))
            except InputError as error:
                problems.append(str(error))
                continue
            storage.write(folder / "masks" / f"{name}.png", encode(detection.mask), durable=False)
            # The source is an absolute path or a URL, so a spreadsheet never takes it for a formula.
            rows.writerows(
                (path, 0, f"{t.x:.2f}", f"{t.y:.2f}", t.width, t.height, t.area, f"{t.score:.4f}")
                for t in detection.targets
            )
            targets += len(detection.targets)
        storage.write(folder / "detections.csv", table.getvalue().encode())
    refuse_all(problems)
    return {"frames": len(sources), "targets": targets}


def name_sources(roots: Sequence[UPath], out: UPath) -> dict[str, UPath]:
    """Each input file under a name of its own: its path inside its folder, and more only where names clash."""
    refuse_all([f"{root}: no such file or folder" for root in roots if not root.exists()])
    found: dict[UPath, tuple[str, str]] = {}
    for root, prefix in zip(roots, distinct_names([r if r.is_dir() else r.parent for r in roots]), strict=True):
        base = root if root.is_dir() else root.parent
        for path in list_images(root) if root.is_dir() else [root]:
            if not path.is_relative_to(out):
                found.setdefault(path, (prefix, "/".join(path.parts[len(base.parts) :])))
    if not found:
        raise InputError(f"{', '.join(map(str, roots))}: holds no images")
    names = {path: relative.removesuffix(path.suffix) for path, (_, relative) in found.items()}
    for longer in ("{prefix}/{name}", "{name}{suffix}"):
        uses = Counter(name.lower() for name in names.values())
        for path, name in names.items():
            if uses[name.lower()] > 1:
                names[path] = longer.format(prefix=found[path][0], name=name, suffix=path.suffix)
    return {name: path for path, name in names.items()}
