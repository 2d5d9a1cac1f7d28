"""Converts labels to their image's pixels, and compares its stated size with the real one."""

import dataclasses
from typing import Literal

import numpy as np

from jhough.io.geometry import MIRRORED_ORDER
from jhough.io.headers import read_header
from jhough.io.listing import Annotation, ImageEntry
from jhough.io.video import read_frame
from jhough.records import Frame, JhoughError

StatedSize = Literal["check", "fit", "ignore"]


def in_pixels(entry: ImageEntry, stated_size: StatedSize) -> list[Annotation]:
    """An entry's objects in the frame of its upright image."""
    stated = None if stated_size == "ignore" else entry.stated_size
    if not entry.objects or not (entry.relative or stated):
        return entry.objects
    real, orientation = image_size(entry.frame)
    if entry.relative or stated is None:
        return _rescale(entry.objects, (1, 1), real)
    if stated == real:
        return entry.objects
    if stated_size == "check":
        turned = " once its EXIF rotation is applied" if orientation > 4 else ""
        raise JhoughError(
            f"{entry.frame} is {real[0]}x{real[1]}{turned}, but its labels state "
            f"{stated[0]:g}x{stated[1]:g}: give stated_size= (--stated-size) as fit if they were "
            "drawn at that size, or as ignore if only the stated size is wrong"
        )
    drawn_as_stored = orientation > 4 and (stated[0] > stated[1]) != (real[0] > real[1])
    return _rescale(entry.objects, stated, real, orientation if drawn_as_stored else 1)


def image_size(frame: Frame) -> tuple[tuple[int, int], int]:
    """The upright width and height, from the header where there is one, and the orientation."""
    if header := read_header(frame.path):
        width, height, orientation, _ = header
        return ((height, width) if orientation > 4 else (width, height)), orientation
    height, width = read_frame(Frame(frame.path, frame.index or 0)).shape[:2]
    return (width, height), 1


def _rescale(
    objects: list[Annotation], old: tuple[float, float], new: tuple[int, int], orientation: int = 1
) -> list[Annotation]:
    """The annotations on an image of another size, turned upright from an orientation of 5 to 8."""

    def rescale(annotation: Annotation) -> Annotation:
        normalised = np.reshape(annotation.coordinates, (-1, 2)) / old
        if orientation > 4:
            flipped = (orientation in (6, 7), orientation in (7, 8))
            normalised = np.where(flipped, 1 - normalised[:, ::-1], normalised[:, ::-1])
        if orientation in (5, 7) and len(normalised) == 4:  # these two orientations mirror
            normalised = normalised[MIRRORED_ORDER]
        return dataclasses.replace(annotation, coordinates=list((normalised * new).ravel()))

    return list(map(rescale, objects))
