"""The images of a batch: listed from the arguments, and decoded ahead of the search."""

import dataclasses
import itertools
import warnings
from argparse import Namespace
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from jhough.io.datasets import LABEL_SUFFIXES, list_labels, make_examples
from jhough.io.files import list_files, warn_about_files
from jhough.io.images import count_pages, is_z_stack, list_images
from jhough.io.video import VIDEO_SUFFIXES, Video, is_video, read_ahead, read_frame
from jhough.records import Dataset, Frame, JhoughError, JhoughWarning

# Images of cameras, microscopes and scanners that the reader does not take.
_UNSUPPORTED_SUFFIXES = (
    ".arw .avif .cr2 .cr3 .czi .dcm .dng .exr .fits .heic .heif .jp2 .lif .nd2 .nef .svs .tga"
)


class InputImages:
    """The images that `match` or `detect` searches. `fail` is called for each unusable input.

    Attributes:
        sources: the images and videos, in order.
        paths: all their files, even those that cannot be read.
        data: the images and categories of the last label file.
    """

    def __init__(self, args: Namespace, fail: Callable[[str], None]) -> None:
        self._args, self._fail = args, fail
        self.sources: list[Frame | Video] = []
        self.paths: set[str] = set(args.inputs)
        self.data: Dataset | None = None
        self._failed_videos: set[str] = set()
        if args.images and not any(map(_is_label_file, args.inputs)):
            raise JhoughError(
                "--images says where the images of a label file lie, but none is given"
            )
        for argument in args.inputs:
            for frame in self._or_report(self._list_frames, argument):
                self.paths.add(frame.path)
                self.sources += self._or_report(self._opened, frame)

    @property
    def has_video(self) -> bool:
        """Whether any results will have a frame and a time."""
        return any(isinstance(source, Video) for source in self.sources)

    def expected(self) -> Iterator[Frame]:
        """The images to come, as far as the videos state their length."""
        for source in self.sources:
            if isinstance(source, Frame):
                yield source
            else:
                yield from (Frame(source.path, index) for index in range(source.stated_frames))

    def __iter__(self) -> Iterator[tuple[Frame, np.ndarray]]:
        """Yields each image with its pixels, while a thread decodes the next one."""
        for decoded in read_ahead(self._decoded()):
            if isinstance(decoded, JhoughError):
                self._fail(str(decoded))
            elif decoded[0].path not in self._failed_videos:
                yield decoded

    def report_failure(self, frame: Frame, error: JhoughError) -> None:
        """Reports an image that failed. The rest of a video would fail alike, so it ends."""
        if frame.time is not None:
            self._failed_videos.add(frame.path)
        self._fail(f"{frame}: {error}" + "; the rest is passed over" * (frame.time is not None))

    def _decoded(self) -> Iterator[tuple[Frame, np.ndarray] | JhoughError]:
        for source in self.sources:
            try:
                if isinstance(source, Video):
                    frames = source.with_frames(source)
                    yield from itertools.takewhile(
                        lambda f: f[0].path not in self._failed_videos, frames
                    )
                else:
                    yield source, read_frame(source, self._args.channels, self._args.project)
            except JhoughError as error:
                yield error

    def _or_report(self, function: Callable[..., list], argument: object) -> list:
        try:
            return function(argument)
        except JhoughError as error:
            self._fail(str(error))
            return []

    def _list_frames(self, argument: str) -> list[Frame]:
        """The files that a folder or a label file names, or else the file itself."""
        if (path := Path(argument)).is_dir():
            warn_about_files(
                "images left out, since their format is not read",
                list_files(path, _UNSUPPORTED_SUFFIXES.split()),
            )
            if not (found := sorted(list_images(path) + list_files(path, VIDEO_SUFFIXES))):
                raise JhoughError(f"the folder {argument} holds no images or videos")
            return [Frame(str(file)) for file in found]
        if not _is_label_file(argument):
            return [Frame(argument)]
        listing = list_labels(path, self._args.images)
        # Only names and numbers are wanted, so no place needs a size.
        entries = [dataclasses.replace(entry, relative=False) for entry in listing.entries]
        self.data = make_examples(
            dataclasses.replace(listing, entries=entries), size=1, stated_size="ignore"
        )
        return [entry.frame for entry in entries]

    def _opened(self, frame: Frame) -> list[Frame | Video]:
        """A video, the pages of a stack, or else the image itself."""
        if frame.index is not None:
            return [frame]
        if is_video(frame.path):
            return [Video(frame.path, self._args.channels)]
        if (pages := count_pages(frame.path, self._args.project)) == 1:
            return [frame]
        if not self._args.project and is_z_stack(frame.path):
            message = "z-stacks are searched plane by plane; --project max finds each object once"
            warnings.warn(message, JhoughWarning, stacklevel=2)
        return [Frame(frame.path, page) for page in range(pages)]


def _is_label_file(argument: str) -> bool:
    return Path(argument).suffix.lower() in LABEL_SUFFIXES and not Path(argument).is_dir()
