"""How much work goes into one step of a program, and how a batch of frames meets the devices."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jhough.ops.sharding import check_mesh, shard
from jhough.runtime.devices import each, on_cpu
from jhough.runtime.threads import THREADS

# Arrays up to this many bytes are sizes and limits, which seldom change from frame to frame. They
# stay on the device, since a transfer of any size takes as long as several kernels.
_SMALL = 256


class Pace(NamedTuple):
    """A CPU wants steps that fit its cache; an accelerator, few and large ones.

    Attributes:
        frames: searched together on each device.
        step_pixels: the most that a dense search transforms in one step, over all tiles and poses.
        proposals: refined between two decisions.
        patches: the most that are cut around candidates at once.
        window_pixels: in the windows that are scored together.
        threads: that share a dense search. One program hardly uses a second core.
        mesh: the devices, if there are several.
        by_pose: whether they share one frame's poses, rather than have frames of their own.
    """

    frames: int = 1
    step_pixels: int = 0
    proposals: int = 16
    patches: int = 64
    window_pixels: int = 96**2
    threads: int = 1
    mesh: Mesh | None = None
    by_pose: bool = False

    @property
    def devices(self) -> int:
        """How many there are."""
        return 1 if self.mesh is None else self.mesh.size

    def together(self, pixels: int, most: int) -> int:
        """How many transforms of this many pixels go into one step: `most`, or a power of two."""
        return min(max(most, 1), 2 ** max(0, (self.step_pixels // pixels).bit_length() - 1))

    def put(self, tree: Any, *, frames: bool = False) -> Any:
        """Puts arrays on each device; or if they lead with an axis of `frames`, on its own."""
        split = frames and self.mesh is not None and not self.by_pose

        def put_one(leaf: Any) -> jax.Array:
            if leaf.nbytes > _SMALL or isinstance(leaf, jax.Array):
                return _put(leaf, self.mesh, split)
            return _put_small(leaf.tobytes(), leaf.dtype, leaf.shape, self.mesh, split)

        return jax.tree.map(put_one, tree)


def _put(array: Any, mesh: Mesh | None, split: bool) -> jax.Array:
    if mesh is None:
        return jax.device_put(array)
    layout = NamedSharding(mesh, PartitionSpec(mesh.axis_names) if split else PartitionSpec())
    # Across processes, `device_put` would compare their copies, and NaN is never equal.
    return jax.make_array_from_callback(array.shape, layout, np.asarray(array).__getitem__)


@functools.lru_cache(256)
def _put_small(data: bytes, dtype: Any, shape: Any, mesh: Mesh | None, split: bool) -> jax.Array:
    return _put(np.frombuffer(data, dtype).reshape(shape), mesh, split)


CPU = Pace(threads=THREADS)
ACCELERATOR = Pace(frames=8, step_pixels=2**23, proposals=128, patches=128, window_pixels=512**2)


def pace_for(mesh: Mesh | None = None, *, stream: bool = False) -> Pace:
    """The pace for one image, or a `stream` of frames, on a mesh or on the default device."""
    mesh = check_mesh(mesh)
    pace = CPU if on_cpu(mesh) else ACCELERATOR
    if mesh is not None:
        pace = pace._replace(mesh=mesh, by_pose=not stream, threads=1)
    return pace if stream else pace._replace(frames=1, step_pixels=4 * pace.step_pixels)


def each_frame(function: Callable[..., Any], pace: Pace, **static: Any) -> Callable[..., Any]:
    """Runs ``function(frame, *shared)`` for a batch of frames, each on the device that has it."""
    return shard(each(functools.partial(function, **static)), None if pace.by_pose else pace.mesh)
