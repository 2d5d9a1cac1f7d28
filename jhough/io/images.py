"""The one image reader: upright, at full depth, in RGB order."""

import struct
from pathlib import Path

import cv2
import numpy as np

from jhough.io.files import PathLike, list_files, reading
from jhough.records import MAX_PIXELS, JhoughError

IMAGE_SUFFIXES = frozenset(
    {".bmp", ".jpeg", ".jpg", ".pbm", ".pgm", ".png", ".pnm", ".ppm", ".tif", ".tiff", ".webp"}
)
# OpenCV decodes from one buffer with a signed 32-bit length.
_MAX_FILE_BYTES = 2**31 - 1
_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_ORIENTATION_TAG = 274


def read_image(path: PathLike, *, page: int | None = None) -> np.ndarray:
    """Reads an image as ``[y, x]`` or ``[y, x, channel]``: upright, at full depth, without alpha.

    `page` chooses one image of a TIFF stack, counting from 0.
    """
    pixels, _, orientation = _decode(path, page)
    return _upright(pixels, orientation)


def read_picture(path: PathLike) -> tuple[np.ndarray, np.ndarray | None]:
    """Reads an image as `read_image` does, and its alpha from 0 to 1, or None if that is flat."""
    pixels, alpha, orientation = _decode(path, None)
    if alpha is None or alpha.min() == alpha.max():
        return _upright(pixels, orientation), None
    opacity = alpha.astype(np.float32) / alpha.max()
    return _upright(pixels, orientation), _upright(opacity, orientation)


def count_pages(path: PathLike) -> int:
    """How many images a file holds: one, unless it is a TIFF stack."""
    if not _is_tiff(path):
        return 1
    from jhough.io import tiff

    return tiff.count_pages(path)


def list_images(folder: Path, *, deep: bool = False) -> list[Path]:
    """The image files in a folder, sorted, without hidden ones."""
    return list_files(folder, IMAGE_SUFFIXES, deep=deep)


def _is_tiff(path: PathLike) -> bool:
    with reading(path) as file:
        return file.read(4) in _TIFF_SIGNATURES


def _decode(path: PathLike, page: int | None) -> tuple[np.ndarray, np.ndarray | None, int]:
    """The pixels and alpha as stored, and the EXIF orientation."""
    if _is_tiff(path):
        from jhough.io import tiff  # tifffile is slow to import

        return tiff.decode(path, page, max_pixels=MAX_PIXELS)
    if page:
        raise JhoughError(f"{path} has no page {page}: it holds one image")
    with reading(path, limit=_MAX_FILE_BYTES) as file:
        encoded = np.frombuffer(file.read(), np.uint8)
    if not encoded.size:
        raise JhoughError(f"{path} is empty")
    try:
        stored, kinds, metadata = cv2.imdecodeWithMetadata(encoded, flags=cv2.IMREAD_UNCHANGED)
    except cv2.error as error:
        if "CV_IO_MAX_IMAGE" in str(error):
            raise JhoughError(f"{path} is over the limit of {MAX_PIXELS:,} pixels") from error
        raise JhoughError(f"{path} cannot be decoded: {error.err}") from error
    if stored is None:
        raise JhoughError(
            f"{path} is cut off, damaged, or not a PNG, JPEG, TIFF, BMP, WebP or PNM image"
        )
    exif = dict(zip(np.ravel(kinds), metadata, strict=False)).get(cv2.IMAGE_METADATA_EXIF)
    orientation = 1 if exif is None else _exif_orientation(exif.tobytes())
    if stored.ndim == 2:
        return stored, None, orientation
    alpha = stored[..., -1] if stored.shape[2] in (2, 4) else None
    pixels = stored[..., 0] if stored.shape[2] == 2 else cv2.cvtColor(stored, cv2.COLOR_BGR2RGB)
    return pixels, alpha, orientation


def _exif_orientation(exif: bytes) -> int:
    """The orientation in an EXIF block. Like a viewer, takes a broken block as upright."""
    exif = exif.removeprefix(b"Exif\0\0")
    order = "<" if exif.startswith(b"II") else ">"
    try:
        (start,) = struct.unpack_from(order + "I", exif, 4)
        (count,) = struct.unpack_from(order + "H", exif, start)
        tags = (struct.unpack_from(order + "H6xH", exif, start + 2 + 12 * i) for i in range(count))
        return next((value for tag, value in tags if tag == _ORIENTATION_TAG), 1)
    except struct.error:
        return 1


def _upright(stored: np.ndarray, orientation: int) -> np.ndarray:
    """Undoes one of the eight EXIF orientations."""
    if orientation in (5, 6, 7, 8):
        stored = stored.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        stored = stored[:, ::-1]
    if orientation in (3, 4, 7, 8):
        stored = stored[::-1]
    return np.ascontiguousarray(stored)
