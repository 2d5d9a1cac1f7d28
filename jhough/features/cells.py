"""Hand-made features for each cell of a grid: edge directions, contrast and colour."""

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Float

from jhough.ops.fusion import stored
from jhough.ops.gradients import blur, strongest_gradient

# Pixels along a cell, which makes two cells to a token of the network.
CELL = 7
# Edge directions in a whole turn. Each is also paired with its opposite, for either polarity.
_DIRECTIONS = 12
# A mean gradient per pixel, and a squared contrast, below which a neighbourhood counts as flat.
_FLAT_GRADIENT, _FLAT_CONTRAST = 0.01, 1e-3
# Standard deviations in cells: of a cell, of the edges that normalise it, and of its surround.
_OWN, _NEIGHBOURS, _SURROUND = 0.5, 1.2, 2.5
# The weights of signed edges, the edges' energy, local contrast and hue beside unsigned edges.
_SIGNED, _ENERGY, _CONTRAST, _HUE = 0.7, 2.0, 0.4, 2.0


def cell_features(image: Float[Array, "h w c"]) -> Float[Array, "rows cols d"]:
    """Describes each 7 × 7 cell of an image in 0..1. Differentiable in the pixels.

    The first 12 features are signed edge directions and the next 6 unsigned ones, normalised by
    their neighbourhood as in HOG. The rest do not depend on direction.
    """
    planes = stored(jnp.moveaxis(image, -1, 0))
    x, y, length = stored(strongest_gradient(jnp.pad(planes, ((0, 0), (1, 1), (1, 1)), "edge")))
    angles = np.arange(_DIRECTIONS, dtype=np.float32)[:, None, None] * (2 * np.pi / _DIRECTIONS)
    reach = float(np.cos(2 * np.pi / _DIRECTIONS))
    along = x * np.cos(angles) + y * np.sin(angles)
    edges, colour = _cell_means(jnp.maximum(along - reach * length, 0)), _cell_means(planes)
    edges /= 1 - reach
    energy = blur(edges.sum(axis=0, keepdims=True), _NEIGHBOURS) + _FLAT_GRADIENT
    grey = colour.mean(axis=0, keepdims=True)
    contrast = grey - blur(grey, _SURROUND)
    parts = [
        _SIGNED * jnp.sqrt(edges / energy + 1e-6),
        jnp.sqrt(sum(jnp.split(edges, 2)) / energy + 1e-6),
        _ENERGY * jnp.sqrt(energy),
        _CONTRAST * contrast * lax.rsqrt(blur(contrast**2, _SURROUND) + _FLAT_CONTRAST),
        grey,
        _HUE * (colour - grey),
    ]
    return jnp.moveaxis(jnp.concatenate(parts), 0, -1)


def steering(radians: ArrayLike, length: int) -> Float[Array, "d d"]:
    """The matrix that takes features to those seen from axes turned counter-clockwise on screen."""

    def shift(bins: int, radians: ArrayLike) -> Array:
        angles, order = np.arange(bins) * (2 * np.pi / bins), np.arange(bins // 2 + 1)
        weights = np.where((order == 0) | (order == bins // 2), 1, 2) / bins
        apart = (angles - angles[:, None])[..., None] + jnp.asarray(radians)
        return jnp.sum(weights * jnp.cos(order * apart), axis=-1)

    signed, unsigned = np.s_[:_DIRECTIONS], np.s_[_DIRECTIONS : _DIRECTIONS * 3 // 2]
    matrix = jnp.eye(length).at[signed, signed].set(shift(_DIRECTIONS, radians))
    return matrix.at[unsigned, unsigned].set(shift(_DIRECTIONS // 2, 2 * jnp.asarray(radians)))


def _cell_means(planes: Float[Array, "c h w"]) -> Float[Array, "c rows cols"]:
    channels, height, width = planes.shape
    bands = planes.reshape(channels, height // CELL, CELL, width)
    across = np.repeat(np.eye(width // CELL, dtype=np.float32), CELL, axis=0) / CELL**2
    rows = sum((bands[:, :, k] for k in range(1, CELL)), bands[:, :, 0])
    return blur(jnp.matmul(rows, across, precision="highest"), _OWN)
