"""Forecasts a candidate's score during refinement, so that hopeless ones are never scored.

A step reads a few hundred pixels, at a small share of a score's cost. A small fitted network
turns their features into a logistic distribution of the score, before any loss as a look-alike.
`python -m benchmarks.fit_forecast` makes its weights.
"""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Float

from jhough.contrast import warps
from jhough.contrast.alignment import Patches, PatchFit
from jhough.contrast.score import HUE, TINY, Settings
from jhough.ops.fusion import stored
from jhough.ops.gradients import channel_sum
from jhough.ops.pyramid import Raster, project
from jhough.ops.resample import folded_sum

# Colours are probed on a square grid of this side. Two half agree at this squared distance.
_PROBES, _SAME_COLOUR = 8, 0.1
# In a patch of unit length, a gradient with less energy than this has no direction.
_FAINT = 0.03
# The numbers that describe one step, and the layers of the network.
FEATURES, LAYERS = 16, 3
# A candidate is dropped from these log odds against it: while refinement goes on, which is cheap,
# and at its end. `python -m benchmarks.matching recall` shows what they lose.
_RISKS = 10.0, 4.5
# One that will not pass is taken to stay this far below the score of chance.
_JUST_BELOW = 0.005
# The forecast is of the default score. One with other settings may be higher by this much for each
# unit of change in the share of a term, in the log scale, and in a constant of L.
_PER_SHARE, _PER_LOG_SCALE, _PER_CONSTANT = 0.3, 0.15, 0.02


class Probes(NamedTuple):
    """Single pixels from all over a template: x and y from its centre, weights, and values."""

    x: Float[Array, " n"]
    y: Float[Array, " n"]
    weight: Float[Array, " n"]
    values: Float[Array, "c n"]

    @classmethod
    def of(cls, picture: Raster) -> "Probes":
        """As in the score, the middle counts most."""
        shares = (np.indices((_PROBES, _PROBES), np.float32).reshape(2, -1) + 0.5) / _PROBES
        column, row = (shares * picture.size[:, None]).astype(jnp.int32)
        values = picture.read(row * picture.size[0] + column)
        known = ~jnp.isnan(values[0])
        x, y = (
            v - (n - 1) * np.float32(0.5) for v, n in zip((column, row), picture.size, strict=True)
        )
        return cls(x, y, known * np.sin(np.pi * shares).prod(0), jnp.where(known, values, 0))

    def features(
        self, image: Raster, colour: Array, pose: Array, sign: Array
    ) -> tuple[list[Array], Array]:
        """How well the greys and the colours agree at a pose, and the gain from the greys."""
        x, y = (lax.floor(v).astype(jnp.int32) for v in warps.to_image(pose, self.x, self.y))
        inside = (x >= 0) & (x < image.size[0]) & (y >= 0) & (y < image.size[1])
        seen = image.read(stored(jnp.uint32(y * image.size[0] + x) * inside))
        seen = project(seen, colour)[None] if len(seen) > len(self.values) else seen
        known = inside & lax.is_finite(channel_sum(seen))
        weight = self.weight * known
        weight /= folded_sum(weight, 0) + TINY
        both = jnp.stack([jnp.where(known, seen, 0) * sign, self.values], axis=1)
        grey = channel_sum(both) / len(both)
        centred = grey - folded_sum(weight * grey, 1)[:, None]
        stressed = stored(centred + HUE * (both - grey))
        pairs = (0, 0), (0, 1), (1, 1)
        products = [
            channel_sum(u[:, i] * u[:, j]) for u in (centred[None], stressed) for i, j in pairs
        ]
        bb, bt, tt = folded_sum(weight * jnp.stack(products), 1).reshape(2, 3).T
        own, theirs = lax.rsqrt(bb + TINY), lax.rsqrt(tt + TINY)
        # As in the score, a colour may lie a little way off.
        around = stored(jnp.pad(stressed[:, 0] * own[1], [(0, 0), (_PROBES, _PROBES)]))
        distances = [
            channel_sum(
                (around[:, _PROBES + k :][:, : _PROBES**2] - stressed[:, 1] * theirs[1]) ** 2
            )
            for k in (0, -1, 1, -_PROBES, _PROBES)
        ]
        both = jnp.stack([distances[0], functools.reduce(jnp.minimum, distances)])
        shares = folded_sum(weight * _SAME_COLOUR / (_SAME_COLOUR + both), 1)
        return [*(bt * own * theirs), *shares], theirs[0] / own[0]


def patch_features(fit: PatchFit, patches: Patches, broad_gain: Array) -> list[Array]:
    """How well the patches' values and gradients agree, and their gains.

    A defocused copy has less gain within its patches than from one part of it to another.
    """
    side = math.isqrt(len(fit.seen))
    b, t = (own.reshape(side, side, -1) for own in (stored(fit.seen), patches.samples[3]))
    (bx, by), (tx, ty) = ((u[1:, 1:] - u[:-1, :-1], u[1:, :-1] - u[:-1, 1:]) for u in (b, t))
    bb, bt, tt = bx * bx + by * by, bx * tx + by * ty, tx * tx + ty * ty
    own, cross, theirs, along = (
        functools.reduce(jnp.add, own.reshape((side - 1) ** 2, -1))
        for own in (bb, bt, tt, bt**2 / (bb + _FAINT))
    )
    rho, weight, gain = fit.each, fit.weight / (fit.weight.sum() + TINY), fit.gain
    agreeing, slopes = rho**4, cross * lax.rsqrt(own * theirs + TINY)
    terms = [rho, rho**3, rho**8, rho**32, slopes**3, slopes**9, along / (theirs + TINY)]
    terms += [gain * rho, gain**2, agreeing, agreeing * gain, agreeing * gain**2]
    *means, product, energy, count, total, squares = folded_sum(weight * jnp.stack(terms), 1)
    gains = product * lax.rsqrt(energy + TINY**2), total**2 / (count * squares + TINY**2)
    return [*means, *gains, total / (total + count * broad_gain + TINY), fit.in_view]


class Forecast(NamedTuple):
    """What is expected of some candidates.

    Attributes:
        median, spread: of the score, before any loss as a look-alike.
        log_odds: that it reaches the score of chance after that loss.
    """

    median: Float[Array, " n"]
    spread: Float[Array, " n"]
    log_odds: Float[Array, " n"]

    def bound(
        self, last: ArrayLike, chance: ArrayLike, slack: ArrayLike = 0.0
    ) -> Float[Array, " n"]:
        """The most that each is taken to score, after a step that may be its `last`."""
        risk = jnp.where(last, _RISKS[1], _RISKS[0])
        bound = self.median + slack + risk * self.spread
        may_pass = self.log_odds + slack / self.spread > -risk
        return jnp.where(may_pass, bound, jnp.minimum(bound, chance - _JUST_BELOW))


def forecast(inputs: Float[Array, "n inputs"], weights: dict[str, Any]) -> Forecast:
    """Runs the network. An input that outlying pixels made overflow counts as 0."""
    inputs = jnp.where(lax.is_finite(inputs), inputs, 0)
    for k in range(LAYERS):
        inputs = jax.nn.relu(inputs) if k else inputs
        inputs = jnp.dot(inputs, weights[f"kernel{k}"], precision="highest") + weights[f"bias{k}"]
    return Forecast(inputs[:, 0], jnp.exp(inputs[:, 1]), inputs[:, 2])


def allowance(settings: Settings) -> Float[Array, ""]:
    """How much higher than the default score one with these settings may be."""

    def numbers(own: Settings) -> Array:
        constants = jnp.stack([own.log_alpha_a, own.log_alpha_beta, own.mu_a / Settings.mu_a])
        shares = _PER_SHARE * jax.nn.softmax(own.log_weights)
        return jnp.hstack([shares, _PER_LOG_SCALE * own.log_scale, _PER_CONSTANT * constants])

    return jnp.abs(numbers(settings) - numbers(Settings())).sum().astype(jnp.float32)
