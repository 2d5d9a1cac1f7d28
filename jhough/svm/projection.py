"""The projection onto the dual's feasible set: a box, cut by a hyperplane."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

# Newton's method needs two to five steps. Bisection, its safeguard, exhausts float64 in fewer
# than this.
_MAX_STEPS = 100


class _Bracket(NamedTuple):
    shift: Array
    low: Array
    high: Array
    done: Array
    steps: Array


def project(
    point: Float[Array, " n"], lower: Float[Array, " n"], upper: Float[Array, " n"]
) -> Float[Array, " n"]:
    """Returns the nearest point that lies between the bounds and sums to zero.

    That is ``clip(point - shift)`` for the one shift that zeroes the sum. The sum is piecewise
    linear in the shift, so Newton's method lands on it exactly. The box must contain the origin.
    """
    point = jnp.asarray(point)
    eps = jnp.finfo(point.dtype).eps

    def refine(bracket: _Bracket) -> _Bracket:
        moved = point - bracket.shift
        clipped = jnp.clip(moved, lower, upper)
        inside = (lower < moved) & (moved < upper)
        total, size, slope = jnp.stack([clipped, jnp.abs(clipped), inside]).sum(axis=1)
        low = jnp.where(total > 0, bracket.shift, bracket.low)
        high = jnp.where(total > 0, bracket.high, bracket.shift)
        newton = bracket.shift + total / jnp.maximum(slope, 1)
        shift = jnp.where((slope > 0) & (low <= newton) & (newton <= high), newton, low)
        shift = jnp.where((shift == low) | (shift == high), (low + high) / 2, shift)
        done = ~(jnp.abs(total) > 2 * eps * size) | ((slope > 0) & (newton == bracket.shift))
        return _Bracket(jnp.where(done, bracket.shift, shift), low, high, done, bracket.steps + 1)

    zero = jnp.zeros((), point.dtype)
    reach = 2 * jnp.abs(point).max()
    bracket = jax.lax.while_loop(
        lambda bracket: ~bracket.done & (bracket.steps < _MAX_STEPS),
        refine,
        _Bracket(zero, -reach, reach, jnp.array(False), jnp.array(0)),
    )
    return jnp.clip(point - bracket.shift, lower, upper)
