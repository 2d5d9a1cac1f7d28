"""The images of a batch: listed from the arguments, and decoded ahead of the search."""

import collections
import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import numpy as np

from jhough.io import read_dataset, read_image
from jhough.io.datasets import LABEL_SUFFIXES
from jhough.io.images import count_pages, list_images
from jhough.records import Dataset, JhoughError


@dataclasses.dataclass(frozen=True)
class Frame:
    """One image to search. `name` is its path as given, with ``[page]`` in a TIFF stack."""

    name: str
    read: Callable[[], np.ndarray]


def list_frames(
    arguments: Sequence[str], fail: Callable[[str], None]
) -> tuple[list[Frame], Dataset | None]:
    """The images that files, folders and label files name, and the last label file's data set."""
    paths: list[str] = []
    data = None
    for argument in arguments:
        if Path(argument).is_dir():
            found = [str(Path(argument, path.name)) for path in list_images(Path(argument))]
            if not found:
                fail(f"the folder {argument} holds no images")
            paths += found
        elif Path(argument).suffix.lower() in LABEL_SUFFIXES:
            try:
                data = read_dataset(argument)
                paths += [example.name for example in data]
            except JhoughError as error:
                fail(str(error))
        else:
            paths.append(argument)
    return [frame for path in paths for frame in _pages(path, fail)], data


def decode_ahead(frames: Iterable[Frame]) -> Iterator[tuple[Frame, Future[np.ndarray]]]:
    """Yields each frame with its pixels to come, while a thread decodes the next one."""
    with ThreadPoolExecutor(1) as pool:
        waiting: collections.deque[tuple[Frame, Future[np.ndarray]]] = collections.deque()
        for frame in frames:
            waiting.append((frame, pool.submit(frame.read)))
            if len(waiting) > 1:
                yield waiting.popleft()
        yield from waiting


def _pages(path: str, fail: Callable[[str], None]) -> list[Frame]:
    try:
        pages = count_pages(path)
    except JhoughError as error:
        fail(str(error))
        return []
    read = functools.partial(read_image, path)
    if pages == 1:
        return [Frame(path, read)]
    return [Frame(f"{path}[{page}]", functools.partial(read, page=page)) for page in range(pages)]
