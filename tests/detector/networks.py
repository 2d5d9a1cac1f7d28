"""A small DINOv2 with random weights, so that the box detector is tested without a download."""

import functools
import tempfile
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

import jhough
from tests.detector import scenes

WIDTH, DEPTH, SIDE = 128, 2, 5


def checkpoint(seed=0):
    """Arrays with the names and the layout of Hugging Face's."""
    rng = np.random.default_rng(seed)
    shapes = {
        "embeddings.cls_token": (1, 1, WIDTH),
        "embeddings.position_embeddings": (1, 1 + SIDE**2, WIDTH),
    }
    layers = {"embeddings.patch_embeddings.projection": (WIDTH, 3, 14, 14), "layernorm": (WIDTH,)}
    for block in (f"encoder.layer.{k}" for k in range(DEPTH)):
        shapes |= {f"{block}.layer_scale{k}.lambda1": (WIDTH,) for k in (1, 2)}
        layers |= {f"{block}.norm{k}": (WIDTH,) for k in (1, 2)}
        layers |= {f"{block}.mlp.fc1": (2 * WIDTH, WIDTH), f"{block}.mlp.fc2": (WIDTH, 2 * WIDTH)}
        for name in ("attention.query", "attention.key", "attention.value", "output.dense"):
            layers[f"{block}.attention.{name}"] = WIDTH, WIDTH
    shapes |= {f"{name}.bias": shape[:1] for name, shape in layers.items()}
    arrays = {name: rng.normal(0, 0.2, shape) for name, shape in shapes.items()}
    for name, shape in layers.items():
        spread = np.prod(shape[1:]) ** -0.5 if len(shape) > 1 else 0.1
        arrays[f"{name}.weight"] = rng.normal(len(shape) == 1, spread, shape)
    return {name: array.astype(np.float32) for name, array in arrays.items()}


@functools.cache
def _saved(seed):
    folder = tempfile.TemporaryDirectory()
    save_file(checkpoint(seed), Path(folder.name) / "model.safetensors")
    return folder


def folder(seed=0):
    return Path(_saved(seed).name)


def train(data, **options):
    usual = {"front_end": "dinov2", "weights": folder(), "steps": 0, "progress": False}
    return jhough.train(data, **usual | options)


@functools.cache
def ring_model():
    return train(scenes.scenes(range(6)), steps=2)
