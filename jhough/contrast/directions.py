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

from jhough.ops.fusion import stored
from jhough.ops.gradients import Field, blur, inner_gradients, inner_smooth, inside

# Pixels that the filters take from each side of an image.
MARGIN = 4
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
    energy, margin = b.dot(b).sum(0), len(_AROUND) // 2
    gain = jax.lax.rsqrt(inside(energy, margin) + _KNEE * inner_smooth(energy, _AROUND) + _TINY)
    return Field(*(inside(part, margin) for part in b)).times(gain)


def _field(planes: Array, sharpen: ArrayLike) -> Field:
    planes = stored(planes)
    b = stored(inner_gradients(planes, _SCALE, 1))
    b = Field(*(inside(part, 1) - sharpen * inner_smooth(part, _MEAN_TAPS) for part in b))
    return stored(b.times(~jnp.isnan(inside(planes, 2))))


def image_directions(image: Float[Array, "c h w"], sharpen: ArrayLike) -> Field:
    """The gradients inside `MARGIN`, of nearly unit length along any edge; 0 at NaN pixels."""
    return _saturated(_field(image, sharpen))


def template_directions(picture: Float[Array, "c h w"], sharpen: ArrayLike) -> Field:
    """The weights whose product with the picture's own `image_directions` sums to 1."""
    padded = jnp.pad(picture, [(0, 0), (MARGIN, MARGIN), (MARGIN, MARGIN)], constant_values=np.nan)
    wide, known = _field(padded, sharpen), ~jnp.isnan(picture[0])
    mu = Field(*(inside(part, len(_AROUND) // 2) for part in wide))
    energy = mu.dot(mu).sum(0)
    core = blur(jnp.pad(known.astype(picture.dtype), 3), _BORDER, known.shape) ** 4
    weights = mu.times(core * jax.lax.rsqrt(energy + _WEAK * energy.mean(where=known) + _TINY))
    return weights.times(1 / (weights.dot(_saturated(wide)).sum() + _TINY))
