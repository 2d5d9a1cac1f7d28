"""Helpers of all plots: figures without pyplot, images of any type, and plain-text legends."""

from typing import Any

import numpy as np
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

# No screen shows more pixels along a side, and matplotlib would copy them all as floats.
_MAX_SIDE = 2048
# Percentiles shown as black and white, so that a few hot pixels do not darken a 16-bit image.
_DISPLAY_RANGE = (0.1, 99.9)


def panels(rows: int, columns: int, *, width: float, height: float) -> tuple[Figure, np.ndarray]:
    """A figure with a grid of axes, each about `width` by `height` inches."""
    figure = Figure((columns * width, rows * height), dpi=130, layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False)


def image_panels(image: np.ndarray, columns: int) -> tuple[Figure, np.ndarray]:
    """A figure with a row of axes in about the shape of the image."""
    aspect = float(np.clip(image.shape[0] / image.shape[1], 0.3, 2))
    width = 7 / max(1, aspect)
    figure, axes = panels(1, columns, width=width + 0.6, height=width * aspect + 0.8)
    return figure, axes[0]


def show_image(axes: Axes, image: np.ndarray) -> None:
    """Draws an image of any type and any number of channels, in the library's frame."""
    step = -(-max(image.shape[:2]) // _MAX_SIDE)
    pixels = np.ma.filled(image[::step, ::step].astype(np.float64), np.nan)
    if pixels.ndim == 3 and pixels.shape[2] != 3:
        pixels = pixels.mean(axis=2)
    finite = pixels[np.isfinite(pixels)]
    low, high = np.percentile(finite, _DISPLAY_RANGE) if finite.size else (0, 1)
    shown = np.clip(np.nan_to_num(pixels - low) / (high - low or 1), 0, 1)
    show_pixels(axes, shown, image.shape, cmap="gray", vmin=0, vmax=1)


def show_map(axes: Axes, values: np.ndarray) -> Any:
    """Draws a map of scores, shrinking a large one by its maxima so that no peak is lost."""
    step = -(-max(values.shape) // _MAX_SIDE)
    shown = values
    for axis, size in enumerate(values.shape):
        shown = np.fmax.reduceat(shown, np.arange(0, size, step), axis=axis)
    return show_pixels(axes, np.ma.masked_invalid(shown), values.shape, cmap="magma")


def show_pixels(axes: Axes, pixels: np.ndarray, shape: tuple[int, ...], **style: Any) -> Any:
    """Draws pixels over the frame of an image of this shape. Later marks do not move the view."""
    drawn = axes.imshow(pixels, extent=(0, shape[1], shape[0], 0), **style)
    axes.set_autoscale_on(False)
    return drawn


def legend(axes: Axes, handles: dict[str, Any], **options: Any) -> None:
    """A legend whose names stay text, whatever dollars and underscores they hold."""
    box = axes.legend(list(handles.values()), [" "] * len(handles), fontsize="small", **options)
    for text, name in zip(box.get_texts(), handles, strict=True):
        text.set(text=name, parse_math=False)
