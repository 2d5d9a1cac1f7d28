"""DINOv2 (Oquab et al., 2023), a pretrained vision transformer, as a pure function."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

# Pixels along a token's side, and the width of one head of attention, in every size of DINOv2.
PATCH, _HEAD = 14, 64
# ImageNet's colours, which the network was trained on.
_MEAN, _STD = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32)
_EPSILON = 1e-6

# The arrays of Hugging Face's checkpoint by name, with those of the blocks stacked under "blocks".
Weights = dict[str, Any]


def tokens(weights: Weights, image: Float[Array, "h w 3"]) -> Float[Array, "rows cols width"]:
    """The last block's token for each 14 × 14 patch of an RGB image in 0..1.

    The image's sides must be multiples of 14. Differentiable in the pixels and the weights.
    """
    rows, cols = image.shape[0] // PATCH, image.shape[1] // PATCH
    patches = ((image - _MEAN) / _STD).reshape(rows, PATCH, cols, PATCH, 3)
    patches = patches.transpose(0, 2, 4, 1, 3).reshape(rows * cols, -1)
    x = _linear(weights, "embeddings.patch_embeddings.projection", patches)
    x = jnp.concatenate([weights["embeddings.cls_token"][0], x])
    x += _positions(weights["embeddings.position_embeddings"][0], rows, cols)
    x = lax.scan(lambda x, own: (jax.checkpoint(_block)(own, x), None), x, weights["blocks"])[0]
    return _normalised(weights, "layernorm", x)[1:].reshape(rows, cols, -1)


def _block(weights: Weights, x: Float[Array, "n width"]) -> Float[Array, "n width"]:
    y = _normalised(weights, "norm1", x)
    heads = [
        _linear(weights, f"attention.attention.{name}", y).reshape(len(x), -1, _HEAD).swapaxes(0, 1)
        for name in ("query", "key", "value")
    ]
    # One head at a time keeps a sixth of the attention in memory, and older XLA is faster so.
    y = lax.map(_attend, heads).swapaxes(0, 1).reshape(x.shape)
    x += weights["layer_scale1.lambda1"] * _linear(weights, "attention.output.dense", y)
    y = jax.nn.gelu(_linear(weights, "mlp.fc1", _normalised(weights, "norm2", x)), False)
    return x + weights["layer_scale2.lambda1"] * _linear(weights, "mlp.fc2", y)


def _attend(head: list[Array]) -> Array:
    query, key, value = head
    logits = jnp.matmul(query * _HEAD**-0.5, key.T, precision="highest")
    odds = jnp.exp(logits - lax.stop_gradient(logits.max(axis=1, keepdims=True)))
    return jnp.matmul(odds, value, precision="highest") / odds.sum(axis=1, keepdims=True)


def _linear(weights: Weights, name: str, x: Array) -> Array:
    matrix = weights[f"{name}.weight"]
    product = jnp.matmul(x, matrix.reshape(len(matrix), -1).T, precision="highest")
    return product + weights[f"{name}.bias"]


def _normalised(weights: Weights, name: str, x: Array) -> Array:
    x -= x.mean(axis=-1, keepdims=True)
    x *= lax.rsqrt(jnp.mean(x**2, axis=-1, keepdims=True) + _EPSILON)
    return x * weights[f"{name}.weight"] + weights[f"{name}.bias"]


def _positions(learned: Float[Array, "n width"], rows: int, cols: int) -> Array:
    """The class token's position, and the square grid of the others resized to this one."""
    side = round((len(learned) - 1) ** 0.5)
    grid = learned[1:].reshape(side, side, -1)
    resized = jnp.einsum(
        "yi,xj,ijd->yxd", _bicubic(side, rows), _bicubic(side, cols), grid, precision="highest"
    )
    return jnp.concatenate([learned[:1], resized.reshape(rows * cols, -1)])


def _bicubic(before: int, after: int) -> Float[np.ndarray, "after before"]:
    """PyTorch's resizing as a matrix: Keys' cubic with a = -0.75, where JAX's has -0.5."""
    at = (np.arange(after)[:, None] + 0.5) * before / after - 0.5
    taps = np.floor(at) + np.arange(-1, 3)
    d = np.abs(taps - at)
    weight = np.where(d < 1, (1.25 * d - 2.25) * d**2 + 1, -0.75 * (d - 1) * (d - 2) ** 2)
    picks = taps.clip(0, before - 1)[..., None] == np.arange(before)
    return np.einsum("at,atb->ab", weight, picks).astype(np.float32)
