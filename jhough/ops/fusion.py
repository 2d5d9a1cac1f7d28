"""Keeps XLA from fusing steps that a CPU runs several times faster apart."""

from typing import TypeVar

import jax
import jax.numpy as jnp

Tree = TypeVar("Tree")


def stored(arrays: Tree) -> Tree:
    """The same arrays, computed once and in a loop of their own.

    A fused array is computed again for each of its readers, often without vector instructions.
    """
    if not any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(arrays)):
        return arrays
    if jax.__version_info__ >= (0, 12):
        return jax.lax.optimization_barrier(arrays)
    return jax.lax.platform_dependent(arrays, cpu=_branched, default=lambda same: same)


def _branched(arrays: Tree) -> Tree:
    """Older versions drop a barrier before they fuse, but fuse nothing across a branch."""
    always = jax.lax.optimization_barrier(True)
    return jax.lax.cond(always, lambda: arrays, lambda: jax.tree.map(jnp.zeros_like, arrays))
