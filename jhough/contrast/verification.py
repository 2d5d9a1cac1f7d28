"""The score that ranks hits, from the cells under a template.

It starts from the broad score. A copy that is blurred, grainy or partly covered then gets back most
of what it lost, and a look-alike falls below the threshold.
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from jhough.contrast.cells import GRID, Cells
from jhough.contrast.lookalikes import lookalike_share
from jhough.contrast.residuals import Residuals, ramp, residuals
from jhough.contrast.score import TINY, Settings, appearance_term, broad_score, colour_score
from jhough.ops import loops
from jhough.ops.gradients import blur
from jhough.ops.resample import folded_sum

# The blurs, in cells, at which a template knows the score that chance reaches.
CHANCE_BLURS = np.array([0, 1, 2, 4], np.float32)
# Variances in cells: of no blur, of the least and the most defocus, and of a blur that hides grain.
_SHARP, _MIN_DEFOCUS, _MAX_DEFOCUS, _GRAIN = 0.05**2, 0.1, 5.0, 1.5**2
# Defocus is measured between no blur and one of this many cells.
_PROBE = 3.0
# A blur that was fitted to the window helps chance too, so its shortfall counts this much more.
_FITTED_BLUR = 0.25
# A window that scores this much has no grain to hide.
_CLEAN = 0.9
# Neither defocus nor grain explains a window with less than these shares of the threshold.
_MIN_FOR_BLUR = (0.53, 0.68)
# A window with this share of the edges exact is as good as the threshold, and one with all of them
# nearly a copy. In unrelated photographs the share seldom passes 0.4.
_EXACT_ENOUGH, _ALL_EXACT = 0.48, 0.97
# The share of the figure may be this much lower, since a cover may hide the boldest part.
_FIGURE_SLACK = 0.13
# A template is plain between these thresholds, and then needs this much more of its edges exact.
_PLAIN, _MORE_IF_PLAIN = (0.89, 0.97), 0.35
# One is detailed between these, and needs this much less: chance agrees with fewer of its edges.
_DETAILED, _LESS_IF_DETAILED = (0.8, 0.53), 0.08
# The exact edges raise a score by this much at most.
_MAX_RAISED = 0.4
# A score gains only if it comes within these shares of the threshold. Further down, the sharp score
# ranks better.
_WORTH_RAISING = (0.63, 1.0)
# A window is marginal if its sharp score is less than this above the threshold.
_MARGINAL = 0.03
# A look-alike's score is pressed between these shares of the threshold.
_LOOKALIKE_SCORES = (0.92, 0.98)


class Broad(NamedTuple):
    """The broad score at some blur, the picture at that blur, and where the edges agree."""

    score: Float[Array, ""]
    picture: Float[Array, "c G G"]
    agreeing: Float[Array, "G G"]


class Scored(NamedTuple):
    """What the score says of a window.

    Attributes:
        score, contrast: those of its hit.
        residuals: of the window against the picture, at the blur that suits it best.
    """

    score: Float[Array, ""]
    contrast: Float[Array, ""]
    residuals: Residuals


def undersampling(pixels: Float[Array, " 2"]) -> Float[Array, ""]:
    """The variance of the blur that cells have if they are smaller than the image's pixels."""
    return jnp.maximum(1 / (pixels[0] * pixels[1]) - 1, 0)


def chance_at(chance: Array, variance: Array) -> Float[Array, ""]:
    """The score that chance reaches under a blur, from those at `CHANCE_BLURS`."""
    shares = ramp(jnp.sqrt(variance + TINY), CHANCE_BLURS[:-1], CHANCE_BLURS[1:])
    return chance[0] + sum((chance[1:] - chance[:-1]) * shares)


def plainness(chance: Array) -> Float[Array, ""]:
    """From 0 for a template that has a shape, to 1 for one that is little more than an edge."""
    return ramp(chance, *_PLAIN)


def _through(value: Array, given: ArrayLike, wanted: ArrayLike) -> Array:
    """The broken line that keeps 0 and 1, and takes `given` to `wanted`."""
    return jnp.where(
        value > given, 1 - (1 - value) * (1 - wanted) / (1 - given), value * wanted / given
    )


def _defocus(cells: Cells) -> Float[Array, ""]:
    """The variance of the blur, in cells, by which the window is softer than the picture.

    Along an edge, the product of two gradients falls as the root of all the blurs' variances. It
    is measured at two scales, for the window with the picture and for the picture with itself.
    Noise and whatever covers the object add nothing to these products. Fine texture makes
    the estimate run high, so it is shrunk.
    """
    planes = jnp.stack([cells.window, jnp.where(jnp.isnan(cells.window), jnp.nan, cells.picture)])
    steps = jnp.stack([planes[..., 1:, :-1], planes[..., :-1, 1:]], 1) - planes[:, None, :, 1:, 1:]
    steps = jnp.pad(jnp.where(jnp.isnan(steps), 0, steps), [(0, 0)] * 3 + [(0, 1)] * 2)
    scales = jnp.stack([steps[1], blur(steps[1], _PROBE)])
    steps, scales = (own.reshape(2, -1, GRID) for own in (steps, scales))
    products = folded_sum(steps[:, None] * scales, -2).sum(-1)
    ratio = jnp.clip(products[:, 1] / jnp.maximum(products[:, 0], TINY), 0, 0.95) ** 2
    variance = _PROBE**2 * ratio / (1 - ratio)
    return _MAX_DEFOCUS * jnp.tanh(0.8 * jnp.maximum(variance[0] - variance[1], 0) / _MAX_DEFOCUS)


def _blurred_score(
    cells: Cells, defocus: Array, grain: Array, colour: Array, chance: Array, settings: Settings
) -> Broad:
    """The agreement with the picture blurred by `defocus`, and both blurred by `grain`.

    A blurred or shrunken template has less to tell it from other things, so it must agree better:
    the score is on a scale where chance reaches what it does when all is sharp.
    """
    coarse, own = undersampling(cells.pixels) * settings.tolerance, ~jnp.isnan(cells.picture[:1])
    planes = jnp.concatenate([jnp.where(own, cells.picture, 0), own])
    means = blur(planes, jnp.sqrt(defocus + coarse / 4 + _SHARP))
    picture = jnp.where(own, means[:-1] / jnp.maximum(means[-1], 1e-3), jnp.nan)
    log_scale: Any = jnp.log(jnp.exp(2 * settings.log_scale) + grain) / 2
    wider = dataclasses.replace(settings, log_scale=log_scale)
    score, agreeing = broad_score(cells.window, picture, colour, wider)
    score = _through(score, chance_at(chance, defocus + coarse + grain), chance[0])
    return Broad(score - _FITTED_BLUR * (1 - score) * ramp(defocus, 0, 1), picture, agreeing)


def tolerant_score(
    cells: Cells, chance: Array, settings: Settings
) -> tuple[Array, Array, Residuals]:
    """The sharp broad score; the best of it, two blurred ones and the share of exact edges; and
    the residuals at the best blur.
    """
    colour, defocus = colour_score(cells.window, cells.picture), _defocus(cells)

    def try_blur(turn: Array, found: tuple[Array, Broad]) -> tuple[Array, Broad]:
        sharp, best = found

        def tried() -> tuple[Array, Broad]:
            own = _blurred_score(
                cells,
                defocus * (turn == 1),
                jnp.where(turn == 1, defocus / 2, _GRAIN * (turn == 2)),
                colour,
                chance,
                settings,
            )
            better = jax.tree.map(lambda a, b: jnp.where(own.score > best.score, a, b), own, best)
            # The residuals are those of the window as it is, so grain changes only the score.
            better = better._replace(picture=jnp.where(turn == 2, best.picture, better.picture))
            return jnp.where(turn > 0, sharp, own.score), better

        useful = jnp.where(turn == 1, defocus > _MIN_DEFOCUS, best.score < _CLEAN)
        floor = jnp.where(turn == 1, *_MIN_FOR_BLUR)
        useful &= (turn == 0) | ((sharp > floor * chance[0]) & (settings.tolerance > 0))
        return loops.cond(useful, tried, lambda: found)

    lowest = jnp.full((), -jnp.inf, cells.window.dtype)
    start = lowest, Broad(lowest, cells.picture, cells.detail[0])
    sharp, best = loops.fori_loop(0, 3, try_blur, start)
    found = residuals(cells.window, best.picture, best.agreeing)
    # Edges alone would pass for an object whose whole inside is missing.
    enough = _EXACT_ENOUGH - _LESS_IF_DETAILED * ramp(chance[0], *_DETAILED)
    enough += _MORE_IF_PLAIN * plainness(chance[0])
    by_edges = _through(
        _ALL_EXACT * jnp.minimum(found.exact, found.figure + _FIGURE_SLACK), enough, chance[0]
    )
    by_edges = _through(by_edges, chance_at(chance, undersampling(cells.pixels)), chance[0])
    raised = jnp.clip(by_edges, best.score, best.score + _MAX_RAISED)
    return sharp, sharp + (raised - sharp) * ramp(raised / chance[0], *_WORTH_RAISING), found


def lookalike_loss(
    cells: Cells,
    found: Residuals,
    sharp: Array,
    score: Array,
    chance: Array,
    log_size: ArrayLike,
    wanted: ArrayLike = True,
) -> Float[Array, ""]:
    """What a window with this score loses for seeming to be another thing; 0 unless `wanted`."""
    low, high = (share * chance[0] for share in _LOOKALIKE_SCORES)

    def loss() -> Array:
        share = lookalike_share(cells, found, sharp < chance[0] + _MARGINAL, log_size)
        return share * (score - low) * (1 - high) / (1 - low)

    return loops.cond((score > low) & wanted, loss, lambda: jnp.zeros_like(score))


def score_cells(
    cells: Cells,
    chance: Array,
    settings: Settings,
    log_size: ArrayLike,
    minimum: ArrayLike = -np.inf,
) -> Scored:
    """The score of a window. Differentiable in the cells and the settings.

    One that is below `minimum` already loses nothing more for seeming to be a look-alike.
    """
    sharp, tolerant, found = tolerant_score(cells, chance, settings)
    score = sharp + settings.tolerance * (tolerant - sharp)
    loss = lookalike_loss(cells, found, sharp, score, chance, log_size, score >= minimum)
    prior = appearance_term(cells.window, cells.picture, settings, log_size)
    return Scored(score - settings.strictness * loss + prior, found.gain, found)
