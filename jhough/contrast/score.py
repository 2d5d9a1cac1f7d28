"""The score that ranks matches: one window of the image against the template's picture.

It is a weighted mean of three agreements, each 1 for a perfect copy at any gain and offset. Both
arrays are ``[c, h, w]`` planes, NaN where missing or masked.
"""

import dataclasses
import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from jhough.contrast.likelihood import pixel_log_odds
from jhough.contrast.looks import NATS_PER_SCORE, Looks, extent, log_prior, traits
from jhough.ops.gradients import Field, blur, gaussian_means, window_field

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
_HUE = 5.0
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
        looks: a prior over the window's size and colours; None until tuned.
    """

    log_alpha_a: float = math.log(0.15)
    log_alpha_beta: float = 0.0
    mu_a: float = 4.0
    log_scale: float = 0.0
    log_weights: np.ndarray = dataclasses.field(
        default_factory=lambda: np.log([0.27, 0.46, 0.27], dtype=np.float32)
    )
    looks: Looks | None = None

    @property
    def alphas(self) -> dict[str, Array]:
        """α_A and α_β, by the names that `accumulator` gives them."""
        return {"alpha_a": jnp.exp(self.log_alpha_a), "alpha_beta": jnp.exp(self.log_alpha_beta)}


def local_energy(b: Field) -> Float[Array, "h w"]:
    """The mean of |b|², over the neighbourhood, summed over the channels."""
    return blur(b.dot(b).sum(0), NEIGHBOURHOOD)


def levelled(b: Field, energy: Float[Array, "h w"]) -> Field:
    """A field divided by the root of its local energy."""
    return b.times(jax.lax.rsqrt(energy + TINY))


def mean_field(picture: Float[Array, "c h w"], settings: Settings) -> Field:
    """The template's field μ: levelled like the image's, but with its weak edges left weak."""
    mu = window_field(picture, jnp.exp(settings.log_scale))
    energy = local_energy(mu)
    return levelled(mu, energy + _WEAK * energy.mean(where=~jnp.isnan(picture[0])))


def window_score(
    window: Float[Array, "c h w"],
    picture: Float[Array, "c h w"],
    settings: Settings,
    log_size: ArrayLike = 0.0,
) -> Float[Array, ""]:
    """How well a window matches a picture: 1 for a copy, under 0.5 or so for anything else.

    Differentiable in the window, the picture and the settings. Only `settings.looks` reads
    `log_size`, the log scale at which the window was cut; it takes the image's range to be 1.
    """
    known = ~jnp.isnan(window[0] + picture[0])
    scale = jnp.exp(settings.log_scale)
    b, own = window_field(window, scale).times(known), window_field(picture, scale)
    whole = mean_field(picture, settings)
    mu, own, strength = whole.times(known), own.times(known), whole.dot(whole).sum(0)
    energy, own_energy = local_energy(b), local_energy(own)
    faint, own_faint = (
        _FAINT * jnp.sum(e, where=known) / (known.sum() + 1) for e in (energy, own_energy)
    )

    correlation = blur(b.dot(own).sum(0), NEIGHBOURHOOD)
    correlation *= jax.lax.rsqrt(energy + TINY) * jax.lax.rsqrt(own_energy + TINY)
    seen = jnp.sum(strength, where=known) + TINY
    agreements = [
        _likelihood_share(
            levelled(b, energy + faint), levelled(own, own_energy + own_faint), mu, settings
        ),
        jnp.sum(strength * correlation**3, where=known) / seen,
        _colour_agreement(window, picture),
    ]
    say = np.array([1, 1, _GREY if len(picture) == 1 else 1], np.float32)
    weights = jax.nn.softmax(settings.log_weights + np.log(say))
    score = sum(weights[k] * agreement for k, agreement in enumerate(agreements))
    score *= (seen / (strength.sum() + TINY)) ** _UNSEEN
    if settings.looks is None:
        return score
    return score + log_prior(traits(window, picture, log_size), settings.looks) / NATS_PER_SCORE


def _likelihood_share(b: Field, copy: Field, mu: Field, settings: Settings) -> Array:
    """The paper's L on the scale where a blank window has 0 and a perfect copy 1."""
    constants = settings.alphas | {"mu_a": _LINEAR * settings.mu_a}
    blank = -settings.alphas["alpha_beta"] * mu.dot(mu)
    found, most = (jnp.sum(pixel_log_odds(field, mu, **constants) - blank) for field in (b, copy))
    return jnp.minimum(found / (most + TINY), 1)


def _colour_agreement(window: Array, picture: Array) -> Array:
    """The share of the picture whose colour the window has near the same place."""
    rows, columns = (_cells(~jnp.isnan(picture[0]).all(axis)) for axis in (1, 0))
    known = ~jnp.isnan(window[:1] + picture[:1])
    means = gaussian_means(jnp.where(known, jnp.concatenate([window, known]), 0), rows, columns)
    # Kept apart, so that a gradient in the picture need not pass through the window's shifts.
    own = gaussian_means(jnp.where(known, picture, 0), rows, columns)
    colours = [planes / jnp.maximum(means[-1], 0.5) for planes in (means[:-1], own)]
    inside = means[-1] > 0.5
    # The middle of a box is the object; its rim is often background.
    bell = np.sin(np.pi * (np.arange(_GRID) + 0.5) / _GRID)
    weight = inside * jnp.asarray(np.outer(bell, bell), means.dtype)
    weight /= weight.sum() + TINY
    seen, wanted = (_standardised(planes, weight) for planes in colours)
    far = 1 / _SAME_COLOUR
    around = jnp.pad(jnp.where(inside, seen, far), ((0, 0), (4, 4), (4, 4)), constant_values=far)
    shifted = np.arange(_GRID) + np.array(_SHIFTS)[:, None] + 4
    nearby = around[:, shifted[:, None, :, None], shifted[None, :, None, :]]
    distance = jnp.sum((nearby - wanted[:, None, None]) ** 2, axis=0).min(axis=(0, 1))
    return jnp.sum(weight * _SAME_COLOUR / (_SAME_COLOUR + distance))


def _cells(used: Array) -> tuple[Array, Array]:
    """The centres of the grid's cells along one axis of the picture, and a blur to suit them."""
    first, last = extent(used)
    cell = (last - first) / _GRID
    return first + cell * (jnp.arange(_GRID) + 0.5), jnp.maximum(cell / 2, 0.4)


def _standardised(planes: Array, weight: ArrayLike) -> Array:
    """Colours with one offset and one gain removed from all channels, and their hue stressed."""
    grey = planes.mean(0)
    stressed = grey - jnp.sum(weight * grey) + _HUE * (planes - grey)
    return stressed * jax.lax.rsqrt(jnp.sum(weight * stressed**2) + TINY)
