"""Tells the same thing, seen worse, from another thing in the same frame.

Blur, grain and stains are spread out; a cover, a line or a neighbour comes in from the rim; and a
glyph that is drawn again at another size moves a little. A look-alike differs sharply, in a patch
that is enclosed by parts that agree. A small fitted network weighs these against each other, on the
maps of `residuals.describe`. `python -m benchmarks.fit_lookalikes` makes its weights.
"""

from importlib import resources
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

# The stride of each 3 × 3 convolution.
STRIDES = (1, 2, 2, 1)


def fitted_weights() -> dict[str, np.ndarray]:
    """The weights that ship with the package."""
    with (
        (resources.files(__package__) / "lookalikes.npz").open("rb") as file,
        np.load(file) as saved,
    ):
        return dict(saved)


def log_odds(
    maps: Float[Array, "G G 10"], numbers: Float[Array, " 7"], weights: dict[str, Any]
) -> Float[Array, ""]:
    """The log odds that a window which agrees broadly with a template holds something else."""
    weights = {name: jnp.asarray(value, maps.dtype) for name, value in weights.items()}
    # The numbers set each layer's biases, so a zoom can make it more lenient.
    numbers = jnp.append(numbers, 1).astype(maps.dtype)
    for k, stride in enumerate(STRIDES):
        # A CPU runs so small a convolution faster as one matrix product.
        side, kernel = len(maps), weights[f"kernel{k}"]
        padded = jnp.pad(maps, [(2 - stride, 1)] * 2 + [(0, 0)])
        around = [
            padded[i : i + side - stride + 1 : stride, j : j + side - stride + 1 : stride]
            for i, j in np.ndindex(3, 3)
        ]
        maps = jnp.dot(
            jnp.concatenate(around, axis=-1),
            kernel.reshape(-1, kernel.shape[-1]),
            precision="highest",
        )
        maps = jax.nn.relu(maps + jnp.sum(numbers[:, None] * weights[f"bias{k}"], axis=0))
    pooled = jnp.concatenate([maps.max(0).max(0), 4 * maps.mean(0).mean(0), numbers])
    hidden = jax.nn.relu(jnp.sum(pooled[:, None] * weights["hidden"], axis=0))
    return jnp.sum(jnp.append(hidden, 1) * weights["last"])
