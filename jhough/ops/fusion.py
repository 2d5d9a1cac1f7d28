"""Keeps XLA from fusing steps that a CPU runs several times faster apart."""

import jax


def stored[Tree](arrays: Tree) -> Tree:
    """The same arrays, computed once and in a loop of their own.

    A fused array is computed again for each of its readers, often without vector instructions.
    """
    if not any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(arrays)):
        return arrays
    return jax.lax.optimization_barrier(arrays)
