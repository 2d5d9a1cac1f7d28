"""Pools every pixel under a template into a fixed grid of cells, with their second moments."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from jhough.contrast import warps
from jhough.ops import loops
from jhough.ops.fusion import stored
from jhough.ops.gradients import channel_sum
from jhough.ops.pyramid import Raster

# Cells each way. A smaller template has a cell for each pixel, and leaves the rest empty.
GRID = 32


class Cells(NamedTuple):
    """A window and a picture, pooled.

    Attributes:
        window: the image's mean in each cell; NaN where it is missing or the picture is masked.
        picture: the template's; NaN where it is masked.
        detail: the window's variance within each cell, its covariance with the picture, and the
            picture's variance.
        pixels: the image's pixels along one cell, for x and for y.
        resampled: from 0 where the image was read at its pixels' centres, to 1 half way between.
    """

    window: Float[Array, "c G G"]
    picture: Float[Array, "c G G"]
    detail: Float[Array, "3 G G"]
    pixels: Float[Array, " 2"]
    resampled: Float[Array, ""]


def pool_cells(
    seen: Callable[[Array, Array], Array],
    picture: Raster,
    cell: Float[Array, " 2"],
    phases: Any,
    pose: Float[Array, " n"],
) -> Cells:
    """Reads the image, by ``seen(x, y)``, under every pixel of the picture.

    Each turn of the loop reads one pixel of each cell, and `phases` has their number along x and y.
    With plain numbers there, the result is differentiable in the image, the picture and the pose.
    """
    channels, kind, (width, height) = picture.values.shape[1], pose.dtype, picture.size
    rows, columns = np.indices((GRID, GRID), np.float32)
    count = phases[0] * phases[1]

    def add_phase(phase: Array, sums: tuple[Array, ...]) -> tuple[Array, ...]:
        down = lax.div(phase, jnp.int32(phases[0]))
        column = ((columns + (phase - down * phases[0] + 0.5) / phases[0]) * cell[0]).astype(
            jnp.int32
        )
        row = ((rows + (down + 0.5) / phases[1]) * cell[1]).astype(jnp.int32)
        inside = (column < width) & (row < height)
        wanted = picture.read(stored(jnp.uint32(row * width + column) * inside))
        wanted = jnp.where(inside, wanted, jnp.nan)
        x, y = ((2 * v + 1 - n).astype(kind) * 0.5 for v, n in ((column, width), (row, height)))
        found = seen(*warps.to_image(pose, x, y))
        own, both = ~jnp.isnan(wanted[:1]), ~jnp.isnan(wanted[:1] + found.sum(0))
        b, t = jnp.where(both, found, 0), jnp.where(both, wanted, 0)
        terms = own[0], jnp.where(own, wanted, 0), both[0], b, t, *_products(b, t)
        return tuple(total + term for total, term in zip(sums, terms, strict=True))

    plane, planes = jnp.zeros((GRID, GRID), kind), jnp.zeros((channels, GRID, GRID), kind)
    own, whole, both, *sums = loops.fori_loop(
        0, count, add_phase, (plane, planes, plane, planes, planes, plane, plane, plane)
    )
    b, t, *moments = (total * (1 / jnp.maximum(both, 1)) for total in sums)
    known = both > count / 2
    whole = jnp.where(own > count / 2, whole / jnp.maximum(own, 1), jnp.nan)
    # How far the template's pixels lie from the image's, at its centre and at its ends.
    half = (
        pose[:2]
        + picture.size / 2 * (jnp.cos(pose[2]) ** 2 > 0.5)
        + picture.size[::-1] / 2 * (jnp.cos(pose[2]) ** 2 <= 0.5)
    )
    log_size = warps.log_size(pose)
    drift = (jnp.abs(jnp.sin(2 * pose[2])) + 2 * jnp.abs(log_size)) * (width + height) / 8
    return Cells(
        window=jnp.where(known, b, jnp.nan),
        picture=jnp.where(known, t, whole),
        detail=(jnp.stack(moments) - jnp.stack(_products(b, t))) * known,
        pixels=cell * jnp.exp(log_size),
        resampled=jnp.minimum(3 * jnp.abs(half - jnp.round(half)).max() + drift, 1),
    )


def _products(b: Array, t: Array) -> list[Array]:
    return [channel_sum(u * v) * (1 / len(b)) for u, v in ((b, b), (b, t), (t, t))]
