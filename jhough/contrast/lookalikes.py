"""Tells the same thing, seen worse, from another thing in the same frame.

Blur, grain and stains are spread out; a cover, a line or a neighbour comes in from the rim; and a
glyph that is drawn again at another size moves a little. A look-alike differs sharply, in a patch
that is enclosed by parts that agree. A small fitted network weighs these against each other, on the
maps of `residuals.describe`. `python -m benchmarks.fit_lookalikes` makes its weights.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from jhough.contrast.cells import GRID, Cells
from jhough.contrast.fitted import fitted_weights
from jhough.contrast.residuals import Residuals, describe, ramp, weighted_mean
from jhough.ops import loops

# The stride of each 3 × 3 convolution.
STRIDES = (1, 2, 2, 1)
# The loss starts, and is complete, at these log odds.
_LOG_ODDS = (-1.2, 0.4)
# A missed hit is better than a false one, so these are added to the log odds: the first at the
# template's own size, if little covers it; the second at another size; the third too if the cells
# are so many pixels wide that one could hide a glyph; and the last if a marginal window is covered.
_CAUTION, _WIDE_CELLS = (0.8, 0.5, 0.9, 1.8), (4, 6)
# A window with no residual above the first of these is a copy, whatever the network says.
_RESIDUALS = (0.04, 0.1)
# A window is exact elsewhere if this share of its edges, and of its area, has less than this
# residual.
_EXACT_ELSEWHERE, _NO_RESIDUAL = (0.65, 0.75), 0.015
# If something covers it too, this many enclosed cells must have this residual.
_ENCLOSED_CELLS, _ENCLOSED_RESIDUAL = 6, 0.25
# All of a template is there if the window has this share of its edges and of its figure.
_ALL_THERE = 0.9
# A near copy differs in this many cells at most, of more than this many pixels each, and loses this
# share of what a look-alike does.
_SPECK_CELLS, _LARGE_CELL, _NEAR_COPY = 4, 64, 0.2
# Any other copy loses up to this share for its worst cell, between these residuals. Of two
# copies, the more exact then ranks first.
_FLAW, _FLAWS = 0.01, (0.005, 0.2)
# With this share of it masked or outside the frame, nothing says that a window is the same thing.
_UNSEEN = (0.33, 0.4)


def log_odds(
    maps: Float[Array, "G G 10"], numbers: Float[Array, " 7"], weights: dict[str, Any]
) -> Float[Array, ""]:
    """The log odds that a window which agrees broadly with a template holds something else."""
    weights = {name: jnp.asarray(value, maps.dtype) for name, value in weights.items()}
    # The numbers set each layer's biases, so a zoom can make it more lenient.
    numbers = jnp.append(numbers, 1).astype(maps.dtype)
    for k, stride in enumerate(STRIDES):
        # A CPU runs so small a convolution faster as one matrix product.
        side, kernel = len(maps), weights[f"kernel{k}"]
        padded = jnp.pad(maps, [(2 - stride, 1)] * 2 + [(0, 0)])
        around = [
            padded[i : i + side - stride + 1 : stride, j : j + side - stride + 1 : stride]
            for i, j in np.ndindex(3, 3)
        ]
        maps = jnp.dot(
            jnp.concatenate(around, axis=-1),
            kernel.reshape(-1, kernel.shape[-1]),
            precision="highest",
        )
        maps = jax.nn.relu(maps + jnp.sum(numbers[:, None] * weights[f"bias{k}"], axis=0))
    pooled = jnp.concatenate([maps.max(0).max(0), 4 * maps.mean(0).mean(0), numbers])
    hidden = jax.nn.relu(jnp.sum(pooled[:, None] * weights["hidden"], axis=0))
    return jnp.sum(jnp.append(hidden, 1) * weights["last"])


def lookalike_share(
    cells: Cells, found: Residuals, marginal: Array, log_size: ArrayLike
) -> Float[Array, ""]:
    """From 0 for a copy, to 1 for a window that is surely another thing.

    A `marginal` one passes the threshold only if its cover is excused.
    """
    size, covered, maps, numbers = describe(cells, found, log_size)
    worst, cell = size.max(), cells.pixels / jnp.exp(log_size)

    def by_network() -> Array:
        zoomed, bare = numbers[0], covered.sum() < GRID
        wide = ramp(cell.max(), *_WIDE_CELLS)
        reasons = (1 - zoomed) * bare, zoomed, zoomed * wide, marginal * ~bare
        caution = sum(share * odds for share, odds in zip(reasons, _CAUTION, strict=True))
        return ramp(log_odds(maps, numbers, fitted_weights("lookalikes")) + caution, *_LOG_ODDS)

    other = loops.cond(worst > _RESIDUALS[0], by_network, lambda: jnp.zeros_like(worst))
    # Where the rest is exact, as in a screenshot, any difference that is enclosed is damning.
    same = (size < _NO_RESIDUAL).astype(size.dtype)
    shares = (weighted_mean(same, weight) for weight in (found.slope, found.known))
    exact = ramp(jnp.minimum(*shares), *_EXACT_ELSEWHERE)
    enclosed = jnp.sum((size > _ENCLOSED_RESIDUAL) & ~covered) >= _ENCLOSED_CELLS
    exact *= (enclosed | ~covered.any()) * (1 - cells.resampled)
    other = jnp.maximum(other, exact) * ramp(worst, *_RESIDUALS)
    # If all of the template is there, what comes in from the rim is a neighbour.
    other *= (covered.sum() < GRID) | (jnp.minimum(found.figure, found.exact) < _ALL_THERE)
    # A large template that differs in a cell or two is a near copy: a hit, but not the best.
    speck = (cell.prod() > _LARGE_CELL) & (jnp.sum(size > _RESIDUALS[0] / 2) <= _SPECK_CELLS)
    other = jnp.maximum(other * jnp.where(speck, _NEAR_COPY, 1), _FLAW * ramp(worst, *_FLAWS))
    unseen = 1 - found.known.sum() / jnp.sum(~jnp.isnan(cells.picture[0]))
    return jnp.maximum(other, ramp(unseen, *_UNSEEN)).astype(worst.dtype)
