"""The one image reader: upright, at full depth, in RGB order."""

import numbers
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import cv2
import numpy as np
from jaxtyping import Float, Shaped

from jhough.io import tiff
from jhough.io.files import PathLike, list_files, reading
from jhough.io.headers import file_format, is_figure, read_header
from jhough.records import MAX_PIXELS, JhoughError

IMAGE_SUFFIXES = frozenset(
    ".bmp .gif .jfif .jpe .jpeg .jpg .pbm .pgm .png .pnm .ppm .tif .tiff .webp".split()  # noqa: SIM905
)
# OpenCV decodes from one buffer with a signed 32-bit length.
_MAX_FILE_BYTES = 2**31 - 1

Channels = int | Sequence[int] | None
Projection = Literal["max", "mean"] | None


def read_image(
    path: PathLike,
    *,
    page: int | None = None,
    channels: Channels = None,
    project: Projection = None,
) -> Shaped[np.ndarray, "y x *channel"]:
    """Reads an image upright, at full depth, in RGB order and without alpha. Grey is ``[y, x]``.

    Args:
        path: the file. A TIFF that marks some pixels as missing gives a masked array.
        page: one image of a TIFF stack, counting from 0; with `project`, one time point.
        channels: the channel or channels to keep, counting from 0.
        project: "max" or "mean" makes one image of a z-stack.
    """
    pixels, _, orientation = _decode(path, page, project)
    return upright(choose_channels(pixels, channels, path), orientation)


def read_picture(
    path: PathLike, *, project: Projection = None
) -> tuple[Shaped[np.ndarray, "y x *channel"], Float[np.ndarray, "y x"] | None]:
    """Reads an image as `read_image` does, and its alpha from 0 to 1, or None if uniform."""
    pixels, alpha, orientation = _decode(path, None, project)
    if alpha is None or alpha.min() == alpha.max():
        return upright(pixels, orientation), None
    opacity = alpha.astype(np.float32) / alpha.max()
    return upright(pixels, orientation), upright(opacity, orientation)


def list_images(folder: Path, *, deep: bool = False) -> list[Path]:
    """The image files in a folder, sorted, without hidden ones and jhough's own figures."""
    return [path for path in list_files(folder, IMAGE_SUFFIXES, deep=deep) if not is_figure(path)]


def choose_channels(pixels: np.ndarray, channels: Channels, source: object) -> np.ndarray:
    """These channels of an image, without the last axis if there is only one."""
    if channels is None:
        return pixels
    planes, chosen = np.atleast_3d(pixels), np.ravel(channels).tolist()
    count = planes.shape[2]
    if not chosen or not all(isinstance(c, numbers.Integral) and c in range(count) for c in chosen):
        raise JhoughError(
            f"{source} has {count} channel{'s' * (count > 1)}, numbered from 0: "
            f"cannot choose {', '.join(map(str, chosen)) or 'none'}"
        )
    return planes[..., chosen[0] if len(chosen) == 1 else chosen]


def fingerprint(image: Any) -> str:
    """Eight hexadecimal digits that identify an image's pixels, whatever their type and range."""
    pixels = np.asanyarray(image)
    rises = np.ma.filled(pixels[:, 1:] > pixels[:, :-1], False)
    return f"{zlib.crc32(np.packbits(rises).tobytes()):08x}"


def upright(stored: np.ndarray, orientation: int) -> np.ndarray:
    """Undoes one of the eight EXIF orientations."""
    if orientation in (5, 6, 7, 8):
        stored = stored.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        stored = stored[:, ::-1]
    if orientation in (3, 4, 7, 8):
        stored = stored[::-1]
    return np.require(stored, requirements="C")


def _decode(
    path: PathLike, page: int | None, project: Projection
) -> tuple[np.ndarray, np.ndarray | None, int]:
    """The pixels and alpha as stored, and the EXIF orientation."""
    if project not in (None, "max", "mean"):
        raise JhoughError(f"project must be max or mean, not {project!r}")
    if file_format(path) == "Tiff":
        return tiff.decode(path, page, project)
    if page:
        raise JhoughError(f"{path} has no page {page}: it holds one image")
    if (header := read_header(path)) and header.animated:
        raise JhoughError(f"{path} is an animation: read its frames with read_video")
    with reading(path, limit=_MAX_FILE_BYTES) as file:
        content = file.read()
    if not content:
        raise JhoughError(f"{path} is empty")
    try:
        stored = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_UNCHANGED)
    except cv2.error as error:
        if "CV_IO_MAX_IMAGE" in str(error):
            raise JhoughError(f"{path} is over the limit of {MAX_PIXELS:,} pixels") from error
        raise JhoughError(f"{path} cannot be decoded: {error.err}") from error
    if stored is None:
        raise JhoughError(
            f"{path} is cut off, damaged, or not a PNG, JPEG, TIFF, BMP, GIF, WebP or PNM image"
        )
    orientation = header.orientation if header else 1
    if stored.ndim == 2:
        return stored, None, orientation
    alpha = stored[..., -1] if stored.shape[2] in (2, 4) else None
    pixels = stored[..., 0] if stored.shape[2] == 2 else cv2.cvtColor(stored, cv2.COLOR_BGR2RGB)
    return pixels, alpha, orientation
