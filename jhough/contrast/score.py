"""The broad score of a match: one window of the image against the template's picture.

It is a weighted mean of three agreements, each 1 for a perfect copy at any gain and offset. Both
arrays are ``[c, h, w]`` planes, NaN where missing or masked.
"""

import dataclasses
import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from jhough.contrast.appearance import NATS_PER_SCORE, AppearancePrior, extent, features, log_prior
from jhough.contrast.likelihood import pixel_log_odds
from jhough.ops import loops
from jhough.ops.gradients import Field, blur, channel_sum, gaussian_means, window_field

# Pixels over which contrast is taken to be constant. Wider, an occluder's edge drowns a faint
# object beside it; narrower, any two smooth patches agree.
NEIGHBOURHOOD = 2.0
# Template edges with less than this share of the mean energy count for less: they may be noise.
_WEAK = 0.3
# In L, so do the window's edges below this share: a blank sky should not agree by chance.
_FAINT = 0.1
# L's linear term counts this much. It favours faint edges, and the correlation knows the sign too.
_LINEAR = 0.05
# Colours are compared on a square grid of this many cells, at these shifts each way, so that the
# parts of an object may move by a sixth of its size.
_GRID, _SHIFTS = 24, (-4, -2, 0, 2, 4)
# Hue outlasts shading, so it weighs this many times more than brightness.
HUE = 5.0
# Without hue, the colour term counts this much: any smooth patch has some like greys.
_GREY = 0.5
# Two colours half agree when their squared distance is this share of the window's variance.
_SAME_COLOUR = 0.05
# The score is scaled by this power of the share of the edges that is seen: 0.94 with a quarter out.
_UNSEEN = 0.2
# The energy of rounding errors in an image of range 1.
TINY = 1e-12


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """The constants of the score, which `tune` learns.

    Both gradient fields are divided by their local root mean square, so the paper's constants are
    pure numbers here, and one set suits images of any contrast.

    Attributes:
        log_alpha_a: the logarithm of α_A.
        log_alpha_beta: the logarithm of α_β.
        mu_a: μ_A. At 4, a fair match has a positive L, and so beats a place outside the frame.
        log_scale: the logarithm of the gradients' scale in pixels.
        log_weights: the logarithms of the weights of L, of the local correlation, and of colour.
        tolerance: from 0 to 1, how much of its loss a blurred or partly covered copy gets back.
        strictness: from 0 to 1, how much a look-alike loses for the details in which it differs.
        looks: a prior over the window's size and colours; None until tuned.
    """

    log_alpha_a: float = math.log(0.15)
    log_alpha_beta: float = 0.0
    mu_a: float = 4.0
    log_scale: float = 0.0
    log_weights: np.ndarray = dataclasses.field(
        default_factory=lambda: np.log([0.24, 0.42, 0.34], dtype=np.float32)
    )
    tolerance: float = 1.0
    strictness: float = 1.0
    looks: AppearancePrior | None = None

    @property
    def alphas(self) -> dict[str, Array]:
        """α_A and α_β, by the names that `accumulator` gives them."""
        return {"alpha_a": jnp.exp(self.log_alpha_a), "alpha_beta": jnp.exp(self.log_alpha_beta)}


def local_energy(b: Field) -> Float[Array, "h w"]:
    """The mean of |b|², over the neighbourhood, summed over the channels."""
    return blur(b.dot(b).sum(0), NEIGHBOURHOOD)


def normalised(b: Field, energy: Float[Array, "h w"]) -> Field:
    """A field divided by the root of its local energy."""
    return b.times(jax.lax.rsqrt(energy + TINY))


def mean_field(picture: Float[Array, "c h w"], settings: Settings) -> Field:
    """The template's field μ: normalised like the image's, but with its weak edges left weak."""
    mu = window_field(picture, jnp.exp(settings.log_scale))
    energy = local_energy(mu)
    return normalised(mu, energy + _WEAK * energy.mean(where=~jnp.isnan(picture[0])))


def local_correlation(b: Field, mu: Field) -> tuple[Array, Array, Array]:
    """In each neighbourhood: the two fields' correlation, the gain from μ to b, and μ's energy."""
    bb, bm, mm = _local_products(b, mu)
    return bm * jax.lax.rsqrt(bb + TINY) * jax.lax.rsqrt(mm + TINY), bm / (mm + TINY), mm


def _local_products(b: Field, mu: Field) -> Float[Array, "3 h w"]:
    return blur(jnp.stack([u.dot(v).sum(0) for u, v in ((b, b), (b, mu), (mu, mu))]), NEIGHBOURHOOD)


def window_score(
    window: Float[Array, "c h w"],
    picture: Float[Array, "c h w"],
    settings: Settings,
    log_size: ArrayLike = 0.0,
) -> Float[Array, ""]:
    """How well a window matches a picture: 1 for a copy, under 0.5 or so for anything else.

    This is the score that `match` starts from, on a window of at most 32 × 32 cells, before it
    allows for blur and looks at the details. Differentiable in the window, the picture and the
    settings. Only `settings.looks` reads `log_size`, the log scale at which the window was cut; it
    takes the image's range to be 1.
    """
    score = broad_score(window, picture, colour_score(window, picture), settings)[0]
    return score + appearance_term(window, picture, settings, log_size)


def appearance_term(
    window: Array, picture: Array, settings: Settings, log_size: ArrayLike
) -> ArrayLike:
    """What a tuned template's appearance prior adds to a score: 0 or less."""
    if (prior := settings.looks) is None:
        return 0.0

    def term() -> Array:
        nats = log_prior(features(window, picture, log_size), prior)
        return (nats / NATS_PER_SCORE).astype(window.dtype)

    return loops.cond(prior.offset < np.inf, term, lambda: jnp.zeros((), window.dtype))


def broad_score(
    window: Float[Array, "c h w"], picture: Float[Array, "c h w"], colour: Array, settings: Settings
) -> tuple[Float[Array, ""], Float[Array, "h w"]]:
    """`window_score` without the prior, and how strongly the edges agree near each pixel."""
    own, known = ~jnp.isnan(picture[0]), ~jnp.isnan(window[0] + picture[0])
    # Equal channels are one channel.
    grey = jnp.all(((picture == picture[0]) & (window == window[0])) | ~known)
    counts = ((np.arange(len(picture)) == 0) | ~grey)[:, None, None]
    both = window_field(jnp.stack([window, picture]), jnp.exp(settings.log_scale)).times(counts)
    b, whole = Field(both.x[0], both.y[0]).times(known), Field(both.x[1], both.y[1])
    copy, whole_energy = whole.times(known), local_energy(whole)
    whole = normalised(whole, whole_energy + _WEAK * whole_energy.mean(where=own))
    mu, strength = whole.times(known), whole.dot(whole).sum(0)
    products = _local_products(b, copy)
    energy, cross, own_energy = products
    faint = _FAINT * jnp.sum(products, axis=(1, 2), where=known) / (known.sum() + 1)
    correlation = cross * jax.lax.rsqrt(energy + TINY) * jax.lax.rsqrt(own_energy + TINY)
    seen = jnp.sum(strength, where=known) + TINY
    terms = [
        _likelihood_share(
            normalised(b, energy + faint[0]), normalised(copy, own_energy + faint[2]), mu, settings
        ),
        jnp.sum(strength * correlation**3, where=known) / seen,
        colour,
    ]
    weights = jnp.exp(settings.log_weights) * jnp.where(grey & (np.arange(3) == 2), _GREY, 1)
    score = sum(weights[k] * term for k, term in enumerate(terms)) / weights.sum()
    agreeing = known * jnp.maximum(correlation, 0) ** 8 * jnp.sqrt(own_energy + TINY)
    return score * (seen / (strength.sum() + TINY)) ** _UNSEEN, agreeing


def _likelihood_share(b: Field, copy: Field, mu: Field, settings: Settings) -> Array:
    """The paper's L on the scale where a blank window has 0 and a perfect copy 1."""
    constants = settings.alphas | {"mu_a": _LINEAR * settings.mu_a}
    blank = -settings.alphas["alpha_beta"] * mu.dot(mu)
    found, perfect = (
        jnp.sum(pixel_log_odds(field, mu, **constants) - blank) for field in (b, copy)
    )
    return jnp.minimum(found / (perfect + TINY), 1)


def colour_score(window: Array, picture: Array) -> Array:
    """The share of the picture whose colour the window has near the same place."""
    rows, columns = (_cells(~jnp.isnan(picture[0]).all(axis)) for axis in (1, 0))
    known = ~jnp.isnan(window[:1] + picture[:1])
    planes = jnp.where(known, jnp.concatenate([window, picture, known]), 0)
    means = gaussian_means(planes, rows, columns)
    colours = (means[:-1] / jnp.maximum(means[-1], 0.5)).reshape(2, -1, _GRID, _GRID)
    inside = means[-1] > 0.5
    # The middle of a box is the object; its rim is often background.
    bell = np.sin(np.pi * (np.arange(_GRID) + 0.5) / _GRID)
    weight = inside * jnp.asarray(np.outer(bell, bell), means.dtype)
    weight /= weight.sum() + TINY
    seen, wanted = jax.vmap(_standardised, (0, None))(colours, weight)
    far = 1 / _SAME_COLOUR
    around = jnp.pad(jnp.where(inside, seen, far), ((0, 0), (4, 4), (4, 4)), constant_values=far)
    across = jnp.stack([around[..., 4 + shift :][..., :_GRID] for shift in _SHIFTS], axis=1)
    nearby = (across[:, :, 4 + shift :][:, :, :_GRID] for shift in _SHIFTS)
    distances = (channel_sum((colours - wanted[:, None]) ** 2) for colours in nearby)
    distance = functools.reduce(_lesser, jnp.unstack(functools.reduce(_lesser, distances)))
    return jnp.sum(weight * _SAME_COLOUR / (_SAME_COLOUR + distance))


def _lesser(a: Array, b: Array) -> Array:
    """The minimum. `jnp.minimum` loses its gradient when XLA computes an argument again."""
    return jnp.where(a < b, a, b)


def _cells(used: Array) -> tuple[Array, Array]:
    """The centres of the grid's cells along one axis of the picture, and a blur to suit them."""
    first, last = extent(used)
    cell = (last - first) / _GRID
    return first + cell * (jnp.arange(_GRID) + 0.5), jnp.maximum(cell / 2, 0.4)


def _standardised(planes: Array, weight: ArrayLike) -> Array:
    """Colours with one offset and one gain removed from all channels, and their hue stressed."""
    grey = planes.mean(0)
    stressed = grey - jnp.sum(weight * grey) + HUE * (planes - grey)
    return stressed * jax.lax.rsqrt(jnp.sum(weight * stressed**2) + TINY)
