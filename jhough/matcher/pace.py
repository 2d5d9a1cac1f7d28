"""How much work goes into one step of a program, and how a batch of frames meets the devices."""

import functools
import os
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jhough.ops.sharding import shard
from jhough.records import JhoughError


class Pace(NamedTuple):
    """A CPU wants steps that fit its cache; an accelerator, few and large ones.

    Attributes:
        frames: searched together on each device.
        tiles: the most that a dense search takes in one step.
        step_pixels: the most that it transforms in one step, over all tiles and poses.
        proposals: refined between two decisions.
        window_pixels: in the windows that are scored together.
        threads: that share a dense search. One program hardly uses a second core.
        mesh: the devices, if there are several.
        by_pose: whether they share one frame's poses, rather than have frames of their own.
    """

    frames: int = 1
    tiles: int = 1
    step_pixels: int = 0
    proposals: int = 16
    window_pixels: int = 64**2
    threads: int = 1
    mesh: Mesh | None = None
    by_pose: bool = False

    @property
    def devices(self) -> int:
        """How many there are."""
        return 1 if self.mesh is None else self.mesh.size

    def together(self, pixels: int, most: int) -> int:
        """How many transforms of this many pixels go into one step: a power of two."""
        return min(most, 2 ** max(0, (self.step_pixels // pixels).bit_length() - 1))

    def everywhere(self, tree: Any) -> Any:
        """Puts arrays on each device, so that no later call has to."""
        return jax.device_put(tree, self.mesh and NamedSharding(self.mesh, PartitionSpec()))


# Beyond four, threads wait for the interpreter's lock rather than for the device.
CPU = Pace(threads=min(4, os.cpu_count() or 1))
ACCELERATOR = Pace(frames=8, tiles=16, step_pixels=2**23, proposals=64, window_pixels=512**2)


def pace_for(mesh: Any = None, *, stream: bool = False) -> Pace:
    """The pace for one image, or a `stream` of frames, on a mesh or on the default device."""
    if mesh is None:
        device = jax.default_device.value or jax.default_backend()
    elif isinstance(mesh, Mesh):
        device = mesh.devices.flat[0]
    else:
        raise JhoughError(f"mesh must be a jax.sharding.Mesh, not {type(mesh).__name__}")
    pace = CPU if getattr(device, "platform", device) == "cpu" else ACCELERATOR
    if mesh is not None:
        flat = Mesh(np.ravel(mesh.devices), "devices")
        pace = pace._replace(mesh=flat, by_pose=not stream, threads=1)
    return pace if stream else pace._replace(frames=1)


def each(function: Callable[..., Any]) -> Callable[..., Any]:
    """`vmap` over the first argument. A batch of one runs plain, so its loops and slices stay."""

    def mapped(batch: Any, *shared: Any) -> Any:
        if len(jax.tree.leaves(batch)[0]) > 1:
            return jax.vmap(lambda one: function(one, *shared))(batch)
        result = function(jax.tree.map(lambda leaf: leaf[0], batch), *shared)
        return jax.tree.map(lambda leaf: leaf[None], result)

    return mapped


def each_frame(function: Callable[..., Any], pace: Pace, **static: Any) -> Callable[..., Any]:
    """Runs ``function(frame, *shared)`` for a batch of frames, each on the device that has it."""
    return shard(each(functools.partial(function, **static)), None if pace.by_pose else pace.mesh)
