"""Stored results in COCO's formats: a data set of their own, or results for the images of a ground truth."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import PurePosixPath
from typing import Any, TextIO

from upath import UPath

from istd.core import storage
from istd.core.console import log
from istd.core.errors import InputError
from istd.inference.results import FrameResult
from istd.media.sources import Source


def write_dataset(file: TextIO, frames: Callable[[], Iterable[FrameResult]]) -> None:
    file.write('{"info": {"description": "Model-labelled by istd"}, "categories": [{"id": 1, "name": "target"}]')
    file.write(',\n"images": ')
    images = (
        {"id": image, "file_name": f.source.address, "frame": f.number, "height": f.height, "width": f.width}
        for image, f in enumerate(frames(), 1)
    )
    _write_list(file, images)
    file.write(',\n"annotations": ')
    annotations = (entry for image, frame in enumerate(frames(), 1) for entry in _annotations(frame, image, 1))
    _write_list(file, ({"id": number} | entry for number, entry in enumerate(annotations, 1)))
    file.write("}\n")


class GroundTruth:
    """The ids that a COCO file gives to the frames of `sources`."""

    def __init__(self, path: UPath, sources: Sequence[Source]) -> None:
        content = storage.read_json(path)
        try:
            self._category = min(category["id"] for category in content["categories"])
            images = [(i["id"], _parts(i["file_name"]), int(i.get("frame", 0))) for i in content["images"]]
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise InputError(f"{path}: is not a COCO data set with images and categories") from error
        by_tail = defaultdict(list)
        for source in sources:
            for start in range(len(parts := _parts(source.address))):
                by_tail[parts[start:]].append(source)
        # Either side may have folders that the other lacks, so each frame goes to the longest common tail.
        claims = defaultdict(list)
        for image, parts, number in images:
            tail = next((parts[start:] for start in range(len(parts)) if parts[start:] in by_tail), ())
            for source in by_tail.get(tail, ()):
                claims[source, number].append((len(tail), image))
        self._ids: dict[tuple[Source, int], Any] = {}
        taken = set()
        for frame, rivals in claims.items():
            longest = max(length for length, _ in rivals)
            image, *others = (image for length, image in rivals if length == longest)
            if others or image in taken:
                raise InputError(f"{path}: its file names do not tell {frame[0].address} from another of that name")
            self._ids[frame] = image
            taken.add(image)
        if not taken:
            raise InputError(f"{path}: names none of the input files")
        if missing := len(images) - len(taken):
            log.warning("%s: %d of its %d images are not among the inputs", path, missing, len(images))

    def write_results(self, file: TextIO, frames: Iterable[FrameResult]) -> None:
        known = ((frame, self._ids[frame[:2]]) for frame in frames if frame[:2] in self._ids)
        _write_list(file, (entry for frame, image in known for entry in _annotations(frame, image, self._category)))


def _parts(name: str) -> tuple[str, ...]:
    return PurePosixPath(name.replace("\\", "/")).parts


def _annotations(frame: FrameResult, image: Any, category: Any) -> Iterator[dict[str, Any]]:
    for target, runs in zip(frame.targets, frame.runs, strict=True):
        yield {
            "image_id": image,
            "category_id": category,
            "bbox": list(target.box),
            "area": target.area,
            "score": round(target.score, 7),
            "iscrowd": 0,
            "segmentation": {"size": [frame.height, frame.width], "counts": runs},
        }


def _write_list(file: TextIO, entries: Iterable[dict[str, Any]]) -> None:
    file.write("[")
    file.writelines(f"{',' if index else ''}\n{json.dumps(entry)}" for index, entry in enumerate(entries))
    file.write("\n]")
