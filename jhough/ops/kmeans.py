"""k-means clustering, and the nearest centre of each point."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

# Distances that are computed at a time, so that they stay in cache, and the fewest points in that.
_AT_ONCE, _MIN_POINTS = 2**15, 64


def nearest(
    points: Float[Array, "*n d"], centres: Float[Array, "k d"], *, groups: int = 1
) -> tuple[Int[Array, "*n groups"], Float[Array, "*n groups"]]:
    """The nearest centre of each point in each group, and its squared distance. Not differentiable.

    Centre i is in group ``i % groups``. Works in float32. The index rides in the low bits of the
    distance, because a plain minimum is four times as fast as ``argmin`` on a CPU. So distances
    that agree to within ``k / 2**23`` of their size count as equal, and the first wins.
    """
    middle = centres.mean(axis=0)  # far from the origin, the expanded square would lose digits
    points, centres = ((a - middle).astype(jnp.float32) for a in (points, centres))
    spare = -len(centres) % groups
    lengths = jnp.pad(jnp.sum(centres**2, axis=-1), (0, spare), constant_values=jnp.inf)
    doubled = jnp.pad(-2 * centres, ((0, spare), (0, 0)))
    low_bits = (1 << (len(lengths) - 1).bit_length()) - 1

    def search(some: Float[Array, "d m"]) -> Int[Array, "groups m"]:
        products = jnp.matmul(doubled, some, precision="highest")
        bits = (products + lengths[:, None] + jnp.sum(some**2, axis=0)).view(jnp.int32)
        tagged = bits & ~low_bits | jnp.arange(len(lengths), dtype=jnp.int32)[:, None]
        return tagged.reshape(-1, groups, some.shape[1]).min(axis=0)

    flat = points.reshape(-1, points.shape[-1])
    at_once = max(_AT_ONCE // (low_bits + 1), _MIN_POINTS)
    at_once = len(flat) if len(flat) % at_once else at_once
    minimum = jax.lax.map(search, flat.T.reshape(flat.shape[1], -1, at_once).swapaxes(0, 1))
    minimum = minimum.swapaxes(1, 2).reshape(*points.shape[:-1], groups)
    return minimum & low_bits, jnp.maximum(minimum, 0).view(jnp.float32)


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
