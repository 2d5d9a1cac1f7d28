"""Writes hits as YOLO labels, to be corrected in a labelling tool. Never replaces a file."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from jhough.io import yolo
from jhough.io.files import check_writable, make_folder, replacing, warn_about_files
from jhough.io.geometry import MIRRORED_ORDER, is_upright
from jhough.io.parsing import class_name
from jhough.io.sizes import image_size
from jhough.records import Frame, Hits, JhoughError

_CLASS_LIST = "classes.txt"
_KEPT = "label files that exist already, and are kept as they are"


class YoloWriter:
    """Collects hits with `add`, then `write`s one text file for each image.

    Making it checks the folder, the labels and the images' names, so call it before the search.

    Args:
        folder: where the files go. It is made if it is missing.
        labels: all the labels that are searched for.
        frames: all the images that will be added.
    """

    def __init__(self, folder: Path, labels: Sequence[str], frames: Iterable[Frame]) -> None:
        if folder.suffix.lower() in (".txt", ".csv", ".json", ".jsonl") and not folder.is_dir():
            raise JhoughError(f"YOLO labels are one file for each image: {folder} must be a folder")
        if (expected := yolo.label_folder(folder)) != folder:
            raise JhoughError(f"the labels of the images in {folder} belong in {expected}")
        self._folder, self._paths = folder, _label_paths(folder, frames)
        self._numbers, self._class_list = _number_classes(folder, labels)
        if self._paths and all(map(os.path.lexists, self._paths.values())):
            raise JhoughError(
                f"every image has a label file in {folder} already, and none is overwritten: "
                "give another folder"
            )
        make_folder(folder)
        for path in [p for p in self._paths.values() if not os.path.lexists(p)][:1]:
            check_writable(path)
        self._found: dict[Path, tuple[Hits, tuple[int, int]]] = {}

    def add(self, frame: Frame, hits: Hits) -> None:
        """Keeps the hits of one image, and reads its size."""
        if unknown := sorted(set(map(str, hits.label)) - set(self._numbers)):
            raise JhoughError(f"{frame} has a hit of {unknown[0]!r}, which is not in labels=")
        self._found[self._paths[frame]] = hits, image_size(frame)[0]

    def write(self) -> None:
        """Writes the files. If any hit is rotated all rows are oriented, as tools need one form."""
        oriented = not all(is_upright(hits.corners).all() for hits, _ in self._found.values())
        texts = {path: self._rows(*found, oriented) for path, found in self._found.items()}
        if texts and self._class_list:
            texts = {self._folder / _CLASS_LIST: "\n".join(self._class_list) + "\n"} | texts
        kept = []
        for path, text in texts.items():
            if os.path.lexists(path):
                kept.append(path)
            else:
                with replacing(path) as file:
                    file.write(text.encode("utf-8", "surrogateescape"))
        warn_about_files(_KEPT, kept)

    def _rows(self, hits: Hits, size: tuple[int, int], oriented: bool) -> str:
        if oriented:
            points = np.array(hits.corners, float)
            points[hits.mirrored] = points[hits.mirrored][:, MIRRORED_ORDER]
        else:
            low, high = np.hsplit(np.asarray(hits.box, float), 2)
            points = np.stack([(low + high) / 2, high - low], axis=1)
        return "".join(
            " ".join([self._numbers[label], *(f"{value:.8f}" for value in row.flat)]) + "\n"
            for label, row in zip(hits.label, points / size, strict=True)
        )


def _label_paths(folder: Path, frames: Iterable[Frame]) -> dict[Frame, Path]:
    """The label file of each image. Refuses images that would share one."""
    paths, owners = {}, {_CLASS_LIST: "the list of classes"}
    for frame in frames:
        if frame.index is not None:
            raise JhoughError(
                f"YOLO labels cannot name a page or a video's frame, such as {frame}: write CSV"
            )
        path = paths[frame] = folder / f"{Path(frame.path).stem}.txt"
        image = os.path.realpath(frame.path)
        if (owner := owners.setdefault(path.name.casefold(), image)) != image:
            raise JhoughError(f"{frame} and {owner} would both be written to {path}")
    return paths


def _number_classes(folder: Path, labels: Sequence[str]) -> tuple[Mapping[str, str], list[str]]:
    """The number of each label, and the lines of a class list if the folder needs one.

    A data set's own numbers are kept, so that the files which it has keep their meaning.
    """
    names = {label: class_name(label, folder) for label in labels}
    listed = yolo.class_list(folder)
    known = yolo.configured_names(folder) or listed
    if not known and (others := yolo.label_files(folder)):
        if not all(name.isdecimal() for name in names.values()):
            raise JhoughError(
                f"{folder} holds label files such as {others[0].name}, but no {_CLASS_LIST} that "
                "says what their numbers mean: add one, or give another folder"
            )
        return names, []
    known = known or {str(n): name for n, name in enumerate(sorted(set(names.values())))}
    numbers = {name: number for number, name in known.items()}
    if missing := [name for name in names.values() if name not in numbers]:
        raise JhoughError(
            f"{missing[0]!r} is not among the classes of {folder} ({', '.join(numbers)}): "
            "add it to the end of their list, or give another folder"
        )
    needed = not listed and list(known) == list(map(str, range(len(known))))
    return {label: numbers[name] for label, name in names.items()}, list(known.values()) * needed
