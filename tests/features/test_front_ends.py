import math

import cv2
import jax
import numpy as np
import pytest

import jhough
from jhough import features
from jhough.features.cells import steering
from tests.detector import networks


def plain_tokens(w, image):
    """The network in float64, one patch and one head at a time."""
    w = {name: array.astype(float) for name, array in w.items()}

    def linear(name, x):
        return x @ w[f"{name}.weight"].T + w[f"{name}.bias"]

    def norm(name, x):
        x = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-6)
        return x * w[f"{name}.weight"] + w[f"{name}.bias"]

    image = (image - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    rows, cols = np.array(image.shape[:2]) // 14
    learned, name = w["embeddings.position_embeddings"][0], "embeddings.patch_embeddings.projection"
    grid = learned[1:].T.reshape(-1, networks.SIDE, networks.SIDE)
    # OpenCV's cubic is PyTorch's.
    places = np.dstack([cv2.resize(p, (cols, rows), interpolation=cv2.INTER_CUBIC) for p in grid])
    x = [w["embeddings.cls_token"].ravel() + learned[0]]
    for i, j in np.ndindex(rows, cols):
        patch = image[14 * i : 14 * i + 14, 14 * j : 14 * j + 14]
        x.append(
            np.einsum("dcyx,yxc", w[f"{name}.weight"], patch) + w[f"{name}.bias"] + places[i, j]
        )
    x = np.array(x)
    for block in (f"encoder.layer.{k}" for k in range(networks.DEPTH)):
        y, heads = norm(f"{block}.norm1", x), []
        q, k, v = (linear(f"{block}.attention.attention.{n}", y) for n in ("query", "key", "value"))
        for head in np.split(np.arange(networks.WIDTH), networks.WIDTH // 64):
            odds = np.exp(q[:, head] @ k[:, head].T / 8)
            heads.append(odds / odds.sum(1, keepdims=True) @ v[:, head])
        y = linear(f"{block}.attention.output.dense", np.hstack(heads))
        x = x + w[f"{block}.layer_scale1.lambda1"] * y
        y = linear(f"{block}.mlp.fc1", norm(f"{block}.norm2", x))
        y = linear(f"{block}.mlp.fc2", y * (1 + np.vectorize(math.erf)(y / 2**0.5)) / 2)
        x = x + w[f"{block}.layer_scale2.lambda1"] * y
    return norm("layernorm", x)[1:].reshape(rows, cols, -1)


def test_tokens_equal_those_of_float64_loops():
    image = np.random.default_rng(0).random((3 * 14, 7 * 14, 3), np.float32)
    found = jax.jit(features.tokens)(features.load_network(networks.folder()).weights, image)
    np.testing.assert_allclose(found, plain_tokens(networks.checkpoint(), image), atol=2e-4)


@pytest.mark.parametrize("content", [None, b"", b"not a checkpoint"])
def test_a_folder_without_the_weights_is_named(tmp_path, content):
    if content is not None:
        (tmp_path / "model.safetensors").write_bytes(content)
    with pytest.raises(jhough.JhoughError, match="does not hold the weights of DINOv2"):
        features.load_network(tmp_path)


def test_steered_cells_are_those_of_the_turned_image():
    image = cv2.GaussianBlur(np.random.default_rng(0).random((42, 42, 3), np.float32), (0, 0), 2)
    cells = jax.jit(features.cell_features)
    # Axes that turn counter-clockwise see the image turn clockwise.
    steered = np.rot90(cells(image), -1) @ steering(np.pi / 2, 24).T
    np.testing.assert_allclose(steered, cells(np.rot90(image, -1)), atol=2e-3)
