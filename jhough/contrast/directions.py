"""A quick stand-in for the score, which finds the places worth scoring.

It is L's linear term, with the image's gradients saturated at their local strength: the share of
the template's edges along which the image has an edge of the same direction. That takes two
correlations instead of six, and neither contrast nor clutter between the edges changes it.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jhough.ops.gradients import Field, filter_axis, gradient_planes

# The gradients' scale and taps: half a pixel off, the agreement is still four fifths.
_SCALE, _RADIUS = 0.9, 2
# A gradient is half saturated at this share of the mean energy within a few pixels.
_KNEE, _AROUND = 0.2, np.full(7, 1 / 7)
# Template edges with less than this share of the mean energy count for less: they may be noise.
_WEAK = 0.5
# The energy of rounding errors in an image of range 1.
_TINY = 1e-13


def _saturated(b: Field) -> Field:
    energy = b.dot(b).sum(0)
    around = jnp.pad(energy, len(_AROUND) // 2)
    around = filter_axis(filter_axis(around, _AROUND, 0), _AROUND, 1)
    return b.times(jax.lax.rsqrt(energy + _KNEE * around + _TINY))


def _field(planes: Array) -> Field:
    return gradient_planes(planes, scale=_SCALE, radius=_RADIUS).times(~jnp.isnan(planes))


def image_directions(image: Float[Array, "c h w"]) -> Field:
    """The image's gradients, of nearly unit length along any edge; 0 where it is NaN."""
    return _saturated(_field(image))


def template_directions(picture: Float[Array, "c h w"]) -> Field:
    """The weights whose product with the picture's own `image_directions` sums to 1."""
    mu = _field(picture)
    energy = mu.dot(mu).sum(0)
    typical = jnp.mean(energy, where=~jnp.isnan(picture[0]))
    weights = mu.times(jax.lax.rsqrt(energy + _WEAK * typical + _TINY))
    return weights.times(1 / (weights.dot(_saturated(mu)).sum() + _TINY))
