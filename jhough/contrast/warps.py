"""The map from a template to the image that a pose stands for.

A pose is ``(x, y, radians, log scale)``: where the template's centre lies, and how it is turned.
A tilted one has four more numbers. With a point z measured from the centre, as a complex number,

    z -> x + iy + scale · exp(-i radians) · (z + m conj z) / (1 + |m|) / (1 + p·z)

The first two are the stretch m. The map keeps lengths along the axis of the tilt, which lies at
half of m's argument, and shortens those across it by cos tilt = (1 - |m|) / (1 + |m|). The last two
are the perspective p. The length of a pose is static, so a plain one pays for none of this.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Float

from jhough.ops.resample import turn

# The numbers in a plain pose, those that make it affine, and those in a tilted one.
PLAIN, AFFINE, TILTED = 4, 6, 8
# Keeps the gradient of |m| finite at 0.
_TINY = 1e-18


def stretch_of(tilt: Any) -> Any:
    """|m| for a tilt in degrees."""
    return np.tan(np.radians(tilt) / 2) ** 2


def _size(a: Any, b: Any) -> Any:
    return (a * a + b * b + _TINY) ** 0.5


def foreshortened(x: Any, y: Any, a: Any, b: Any) -> tuple[Any, Any]:
    """Vectors under the stretch a + ib. NumPy stays NumPy."""
    shrink = 1 / (1 + _size(a, b))
    return (x + a * x + b * y) * shrink, (y + b * x - a * y) * shrink


def cos_tilt(a: Any, b: Any) -> Any:
    """The share of its area that the stretch a + ib leaves a template."""
    return (1 - _size(a, b)) / (1 + _size(a, b))


def unforeshortened(x: Any, y: Any, a: Any, b: Any) -> tuple[Any, Any]:
    """The inverse of `foreshortened`."""
    return foreshortened(x / cos_tilt(a, b), y / cos_tilt(a, b), -a, -b)


def to_image(pose: Any, x: Any, y: Any) -> tuple[Array, Array]:
    """Where some points, measured from the template's centre, lie in the image."""
    if len(pose) == TILTED:
        nearness = 1 / (1 + pose[6] * x + pose[7] * y)
        x, y = foreshortened(x * nearness, y * nearness, pose[4], pose[5])
    x, y = turn(x, y, pose[2], jnp.exp(pose[3]))
    return x + pose[0], y + pose[1]


def to_template(pose: Any, x: Any, y: Any) -> tuple[Array, Array]:
    """The inverse of `to_image`."""
    x, y = turn(x - pose[0], y - pose[1], -pose[2], jnp.exp(-pose[3]))
    if len(pose) == PLAIN:
        return x, y
    x, y = unforeshortened(x, y, pose[4], pose[5])
    depth = 1 / (1 - pose[6] * x - pose[7] * y)
    return x * depth, y * depth


def log_size(pose: Array) -> Float[Array, ""]:
    """Half the logarithm of the area that the template covers, over its own."""
    return pose[3] + jnp.log(cos_tilt(pose[4], pose[5])) / 2 if len(pose) == TILTED else pose[3]


def as_tilted(pose: Any) -> Any:
    """Poses along the first axis, with zeros for what a plain one lacks. NumPy stays NumPy."""
    xp = pose.__array_namespace__()
    return pose if len(pose) == TILTED else xp.concat([pose, xp.zeros_like(pose)])


def homography(pose: Float[Any, "numbers n"]) -> Float[Any, "n 3 3"]:
    """`to_image` as matrices. NumPy stays NumPy."""
    xp = pose.__array_namespace__()
    x, y, radians, log_scale, a, b, p, q = as_tilted(pose)
    cos, sin = xp.exp(log_scale) * xp.cos(radians), xp.exp(log_scale) * xp.sin(radians)
    columns = [
        (cos * u + sin * v + x * w, cos * v - sin * u + y * w, w)
        for u, v, w in ((*foreshortened(1, 0, a, b), p), (*foreshortened(0, 1, a, b), q))
    ]
    return xp.stack([xp.stack(own, axis=1) for own in (*columns, (x, y, 0 * x + 1))], axis=2)


def pose_of(matrix: Float[np.ndarray, "n 3 3"]) -> Float[np.ndarray, "8 n"]:
    """The inverse of `homography`, for matrices that do not mirror."""
    matrix = matrix / matrix[:, 2:, 2:]
    (xx, yx), (xy, yy) = (matrix[:, :2, :2] - matrix[:, :2, 2:] * matrix[:, 2:, :2]).T
    turned = (xx + yy + 1j * (yx - xy)) / 2
    m = (xx - yy + 1j * (yx + xy)) / 2 / turned
    similarity = -np.angle(turned), np.log(abs(turned) * (1 + abs(m)))
    return np.stack([*matrix[:, :2, 2].T, *similarity, m.real, m.imag, *matrix[:, 2, :2].T])


def motions(x: Any, y: Any, dx: Any, dy: Any, radius: Any, numbers: int) -> list[Any]:
    """How the values at some points, with these gradients, change with each number of a step.

    Each is measured by how far it moves a point at `radius`. NumPy stays NumPy.
    """
    spin, zoom = (dx * y - dy * x) / radius, (dx * x + dy * y) / radius
    if numbers == PLAIN:
        return [dx, dy, spin, zoom]
    stretch = (dx * x - dy * y) / radius, (dx * y + dy * x) / radius
    return [dx, dy, spin, zoom, *stretch, -zoom * x / radius, -zoom * y / radius]


def composed(pose: Array, step: Array, bounds: Array, radius: ArrayLike) -> Array:
    """A pose after the inverse of a small step of `motions`, to first order and within bounds."""
    if len(pose) == PLAIN:
        shift = turn(step[0], step[1], pose[2], jnp.exp(pose[3]))
        change = jnp.stack([*shift, step[2] / radius, step[3] / radius])
        return jnp.clip(pose - change, bounds[0], bounds[1])
    shift = turn(*foreshortened(step[0], step[1], pose[4], pose[5]), pose[2], jnp.exp(pose[3]))
    spin, zoom, a, b, p, q = step[2:] / radius
    before, stretch = lax.complex(pose[4], pose[5]), lax.complex(a, b)
    crossed = before * stretch.conj()
    after = before * (1 + crossed - 2j * spin) - stretch
    size = _size(after.real, after.imag)
    after *= jnp.minimum(bounds[1, 4] / size, 1)
    zoom += crossed.real - jnp.log((1 + size) / (1 + _size(pose[4], pose[5])))
    moved = before - after
    changes = [*shift, spin - crossed.imag, zoom, moved.real, moved.imag, p / radius, q / radius]
    return jnp.clip(pose - jnp.stack(changes), bounds[0], bounds[1])


def turned_about(pose: Array, pivot: Array, radians: Array) -> Array:
    """Poses along the first axis, without perspective, at other angles about a point."""
    new = pose.at[2].set(radians)
    if len(pose) == TILTED:
        new = new.at[4:6].set(jnp.stack(turn(pose[4], pose[5], 2 * (pose[2] - radians))))
    there, back = (jnp.stack(to_image(own, pivot[0], pivot[1])) for own in (pose, new))
    return new.at[:2].add(there - back)
