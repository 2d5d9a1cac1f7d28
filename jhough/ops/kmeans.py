"""k-means clustering, and the nearest centre of each point."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

# Distances stay above this, since hardware flushes smaller floats to zero, low bits and all.
_LEAST = 1e-30


def nearest(
    points: Float[Array, "*n d"], centres: Float[Array, "k d"], *, count: int = 1
) -> tuple[Int[Array, "*n count"], Float[Array, "*n count"]]:
    """The `count` nearest centres of each point, and their squared distances. Not differentiable.

    Works in float32. The index rides in the low bits of the distance, because a plain minimum is
    four times as fast as ``argmin`` on a CPU. So distances that agree to within ``k / 2**23`` of
    their size count as equal, and the first wins.
    """
    middle = centres.mean(axis=0)  # far from the origin, the expanded square would lose digits
    points, centres = ((a - middle).astype(jnp.float32) for a in (points, centres))
    products = jnp.matmul(points, -2 * centres.T, precision="highest")
    squared = products + jnp.sum(centres**2, axis=-1) + jnp.sum(points**2, axis=-1, keepdims=True)
    low_bits = (1 << (len(centres) - 1).bit_length()) - 1
    bits = jnp.maximum(squared, _LEAST).view(jnp.int32)
    tagged = (bits & ~low_bits | jnp.arange(len(centres), dtype=jnp.int32)).view(jnp.float32)
    found = [tagged.min(axis=-1, keepdims=True)]
    for _ in range(count - 1):
        found.append(jnp.where(tagged > found[-1], tagged, jnp.inf).min(axis=-1, keepdims=True))
    least = jnp.concatenate(found, axis=-1)
    return least.view(jnp.int32) & low_bits, least


def kmeans(
    key: PRNGKeyArray, points: Float[Array, "n d"], *, count: int, steps: int = 10
) -> Float[Array, "count d"]:
    """Finds `count` centres by Lloyd's algorithm, starting from points drawn at random.

    A centre that attracts no point moves to one of the points that are worst served. With fewer
    distinct points than centres, some centres repeat.
    """

    points = jnp.asarray(points)

    def improve(_: int, centres: Array) -> Array:
        owner, distance = (column[:, 0] for column in nearest(points, centres))
        totals = jax.ops.segment_sum(points, owner, count)
        members = jnp.bincount(owner, length=count)[:, None]
        worst = jnp.resize(jax.lax.top_k(distance, min(count, len(points)))[1], (count,))
        return jnp.where(members > 0, totals / jnp.maximum(members, 1), points[worst])

    start = jax.random.choice(key, points, (count,), replace=len(points) < count)
    return jax.lax.fori_loop(0, steps, improve, start)
