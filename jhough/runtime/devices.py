"""Where a job runs: on the default device, or on all the devices of a mesh."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jhough.ops import loops
from jhough.ops.sharding import everywhere, shard

# The small items that an accelerator takes in one step. A CPU takes one, which stays in its cache.
_ACCELERATOR_STEP = 256


def on_cpu(mesh: Mesh | None = None) -> bool:
    """Whether a mesh, or else the default device, is a CPU."""
    device = mesh.devices.flat[0] if mesh else jax.default_device.value or jax.default_backend()
    return getattr(device, "platform", device) == "cpu"


def each(function: Callable[..., Any]) -> Callable[..., Any]:
    """`vmap` over the first argument. A batch of one runs plain, so its loops and slices stay."""

    def mapped(batch: Any, *shared: Any) -> Any:
        if len(jax.tree.leaves(batch)[0]) > 1:
            return jax.vmap(lambda one: function(one, *shared))(batch)
        result = function(jax.tree.map(lambda leaf: leaf[0], batch), *shared)
        return jax.tree.map(lambda leaf: leaf[None], result)

    return mapped


def map_first(function: Callable[[Any], Any], items: Any, count: Any) -> Any:
    """`lax.map` over the first `count` items, in one compiled loop. Later results are arbitrary."""
    size, batched = len(jax.tree.leaves(items)[0]), jax.jit(each(function))
    width = 1 if on_cpu() else min(_ACCELERATOR_STEP, size)

    def results_of(step: Any) -> Any:
        return batched(
            jax.tree.map(lambda a: jax.lax.dynamic_slice_in_dim(a, step * width, width), items)
        )

    def add(step: jax.Array, results: Any) -> Any:
        put = functools.partial(
            jax.lax.dynamic_update_slice_in_dim, start_index=step * width, axis=0
        )
        return jax.tree.map(put, results, results_of(step))

    shapes = jax.eval_shape(results_of, 0)
    empty = jax.tree.map(lambda own: jnp.zeros((size, *own.shape[1:]), own.dtype), shapes)
    return loops.fori_loop(0, -(-count // width), add, empty)


def one_each(function: Callable[..., Any], items: Sequence[Any], mesh: Mesh, *shared: Any) -> Any:
    """Starts ``function(item, *shared)`` for up to one item on each device of a mesh.

    The items' arrays are padded with zeros to common shapes. The results are stacked, and every
    device gets all of them.
    """

    def stack(*arrays: Any) -> Any:
        xp = jnp if isinstance(arrays[0], jax.Array) else np
        shape = np.max([np.shape(array) for array in arrays], axis=0)
        return xp.stack(
            [xp.pad(a, [(0, n) for n in shape - a.shape]) if len(shape) else a for a in arrays]
        )

    batch = jax.tree.map(stack, *items, *[items[-1]] * (mesh.size - len(items)))
    batch = jax.device_put(batch, NamedSharding(mesh, PartitionSpec(mesh.axis_names)))
    return _one_each(function, mesh, batch, shared)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _one_each(function: Callable[..., Any], mesh: Mesh, batch: Any, shared: Any) -> Any:
    return everywhere(shard(each(function), mesh)(batch, *shared), mesh)


def read_each(results: Any, count: int) -> list[Any]:
    """The first few of the stacked results of `one_each`, in NumPy."""
    leaves, tree = jax.tree.flatten(jax.device_get(results))
    return [jax.tree.unflatten(tree, [leaf[index] for leaf in leaves]) for index in range(count)]
