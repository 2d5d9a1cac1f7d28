"""Spreads a batch over the devices of a mesh."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jhough.records import JhoughError


def shard(function: Callable[..., Any], mesh: Mesh | None) -> Callable[..., Any]:
    """Has each device of a mesh run ``function(batch, *shared)`` on its own part of the batch.

    The leading axis of every array in `batch` is split, over all axes of the mesh, and must be a
    multiple of its size. The results are joined along their leading axis. Without a mesh, this is
    the function itself.
    """
    if mesh is None:
        return function
    split, whole = PartitionSpec(mesh.axis_names), PartitionSpec()
    spread = jax.shard_map(
        lambda batch, shared: function(batch, *shared),
        mesh=mesh,
        in_specs=(split, whole),
        out_specs=split,
        check_vma=False,  # loops would have to mark what they carry as varying
    )
    return lambda batch, *shared: spread(batch, shared)


def check_mesh(mesh: Any) -> Mesh | None:
    """A user's mesh with axes that leave layouts to the compiler, or None for None."""
    if mesh is not None and not isinstance(mesh, Mesh):
        raise JhoughError(f"mesh must be a jax.sharding.Mesh, not {type(mesh).__name__}")
    if mesh is not None and jax.sharding.get_abstract_mesh().explicit_axes:
        raise JhoughError("call this outside jax.set_mesh, or give that mesh AxisType.Auto axes")
    return mesh and Mesh(mesh.devices, mesh.axis_names)


def automatic(tree: Any, mesh: Mesh) -> Any:
    """The same arrays where they lie, without the layouts that an explicit mesh puts in types."""

    def relax(leaf: Any) -> Any:
        if isinstance(leaf, jax.Array) and (typed := jax.typeof(leaf).sharding).mesh.explicit_axes:
            return jax.device_put(leaf, NamedSharding(mesh, typed.spec))
        return leaf

    return jax.tree.map(relax, tree)


def filled(batch: Any, mesh: Mesh) -> Any:
    """A batch padded with zeros, to a length that `shard` can split."""

    def fill(array: jax.Array) -> jax.Array:
        return jnp.pad(array, [(0, -len(array) % mesh.size)] + [(0, 0)] * (array.ndim - 1))

    return jax.tree.map(fill, batch)


def everywhere(result: Any, mesh: Mesh) -> Any:
    """The result, whole on every device, so that every process can read it."""
    return jax.lax.with_sharding_constraint(result, NamedSharding(mesh, PartitionSpec()))


def readable(*arrays: Any) -> bool:
    """Whether this process can check these values: they are not traced, nor partly in another."""
    return not any(
        isinstance(a, jax.core.Tracer) or (isinstance(a, jax.Array) and not a.is_fully_addressable)
        for a in arrays
    )
