"""TIFF files, which OpenCV garbles when they are planar or have two channels."""

import contextlib
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import tifffile
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from jhough.io.files import PathLike, reading
from jhough.records import JhoughError

# What the largest PNG within the pixel limit decodes to. It bounds files with many channels.
_MAX_BYTES = 2**33
_IMAGE_AXES = "YXSC"  # rows, columns, samples and a microscope's channels; the rest are pages


def count_pages(path: PathLike) -> int:
    """How many images the file holds, without thumbnails and the levels of a pyramid."""
    with _opened(path) as series:
        return sum(math.prod(_stack_shape(one)) for one in series)


def decode(
    path: PathLike, page: int | None, *, max_pixels: int
) -> tuple[np.ndarray, np.ndarray | None, int]:
    """The pixels and alpha of one image as stored, and its orientation."""
    with _opened(path) as series:
        chosen, index = _locate(path, series, page)
        tags = chosen.keyframe
        pixels = tags.imagelength * tags.imagewidth
        nbytes = chosen.nbytes // math.prod(_stack_shape(chosen))
        if pixels > max_pixels or nbytes > _MAX_BYTES:
            raise JhoughError(
                f"{path} is over the limit of {max_pixels:,} pixels or {_MAX_BYTES >> 30} GiB"
            )
        samples = _samples(chosen, index)
        return *_colours(samples, tags), int(tags.tags.valueof("Orientation", 1))


@contextlib.contextmanager
def _opened(path: PathLike) -> Iterator[list[Any]]:
    """The file's series of images."""
    with reading(path) as file:
        try:
            with tifffile.TiffFile(file) as tiff:
                _check_complete(tiff)
                yield [one for one in tiff.series if not one.keyframe.is_reduced] or tiff.series
        except JhoughError:
            raise
        except Exception as error:  # each codec has errors of its own
            raise JhoughError(f"{path} is a cut-off or damaged TIFF: {error}") from error


def _check_complete(tiff: Any) -> None:
    """tifffile only logs a broken chain of pages, and would give the first of half a stack."""
    if not tiff.series:
        raise ValueError("it holds no image")
    tiff.filehandle.seek(tiff.pages.next_page_offset)
    chain_goes_on = any(tiff.filehandle.read(tiff.tiff.offsetsize))
    last = tiff.pages[-1]
    ends = map(sum, zip(last.dataoffsets, last.databytecounts, strict=True))
    if chain_goes_on or max(ends) > tiff.filehandle.size:
        raise ValueError("its last part is missing")


def _stack_shape(series: Any) -> list[int]:
    return [n for axis, n in zip(series.axes, series.shape, strict=True) if axis not in _IMAGE_AXES]


def _locate(path: PathLike, series: list[Any], page: int | None) -> tuple[Any, int]:
    """The series that holds a page, and the page's number in it."""
    ends = np.cumsum([math.prod(_stack_shape(one)) for one in series])
    if (page is None and ends[-1] > 1) or not 0 <= (page or 0) < ends[-1]:
        raise JhoughError(
            f"{path} is a stack of {ends[-1]} images: choose one with "
            f"read_image(path, page=N), N from 0 to {ends[-1] - 1}"
        )
    which = int(np.searchsorted(ends, page or 0, side="right"))
    return series[which], (page or 0) - (int(ends[which - 1]) if which else 0)


def _samples(series: Any, index: int) -> np.ndarray:
    """One image of a series as ``[y, x, channel]``, decoding only the pages that it needs."""
    stack = _stack_shape(series)
    position = iter(np.unravel_index(index, stack) if stack else ())
    where = tuple(slice(None) if axis in _IMAGE_AXES else next(position) for axis in series.axes)
    outer = series.ndim - series.keyframe.ndim
    if stack and series.shape[outer:] == series.keyframe.shape and not series.is_truncated:
        pages = np.arange(math.prod(series.shape[:outer])).reshape(series.shape[:outer])
        pages = pages[where[:outer]]
        planes = np.stack([series.pages[int(i)].asarray()[where[outer:]] for i in pages.flat])
        image = planes.reshape(*pages.shape, *planes.shape[1:])
    elif series.nbytes <= _MAX_BYTES:
        image = series.asarray()[where]
    else:
        raise ValueError(f"its pages cannot be read apart, and exceed {_MAX_BYTES >> 30} GiB")
    axes = [axis for axis in series.axes if axis in _IMAGE_AXES]
    image = np.moveaxis(image, (axes.index("Y"), axes.index("X")), (0, 1))
    return image.reshape(*image.shape[:2], -1)


def _colours(samples: np.ndarray, tags: Any) -> tuple[np.ndarray, np.ndarray | None]:
    """Splits off alpha, and gives the other samples the meaning that a viewer gives them."""
    alpha = None
    # Writers mark any extra channel as alpha, so only grey and RGB pictures are believed.
    pictures = {PHOTOMETRIC.RGB: 4, PHOTOMETRIC.MINISBLACK: 2, PHOTOMETRIC.PALETTE: 2}
    marked = tags.extrasamples in ((EXTRASAMPLE.ASSOCALPHA,), (EXTRASAMPLE.UNASSALPHA,))
    if marked and samples.shape[2] == pictures.get(tags.photometric):
        samples, alpha = samples[..., :-1], samples[..., -1]
    if samples.dtype == bool:
        samples = samples.astype(np.uint8)
    white = 2**tags.bitspersample - 1 if samples.dtype.kind == "u" else 0
    if tags.photometric == PHOTOMETRIC.PALETTE and not tags.parent.is_imagej:
        samples = tags.colormap.T[samples[..., 0]]
    elif tags.photometric == PHOTOMETRIC.MINISWHITE:
        samples = white - samples
    elif tags.photometric == PHOTOMETRIC.SEPARATED and samples.shape[2] == 4 and white:
        light = 1 - samples[..., 3:] / np.float32(white)
        samples = np.rint((white - samples[..., :3]) * light).astype(samples.dtype)
    elif tags.photometric == PHOTOMETRIC.YCBCR and tags.compression != COMPRESSION.JPEG:
        raise ValueError("YCbCr is read only under JPEG compression")
    return samples[..., 0] if samples.shape[2] == 1 else samples, alpha
