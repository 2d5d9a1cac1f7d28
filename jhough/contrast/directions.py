"""A quick stand-in for the score, which finds the places worth scoring.

It is L's linear term, with the image's gradients saturated at their local strength: the share of
the template's edges along which the image has an edge of the same direction. That takes two
correlations instead of six, and neither contrast nor clutter between the edges changes it.

`sharpen`, from 0 to 1, is the share of its local mean that each pixel loses first. On a level whose
noise has been averaged away, 0.9 stops long smooth edges from agreeing with everything.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from jhough.ops.gradients import Field, blur, gradient_planes, smooth

# Scales in pixels: of the local mean, and of a gradient that is hardly smoothed.
_MEAN_TAPS, _SCALE = np.array([0.25, 0.5, 0.25]), 0.55
# A gradient is half saturated at this share of the mean energy within a few pixels.
_KNEE, _AROUND = 0.03, np.full(5, 1 / 5)
# Template edges with less than this share of the mean energy count for less: they may be noise.
_WEAK = 0.5
# Pixels inside the template's border over which its weight rises. What lies just outside an object
# leaks that far into a coarse level.
_BORDER = 1.2
# The energy of rounding errors in an image of range 1.
_TINY = 1e-13


def _saturated(b: Field) -> Field:
    energy = b.dot(b).sum(0)
    return b.times(jax.lax.rsqrt(energy + _KNEE * smooth(energy, _AROUND) + _TINY))


def _field(planes: Array, sharpen: ArrayLike) -> Field:
    b = gradient_planes(planes, scale=_SCALE, radius=1)
    b = Field(*(part - sharpen * smooth(part, _MEAN_TAPS) for part in b))
    return b.times(~jnp.isnan(planes))


def image_directions(image: Float[Array, "c h w"], sharpen: ArrayLike) -> Field:
    """The image's gradients, of nearly unit length along any edge; 0 where it is NaN."""
    return _saturated(_field(image, sharpen))


def template_directions(picture: Float[Array, "c h w"], sharpen: ArrayLike) -> Field:
    """The weights whose product with the picture's own `image_directions` sums to 1."""
    mu, known = _field(picture, sharpen), ~jnp.isnan(picture[0])
    energy = mu.dot(mu).sum(0)
    inside = blur(jnp.pad(known.astype(picture.dtype), 3), _BORDER, known.shape) ** 4
    weights = mu.times(inside * jax.lax.rsqrt(energy + _WEAK * energy.mean(where=known) + _TINY))
    return weights.times(1 / (weights.dot(_saturated(mu)).sum() + _TINY))
