"""Accelerated projected gradient, as an optax transformation."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import optax
from jaxtyping import Array


class AccelerationState(NamedTuple):
    """The last point, the plain gradient step from it, and the steps since the last restart."""

    point: Array
    target: Array
    age: Array


def accelerated_projected_gradient(
    step_size: float | Array, projection: Callable[[Array], Array]
) -> optax.GradientTransformation:
    """Minimises a convex quadratic over a convex set, by FISTA with adaptive restarts.

    FISTA takes its gradient at an extrapolated point. A quadratic's gradient is affine, so this
    extrapolates the last two gradient steps instead. The caller then takes gradients only at the
    parameters, which stay feasible, and can use them to test for convergence.

    Args:
        step_size: at most one over the largest curvature within the set.
        projection: returns the nearest point of the set. The parameters are one array.
    """

    def init(params: Array) -> AccelerationState:
        return AccelerationState(params, params, jnp.zeros((), params.dtype))

    def update(
        gradient: Array, state: AccelerationState, params: Array
    ) -> tuple[Array, AccelerationState]:
        momentum = state.age / (state.age + 3)
        target = params - step_size * gradient
        move = projection(target + momentum * (target - state.target)) - params
        # Restart when the gradient's share of the move opposes the move as a whole.
        uphill = jnp.sum((move - momentum * (params - state.point)) * move) < 0
        return move, AccelerationState(params, target, jnp.where(uphill, 0, state.age + 1))

    return optax.GradientTransformation(init, update)
