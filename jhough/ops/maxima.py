"""Local maxima of a score map."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float, Int


class Peaks(NamedTuple):
    """Local maxima, best first. Padding has score -inf.

    Attributes:
        xy: the column and row of each.
        score: the map's value there.
    """

    xy: Int[Array, "count 2"]
    score: Float[Array, " count"]


def peaks(score_map: ArrayLike, *, count: int) -> Peaks:
    """The `count` best local maxima of a 2-D map, among eight neighbours.

    A plateau gives its first pixel in reading order. NaN and -inf are never peaks; setting what is
    of no interest to -inf saves the time that plateaus take. The scores are differentiable.
    """
    score = jnp.asarray(score_map)
    score = jnp.where(jnp.isnan(score), -jnp.inf, score)
    candidates = jnp.where(is_peak(lax.stop_gradient(score)), score, -jnp.inf).ravel()
    spare = max(0, count - score.size)
    best, index = lax.top_k(jnp.pad(candidates, (0, spare), constant_values=-jnp.inf), count)
    row, column = jnp.divmod(jnp.where(best > -jnp.inf, index, 0), score.shape[1])
    return Peaks(xy=jnp.stack([column, row], axis=-1), score=best)


def _neighbours(array: Array, fill: float) -> list[Array]:
    height, width = array.shape
    padded = jnp.pad(array, 1, constant_values=fill)
    offsets = [(i, j) for i in range(3) for j in range(3) if (i, j) != (1, 1)]
    return [padded[i : i + height, j : j + width] for i, j in offsets]


def is_peak(score: Float[Array, "h w"]) -> Bool[Array, "h w"]:
    """Marks the peaks of a map without NaN, however many there are."""
    # The least label spreads over each plateau; a pixel with a higher neighbour has label -1.
    around = _neighbours(score, -jnp.inf)
    highest = around[0]
    for other in around[1:]:
        highest = jnp.maximum(highest, other)
    index = jnp.arange(score.size, dtype=jnp.int32).reshape(score.shape)
    top = (score >= highest) & (score > -jnp.inf)

    def spread(state: tuple[Array, Array]) -> tuple[Array, Array]:
        label = minimum = state[0]
        for other, its in zip(_neighbours(score, jnp.nan), _neighbours(label, 0), strict=True):
            minimum = jnp.where(other == score, jnp.minimum(minimum, its), minimum)
        # Taking the label of one's label crosses a plateau in a logarithmic number of rounds.
        minimum = jnp.where(minimum < 0, -1, minimum.ravel()[minimum])
        return minimum, jnp.any(minimum != label)

    start = jnp.where(top, index, -1), jnp.any(top & (score == highest))
    return lax.while_loop(lambda state: state[1], spread, start)[0] == index
