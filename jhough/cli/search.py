"""The commands `match` and `detect`. Each returns whether any image of its batch failed."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import sys
from argparse import Namespace
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

import numpy as np

import jhough
from jhough import plot
from jhough.cli.frames import InputImages
from jhough.cli.inputs import POSE_OPTIONS, given_options, open_model, open_template, weight_files
from jhough.cli.messages import print_message
from jhough.cli.outputs import Outputs, is_picture, results_file
from jhough.io.files import PathLike, recording_reads
from jhough.io.results import CountsWriter, HitsWriter, format_of
from jhough.io.yolo_writer import YoloWriter
from jhough.records import Frame, Hits, JhoughError
from jhough.runtime.options import some_labels
from jhough.runtime.progress import progress_bar

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from jhough.matcher import Template


def match(args: Namespace) -> bool:
    """Finds templates in each image."""
    templates = _templates(args)
    if args.label:
        templates = [dataclasses.replace(template, label=args.label) for template in templates]
    labels = list(dict.fromkeys(template.label for template in templates))
    options = given_options(args, "top", "min_score", "region")
    find = functools.partial(jhough.match, template=templates, **options)
    draw = functools.partial(_draw_match, templates)
    return _search(args, args.template or [], labels, find, draw)


def detect(args: Namespace) -> bool:
    """Runs a model on each image."""
    model = open_model(args.model, args)
    labels = some_labels(args.label, model.labels, f"{args.model} knows")
    options = given_options(args, "top", "min_score", "scales")
    find = functools.partial(jhough.detect, model=model, labels=args.label, **options)
    return _search(args, [args.model, *weight_files(args)], labels, find, plot.hits)


def _templates(args: Namespace) -> list[Template]:
    if args.template:
        return [open_template(path, args) for path in args.template]
    if args.crop:
        raise JhoughError("--crop cuts the picture of --template, not a drawn shape")
    picture = jhough.circle(args.circle) if args.circle else jhough.rectangle(*args.rectangle)
    label = "circle" if args.circle else "rectangle"
    return [jhough.make_template(picture, label=label, **given_options(args, *POSE_OPTIONS))]


def _draw_match(templates: list[Template], image: np.ndarray, found: Hits) -> Figure:
    """The hits, and the score map at the best one's pose: all poses would take far longer."""
    if not len(found):
        return plot.hits(image, found)
    best = next(template for template in templates if template.label == found.label[0])
    best = best.mirror_image() if found.mirrored[0] else best
    angle, scale = float(found.angle[0]), float(found.scale[0])
    posed = dataclasses.replace(best, angles=(angle, angle), scales=(scale, scale))
    return plot.hits(image, found, heat=jhough.score_map(image, posed))


def _search(
    args: Namespace,
    finder_files: Sequence[PathLike],
    labels: Sequence[str],
    find: Callable[[np.ndarray], Hits],
    draw: Callable[[np.ndarray, Hits], Figure],
) -> bool:
    """Writes the hits of each image as they come, and carries on past an image that fails."""
    failures: set[str] = set()

    def fail(message: str) -> None:
        if message not in failures:  # each page of a stack may have the same fault
            print_message(f"error: {message}")
        failures.add(message)

    with recording_reads() as read:
        batch = InputImages(args, fail)
    if not batch.sources:
        return True
    total = sum(1 for _ in batch.expected())
    if args.plot and is_picture(args.plot) and (total > 1 or batch.has_video):
        raise JhoughError(
            f"--plot {args.plot} is one picture, but there are several images: give a folder"
        )
    inputs, figures = [*finder_files, *read, *batch.paths], map(_figure_name, batch.expected())
    hits_file = None if args.format == "yolo" else args.output
    outputs = Outputs(inputs, hits_file, args.counts, plot=args.plot, figures=figures)
    show = not args.quiet and sys.stderr.isatty()  # in a log, bars would garble the errors
    with _writing(args, batch, labels) as write:
        for frame, pixels in progress_bar(batch, "searching", show=show, total=total):
            try:
                write(frame, found := find(pixels))
                if args.plot:
                    outputs.save_figure(_figure_name(frame), draw(pixels, found))
            except JhoughError as error:
                batch.report_failure(frame, error)
    return bool(failures)


def _figure_name(frame: Frame) -> str:
    return Path(frame.path).stem + ("" if frame.index is None else f".{frame.index}") + ".hits"


@contextlib.contextmanager
def _writing(
    args: Namespace, batch: InputImages, labels: Sequence[str]
) -> Iterator[Callable[[Frame, Hits], None]]:
    """Gives the function that writes one image's hits and counts."""
    done: list[Frame] = []
    format = args.format or format_of(args.output)
    writers: list[tuple[HitsWriter | CountsWriter, str | None]] = []
    if format != "yolo":
        hits = HitsWriter(format, labels, data=batch.data, timed=batch.has_video)
        writers += [(hits, args.output)]
    if args.counts:
        writers += [(CountsWriter(labels, timed=batch.has_video), args.counts)]
    with contextlib.ExitStack() as stack:
        if yolo := _yolo_writer(args.output, batch, labels) if format == "yolo" else None:
            stack.callback(yolo.write)  # a batch that is stopped keeps its finished labels
        files = [stack.enter_context(_opened(path, w.start, w.end, done)) for w, path in writers]

        def write(frame: Frame, found: Hits) -> None:
            if yolo:
                yolo.add(frame, found)
            texts = [writer.text(frame, found) for writer, _ in writers]
            for file, text in zip(files, texts, strict=True):
                file.write(text)
                file.flush()
            done[:] = [frame]

        yield write


def _yolo_writer(folder: str, batch: InputImages, labels: Sequence[str]) -> YoloWriter:
    frames = (s if isinstance(s, Frame) else Frame(s.path, 0) for s in batch.sources)
    return YoloWriter(Path(folder), labels, frames)


@contextlib.contextmanager
def _opened(path: str | None, start: str, end: str, done: Collection[Frame]) -> Iterator[TextIO]:
    """A file of results, or else standard output."""
    if path:
        with results_file(path, start, end, done) as file:
            yield file
    else:
        sys.stdout.write(start)
        yield sys.stdout
        sys.stdout.write(end)
