"""Checks a user's image, and removes its offset and range so that no result depends on them."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jhough.records import MAX_PIXELS, JhoughError
from jhough.runtime.forks import check_not_forked

# Hyperspectral cameras have a few hundred bands; more means that the axes are in another order.
MAX_CHANNELS = 512
# An array with more channels than this, and far fewer rows, has its axes in another order.
_MANY_CHANNELS = 16
# Types that float32 holds exactly go to the device as they are.
DEVICE_TYPES = tuple(map(np.dtype, ("uint8", "int8", "uint16", "int16", "float32")))
# Outside these ranges of values, float32 arithmetic on the device overflows or flushes to zero.
_SAFE_SPAN = (1e-30, 1e30)
# Pixels converted at a time, which bounds the float64 temporaries.
_BAND = 2**20


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class Pixels:
    """An image on its way to the device, with the offset and the gain that take it to 0..1.

    To pad or crop it, replace `values`.

    Attributes:
        values: ``[h, w, channels]``, in a type that float32 holds exactly.
        low: the value that becomes 0; one, or one for each channel.
        gain: the inverse of the range; 1 for a constant image.
    """

    values: np.ndarray
    low: Any
    gain: Any

    @property
    def size(self) -> np.ndarray:
        """The width and the height."""
        return np.array(self.values.shape[1::-1])

    def unit(self) -> Any:
        """The pixels as float32 in 0..1, NaN where they were not finite; NumPy outside `jit`."""
        unit = (self.values.astype(np.float32) - self.low) * self.gain
        if np.issubdtype(self.values.dtype, np.integer):
            return unit
        xp = unit.__array_namespace__()
        return xp.where(xp.isfinite(unit), unit, np.nan)


def check_image(image: Any, name: str = "image") -> np.ndarray:
    """Returns the image as a NumPy ``[h, w, channels]`` view, or says what is wrong with it.

    The masked pixels of a NumPy masked array become NaN.
    """
    check_not_forked()
    if isinstance(image, jax.core.Tracer):
        raise JhoughError(
            f"the {name} is traced, but this function returns NumPy arrays; under jit, vmap or "
            "grad, use jhough.locate"
        )
    if not hasattr(image, "__array__") and not isinstance(image, list | tuple):
        raise JhoughError(
            f"the {name} must be an array of pixels, not {type(image).__name__}; "
            "jhough.read_image reads a file"
        )
    try:
        array = np.asarray(image)
    except ValueError as error:
        raise JhoughError(f"the {name} is not a rectangular array: {error}") from error
    check_layout(array, name)
    if np.ma.is_masked(image):
        array = np.where(np.ma.getmaskarray(image), np.float32(np.nan), array)
    return array if array.ndim == 3 else array[..., None]


def check_layout(array: Any, name: str = "image") -> None:
    """Refuses an array, which may be traced, whose type or shape is not an image's."""
    if array.dtype.kind not in "biuf" and not any(
        jnp.issubdtype(array.dtype, kind) for kind in (jnp.integer, jnp.floating)
    ):
        raise JhoughError(f"the {name} must hold integers or floats, not {array.dtype}")
    if array.ndim not in (2, 3) or (array.ndim == 3 and array.shape[2] > MAX_CHANNELS):
        raise JhoughError(
            f"the {name} must be [y, x] or [y, x, channel] with at most {MAX_CHANNELS} channels, "
            f"not of shape {array.shape}"
        )
    if array.ndim == 3 and array.shape[2] > max(_MANY_CHANNELS, 2 * array.shape[0]):
        raise JhoughError(
            f"the {name} has shape {array.shape}, and must be [y, x, channel]. Is it a stack, or "
            "are its channels first? Search each image, or use np.moveaxis(image, 0, -1)"
        )
    if array.size == 0:
        raise JhoughError(f"the {name} is empty: its shape is {array.shape}")
    if array.shape[0] * array.shape[1] > MAX_PIXELS:
        raise JhoughError(
            f"the {name} is {array.shape[1]}x{array.shape[0]}, past the limit of {MAX_PIXELS:,} "
            "pixels; cut it into parts"
        )


def value_range(array: np.ndarray) -> tuple[Any, Any]:
    """The least and the greatest finite value; two zeros if there is none."""
    low, high = array.min(), array.max()
    if np.isfinite(low) and np.isfinite(high):
        return low, high
    finite = np.isfinite(array)
    if not finite.any():
        return 0.0, 0.0
    return array.min(where=finite, initial=np.inf), array.max(where=finite, initial=-np.inf)


def range_width(low: Any, high: Any) -> float:
    """``high - low`` without overflow or rounding in the pixels' own type; 1 if they are equal."""
    return float(np.asarray(high).item() - np.asarray(low).item()) or 1.0


def prepare_image(image: Any, name: str = "image") -> tuple[Pixels, float]:
    """Checks an image and finds its range.

    Returns:
        The pixels, and the width of their range in the image's own units (1 if constant).
    """
    array = check_image(image, name)
    low, high = value_range(array)
    if not np.isfinite(span := range_width(low, high)):
        raise JhoughError(f"the {name} spans {low} to {high}; mark missing pixels with NaN")
    return as_pixels(array, low, span), span


def as_pixels(array: np.ndarray, low: Any, span: float) -> Pixels:
    """An image whose range starts at `low`. It is copied only if float32 cannot hold its values."""
    if array.dtype == bool:
        array = array.view(np.uint8)
    if array.dtype in DEVICE_TYPES and _SAFE_SPAN[0] < span < _SAFE_SPAN[1]:
        return Pixels(values=array, low=np.float32(low), gain=np.float32(1 / span))
    values = np.empty(array.shape, np.float32)
    rows = max(1, _BAND // array[0].size)
    with np.errstate(over="ignore", invalid="ignore"):
        for top in range(0, len(array), rows):
            values[top : top + rows] = _subtract(array[top : top + rows], low) / span
    return Pixels(values=values, low=np.float32(0), gain=np.float32(1))


def _subtract(values: np.ndarray, low: Any) -> np.ndarray:
    """``values - low`` in float64. Integers that it would round are subtracted first."""
    if values.dtype.kind not in "iu" or values.dtype.itemsize < 8:
        return values.astype(np.float64) - float(low)
    wrapped, below = (values - values.dtype.type(low)).view(np.uint64), values < low
    difference = wrapped.astype(np.float64)
    difference[below] = -(-wrapped[below]).astype(np.float64)
    return difference
