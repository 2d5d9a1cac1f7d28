"""Saves and loads templates and models: NumPy's .npz with a JSON header, and no pickle."""

import dataclasses
import hashlib
import importlib
import io
import json
import math
import zipfile
from collections.abc import Mapping
from typing import Any, BinaryIO

import jax
import numpy as np

from jhough.io.files import PathLike, reading, replacing
from jhough.matcher import Template, schema
from jhough.records import JhoughError
from jhough.runtime.forks import check_not_forked
lazy from jhough.detector.windows.describing import signature
lazy from jhough.features.pretrained import DEFAULT_NETWORK, Network, checksum, load_network

VERSION = 2
# Unpacked. Each aspect ratio of each class takes about 3 MiB.
MAX_BYTES = 2**31
# The only classes that a model's file can name. The names are part of the format.
_CLASSES = {
    "calibration": "jhough.runtime.calibration.Calibration",
    "model": "jhough.detector.Model",
    "recipe": "jhough.detector.model.TrainingConfig",
    "category": "jhough.detector.model.Category",
    "component": "jhough.detector.model.Component",
    "component_settings": "jhough.detector.model.KernelSettings",
    "shape": "jhough.detector.windows.shapes.Shape",
    "encoder": "jhough.detector.windows.encoder.Encoder",
    "codebook": "jhough.isk.Codebook",
    "dense_sift": "jhough.detector.DenseSift",
    "validation": "jhough.detector.model.Validation",
    "box_component": "jhough.detector.model.BoxComponent",
    "box_votes": "jhough.isk.BoxVotes",
    "box_sizes": "jhough.detector.boxes.layout.Sizes",
    "zoom": "jhough.detector.boxes.layout.Zoom",
    "map_encoder": "jhough.detector.boxes.encoder.MapEncoder",
    "projection": "jhough.detector.boxes.encoder.Projection",
    "network": "jhough.features.Network",
    "keypoint_sift": "jhough.detector.KeypointSift",
}
# The relative tolerance on the signature of a front end, since devices round differently.
_RTOL = 2e-3
_HEADER = "header.npy"
_ZIP_SIGNATURE = b"PK\x03\x04"


def save(path: PathLike, saved: Any) -> None:
    """Writes a template or a model to exactly this path, which changes only once all is written.

    Of a front end that you wrote, only the name is kept: give the front end to `load` again. Of
    a pretrained network, only the name and a checksum are kept, unless you changed its weights.
    """
    members: dict[str, bytes] = {}
    if isinstance(saved, Template):
        content = {"template": _encode_record(schema.as_record(saved), "template", members)}
    elif _short_name(saved) == "model":
        content = _encode(saved, "", members)
        if not isinstance(front_end := saved.encoder.front_end, str) and not _short_name(front_end):
            content["front_end_signature"] = signature(front_end, saved.encoder.channels)
    else:
        raise JhoughError(f"save takes a path and a template or model, not {type(saved).__name__}")
    header = {"format": "jhough", "version": VERSION, "sha256": _digest(content, members)}
    members[_HEADER] = _pack(json.dumps(header | {"content": content}))
    _check_size(path, sum(map(len, members.values())))
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, data in members.items():
            # ZipInfo's date is fixed, so that equal models give equal files.
            archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)


def load(path: PathLike, *, front_end: Any = None, weights: PathLike | None = None) -> Any:
    """Reads a template or a model. Runs no code from the file.

    `front_end` is for a model that was trained with a front end of your own. `weights` is a
    folder with the pretrained network's model.safetensors, in place of the Hugging Face hub.
    """
    check_not_forked()
    try:
        with reading(path, limit=MAX_BYTES) as file:
            members = _unzip(path, file)
        content = _verified(path, members)
        if "template" in content:
            return schema.from_record(_decode_record(content["template"], members))
        if content["class"] == "template":  # as version 1 holds one
            return schema.from_record(schema.from_version_1(_decode_record(content, members)))
        return _decode(content, members, path, front_end, weights)
    except JhoughError:
        raise
    except Exception as error:  # zipfile, zlib, NumPy and json each have errors of their own
        raise JhoughError(f"{path} has been altered or damaged: {error}") from error


def is_saved(path: PathLike) -> bool:
    """Whether a file begins as those of `save` do, and so is not a picture."""
    with reading(path) as file:
        return file.read(len(_ZIP_SIGNATURE)) == _ZIP_SIGNATURE


def _encode_record(value: Any, place: str, members: dict[str, bytes]) -> Any:
    """A plain record as JSON. Its arrays go into `members`, named after their place."""
    if isinstance(value, dict):
        return {key: _encode_record(item, f"{place}.{key}", members) for key, item in value.items()}
    if isinstance(value, np.ndarray | jax.Array):
        members[name := f"{place}.npy"] = _pack(value)
        return {"array": name}
    return value if isinstance(value, list) else _encode(value, place, members)


def _decode_record(form: Any, members: dict[str, bytes]) -> Any:
    """A plain record, from JSON that `_encode_record` or `_encode` wrote."""
    match form:
        case {"array": name}:
            return _unpack(members[name])
        case {"float": text}:
            return float(text)
        case {"tuple": items}:
            return [_decode_record(item, members) for item in items]
        case {"class": _, "fields": fields} | (dict() as fields):
            return {key: _decode_record(item, members) for key, item in fields.items()}
    return form


def _encode(value: Any, place: str, members: dict[str, bytes]) -> Any:
    """A model or a part of one as JSON, with its classes. Its arrays go into `members`."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    if value is None or isinstance(value, int | float | str):
        return value
    if isinstance(value, np.ndarray | jax.Array):
        members[name := f"{place}.npy"] = _pack(value)
        return {"array": name, "on_device": isinstance(value, jax.Array)}
    if isinstance(value, Network) and checksum(value.weights) == value.sha256:
        return {"pretrained": value.name, "sha256": value.sha256}
    if isinstance(value, tuple) and not _short_name(value):
        return {"tuple": [_encode(v, f"{place}.{i}", members) for i, v in enumerate(value)]}
    if isinstance(value, Mapping):  # keys are users' text, so places are numbered
        items = _encode(tuple(value.values()), place, members)["tuple"]
        return {"dict": dict(zip(value, items, strict=True))}
    if kind := _short_name(value):
        names = getattr(value, "_fields", None) or [f.name for f in dataclasses.fields(value)]
        fields = {name: getattr(value, name) for name in names}
        encoded = {k: _encode(v, f"{place or kind}.{k}", members) for k, v in fields.items()}
        return {"class": kind, "fields": encoded}
    if place.endswith(".front_end"):
        return {"own": _own_name(value)}
    raise JhoughError(f"cannot save {place}, which is a {type(value).__name__}")


def _decode(
    form: Any, members: dict[str, bytes], path: PathLike, front_end: Any, weights: Any
) -> Any:
    def decode(form: Any) -> Any:
        match form:
            case {"float": text}:
                return float(text)
            case {"array": name, "on_device": on_device}:
                array = _unpack(members[name])
                return jax.device_put(array) if on_device else array
            case {"tuple": items}:
                return tuple(map(decode, items))
            case {"dict": items}:
                return {key: decode(item) for key, item in items.items()}
            case {"class": "category", "fields": {"seen": {"array": name}} as fields}:
                seen = {"tuple": _unpack(members[name]).tolist()}  # as version 1 holds them
                return decode(form | {"fields": fields | {"seen": seen}})
            case {"pretrained": name, "sha256": sha256}:
                return _pretrained(path, name, sha256, weights)
            case {"class": name, "fields": fields} if name in _CLASSES:
                return _class(name)(**decode({"dict": fields}))
            case {"own": name}:
                return _own_front_end(path, name, front_end)
            case dict() | list():
                raise ValueError(f"it holds an unknown entry, {str(form)[:40]}")
        return form

    if form["class"] != "model":
        raise ValueError("it holds neither a template nor a model")
    model, saved = decode(form), form.get("front_end_signature")
    if saved and not np.allclose(signature(front_end, model.encoder.channels), saved, rtol=_RTOL):
        raise JhoughError(
            f"{path} was trained with a {_own_name(front_end)} that gave other descriptors than "
            "this one: give it the weights and the settings that it had in training"
        )
    return model


def _own_front_end(path: PathLike, name: str, front_end: Any) -> Any:
    if front_end is None or _own_name(front_end) != name:
        raise JhoughError(
            f"{path} was trained with your own front end, {name}, which a file cannot hold: "
            f"open it from Python with load(path, front_end=your {name})"
        )
    return front_end


def _pretrained(path: PathLike, name: str, sha256: str, folder: PathLike | None) -> Network:
    network = load_network(folder, name=name if "/" in name else DEFAULT_NETWORK)
    if network.sha256 != sha256:
        raise JhoughError(
            f"{path} was trained with other weights than those of {network.name}: give the folder "
            f"of {name} as weights= (--weights)"
        )
    return network


def _own_name(front_end: Any) -> str:
    return getattr(front_end, "__name__", type(front_end).__name__)


def _class(name: str) -> type:
    module, _, attribute = _CLASSES[name].rpartition(".")
    return getattr(importlib.import_module(module), attribute)


def _short_name(value: Any) -> str | None:
    alike = (name for name, home in _CLASSES.items() if home.endswith(f".{type(value).__name__}"))
    return next((name for name in alike if _class(name) is type(value)), None)


def _unzip(path: PathLike, file: BinaryIO) -> dict[str, bytes]:
    if not _ZIP_SIGNATURE.startswith(file.read(len(_ZIP_SIGNATURE))):
        raise JhoughError(f"{path} is not a jhough model or template")
    if not zipfile.is_zipfile(file):  # a zip's index is its last part
        raise JhoughError(f"{path} is cut off: copy or save it again")
    with zipfile.ZipFile(file) as archive:
        if _HEADER not in archive.namelist():
            raise JhoughError(f"{path} is not a jhough model or template, or has been altered")
        entries = archive.infolist()
        _check_size(path, sum(entry.file_size for entry in entries))
        if any(e.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for e in entries):
            raise ValueError("it is packed by another method")  # whose output has no bound
        return {entry.filename: archive.open(entry).read(entry.file_size) for entry in entries}


def _verified(path: PathLike, members: dict[str, bytes]) -> Any:
    """Takes the header out of the members, checks it, and returns its content."""
    header = json.loads(_unpack(members.pop(_HEADER)).item())
    if header["version"] > VERSION:
        raise JhoughError(
            f"{path} is in a newer format, version {header['version']}, and this jhough reads up "
            f"to version {VERSION}: upgrade jhough"
        )
    if header["sha256"] != _digest(header["content"], members):
        raise ValueError("its checksum does not match")
    return header["content"]


def _check_size(path: PathLike, size: int) -> None:
    if size > MAX_BYTES:
        raise JhoughError(
            f"{path} unpacks to {size >> 20:,} MiB; the limit is {MAX_BYTES >> 20:,} MiB"
        )


def _digest(content: Any, members: Mapping[str, bytes]) -> str:
    digest = hashlib.sha256(json.dumps(content).encode())
    for name in sorted(members):
        digest.update(members[name])
    return digest.hexdigest()


def _pack(array: Any) -> bytes:
    np.save(buffer := io.BytesIO(), array, allow_pickle=False)
    return buffer.getvalue()


def _unpack(data: bytes) -> np.ndarray:
    return np.lib.format.read_array(io.BytesIO(data), allow_pickle=False)
