"""Runs the commands. `match` and `detect`, which work in batches, are in `search`."""

from argparse import Namespace

import numpy as np
lazy from matplotlib.figure import Figure

import jhough
from jhough import plot
from jhough.cli.inputs import (
    POSE_OPTIONS,
    given_options,
    open_data,
    open_finder,
    open_model,
    open_template,
)
from jhough.cli.messages import print_message
from jhough.cli.outputs import PICTURE_SUFFIXES, Outputs, is_picture
from jhough.cli.search import detect, match
from jhough.io.files import recording_reads
from jhough.matcher import Template
from jhough.ops import gradient_field
from jhough.records import JhoughError
from jhough.storage import is_saved
lazy from jhough.demo import run as run_demo
lazy from jhough.detector import Model, explain

_TRAINING_OPTIONS = ("seed", "front_end", "weights", "angles", "bandwidth", "c", "steps")
_WINDOW_OPTIONS = ("method", "window", "words", "resolution")


def run(args: Namespace) -> bool:
    """Runs a command, and returns whether any image of its batch failed.

    `args.read` gathers the files that the command reads, for `Outputs` to protect.
    """
    commands = {one.__name__: one for one in (demo, match, train, detect, evaluate, tune, show)}
    with recording_reads() as args.read:
        return bool(commands[args.command](args))


def demo(args: Namespace) -> None:
    """Runs both methods on drawn scenes."""
    outputs = Outputs(args, plot=args.out, figures=["match"])
    run_demo(args.out / "scenes", outputs.save_figure)
    print_message(f"the pictures are in {args.out}, and scenes to try in {args.out / 'scenes'}")


def train(args: Namespace) -> None:
    """Trains a detector and saves it."""
    data = open_data(args, "training")
    outputs = Outputs(args, args.output, plot=args.plot, figures=["vote-tables"])
    settings = given_options(args, *_TRAINING_OPTIONS, *_WINDOW_OPTIONS)
    model = jhough.train(data, labels=args.label, progress=not args.quiet, **settings)
    jhough.save(args.output, model)
    print_message(f"saved a detector of {', '.join(model.labels)} in {args.output}")
    if args.plot:
        outputs.save_figure("vote-tables", plot.vote_tables(model.vote_tables()))


def evaluate(args: Namespace) -> None:
    """Prints the scores of a model or a template."""
    finder, data = open_finder(args.model, args), open_data(args, "scoring")
    outputs = Outputs(args, plot=args.plot, figures=["curves"])
    options = given_options(args, "iou", "distance")
    report = jhough.evaluate(finder, data, labels=args.label, progress=not args.quiet, **options)
    print(report.to_json() if args.json else report)
    if args.plot:
        outputs.save_figure("curves", plot.curves(report))


def tune(args: Namespace) -> None:
    """Tunes a template or a model and saves the result, over its own file if asked to."""
    start, data = _initial_finder(args), open_data(args, "training")
    if start is not None and is_saved(own := args.template or args.model):
        args.read.discard(own)
    figures = ["descent"] * (len(_loss_curves(start)) if start else 1)
    outputs = Outputs(args, args.output, plot=args.plot, figures=figures)
    options = given_options(args, "label", "steps", "seed")
    tuned = jhough.tune(start, data, progress=not args.quiet, **options)
    jhough.save(args.output, tuned)
    print_message(f"saved the tuned {type(tuned).__name__.lower()} in {args.output}")
    if args.plot:
        for name, curves in _loss_curves(tuned).items():
            outputs.save_figure("descent", plot.descent(*curves, title=name))


def show(args: Namespace) -> None:
    """Draws a template, a model's vote tables, or the votes for one detection."""
    if not is_picture(args.output):
        raise JhoughError(f"{args.output} must end in one of {', '.join(PICTURE_SUFFIXES)}")
    args.read.update(filter(None, [args.model, args.image]))
    outputs = Outputs(args, plot=args.output, figures=["shown"])
    if args.image:
        figure = _draw_votes(open_model(args.model, args), args)
    elif isinstance(shown := open_finder(args.model, args), Template):
        figure = _draw_template(shown)
    else:
        figure = plot.vote_tables(shown.vote_tables())
    outputs.save_figure("shown", figure)


def _initial_finder(args: Namespace) -> Model | Template | None:
    if args.template:
        return open_template(args.template, args)
    if options := given_options(args, "crop", *POSE_OPTIONS):
        raise JhoughError(f"--{next(iter(options))} needs --template")
    return open_model(args.model, args) if args.model else None


def _loss_curves(tuned: Model | Template) -> dict[str, tuple[np.ndarray, ...]]:
    if isinstance(tuned, Template):
        return {tuned.label: (tuned.loss_curve, tuned.held_out_curve)}
    return {name: (curve,) for name, curve in tuned.curves().items()}


def _draw_template(template: Template) -> Figure:
    field = np.mean(gradient_field(template.pixels), axis=2)
    return plot.template(template.picture, field=field, mask=template.mask, title=template.label)


def _draw_votes(model: Model, args: Namespace) -> Figure:
    image = jhough.read_image(args.image, channels=args.channels, project=args.project)
    if not len(best := jhough.detect(image, model, top=1)):
        raise JhoughError(f"{args.image} is too small for any of the model's windows")
    return plot.votes(image, best.corners[0], *explain(image, model, best))
