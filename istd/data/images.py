"""Image files as grey arrays of their own depth."""

import hashlib
import io
import math
import struct

import cv2
import numpy as np
import tifffile
from PIL import Image
from upath import UPath

from istd import storage
from istd.errors import InputError

TIFF_SUFFIXES = (".tif", ".tiff")
SUFFIXES = (".png", ".bmp", ".jpg", ".jpeg", ".pgm", *TIFF_SUFFIXES)
MAX_PIXELS = 80_000_000
ASPECT_TOLERANCE = 0.02


def list_images(folder: UPath, suffixes: tuple[str, ...] = SUFFIXES) -> list[UPath]:
    """The images in and below `folder`, in order of name. Hidden files and folders are passed over."""
    found = []
    for path in sorted(folder.iterdir(), key=str):
        if path.name.startswith(".") or path.name == "__MACOSX":
            continue
        if path.suffix.lower() in suffixes:
            found.append(path)
        elif path.is_dir():
            found += list_images(path, suffixes)
    return found


def read_frame(path: UPath) -> np.ndarray:
    content = storage.read(path)
    check_size(path, _claimed_size(path, content))
    return as_frame(decode(content, str(path)), str(path))


def decode(content: bytes, name: str) -> np.ndarray:
    pixels = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_UNCHANGED)
    if pixels is None:
        raise InputError(f"{name}: the image is truncated or damaged")
    return pixels


def encode(pixels: np.ndarray, suffix: str = ".png") -> bytes:
    """A mask (bool) becomes 0 and 255."""
    if pixels.dtype == bool:
        pixels = pixels.view(np.uint8) * np.uint8(255)
    return cv2.imencode(suffix, pixels)[1].tobytes()


def as_frame(pixels: np.ndarray, name: str) -> np.ndarray:
    """Check an array in OpenCV's channel order, and make it grey."""
    if pixels.ndim == 3 and pixels.shape[2] in (3, 4):
        colour = pixels if pixels.dtype in (np.uint8, np.uint16) else pixels.astype(np.float32)
        pixels = cv2.cvtColor(colour, cv2.COLOR_BGR2GRAY)
    elif pixels.ndim == 3 and pixels.shape[2] == 1:
        pixels = pixels[..., 0]
    if pixels.ndim != 2 or min(pixels.shape) < 2 or pixels.dtype.kind not in "uif":
        raise InputError(f"{name}: expected a frame of at least 2×2 numbers, found {pixels.dtype} {pixels.shape}")
    if pixels.dtype.kind == "f" and not np.isfinite(pixels).all():
        raise InputError(f"{name}: {np.count_nonzero(~np.isfinite(pixels))} pixels are NaN or infinite")
    return pixels


def check_size(path: UPath | str, size: tuple[int, ...]) -> None:
    if math.prod(size) > MAX_PIXELS:
        raise InputError(f"{path}: {size[0]}×{size[1]} pixels is over the limit of {MAX_PIXELS:,}")


def _claimed_size(path: UPath, content: bytes) -> tuple[int, int]:
    """Width and height from the header alone."""
    try:
        if path.suffix.lower() in TIFF_SUFFIXES:  # Pillow refuses float64
            page = tifffile.TiffFile(io.BytesIO(content)).pages.first
            return page.imagewidth, page.imagelength
        return Image.open(io.BytesIO(content)).size
    except Image.DecompressionBombError:
        raise InputError(f"{path}: its header claims more pixels than the limit of {MAX_PIXELS:,}") from None
    except (OSError, ValueError, IndexError, struct.error) as error:
        raise InputError(f"{path}: not a readable {path.suffix} image") from error


def read_mask(path: UPath, shape: tuple[int, ...]) -> tuple[np.ndarray, bool]:
    """What lies above half the mask's maximum, and whether it had to be resized to the frame's `shape`."""
    values = read_frame(path)
    return fit(values, shape, path) > max(values.max() / 2, 0), values.shape != shape


def fit(values: np.ndarray, shape: tuple[int, ...], path: UPath) -> np.ndarray:
    """Resize a mask or a prediction to its frame, if the aspect is the same."""
    if values.shape == shape:
        return values
    (height, width), (frame_height, frame_width) = values.shape, shape
    if abs(width * frame_height / (height * frame_width) - 1) > ASPECT_TOLERANCE:
        raise InputError(f"{path}: is {width}×{height} but its frame is {frame_width}×{frame_height}")
    return cv2.resize(values.astype(np.float32), (frame_width, frame_height), interpolation=cv2.INTER_AREA)


def digest(pixels: np.ndarray) -> int:
    """A signed 64-bit hash that recognises a frame under any file name and format."""
    hashed = hashlib.sha256(f"{pixels.shape}{pixels.dtype}".encode())
    hashed.update(np.ascontiguousarray(pixels).data)
    return int.from_bytes(hashed.digest()[:8], "big", signed=True)
