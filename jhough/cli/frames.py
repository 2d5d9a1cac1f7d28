"""The images of a batch: listed from the arguments, and decoded ahead of the search."""

import contextlib
import itertools
import warnings
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from jhough.cli.messages import print_message
from jhough.io.datasets import LABEL_SUFFIXES, list_labels, to_dataset
from jhough.io.files import list_files, warn_about_files
from jhough.io.images import list_images
from jhough.io.tiff import count_pages, is_z_stack
from jhough.io.video import VIDEO_SUFFIXES, Video, is_video, read_ahead, read_frame
from jhough.records import Dataset, Frame, JhoughError, JhoughWarning

# Images of cameras, microscopes and scanners that the reader does not take.
_UNSUPPORTED_SUFFIXES = (
    ".arw .avif .cr2 .cr3 .czi .dcm .dng .exr .fits .heic .heif .jp2 .lif .nd2 .nef .svs .tga"
)


class InputImages:
    """The images that `match` or `detect` searches. An unusable one gets a line of error.

    Attributes:
        sources: the images and videos, in order.
        coco: the last COCO label file, whose numbers COCO results take.
        errors: the lines of error so far.
    """

    def __init__(self, args: Namespace) -> None:
        self._args = args
        self.sources: list[Frame | Video] = []
        self.coco: Dataset | None = None
        self.errors: set[str] = set()
        self._failed_videos: set[str] = set()
        if args.images and not any(map(_is_label_file, args.inputs)):
            raise JhoughError(
                "--images says where the images of a label file lie, but none is given"
            )
        args.read.update(args.inputs)
        for argument in args.inputs:
            with self._reporting():
                for frame in self._list_frames(argument):
                    args.read.add(frame.path)
                    with self._reporting():
                        self.sources += self._opened(frame)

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
                self._report(str(decoded))
            elif decoded[0].path not in self._failed_videos:
                yield decoded

    def report_failure(self, frame: Frame, error: JhoughError) -> None:
        """Reports an image that failed. The rest of a video would fail alike, so it ends."""
        if frame.time is not None:
            self._failed_videos.add(frame.path)
        self._report(f"{frame}: {error}" + "; the rest is passed over" * (frame.time is not None))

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

    def _report(self, message: str) -> None:
        if message not in self.errors:  # each page of a stack may have the same fault
            print_message(f"error: {message}")
        self.errors.add(message)

    @contextlib.contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except JhoughError as error:
            self._report(str(error))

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
        if listing.entries[0].id is not None:  # only the numbers are wanted, so any size will do
            self.coco = to_dataset(listing, 1 if listing.has_points else None, "ignore")
        return [entry.frame for entry in listing.entries]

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
