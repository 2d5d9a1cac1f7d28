"""`rectify`: the image at a hit's pose, in the template's frame."""

import functools
import math
import operator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jhough.matcher.template import MAX_TEMPLATE_PIXELS, Template
from jhough.ops.pyramid import Raster
from jhough.ops.resample import interpolate, pixel_offsets, transformed
from jhough.records import JhoughError
from jhough.runtime import rasters
from jhough.runtime.images import check_image, check_layout
from jhough.runtime.options import check_positive


def rectify(image: Any, hits: Any, frame: Any, *, zoom: float = 1, fill: float = np.nan) -> Any:
    """Cuts an image at the poses of some hits, into their template's frame.

    Pixel ``[i, j]`` of a cut shows what lies under pixel ``[i, j]`` of the template, by cubic
    interpolation. It is a pure function, with gradients in the pixels and in the transforms.

    Args:
        image: ``[y, x]`` or ``[y, x, channel]``, of any type. NaN pixels are masked.
        hits: what `match` or `locate` returned, or ``[..., 3, 3]`` transforms.
        frame: the template, or the ``(width, height)`` of the frame.
        zoom: the cut's pixels along each of the template's; static. A hit's scale keeps its detail.
        fill: the value outside the image, under masked pixels, and in rows past the last hit.

    Returns:
        Floats in the image's units: ``[n, h, w]`` for n hits, or ``[h, w]`` for one matrix, and
        then the image's channels if it has that axis. It is a JAX array if the image or the
        transforms are, and else a NumPy array.
    """
    shape, transform = _shape(frame, zoom), _transforms(hits)
    on_host = not any(isinstance(given, jax.Array) for given in (image, transform))
    values, size = _flat(image)
    matrices = transform.reshape(-1, 3, 3)
    cut = functools.partial(_cut, values, size, zoom=zoom, fill=fill, shape=shape)
    cuts = np.array([cut(one) for one in matrices]) if on_host else jax.vmap(cut)(matrices)
    return cuts.reshape(*transform.shape[:-2], *shape, *np.shape(image)[2:])


def _flat(image: Any) -> tuple[Array, np.ndarray]:
    """An image's pixels row after row, and its width and height."""
    if isinstance(image, jax.Array):
        check_layout(image)
        values = image.reshape(image.shape[0] * image.shape[1], -1)
        return values, np.array(image.shape[1::-1], np.int32)
    pixels = check_image(image)
    kind = np.uint8 if pixels.dtype == np.uint8 else jnp.result_type(pixels, np.float32)
    # In a buffer of one of a few sizes, the image's size compiles nothing.
    values = jnp.asarray(rasters.flat_buffer(pixels, rasters.whole_capacity(pixels), kind))
    return values, np.array(pixels.shape[1::-1], np.int32)


def _shape(frame: Any, zoom: float) -> tuple[int, int]:
    """The rows and the columns of a cut."""
    check_positive("zoom", zoom, [()])
    try:
        width, height = map(operator.index, frame.size if isinstance(frame, Template) else frame)
    except TypeError, ValueError:
        width = height = 0
    if min(width, height) < 1:
        raise JhoughError(
            "frame must be the template that was found, or its (width, height) in whole pixels"
        )
    shape = max(round(height * zoom), 1), max(round(width * zoom), 1)
    if math.prod(shape) > MAX_TEMPLATE_PIXELS:
        raise JhoughError(
            f"a cut of {shape[1]}x{shape[0]} is past the limit of {MAX_TEMPLATE_PIXELS:,} pixels"
        )
    return shape


def _transforms(hits: Any) -> Any:
    given = getattr(hits, "transform", hits)
    transform = given if isinstance(given, jax.Array) else np.asarray(given)
    if transform.shape[-2:] != (3, 3) or not jnp.issubdtype(transform.dtype, np.number):
        raise JhoughError(
            "hits must be what match or locate returned, or 3x3 transforms, "
            f"not {type(hits).__name__} of shape {transform.shape}"
        )
    return transform


@functools.partial(jax.jit, static_argnames="shape")
def _cut(
    values: Array, size: Array, matrix: Array, zoom: float, fill: float, shape: tuple[int, int]
) -> Float[Array, "h w c"]:
    kind = jnp.result_type(values, matrix, np.float32)
    image = Raster(values, size, jnp.zeros((), kind), jnp.ones((), kind))
    # A row past the last hit is all zeros, and must leave no NaN in a gradient.
    real = jnp.any(matrix != 0)
    matrix = jnp.where(real, matrix, np.eye(3, dtype=kind))
    x, y = (own.astype(kind) / zoom for own in pixel_offsets(shape, jnp.zeros(2)))
    planes = interpolate(image.read, size, *transformed(matrix, x, y), cubic=True, gaps=image.gaps)
    return jnp.moveaxis(jnp.where(real & ~jnp.isnan(planes), planes, fill), 0, -1)
