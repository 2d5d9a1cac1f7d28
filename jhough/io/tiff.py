"""TIFF files, which OpenCV garbles when they are planar or have two channels."""

import contextlib
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import tifffile
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from jhough.io.files import PathLike, reading
from jhough.io.headers import file_format
from jhough.io.ome import own_planes
from jhough.records import MAX_PIXELS, JhoughError

# What the largest PNG within the pixel limit decodes to. It bounds files with many channels.
_MAX_BYTES = 2**33
_IMAGE_AXES = "YXSC"  # rows, columns, samples and a microscope's channels; the rest are pages
# In an alpha channel, at least this fraction of the pixels is fully opaque or fully transparent.
_BINARY_ALPHA_FRACTION = 0.75

# A series, and the number of a page in it.
Page = tuple[Any, int]


def count_pages(path: PathLike, project: str | None = None) -> int:
    """How many images any image file holds, without thumbnails, masks and a pyramid's levels."""
    if file_format(path) != "Tiff":
        return 1
    with _opened(path) as series:
        return len(_page_groups(series, project))


def is_z_stack(path: PathLike) -> bool:
    """Whether a TIFF says that its pages are planes of focus."""
    with _opened(path) as series:
        return any("Z" in one.axes for one in series)


def calibrated_unit(path: PathLike) -> str | None:
    """The unit in which ImageJ measures any image file, if that is not the pixel."""
    if file_format(path) != "Tiff":
        return None
    with _opened(path) as series:
        unit = (series[0].parent.imagej_metadata or {}).get("unit")
        return None if series[0].keyframe.resolution == (1, 1) else unit


def decode(
    path: PathLike, page: int | None, project: str | None
) -> tuple[np.ndarray, np.ndarray | None, int]:
    """The pixels and alpha of one image or projection as stored, and its orientation."""
    with _opened(path) as series:
        group = _choose_page(path, _page_groups(series, project), page, project)
        pixels, alpha = _plane(path, *group[0])
        total = project == "mean" and len(group) > 1
        for other in group[1:]:
            if (plane := _plane(path, *other)[0]).shape != pixels.shape:
                raise JhoughError(f"{path} cannot be projected: its pages differ in size")
            pixels = np.add(pixels, plane, dtype=float) if total else np.fmax(pixels, plane)
        orientation = int(group[0][0].keyframe.tags.valueof("Orientation", 1))
        return pixels / len(group) if total else pixels, alpha, orientation


@contextlib.contextmanager
def _opened(path: PathLike) -> Iterator[list[Any]]:
    """The file's own series of images."""
    with reading(path) as file:
        try:
            with _open_single_file(file, Path(path).name) as tiff:
                _check_complete(tiff)
                full = [s for s in tiff.series if not (s.keyframe.is_reduced or s.keyframe.is_mask)]
                yield full or list(tiff.series)
        except JhoughError:
            raise
        except Exception as error:  # each codec has errors of its own
            raise JhoughError(f"{path} is a cut-off or damaged TIFF: {error}") from error


def _open_single_file(file: BinaryIO, name: str) -> Any:
    """Opens a TIFF without the other files of its series, which a batch reads in their own turn."""
    options: dict[str, Any] = {"_multifile": False, "is_mmstack": False}
    tiff = tifffile.TiffFile(file, **options)
    if "FileName" in (xml := tiff.ome_metadata or "") and (own := own_planes(xml, name)):
        file.seek(0)
        return tifffile.TiffFile(file, omexml=own, **options)
    return tiff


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


def _page_groups(series: list[Any], project: str | None) -> list[list[Page]]:
    """The pages of each image. A projection joins them along Z, or all if no axis is named so."""
    groups = []
    for one in series:
        pages = np.arange(math.prod(_stack_shape(one))).reshape(_stack_shape(one))
        axes = [axis for axis in one.axes if axis not in _IMAGE_AXES]
        along_z = project and "Z" in axes
        pages = np.moveaxis(pages, axes.index("Z"), -1) if along_z else pages[..., None]
        groups += [[(one, i) for i in row] for row in pages.reshape(-1, pages.shape[-1]).tolist()]
    if project and not any("Z" in one.axes for one in series):
        return [[page for group in groups for page in group]]
    return groups


def _choose_page(
    path: PathLike, groups: list[list[Page]], page: int | None, project: str | None
) -> list[Page]:
    if (page is None and len(groups) > 1) or not 0 <= (page or 0) < len(groups):
        raise JhoughError(
            f"{path} is a stack of {len(groups)} images: choose one with "
            f"read_image(path, page=N), N from 0 to {len(groups) - 1}"
            + ("" if project else ", or make one of them all with project= (--project)")
        )
    return groups[page or 0]


def _plane(path: PathLike, series: Any, index: int) -> tuple[np.ndarray, np.ndarray | None]:
    """The pixels and alpha of one page."""
    tags = series.keyframe
    nbytes = series.nbytes // math.prod(_stack_shape(series))
    if tags.imagelength * tags.imagewidth > MAX_PIXELS or nbytes > _MAX_BYTES:
        raise JhoughError(
            f"{path} is over the limit of {MAX_PIXELS:,} pixels or {_MAX_BYTES >> 30} GiB"
        )
    samples = _samples(series, index)
    pixels, alpha = _colours(samples, tags)
    if (missing := _nodata_mask(samples, series)) is not None and missing.any():
        mask = np.broadcast_to(missing.T, pixels.T.shape).T
        pixels = np.ma.masked_array(pixels, mask.copy())
    return pixels, alpha


def _nodata_mask(samples: np.ndarray, series: Any) -> np.ndarray | None:
    """The ``[y, x]`` pixels that GDAL's no-data value or a mask page marks as missing."""
    if "GDAL_NODATA" in series.keyframe.tags:
        nodata = float(series.keyframe.tags.valueof("GDAL_NODATA").replace(",", "."))
        with np.errstate(over="ignore"):
            return (samples == nodata).all(axis=2)
    masks = [s for s in series.parent.series if s.keyframe.is_mask and s.shape == samples.shape[:2]]
    return masks[0].asarray() == 0 if len(masks) == 1 and masks[0] is not series else None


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


def _has_alpha(samples: np.ndarray, tags: Any) -> bool:
    """Whether the last sample is opacity. Writers of arrays mark any fourth channel as alpha."""
    pictures = {PHOTOMETRIC.RGB: 4, PHOTOMETRIC.MINISBLACK: 2, PHOTOMETRIC.PALETTE: 2}
    marked = tags.extrasamples in ((EXTRASAMPLE.ASSOCALPHA,), (EXTRASAMPLE.UNASSALPHA,))
    if not marked or samples.shape[2] != pictures.get(tags.photometric):
        return False
    if tags.bitspersample <= 8 and not tags.software.startswith("tifffile"):
        return True
    last, opaque = samples[..., -1], 2**tags.bitspersample - 1 if samples.dtype.kind == "u" else 1
    return bool(
        last.max() == opaque and np.mean((last == 0) | (last == opaque)) >= _BINARY_ALPHA_FRACTION
    )


def _colours(samples: np.ndarray, tags: Any) -> tuple[np.ndarray, np.ndarray | None]:
    """Splits off alpha, and gives the other samples the meaning that a viewer gives them."""
    alpha = None
    if _has_alpha(samples, tags):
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
