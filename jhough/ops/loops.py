"""JAX's loops and branches, for functions that may be called inside a user's `shard_map`.

There, each value's type says along which axes of the mesh it varies, and a loop that starts from a
constant would be refused. These let whatever they carry vary along all axes. Outside a `shard_map`
they are `jax.lax`'s own.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.flatten_util import ravel_pytree


def _varying(tree: Any) -> Any:
    if not (axes := jax.sharding.get_abstract_mesh().manual_axes):
        return tree
    anywhere = lax.axis_index(axes) >= 0
    return jax.tree.map(lambda leaf: jnp.where(anywhere, leaf, leaf), tree)


def while_loop(more: Callable[[Any], Any], body: Callable[[Any], Any], start: Any) -> Any:
    """`lax.while_loop`."""
    return lax.while_loop(more, lambda state: _varying(body(state)), _varying(start))


def fori_loop(lower: Any, upper: Any, body: Callable[[Any, Any], Any], start: Any) -> Any:
    """`lax.fori_loop`, whose index is an int32. With plain numbers it is differentiable."""
    if isinstance(upper, jax.Array):
        lower, upper = _varying((jnp.int32(lower), jnp.int32(upper)))
    return lax.fori_loop(
        lower, upper, lambda k, state: _varying(body(jnp.int32(k), state)), _varying(start)
    )


def cond(which: Any, if_true: Callable[[], Any], if_false: Callable[[], Any]) -> Any:
    """`lax.cond`."""
    return lax.cond(which, lambda: _varying(if_true()), lambda: _varying(if_false()))


def work_through(
    step: Callable[[Any], Any], urgency: Callable[[Any], Any], items: Any, width: int
) -> Any:
    """Applies `step` to a batch of items again and again, until each one's urgency is negative.

    Each step takes up to `width` items, all of the greatest urgency, so finished ones cost nothing.
    Their leaves must be exact in float32.
    """
    unravel = jax.vmap(ravel_pytree(jax.tree.map(lambda leaf: leaf[0], items))[1])
    ravel = jax.vmap(lambda item: ravel_pytree(item)[0])

    def step_some(table: jax.Array) -> jax.Array:
        maximum, row = lax.top_k(urgency(unravel(table)).astype(jnp.float32), width)
        some = table[row]
        stepped = jnp.where((maximum == maximum[0])[:, None], ravel(step(unravel(some))), some)
        return table.at[row].set(stepped, mode="promise_in_bounds", unique_indices=True)

    def more(table: jax.Array) -> jax.Array:
        return urgency(unravel(table)).max() >= 0

    return unravel(while_loop(more, step_some, ravel(items)))


def varying_as(results: Any, inputs: Any) -> Any:
    """A pure function's results, typed as equal along the axes along which its inputs all are."""
    if not jax.sharding.get_abstract_mesh().manual_axes:
        return results

    def axes(tree: Any) -> set[str]:
        return set().union(
            *(jax.typeof(leaf).manual_axis_type.varying for leaf in jax.tree.leaves(tree))
        )

    def equal(leaf: jax.Array) -> jax.Array:
        if not (extra := tuple(sorted(axes(leaf) - axes(inputs)))):
            return leaf
        if jnp.issubdtype(leaf.dtype, jnp.floating):
            return lax.pmean(leaf, extra)
        return lax.pmax(leaf.astype(jnp.int32), extra).astype(leaf.dtype)

    return jax.tree.map(equal, results)
