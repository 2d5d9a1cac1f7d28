"""The commands `match` and `detect`. Each returns whether any image of its batch failed."""

from __future__ import annotations

import dataclasses
import functools
import sys
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

import jhough
from jhough import plot
from jhough.cli.frames import decode_ahead, list_frames
from jhough.cli.inputs import POSE_OPTIONS, given, open_model, open_template
from jhough.cli.messages import say
from jhough.cli.outputs import Pictures, check_output
from jhough.io import write_hits
from jhough.records import Hits, JhoughError
from jhough.runtime.options import some_labels
from jhough.runtime.programs import keeping_programs
from jhough.runtime.progress import progress_bar

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from jhough.matcher import Template


@keeping_programs()
def match(args: Namespace) -> bool:
    """Finds templates in each image."""
    templates = _templates(args)
    if args.label:
        templates = [dataclasses.replace(template, label=args.label) for template in templates]
    options = given(args, "top", "min_score", "region")
    find = functools.partial(jhough.match, template=templates, **options)
    return _search(args, args.template or [], find, functools.partial(_draw_match, templates))


@keeping_programs()
def detect(args: Namespace) -> bool:
    """Runs a model on each image."""
    model = open_model(args.model)
    some_labels(args.label, model.labels, f"{args.model} knows")
    options = given(args, "top", "min_score", "scales")
    find = functools.partial(jhough.detect, model=model, labels=args.label, **options)
    return _search(args, [args.model], find, plot.hits)


def _templates(args: Namespace) -> list[Template]:
    if args.template:
        return [open_template(path, args) for path in args.template]
    if args.crop:
        raise JhoughError("--crop cuts the picture of --template, not a drawn shape")
    picture = jhough.circle(args.circle) if args.circle else jhough.rectangle(*args.rectangle)
    label = "circle" if args.circle else "rectangle"
    return [jhough.make_template(picture, label=label, **given(args, *POSE_OPTIONS))]


def _draw_match(templates: list[Template], image: np.ndarray, found: Hits) -> Figure:
    """The hits, and the accumulator at the best one's pose: all poses would take far longer."""
    if not len(found):
        return plot.hits(image, found)
    best = next(template for template in templates if template.label == found.label[0])
    angle, scale = float(found.angle[0]), float(found.scale[0])
    posed = dataclasses.replace(best, angles=(angle, angle), scales=(scale, scale))
    return plot.hits(image, found, heat=jhough.score_map(image, posed))


def _search(
    args: Namespace,
    sources: Sequence[str],
    find: Callable[[np.ndarray], Hits],
    draw: Callable[[np.ndarray, Hits], Figure],
) -> bool:
    """Writes the hits of each image as they come, and carries on past an image that fails."""
    failures = []

    def fail(message: str) -> None:
        failures.append(message)
        say(f"error: {message}")

    frames, data = list_frames(args.images, fail)
    if not frames:
        return True  # and leaves an earlier output file as it is
    inputs = [*sources, *args.images, *(frame.name for frame in frames)]
    if args.output:
        check_output(args.output, inputs)
    pictures = Pictures(args.plot, inputs) if args.plot else None

    def results() -> Iterator[tuple[str, Hits]]:
        batch = decode_ahead(frames)
        show = not args.quiet and sys.stderr.isatty()  # in a log, bars would garble the errors
        for frame, pixels in progress_bar(batch, "searching", show=show, total=len(frames)):
            try:
                found = find(pixels.result())
                yield frame.name, found
                if pictures:
                    pictures.save(f"{Path(frame.name).stem}.hits", draw(pixels.result(), found))
            except JhoughError as error:
                fail(str(error) if pixels.exception() else f"{frame.name}: {error}")

    write_hits(args.output or sys.stdout, results(), format=args.format, data=data)
    return bool(failures)
