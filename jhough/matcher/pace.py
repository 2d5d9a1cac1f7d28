"""How much work goes into one step of a program, and how a batch of frames meets the devices."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jhough.ops.sharding import check_mesh, shard
from jhough.runtime.devices import on_cpu
from jhough.runtime.threads import THREADS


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

    def put(self, tree: Any, *, frames: bool = False) -> Any:
        """Puts arrays on each device; or if they lead with an axis of `frames`, on its own."""
        if self.mesh is None:
            return jax.device_put(tree)
        split = [self.mesh.axis_names] if frames and not self.by_pose else []
        layout = NamedSharding(self.mesh, PartitionSpec(*split))
        # Across processes, `device_put` would compare their copies, and NaN is never equal.
        return jax.tree.map(
            lambda a: jax.make_array_from_callback(np.shape(a), layout, np.asarray(a).__getitem__),
            tree,
        )


CPU = Pace(threads=THREADS)
ACCELERATOR = Pace(frames=8, tiles=16, step_pixels=2**23, proposals=64, window_pixels=512**2)


def pace_for(mesh: Mesh | None = None, *, stream: bool = False) -> Pace:
    """The pace for one image, or a `stream` of frames, on a mesh or on the default device."""
    mesh = check_mesh(mesh)
    pace = CPU if on_cpu(mesh) else ACCELERATOR
    if mesh is not None:
        pace = pace._replace(mesh=mesh, by_pose=not stream, threads=1)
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
