"""Files that are written whole or not at all, and output folders that belong to one job."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from upath import UPath

from istd.config import differences
from istd.errors import InputError, IstdError

Location = str | os.PathLike[str] | UPath

CLAIM = "job.json"
LOCK = ".lock"
PARTIAL = ".partial"


def locate(location: Location) -> UPath:
    """A local path made absolute, so that workers find it, or a URL."""
    path = UPath(location)
    return UPath(os.path.abspath(path.expanduser())) if isinstance(path, Path) else path  # noqa: PTH100


def read(path: UPath) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror or 'no such file'})") from error


def write(path: UPath, content: bytes, durable: bool = True) -> None:
    """Readers see the old content or the new, whenever the writer dies. `durable` covers power cuts too."""
    try:
        if isinstance(path, Path):
            _write_local(path, content, durable)
        else:
            path.write_bytes(content)  # an object store's upload is atomic
    except OSError as error:
        raise IstdError(f"{path}: cannot be written ({error.strerror or error})") from error


def _write_local(path: Path, content: bytes, durable: bool) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}{PARTIAL}")
    try:
        with partial.open("wb") as file:
            file.write(content)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def read_json(path: UPath) -> Any:
    try:
        return json.loads(read(path))
    except (json.JSONDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path}: damaged JSON ({error})") from error


def write_json(path: UPath, value: Any) -> None:
    write(path, json.dumps(value, indent=1).encode() + b"\n")


def check_version(path: UPath, found: Any, newest: int) -> None:
    if not isinstance(found, int) or found > newest:
        raise InputError(f"{path}: format {found} is newer than this istd reads ({newest}); upgrade istd")


@contextmanager
def claim(folder: UPath, job: dict[str, Any]) -> Iterator[None]:
    """Hold `folder` for `job`. It must be new, empty, or left by the same job, which then resumes."""
    if folder.is_file():
        raise InputError(f"{folder}: is a file; name a folder")
    record = folder / CLAIM
    if not record.exists() and folder.exists() and any(not p.name.startswith(".") for p in folder.iterdir()):
        raise InputError(f"{folder}: holds other files; name a new or empty folder")
    with _lock(folder) if isinstance(folder, Path) else nullcontext():
        if not record.exists():
            write_json(record, job)
        elif changed := differences(read_json(record), json.loads(json.dumps(job))):
            raise InputError(f"{folder}: holds another job ({'; '.join(changed[:5])}); name a new folder")
        yield


@contextmanager
def _lock(folder: Path) -> Iterator[None]:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        held = FileLock(folder / LOCK).acquire(blocking=False)
    except Timeout:
        raise InputError(f"{folder}: another job is writing here") from None
    except OSError as error:
        raise InputError(f"{folder}: cannot be written ({error.strerror})") from error
    with held:
        yield
