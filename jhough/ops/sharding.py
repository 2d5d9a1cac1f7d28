"""Spreads a batch over the devices of a mesh."""

from collections.abc import Callable
from typing import Any

import jax
from jax.sharding import Mesh, PartitionSpec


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
