"""Minimises the dual in rounds, each of which moves only the examples that need to."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jhough.svm.acceleration import accelerated_projected_gradient
from jhough.svm.dual import Bounds, centred, probe
from jhough.svm.matrix import Gram, Vector, multiply, plain
from jhough.svm.projection import project

# Power iteration approaches the top eigenvalue from below. FISTA stays stable while the step is
# under 4/3 of its inverse, so the margin leaves room for an estimate that is a third short.
_POWER_STEPS = 8
_POWER_MARGIN = 1.15
# The longest step, in units of the largest C. A longer one would cross the box no sooner, and
# would round the coefficients away.
_LONGEST_STEP = 16
# Of 64 to 512, the fastest on cars at both 2,000 and 10,000 examples.
_WORKING_SET = 128
# A working set is left once it has cut the violation to this share, or after this many steps.
_ROUND_GAIN = 0.3
_ROUND_STEPS = 1000
# Without a matrix every round pays for its step size in whole products, so rounds are longer.
_SHRUNK_GAIN = 0.1
# Rows that are added to the gradient in one pass over it.
_ROWS = 8
# If this many descents in a row stop short, the tolerance is below the rounding of the product.
_ATTEMPTS = 5


class Iterate(NamedTuple):
    """Feasible coefficients, the dual's gradient there, and the steps taken so far."""

    beta: Vector
    gradient: Vector
    steps: Array


def minimise(
    gram: Gram, bounds: Bounds, labels: Vector, start: Iterate, tol: Array, max_steps: Array
) -> Iterate:
    """Descends until the violation is within `tol`, or `max_steps` have been taken.

    A descent updates its gradient piecemeal, so rounding adds up. Each is followed by a fresh
    gradient, and by another descent if that shows the first to have stopped short.
    """
    gram = plain(gram)
    whole = callable(gram) or len(gram) <= _WORKING_SET
    descend: Callable = _descend_by_shrinking if whole else _descend_by_working_sets
    product: Callable = multiply if whole else _multiply_by_support

    def attempt(carry: tuple[Iterate, Array]) -> tuple[Iterate, Array]:
        at, attempts = carry
        end = descend(gram, bounds, at, tol, max_steps)
        return end._replace(gradient=product(gram, end.beta) - labels), attempts + 1

    def again(carry: tuple[Iterate, Array]) -> Array:
        return _unfinished(bounds, carry[0], tol, max_steps) & (carry[1] < _ATTEMPTS)

    return jax.lax.while_loop(again, attempt, (start, jnp.array(0)))[0]


def _unfinished(bounds: Bounds, at: Iterate, tol: Array, max_steps: Array) -> Array:
    return (bounds.violation(at.beta, at.gradient) > tol) & (at.steps < max_steps)


def step_size(gram: Gram, bounds: Bounds) -> Array:
    """One over the top eigenvalue within Σβ = 0, which is far below the matrix's own."""
    movable = bounds.lower < bounds.upper

    def power(_: Array, vector: Vector) -> Vector:
        size = jnp.maximum(jnp.abs(vector).max(), jnp.finfo(vector.dtype).tiny)
        unit = vector / size
        unit = unit / jnp.maximum(jnp.linalg.norm(unit), 1)
        return centred(multiply(gram, unit), movable)

    start = centred(probe(bounds.lower), movable)
    top = jnp.linalg.norm(jax.lax.fori_loop(0, _POWER_STEPS, power, start))
    longest = _LONGEST_STEP * (bounds.upper - bounds.lower).max()
    return jnp.minimum(1 / (_POWER_MARGIN * top), longest)


def _descend(gram: Gram, bounds: Bounds, start: Iterate, tol: Array, max_steps: Array) -> Iterate:
    """Optimises the change from the start, which keeps the sum and resolves small moves."""
    slack = Bounds(bounds.lower - start.beta, bounds.upper - start.beta)
    optimiser = accelerated_projected_gradient(
        step_size(gram, bounds), lambda change: project(change, *slack)
    )

    def step(carry: tuple) -> tuple:
        at, state = carry
        move, state = optimiser.update(slack.centred_gradient(at.beta, at.gradient), state, at.beta)
        change = slack.add(at.beta, move)
        return Iterate(change, start.gradient + multiply(gram, change), at.steps + 1), state

    origin = start._replace(beta=jnp.zeros_like(start.beta))
    end, _ = jax.lax.while_loop(
        lambda carry: _unfinished(slack, carry[0], tol, max_steps),
        step,
        (origin, optimiser.init(origin.beta)),
    )
    return end._replace(beta=bounds.add(start.beta, end.beta))


def _descend_by_shrinking(
    gram: Gram, bounds: Bounds, start: Iterate, tol: Array, max_steps: Array
) -> Iterate:
    """Each round holds still the examples that are in no violating pair, for longer steps."""

    def improve(at: Iterate) -> Iterate:
        rise, fall = bounds.descent_rates(at.beta, at.gradient)
        moving = (rise >= -fall.max()) | (fall >= -rise.max())
        shrunk = Bounds(*(jnp.where(moving, bound, at.beta) for bound in bounds))
        aim = jnp.maximum(tol, _SHRUNK_GAIN * bounds.violation(at.beta, at.gradient))
        end = _descend(gram, shrunk, at, aim, max_steps)
        return end._replace(steps=jnp.maximum(end.steps, at.steps + 1))

    return jax.lax.while_loop(lambda at: _unfinished(bounds, at, tol, max_steps), improve, start)


def _working_set(bounds: Bounds, at: Iterate) -> Int[Array, " m"]:
    """The worst violators of the optimality conditions: half may rise, and half may fall."""
    half = _WORKING_SET // 2
    rates = bounds.descent_rates(at.beta, at.gradient)
    rise, fall = jnp.maximum(rates, jnp.finfo(at.beta.dtype).min)
    _, rising = jax.lax.top_k(rise, half)
    _, falling = jax.lax.top_k(fall.at[rising].set(-jnp.inf), half)
    return jnp.concatenate([rising, falling])


def _add_rows(
    total: Vector, gram: Float[Array, "n n"], chosen: Int[Array, " m"], amounts: Float[Array, " m"]
) -> Vector:
    """``total + amounts @ gram[chosen]``, without a copy of the rows."""

    def add(total: Vector, some: tuple[Array, Array]) -> tuple[Vector, None]:
        return total + sum(amount * gram[row] for row, amount in zip(*some, strict=True)), None

    return jax.lax.scan(add, total, (chosen.reshape(-1, _ROWS), amounts.reshape(-1, _ROWS)))[0]


def _multiply_by_support(gram: Float[Array, "n n"], beta: Vector) -> Vector:
    """Kβ from the rows of the support vectors alone, which are usually a small share."""
    size, count = len(beta) + -len(beta) % _WORKING_SET, jnp.count_nonzero(beta)
    support = jnp.flatnonzero(beta, size=size)
    amounts = jnp.where(jnp.arange(size) < count, beta[support], 0)
    support, amounts = support.reshape(-1, _WORKING_SET), amounts.reshape(-1, _WORKING_SET)

    def add(k: Array, total: Vector) -> Vector:
        return _add_rows(total, gram, support[k], amounts[k])

    return jax.lax.fori_loop(0, -(-count // _WORKING_SET), add, jnp.zeros_like(beta))


def _descend_by_working_sets(
    gram: Float[Array, "n n"], bounds: Bounds, start: Iterate, tol: Array, max_steps: Array
) -> Iterate:
    """Each round reads only its own rows, and its smaller matrix allows longer steps."""

    def improve(at: Iterate) -> Iterate:
        chosen = _working_set(bounds, at)
        part = _descend(
            gram[chosen[:, None], chosen],
            Bounds(bounds.lower[chosen], bounds.upper[chosen]),
            Iterate(at.beta[chosen], at.gradient[chosen], at.steps),
            _ROUND_GAIN * bounds.violation(at.beta, at.gradient),
            jnp.minimum(max_steps, at.steps + _ROUND_STEPS),
        )
        gradient = _add_rows(at.gradient, gram, chosen, part.beta - at.beta[chosen])
        steps = jnp.maximum(part.steps, at.steps + 1)
        return Iterate(at.beta.at[chosen].set(part.beta), gradient, steps)

    return jax.lax.while_loop(lambda at: _unfinished(bounds, at, tol, max_steps), improve, start)
