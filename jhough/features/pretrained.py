"""Finds the weights of the pretrained network, in a folder or on the Hugging Face hub."""

import dataclasses
import hashlib
import os
import sys
from pathlib import Path

import jax
import numpy as np
lazy import huggingface_hub.constants
lazy from safetensors import SafetensorError
lazy from safetensors.numpy import load_file

from jhough.features.dinov2 import Weights
from jhough.records import JhoughError

DEFAULT_NETWORK = "facebook/dinov2-small"
_FILE = "model.safetensors"
_BLOCK = "encoder.layer."


class NetworkUnavailableError(JhoughError):
    """There is no copy of the network's weights, and none can be downloaded."""


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Network:
    """A pretrained network. Its weights are leaves, so they have gradients.

    Attributes:
        weights: as `dinov2.tokens` takes them.
        name: on the hub, or of the folder that they came from.
        sha256: the `checksum` of the weights as they were found there.
    """

    weights: Weights
    name: str = dataclasses.field(metadata={"static": True})
    sha256: str = dataclasses.field(metadata={"static": True})


def checksum(weights: Weights) -> str:
    """The SHA-256 of the weights in float32, in the order of their names."""
    digest = hashlib.sha256()
    for leaf in jax.tree.leaves(weights):
        digest.update(np.ascontiguousarray(leaf, np.float32).data)
    return digest.hexdigest()


def load_network(
    folder: str | os.PathLike[str] | None = None, *, name: str = DEFAULT_NETWORK
) -> Network:
    """Reads DINOv2's weights from a folder, or else from the hub's cache or the hub itself."""
    path = _from_hub(name) if folder is None else Path(folder)
    path = path / _FILE if path.is_dir() else path
    try:
        weights = _stacked(load_file(path))
    except (OSError, SafetensorError, KeyError, TypeError) as error:
        raise JhoughError(f"{path} does not hold the weights of DINOv2: {error!r}") from error
    name = name if folder is None else path.resolve().parent.name
    return Network(weights=jax.device_put(weights), name=name, sha256=checksum(weights))


def _from_hub(name: str) -> Path:
    if isinstance(cached := huggingface_hub.try_to_load_from_cache(name, _FILE), str):
        return Path(cached)
    if not huggingface_hub.constants.HF_HUB_OFFLINE:
        print(f"jhough: downloading {name} from the Hugging Face hub, once", file=sys.stderr)
    try:
        return Path(huggingface_hub.hf_hub_download(name, _FILE))
    except Exception as error:  # the hub's client passes on those of its HTTP library too
        raise NetworkUnavailableError(
            f"cannot download {name} ({type(error).__name__}); give a folder with its {_FILE} as "
            "weights= (--weights)"
        ) from error


def _stacked(arrays: dict[str, np.ndarray]) -> Weights:
    """A checkpoint's arrays in float32, with those of its blocks stacked."""
    arrays = {name: array.astype(np.float32, copy=False) for name, array in arrays.items()}
    if missing := {"embeddings.cls_token", f"{_BLOCK}0.mlp.fc1.weight"} - set(arrays):
        raise KeyError(missing.pop())
    first = f"{_BLOCK}0."
    names = [name.removeprefix(first) for name in arrays if name.startswith(first)]
    depth = sum(name.startswith(_BLOCK) for name in arrays) // len(names)
    blocks = {n: np.stack([arrays.pop(f"{_BLOCK}{k}.{n}") for k in range(depth)]) for n in names}
    return arrays | {"blocks": blocks}
