"""Turns the arguments of commands into templates, models and data sets."""

import dataclasses
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

import jhough
from jhough.cli.messages import print_message
from jhough.io.datasets import list_labels, to_dataset
from jhough.io.images import choose_channels, read_picture
from jhough.io.splits import Purpose, default_split
from jhough.matcher import Template
from jhough.records import Dataset, JhoughError
from jhough.storage import is_saved, load
lazy from jhough.detector import Model

POSE_OPTIONS = ("angles", "scales", "polarity", "tilt", "mirror")


def given_options(args: Namespace, *names: str) -> dict[str, Any]:
    """The named options that the user set, so that the library's defaults apply to the rest."""
    return {name: value for name in names if (value := getattr(args, name)) is not None}


def open_finder(path: str, args: Namespace) -> Model | Template:
    """A saved model or template, or the template that a picture makes."""
    if is_saved(path):
        return load(path, **given_options(args, "weights"))
    return _picture_template(path, args)


def open_model(path: str, args: Namespace) -> Model:
    """A saved model."""
    if not isinstance(model := load(path, **given_options(args, "weights")), Model):
        raise JhoughError(f"{path} holds a template, not a model: give it as --template")
    return model


def open_template(path: str, args: Namespace) -> Template:
    """A picture or a saved template, under --crop and the options of pose."""
    poses = given_options(args, *POSE_OPTIONS)
    if not is_saved(path):
        return _picture_template(path, args, args.crop, **poses)
    if not isinstance(template := load(path), Template):
        raise JhoughError(f"{path} holds a model, not a template: run it with `jhough detect`")
    if args.crop:
        raise JhoughError(f"--crop cuts a picture, but {path} is a saved template")
    return _with_poses(template, poses) if poses else template


def open_data(args: Namespace, purpose: Purpose) -> Dataset:
    """The labelled images: the split that was asked for, or the purpose's own."""
    if args.split is None and Path(args.data).exists():
        listing, chosen = default_split(args.data, args.images, purpose)
        if chosen:
            print_message(f"using {chosen} of {args.data}; --split chooses another, or all")
    else:
        listing = list_labels(args.data, args.images, None if args.split == "all" else args.split)
    args.read.update(entry.path for entry in listing.entries)
    return to_dataset(listing, args.size, args.stated_size, args.channels, args.project)


def _picture_template(
    path: str, args: Namespace, crop: Sequence[float] | None = None, **poses: Any
) -> Template:
    """The template of a picture or a box in it. --channels applies if it has more than those."""
    picture, alpha = read_picture(path, project=args.project)
    if args.channels and np.atleast_3d(picture).shape[2] > len(args.channels):
        picture = choose_channels(picture, args.channels, path)
    height, width = picture.shape[:2]
    x0, y0, x1, y1 = map(round, crop or (0, 0, width, height))
    if not (0 <= x0 < x1 <= width and 0 <= y0 < y1 <= height):
        raise JhoughError(
            f"--crop {x0},{y0},{x1},{y1} is not a box X0,Y0,X1,Y1 inside {path} ({width}x{height})"
        )
    mask = None if alpha is None else alpha[y0:y1, x0:x1]
    return jhough.make_template(picture[y0:y1, x0:x1], mask=mask, label=Path(path).stem, **poses)


def _with_poses(template: Template, poses: dict[str, Any]) -> Template:
    """A saved template with other poses. An untuned threshold of the default score follows them."""
    kept = {name: getattr(template, name) for name in (*POSE_OPTIONS, "score")}
    fresh = jhough.make_template(template.picture, mask=template.mask, **(kept | poses))
    follows = template.score == "default" and np.isnan(template.calibration.slope)
    changed = [*poses, "min_score"] if follows else poses
    return dataclasses.replace(template, **{name: getattr(fresh, name) for name in changed})
