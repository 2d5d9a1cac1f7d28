"""The kernel on soft words, with positions as shares of the box.

"The same word" is the dot product of two features, of which the paper's test is the one-hot case.
A box is divided into cells, with a ring of context round them, and each cell holds the mean of the
features under it. That pooling is separable, so two matrix products score every box of every size
and shape from one map of votes.

Boxes and intervals here are in shares of the map, from 0 to 1.
"""

import functools
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

# The ring of context is this share of the box wide.
_RING = 0.25
# This share of a box's mean feature is taken from each of its cells. How they differ says where
# an object ends, and their mean hardly does: on validation images the AP rises by about 0.01.
_CENTRING = 0.5

_einsum = functools.partial(jnp.einsum, precision="highest")


def cell_edges(cells: int) -> Float[np.ndarray, " cells+1"]:
    """Where the cells along one axis begin and end, in shares of the box. Two are the ring."""
    return np.concatenate([[-_RING], np.linspace(0, 1, cells - 1), [1 + _RING]], dtype=np.float32)


def pooling(intervals: Float[Any, "n 2"], cells: int, size: int) -> Float[Array, "n cells size"]:
    """The weight of each entry of a map's axis in each cell of some intervals.

    It is the cell's mean of the linearly interpolated map, which is 0 beyond its ends.
    """
    start, end = jnp.unstack(jnp.asarray(intervals)[..., None], axis=1)
    edges = (start + (end - start) * cell_edges(cells)) * size
    past = jnp.clip(edges[..., None] - np.arange(0.5, size, dtype=np.float32), -1, 1)
    below = past - past * jnp.abs(past) / 2
    return jnp.diff(below, axis=1) / jnp.maximum(jnp.diff(edges), 1e-6)[..., None]


def pool_boxes(
    features: Float[Array, "h w d"], boxes: Float[ArrayLike, "n 4"], *, cells: int
) -> Float[Array, "n cells cells d"]:
    """The mean feature in each cell of some boxes. Differentiable in both."""
    down, across = _poolings(boxes, cells, features.shape)
    return _einsum("niwd,njw->nijd", _einsum("nih,hwd->niwd", down, features), across)


def spread_cells(
    pooled: Float[Array, "... cells cells d"], bandwidth: ArrayLike, weight: ArrayLike = 1
) -> Float[Array, "... cells cells d"]:
    """Centres pooled features, blurs them by the Gaussian window, and scales them by `weight`.

    The kernel of two boxes is the dot product of one's pooled features with this of the other's.
    Applied to the sum of the support vectors, it gives the vote table. `bandwidth` is in shares of
    the box: one number, or ``(x, y)``.
    """
    edges = cell_edges(cells := pooled.shape[-2])
    apart = (centres := (edges[1:] + edges[:-1]) / 2) - centres[:, None]
    width = jnp.broadcast_to(bandwidth, 2)[:, None, None]
    across, down = jnp.exp(-0.5 * (apart / width) ** 2) / cells
    flat = pooled.reshape(*pooled.shape[:-3], cells**2, -1)
    centring = np.eye(cells**2, dtype=np.float32) - _CENTRING / cells**2
    window = weight * _einsum("ab,bc,cd->ad", centring, jnp.kron(down, across), centring)
    # A window for each box spares the features two transposes, which take longer than the product.
    window = jnp.broadcast_to(window, (*flat.shape[:-1], cells**2))
    return jnp.matmul(window, flat, precision="highest").reshape(pooled.shape)


def vote_maps(
    features: Float[Array, "h w d"], table: Float[Array, "outputs cells cells d"]
) -> Float[Array, "outputs cells h cells w"]:
    """What each feature would give to a box, from each of the box's cells."""
    return _einsum("oijd,hwd->oihjw", table, features)


def score_boxes(
    votes: Float[Array, "outputs cells h cells w"], boxes: Float[ArrayLike, "n 4"]
) -> Float[Array, "n outputs"]:
    """The summed votes for some boxes: the table times `pool_boxes`."""
    down, across = _poolings(boxes, votes.shape[1], votes.shape[2::2])
    return jnp.sum(_einsum("nih,oihjw->nojw", down, votes) * across[:, None], axis=(2, 3))


def score_all_boxes(
    votes: Float[Array, "cells h cells w"], xs: Float[Any, "nx 2"], ys: Float[Any, "ny 2"]
) -> Float[Array, "ny nx"]:
    """The summed votes for the box that each interval in y makes with each interval in x."""
    cells, height, _, width = votes.shape
    rows = _einsum("yih,ihjw->yjw", pooling(ys, cells, height), votes)
    return _einsum("yjw,xjw->yx", rows, pooling(xs, cells, width))


def entry_votes(
    votes: Float[Array, "cells h cells w"], box: Float[ArrayLike, " 4"]
) -> Float[Array, "h w"]:
    """What each entry of the map gives to one box."""
    down, across = _poolings(jnp.asarray(box)[None], len(votes), votes.shape[1::2])
    return _einsum("ih,ihjw,jw->hw", down[0], votes, across[0])


def _poolings(boxes: Any, cells: int, shape: tuple[int, ...]) -> tuple[Array, Array]:
    return pooling(boxes[:, 1::2], cells, shape[0]), pooling(boxes[:, ::2], cells, shape[1])
