"""Dense SIFT-like descriptors of edges and of colour."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from jhough.ops.fusion import stored
from jhough.ops.gradients import strongest_gradient
from jhough.records import JhoughError

# Edge directions in half a turn. The sign is dropped: objects come both dark and light.
_ORIENTATIONS = 6
# Cells along the side of a descriptor, as in SIFT, and of the small one for plain colour.
_WIDE, _NARROW = 4, 2
# A mean gradient, per pixel, and a colour contrast, in an image that spans 0..1, below which a
# patch counts as flat and is not scaled up.
_FLAT_GRADIENT, _FLAT_COLOUR = 0.02, 0.03
# Hue varies far less than brightness in photographs, and tells as much.
_CHROMA_GAIN = 3


class LocalFeatures(NamedTuple):
    """The local features of one image, before they are matched to words.

    Attributes:
        xy: where each lies, in pixels.
        descriptors: one ``[f, d]`` array for each kind of descriptor. Each kind gets a codebook.
        scale: the diameter of each keypoint's region in pixels; None for dense features.
    """

    xy: Float[ArrayLike, "f 2"]
    descriptors: tuple[Float[ArrayLike, "f _d"], ...]
    scale: Float[ArrayLike, " f"] | None = None


def dense_margin(stride: int) -> int:
    """Pixels along each edge of an image that serve `dense_features` only as context."""
    return _WIDE // 2 * stride + 1


def dense_features(image: ArrayLike, *, stride: int = 5) -> LocalFeatures:
    """Describes an image every `stride` pixels, row by row, leaving out `dense_margin`.

    Each feature has three descriptors: RootSIFT-like histograms of edge directions in 4 × 4 cells;
    the pattern of colour in those cells, less its mean and contrast; and the plain colour of the
    middle 2 × 2. Differentiable in the pixels.

    Args:
        image: ``[h, w]`` or ``[h, w, channels]``, with values of about 0..1.
        stride: pixels between features, and the size of a cell. Static.
    """
    pixels = jnp.atleast_3d(jnp.asarray(image, float))
    margin = dense_margin(stride)
    rows, cols = ((size - 2 * margin) // stride for size in pixels.shape[:2])
    if min(rows, cols) < 1:
        minimum = 2 * margin + stride
        raise JhoughError(
            f"the image must be {minimum} px each way or more, not {pixels.shape[:2]}"
        )
    pixels = pixels[: rows * stride + 2 * margin, : cols * stride + 2 * margin]
    planes = stored(jnp.moveaxis(pixels, -1, 0))

    edges = _pool(_edge_strengths, stored(strongest_gradient(planes)), stride)
    energy = _blocks(edges.sum(axis=0, keepdims=True), _WIDE).sum(axis=0)
    roots = stored(edges * jax.lax.rsqrt(edges + 1e-12))  # a square root with a finite gradient
    shape = _blocks(roots, _WIDE) * stored(jax.lax.rsqrt(energy + _FLAT_GRADIENT * _WIDE**2))

    colour = _pool(lambda band: band, (planes[:, 1:-1, 1:-1],), stride)
    light = colour.mean(axis=0, keepdims=True)
    colour = stored(jnp.concatenate([light, _CHROMA_GAIN * (colour - light)]))
    pattern = _blocks(colour, _WIDE)
    pattern -= pattern.mean(axis=0)
    contrast = jnp.sum(pattern**2, axis=(0, 1))
    pattern *= jax.lax.rsqrt(contrast + (_FLAT_COLOUR * _WIDE) ** 2)

    xy = margin + stride * (np.indices((rows, cols))[::-1].reshape(2, -1).T + 0.5)
    kinds = shape, pattern, _blocks(colour, _NARROW)
    return LocalFeatures(jnp.asarray(xy), tuple(kind.reshape(-1, len(xy)).T for kind in kinds))


def _edge_strengths(x: Array, y: Array, length: Array) -> Float[Array, "orientations h w"]:
    """Shares each gradient among the nearest orientations, by projection instead of arctan."""
    angle = np.arange(_ORIENTATIONS)[:, None, None] * np.pi / _ORIENTATIONS
    along = jnp.abs(x * np.cos(angle).astype(x.dtype) + y * np.sin(angle).astype(x.dtype))
    reach = float(np.cos(np.pi / _ORIENTATIONS))
    return jnp.maximum(along - reach * length, 0) / (1 - reach)


def _pool(
    channels: Callable[..., Array], planes: tuple[Array, ...], stride: int
) -> Float[Array, "c rows cols"]:
    """Averages ``channels(*planes)`` under tents two cells wide, centred on the cells' corners.

    The channels are computed inside the sum over rows, so they never exist at full size.
    """
    height, width = planes[0].shape[-2:]
    bands = [plane.reshape(*plane.shape[:-2], height // stride, stride, width) for plane in planes]
    ramp = ((np.arange(stride) + 0.5) / stride**2).tolist()
    rising = [ramp[i] * channels(*(b[..., :-1, i, :] for b in bands)) for i in range(stride)]
    falling = [ramp[~i] * channels(*(b[..., 1:, i, :] for b in bands)) for i in range(stride)]
    rows = sum(rising[1:] + falling, rising[0])
    offset = np.arange(width)[:, None] + 0.5 - np.arange(stride, width, stride)
    tents = np.maximum(stride - np.abs(offset), 0).astype(rows.dtype) / stride**2
    return jnp.matmul(rows, tents, precision="highest")


def _blocks(cells: Float[Array, "c rows cols"], side: int) -> Float[Array, "side*side c f"]:
    """The ``side × side`` cells round each feature. With features last, all of it vectorises."""
    channels, rows, cols = cells.shape
    size = channels, rows - _WIDE + 1, cols - _WIDE + 1
    corners = (
        np.indices((1, side, side)).reshape(3, -1).T + np.array([0, 1, 1]) * (_WIDE - side) // 2
    )
    shifted = jax.vmap(lambda corner: jax.lax.dynamic_slice(cells, corner, size))(corners)
    return shifted.reshape(side**2, channels, -1)
