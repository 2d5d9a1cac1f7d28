"""Minimises the dual: all at once, or a working set at a time where the matrix is at hand."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jhough.svm.acceleration import accelerated_projected_gradient
from jhough.svm.dual import Box, Gram, Vector, centred, multiply, probe
from jhough.svm.projection import project

# Power iteration approaches the top eigenvalue from below. FISTA stays stable while the step is
# under 4/3 of its inverse, so these leave room for an estimate that is a third short.
_POWER_STEPS = 8
_POWER_MARGIN = 1.15
# The longest step, in units of the largest C. A longer one would cross the box no sooner, and
# would round the coefficients away.
_LONGEST_STEP = 16
# A working set's matrix stays in a core's cache.
_WORKING_SET = 256
# A working set is left once it has cut the violation to this share, or after this many steps.
_ROUND_GAIN = 0.2
_ROUND_STEPS = 50


class Iterate(NamedTuple):
    """Feasible coefficients, the dual's gradient there, and the steps taken so far."""

    beta: Vector
    gradient: Vector
    steps: Array


def minimise(gram: Gram, box: Box, start: Iterate, tol: Array, max_steps: Array) -> Iterate:
    """Descends until the violation is within `tol`, or `max_steps` have been taken."""
    if callable(gram) or len(gram) <= 2 * _WORKING_SET:
        return _descend(gram, box, start, tol, max_steps)
    return _descend_by_working_sets(gram, box, start, tol, max_steps)


def _unfinished(box: Box, at: Iterate, tol: Array, max_steps: Array) -> Array:
    return (box.violation(at.beta, at.gradient) > tol) & (at.steps < max_steps)


def _step_size(gram: Gram, box: Box) -> Array:
    """One over the top eigenvalue within Σβ = 0, which is far below the matrix's own."""
    movable = box.lower < box.upper

    def power(_: Array, vector: Vector) -> Vector:
        size = jnp.maximum(jnp.abs(vector).max(), jnp.finfo(vector.dtype).tiny)
        unit = vector / size
        unit = unit / jnp.maximum(jnp.linalg.norm(unit), 1)
        return centred(multiply(gram, unit), movable)

    top = jnp.linalg.norm(
        jax.lax.fori_loop(0, _POWER_STEPS, power, centred(probe(box.lower), movable))
    )
    return jnp.minimum(1 / (_POWER_MARGIN * top), _LONGEST_STEP * (box.upper - box.lower).max())


def _descend(gram: Gram, box: Box, start: Iterate, tol: Array, max_steps: Array) -> Iterate:
    """Optimises the change from the start, which keeps the sum and resolves small moves."""
    room = Box(box.lower - start.beta, box.upper - start.beta)
    optimiser = accelerated_projected_gradient(
        _step_size(gram, box), lambda change: project(change, *room)
    )

    def step(carry: tuple) -> tuple:
        at, state = carry
        # A constant in the gradient changes no projection, but without it the search is shorter.
        move, state = optimiser.update(at.gradient + room.bias(*at[:2]), state, at.beta)
        change = _add(at.beta, move, room)
        return Iterate(change, start.gradient + multiply(gram, change), at.steps + 1), state

    origin = start._replace(beta=jnp.zeros_like(start.beta))
    end, _ = jax.lax.while_loop(
        lambda carry: _unfinished(room, carry[0], tol, max_steps),
        step,
        (origin, optimiser.init(origin.beta)),
    )
    return end._replace(beta=_add(start.beta, end.beta, box))


def _add(beta: Vector, move: Vector, box: Box) -> Vector:
    """β + move, exactly on a bound wherever the move was cut to reach it."""
    moved = jnp.where(move <= box.lower - beta, box.lower, jnp.clip(beta + move, *box))
    return jnp.where(move >= box.upper - beta, box.upper, moved)


def _working_set(box: Box, at: Iterate) -> Int[Array, " m"]:
    """The examples that most want to rise, and as many others that most want to fall."""
    half = _WORKING_SET // 2
    floor = jnp.finfo(at.gradient.dtype).min
    _, rising = jax.lax.top_k(jnp.where(at.beta < box.upper, -at.gradient, floor), half)
    urge = jnp.where(at.beta > box.lower, at.gradient, floor)
    _, falling = jax.lax.top_k(urge.at[rising].set(-jnp.inf), half)
    return jnp.concatenate([rising, falling])


def _descend_by_working_sets(
    gram: Float[Array, "n n"], box: Box, start: Iterate, tol: Array, max_steps: Array
) -> Iterate:
    """Each round reads only its own rows, and its smaller matrix allows longer steps."""

    def improve(at: Iterate) -> Iterate:
        chosen = _working_set(box, at)
        rows = gram[chosen]
        part = _descend(
            rows[:, chosen],
            Box(box.lower[chosen], box.upper[chosen]),
            Iterate(at.beta[chosen], at.gradient[chosen], at.steps),
            _ROUND_GAIN * box.violation(at.beta, at.gradient),
            jnp.minimum(max_steps, at.steps + _ROUND_STEPS),
        )
        change = jnp.matmul(part.beta - at.beta[chosen], rows, precision="highest")
        steps = jnp.maximum(part.steps, at.steps + 1)
        return Iterate(at.beta.at[chosen].set(part.beta), at.gradient + change, steps)

    return jax.lax.while_loop(lambda at: _unfinished(box, at, tol, max_steps), improve, start)
