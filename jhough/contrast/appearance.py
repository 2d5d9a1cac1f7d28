"""A learned prior over what the agreements are blind to: size, contrast, colour and being cut off.

A class of objects has a usual size and usual colours. One picture cannot say how much they vary,
but a few labelled images can. Arrays are ``[c, h, w]`` planes, NaN where missing or masked.
"""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

# Nats of log prior that weigh as much as a whole unit of score. Tuned templates calibrate to
# slopes of this order.
NATS_PER_SCORE = 20.0
# Log odds beyond about this add nothing: the right colour cannot make up for the wrong shape.
_SURE = 5.0
# The powers of a bell, and of its complement, that weigh a window's middle and its rim.
_MIDDLE, _RIM = 4, 8
# The features that come before the colours.
_SHAPE_FEATURES = 3


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class AppearancePrior:
    """The log odds that a window holds the object, linear in its `features`.

    Attributes:
        usual: the objects' mean features.
        limits: ``[2, features]``, the least and the greatest that were met. Others count as these.
        weights: nats for a unit of each feature.
        offset: the log odds at the usual features.
    """

    usual: np.ndarray
    limits: np.ndarray
    weights: np.ndarray
    offset: float

    @classmethod
    def flat(cls, channels: int) -> AppearancePrior:
        """The prior that is sure of every window with so many channels."""
        zeros = np.zeros((2, _SHAPE_FEATURES + 2 * channels), np.float32)
        return cls(usual=zeros[0], limits=zeros, weights=zeros[0], offset=np.inf)


def extent(used: Array) -> tuple[Array, Array]:
    """Where the true entries of a row start, and where they end."""
    return jnp.argmax(used), len(used) - jnp.argmax(used[::-1])


def _bell(used: Array) -> Array:
    first, last = extent(used)
    return jnp.sin(np.pi * (jnp.arange(len(used)) + 0.5 - first) / (last - first))


def features(
    window: Float[Array, "c h w"], picture: Float[Array, "c h w"], log_size: ArrayLike
) -> Float[Array, " 3+2*c"]:
    """The log scale and its square, the share in view, and the colours of the middle and the rim.

    The colours have their common offset removed, and keep the window's units.
    """
    own, known = ~jnp.isnan(picture[0]), ~jnp.isnan(window[0] + picture[0])
    bell = own * jnp.outer(_bell(own.any(1)), _bell(own.any(0))).astype(window.dtype)
    zones = known * jnp.stack([bell**_MIDDLE, (1 - bell) ** _RIM])
    sums = jnp.sum(zones[:, None] * jnp.where(known, window, 0), axis=(2, 3))
    colours = sums / jnp.maximum(zones.sum((1, 2))[:, None], np.finfo(np.float32).eps)
    shape = jnp.array([log_size, jnp.square(log_size), jnp.sum(bell * known) / bell.sum()])
    return jnp.append(shape, colours - colours.mean()).astype(window.dtype)


def log_prior(found: Float[Array, " features"], prior: AppearancePrior) -> Float[Array, ""]:
    """The log prior of a window's features, at most 0. Colours in other channels count as usual."""
    count = len(found) if len(found) == len(prior.usual) else _SHAPE_FEATURES
    change = jnp.clip(found[:count], *prior.limits[:, :count]) - prior.usual[:count]
    return jax.nn.log_sigmoid(jnp.sum(change * prior.weights[:count]) + prior.offset - _SURE)
