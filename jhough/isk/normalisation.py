"""Local normalisation: features count for less where they are crowded."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

from jhough.isk.windows import WindowKind, make_window
from jhough.records import JhoughError

# Features whose densities are summed at once; memory is this many times their number.
_BATCH = 256
# Cells each way that stand for an endless grid: five bandwidths of 25 cells, which is already
# wider than a model.
_REACH = 128


def local_weights(
    xy: Float[Array, "n 2"],
    present: Bool[Array, " n"] | None = None,
    *,
    bandwidth: ArrayLike,
    window: WindowKind = "gaussian",
) -> Float[Array, " n"]:
    """Weights each feature of one image by the inverse of the feature density around it.

    Zhang and Chen, section 2.5. Padding, where `present` is false, gets weight 0. Differentiable
    in the positions and the bandwidth. Takes O(n²) time and O(n) memory.
    """
    xy = jnp.asarray(xy)
    present = jnp.ones(xy.shape[:1], bool) if present is None else jnp.asarray(present, bool)
    if present.ndim != 1 or xy.shape != (len(present), 2):
        raise JhoughError(
            f"xy must be [n, 2] and present [n], not {xy.shape} and {present.shape}; "
            "use jax.vmap for several images"
        )
    k_w = make_window(bandwidth, window, dtype=jnp.result_type(jnp.float32, xy))
    x, y = jnp.where(present, xy.T, 0).astype(k_w.bandwidth.dtype)

    @jax.checkpoint
    def density_at(point: tuple[Array, Array]) -> Array:
        return jnp.sum(k_w(x - point[0], y - point[1]), where=present)

    density = jax.lax.map(density_at, (x, y), batch_size=_BATCH)
    return jnp.where(present, 1 / jnp.where(present, density, 1), 0)


def dense_weight(
    stride: float, *, bandwidth: ArrayLike, window: WindowKind = "gaussian"
) -> Float[Array, ""]:
    """The local weight of a feature far from the edges of a full grid, `stride` pixels apart.

    It serves for every feature of a dense grid, so that a tight crop's edges weigh no more in
    training than they do in detection. Differentiable in the bandwidth.
    """
    k_w = make_window(bandwidth, window, dtype=float)
    offset = jnp.asarray(np.arange(-_REACH, _REACH + 1), k_w.bandwidth.dtype) * stride
    return 1 / k_w(offset, offset[:, None]).sum()
