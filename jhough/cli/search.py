"""The commands `match` and `detect`. Each returns whether any image of its batch failed."""

import contextlib
import dataclasses
import functools
import sys
from argparse import Namespace
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
lazy from matplotlib.figure import Figure

import jhough
from jhough import plot
from jhough.cli.frames import InputImages
from jhough.cli.inputs import POSE_OPTIONS, given_options, open_model, open_template
from jhough.cli.outputs import Outputs, is_picture, results_file
from jhough.io.results import Write, counts_format, format_of, hits_format, writing
from jhough.io.yolo_writer import YoloWriter
from jhough.matcher import Template
from jhough.records import Frame, Hits, JhoughError
from jhough.runtime.options import some_labels
from jhough.runtime.progress import progress_bar


def match(args: Namespace) -> bool:
    """Finds templates in each image."""
    templates = _templates(args)
    if args.label:
        templates = [dataclasses.replace(template, label=args.label) for template in templates]
    labels = list(dict.fromkeys(template.label for template in templates))
    options = given_options(args, "top", "min_score", "region")
    find = functools.partial(jhough.match, template=templates, **options)
    return _search(args, labels, find, functools.partial(_draw_match, templates))


def detect(args: Namespace) -> bool:
    """Runs a model on each image."""
    model = open_model(args.model, args)
    labels = some_labels(args.label, model.labels, f"{args.model} knows")
    options = given_options(args, "top", "min_score", "scales")
    find = functools.partial(jhough.detect, model=model, labels=args.label, **options)
    return _search(args, labels, find, plot.hits)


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
    labels: Sequence[str],
    find: Callable[[np.ndarray], Hits],
    draw: Callable[[np.ndarray, Hits], Figure],
) -> bool:
    """Writes the hits of each image as they come, and carries on past an image that fails."""
    batch = InputImages(args)
    if not batch.sources:
        return True
    total = sum(1 for _ in batch.expected())
    if args.plot and is_picture(args.plot) and (total > 1 or batch.has_video):
        raise JhoughError(
            f"--plot {args.plot} is one picture, but there are several images: give a folder"
        )
    figures = map(_figure_name, batch.expected())
    hits_file = None if args.format == "yolo" else args.output
    outputs = Outputs(args, hits_file, args.counts, plot=args.plot, figures=figures)
    show = not args.quiet and sys.stderr.isatty()  # in a log, bars would garble the errors
    with contextlib.ExitStack() as stack:
        writers = _open_writers(stack, args, batch, labels)
        for frame, pixels in progress_bar(batch, "searching", show=show, total=total):
            try:
                found = find(pixels)
                for write in writers:
                    write(frame, found)
                if args.plot:
                    outputs.save_figure(_figure_name(frame), draw(pixels, found))
            except JhoughError as error:
                batch.report_failure(frame, error)
    return bool(batch.errors)


def _figure_name(frame: Frame) -> str:
    return Path(frame.path).stem + ("" if frame.index is None else f".{frame.index}") + ".hits"


def _open_writers(
    stack: contextlib.ExitStack, args: Namespace, batch: InputImages, labels: Sequence[str]
) -> list[Write]:
    """The functions that write one image's hits and its counts. Closing `stack` ends the files."""
    format = args.format or format_of(args.output)
    if format == "yolo":
        frames = (s if isinstance(s, Frame) else Frame(s.path, 0) for s in batch.sources)
        yolo = YoloWriter(Path(args.output), labels, frames)
        stack.callback(yolo.write)  # a batch that is stopped keeps its finished labels
        writers: list[Write] = [yolo.add]
    else:
        text = hits_format(format, labels, batch.coco, batch.has_video)
        opened = results_file(args.output, text) if args.output else writing(sys.stdout, text)
        writers = [stack.enter_context(opened)]
    if args.counts:
        text = counts_format(labels, batch.has_video)
        writers.append(stack.enter_context(results_file(args.counts, text)))
    return writers
