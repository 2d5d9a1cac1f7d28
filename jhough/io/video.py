"""Video files, as iterables of frames that a thread decodes ahead of their use."""

import contextlib
import itertools
import os
import warnings
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from jhough.io.files import PathLike, reading
from jhough.io.headers import read_header
from jhough.io.images import Channels, Projection, choose_channels, read_image
from jhough.records import Frame, JhoughError, JhoughWarning

VIDEO_SUFFIXES = frozenset(
    ".3gp .avi .flv .m2ts .m4v .mkv .mov .mp4 .mpeg .mpg .mts .ogv .webm .wmv".split()  # noqa: SIM905
)
# Some containers only estimate their length, so a video is cut off only if it lacks more than this.
_MAX_MISSING_FRACTION = 0.1
# Four days at 30 frames a second. A stream without a length states nonsense.
_MAX_STATED_FRAMES = 10**7


class Video(Iterable[np.ndarray]):
    """The frames of a video file, from `read_video`. Each loop over it decodes the file anew.

    Attributes:
        path: the file.
        fps: the frames in a second, as the file states it.
        stated_frames: the number of frames that the file states, which may be an estimate or 0.
        times: the time in seconds of each frame that has been decoded so far.
    """

    def __init__(self, path: PathLike, channels: Channels = None) -> None:
        self.path, self._channels = os.fspath(path), channels
        self.times: list[float] = []
        with _opened(path) as capture:
            self.fps = float(capture.get(cv2.CAP_PROP_FPS))
            stated = capture.get(cv2.CAP_PROP_FRAME_COUNT)
        self.stated_frames = int(stated) if 0 < stated < _MAX_STATED_FRAMES else 0

    def __iter__(self) -> Iterator[np.ndarray]:
        return read_ahead(self._pixels(capture) for capture in self._grab_frames())

    def __repr__(self) -> str:
        return f"Video({self.path!r}, {self.stated_frames} frames at {self.fps:g} a second)"

    def with_frames[Item](self, results: Iterable[Item]) -> Iterator[tuple[Frame, Item]]:
        """Pairs what was computed from each frame, in order, with that frame's index and time."""
        for index, result in enumerate(results):
            yield Frame(self.path, index, self.times[index]), result

    def read(self, index: int) -> np.ndarray:
        """One frame. Decodes those before it, since seeking is inexact in many codecs."""
        with contextlib.closing(self._grab_frames()) as frames:
            for capture in itertools.islice(frames, index, None):
                return self._pixels(capture)
        raise JhoughError(f"{self.path} has no frame {index}: it holds {len(self.times)}")

    def _pixels(self, capture: Any) -> np.ndarray:
        decoded, stored = capture.retrieve()
        if not decoded:
            raise JhoughError(f"{self.path} has a damaged frame")
        pixels = cv2.cvtColor(stored, cv2.COLOR_BGR2RGB)
        return np.ascontiguousarray(choose_channels(pixels, self._channels, self.path))

    def _grab_frames(self) -> Generator[Any]:
        """Yields the decoder at each frame, and notes the frame's time."""
        count = 0
        with _opened(self.path) as capture:
            while capture.grab():
                if count == len(self.times):
                    self.times.append(self._time(capture.get(cv2.CAP_PROP_POS_MSEC) / 1000))
                count += 1
                yield capture
        self._check_complete(count)

    def _time(self, stamp: float) -> float:
        """A frame's own time stamp; without one, a frame's length after the last."""
        if self.times and stamp <= self.times[-1] and self.fps > 0:
            stamp = self.times[-1] + 1 / self.fps
        return round(stamp, 6)

    def _check_complete(self, count: int) -> None:
        # Under a varying frame rate, the last frame's time says more than the count.
        reached = max(count, round(self.times[-1] * self.fps) + 1) if count else 0
        ending = f"ends after {count} of the {self.stated_frames} frames that it states"
        if not count or reached < (1 - _MAX_MISSING_FRACTION) * self.stated_frames:
            raise JhoughError(f"{self.path} is cut off or damaged: it {ending}")
        if reached < self.stated_frames - 1:
            warnings.warn(f"{self.path} {ending}", JhoughWarning, stacklevel=2)


def read_video(path: PathLike, *, channels: Channels = None) -> Video:
    """Opens a video as an iterable of upright RGB frames, for `match_each` and `detect_each`.

    The next frame is decoded while the last is searched. `channels` chooses among red, green and
    blue, counting from 0. A file that is cut off raises its error after the frames that it has.
    """
    return Video(path, channels)


def is_video(path: PathLike) -> bool:
    """Whether a file has a video's suffix, or is a moving GIF."""
    if (suffix := Path(path).suffix.lower()) == ".gif":
        return bool((header := read_header(path)) and header.animated)
    return suffix in VIDEO_SUFFIXES


def read_frame(frame: Frame, channels: Channels = None, project: Projection = None) -> np.ndarray:
    """The pixels of an image, of a page of a stack, or of one frame of a video."""
    if frame.index is not None and is_video(frame.path):
        return Video(frame.path, channels).read(frame.index)
    return read_image(frame.path, page=frame.index, channels=channels, project=project)


def read_ahead[Item](items: Iterator[Item]) -> Iterator[Item]:
    """Yields the items, none of which is None, while a thread makes the next one."""
    with ThreadPoolExecutor(1) as pool:
        pending = pool.submit(next, items, None)
        while (item := pending.result()) is not None:
            pending = pool.submit(next, items, None)
            yield item


@contextlib.contextmanager
def _opened(path: PathLike) -> Iterator[Any]:
    name = str(Path(path).absolute())  # FFmpeg would take "a:b.mp4" for a protocol
    if name.encode(errors="replace").decode() != name:  # OpenCV would crash
        raise JhoughError(f"{path} cannot be opened as a video: give it a path that is valid UTF-8")
    with reading(path):
        capture = cv2.VideoCapture(name, cv2.CAP_FFMPEG)
    try:
        if not capture.isOpened():
            raise JhoughError(f"{path} is cut off, damaged, or not a video that OpenCV can decode")
        capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)
        yield capture
    finally:
        capture.release()
