"""The commands and their options."""

import argparse
import math
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn
lazy from importlib.metadata import version


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message} (see {self.prog} --help)\n")


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        print("jhough", version("jhough"))
        parser.exit()


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    """The options, and in `command` the name of the command."""
    parser = _Parser(prog="jhough", description="Finds objects in images by voting.")
    parser.add_argument("--version", action=_Version, nargs=0, help="print the version and exit")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, add_options, summary in (
        ("demo", _demo, "draw scenes, run both methods on them and write pictures"),
        ("match", _match, "find a picture or a shape in images"),
        ("train", _train, "train a detector on labelled images"),
        ("detect", _detect, "run a trained detector on images"),
        ("evaluate", _evaluate, "score a model or a template on labelled images"),
        ("tune", _tune, "learn the settings of a template or a model from labelled images"),
        ("show", _show, "draw a model's vote tables, or a template"),
    ):
        add_options(commands.add_parser(name, help=summary, description=summary.capitalize() + "."))
    args = parser.parse_args(argv)
    if getattr(args, "format", None) == "yolo" and not args.output:
        commands.choices[args.command].error("--format yolo needs -o FOLDER for its label files")
    return args


def _demo(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--out", type=Path, default=Path("jhough-demo"), metavar="DIR", help="default: %(default)s")


def _match(parser: argparse.ArgumentParser) -> None:
    _search_options(parser)
    group = parser.add_argument_group("template").add_mutually_exclusive_group(required=True)
    add = group.add_argument
    add(
        "--template",
        action="append",
        metavar="FILE",
        help="a picture or a saved template; repeatable",
    )
    add("--circle", type=_positive, metavar="R", help="a disc of this radius")
    add("--rectangle", type=_numbers(2), metavar="WxH", help="a rectangle of this size")
    _template_options(parser)
    add = parser.add_argument
    add("--region", type=_numbers(4), metavar="X0,Y0,X1,Y1", help="search only this box")
    add("--label", metavar="NAME", help="the name that hits carry; default: the file's")


def _detect(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="a file from `jhough train`")
    _search_options(parser)
    add("--label", action="append", metavar="NAME", help="find only this class; repeatable")
    add("--scales", **_RANGE, help="sizes to search, relative to the typical training box")
    _weights_option(parser)


def _train(parser: argparse.ArgumentParser) -> None:
    _data_options(parser, split="trainval or train")
    add = parser.add_argument
    add("-o", "--output", required=True, metavar="MODEL", help="the file to write")
    add("--label", action="append", metavar="NAME", help="train only this class; repeatable")
    add("--seed", type=_integer(0), default=0, metavar="N", help="default: %(default)s")
    add("--angles", **_RANGE, help="degrees by which the objects may be rotated, counter-clockwise")
    add("--plot", type=Path, metavar="DIR", help="draw the vote tables")
    _weights_option(parser)
    group = parser.add_argument_group("the paper's settings, by default chosen from the data")
    add = group.add_argument
    add(
        "--front-end",
        choices=("auto", "dense", "dinov2", "sift"),
        help="the features: dense (hand-made, no download), dinov2 (a pretrained network) or sift "
        "(at keypoints); default: auto",
    )
    add("--method", choices=("isk", "ism", "m2ht"), help="the kernel, or one of its baselines")
    add("--window", choices=("gaussian", "epanechnikov", "uniform"), help="the voting window")
    add("--words", type=_integer(1), metavar="N", help="the size of the codebook")
    add("--resolution", type=_integer(1), metavar="PX", help="the size of an object in the model")
    add("--bandwidth", type=_positive, metavar="B", help="the window's width")
    add("-c", "--c", type=_positive, metavar="C", help="the SVM's penalty")
    add("--steps", type=_integer(0), metavar="N", help="steps of learning the settings; 0 for none")


def _evaluate(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="a model, a saved template or a picture")
    _data_options(parser, split="test or val")
    add("--label", action="append", metavar="NAME", help="score only this class; repeatable")
    add("--iou", type=_positive, default=0.5, help="the minimum overlap; default: %(default)s")
    add("--distance", type=_numbers(1, 2), metavar="R|XxY", help="match centres this close instead")
    add("--json", action="store_true", help="print JSON, not a table")
    add("--plot", type=Path, metavar="DIR", help="draw the curves")
    _weights_option(parser)


def _tune(parser: argparse.ArgumentParser) -> None:
    _data_options(parser, split="trainval or train")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--template", metavar="FILE", help="a picture or a saved template; default: the mean box")
    add("--model", metavar="FILE", help="a file from `jhough train`")
    _template_options(parser)
    add = parser.add_argument
    add("-o", "--output", required=True, metavar="FILE", help="the file to write")
    add("--label", metavar="NAME", help="the class to tune for")
    add("--steps", type=_integer(1), metavar="N", help="steps of gradient descent")
    add("--seed", type=_integer(0), default=0, metavar="N", help="default: %(default)s")
    add("--plot", type=Path, metavar="DIR", help="draw the loss at each step")
    _weights_option(parser)


def _show(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="a model, a saved template or a picture")
    add("-o", "--output", type=Path, required=True, metavar="PICTURE", help="a .png, .pdf or .svg")
    add("--image", metavar="IMAGE", help="draw the votes for the model's best hit in this image")
    _weights_option(parser)
    _pixel_options(parser)


def _search_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("inputs", nargs="+", metavar="IMAGE", help="images, videos, folders, or a label file")
    _batch_options(parser)
    add("--top", type=_integer(1), metavar="N", help="the N best hits, whatever their score")
    add("--min-score", type=_number, metavar="S", help="replaces the default threshold")
    formats = ("jsonl", "csv", "coco", "yolo")
    add("--format", choices=formats, help="default: jsonl, or as FILE's suffix")
    add("-o", "--output", metavar="FILE", help="in place of standard output; a folder for yolo")
    add("--counts", metavar="FILE", help="write CSV of image, label and count, zeros included")
    add("--plot", type=Path, metavar="DIR", help="draw the hits on each image")


def _batch_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--images", metavar="DIR", help="the folder of a label file's images, if it is elsewhere")
    add("-q", "--quiet", action="store_true", help="no progress bars")
    _pixel_options(parser)


def _pixel_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--channels", type=_indices, metavar="C[,C...]", help="use only these, counting from 0")
    add("--project", choices=("max", "mean"), help="make one image of each z-stack")


def _template_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--crop", type=_numbers(4), metavar="X0,Y0,X1,Y1", help="use this box of the picture")
    add("--angles", **_RANGE, help="degrees to search, counter-clockwise")
    add("--scales", **_RANGE, help="sizes to search, relative to the template")
    add(
        "--polarity", choices=("same", "either"), help="either: also find it with reversed contrast"
    )
    add("--tilt", type=_number, metavar="DEGREES", help="also search views at up to this slant")
    add("--mirror", action="store_true", default=None, help="also find the mirror image")


def _weights_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--weights", metavar="DIR", help="a folder with the pretrained network's model.safetensors"
    )


def _data_options(parser: argparse.ArgumentParser, *, split: str) -> None:
    add = parser.add_argument
    add("data", metavar="DATA", help="COCO, Pascal VOC, YOLO or CSV labels, or a folder of crops")
    _batch_options(parser)
    add(
        "--stated-size",
        choices=("check", "fit", "ignore"),
        default="check",
        help="if labels state a wrong image size: stop, fit the boxes to the image, or leave them",
    )
    add("--size", type=_numbers(1, 2), metavar="S|WxH", help="the objects' size, for points")
    add("--split", metavar="NAME", help=f"a VOC image set or YOLO split, or all; default: {split}")


def _number(text: str) -> float:
    try:
        if not math.isnan(value := float(text)):
            return value
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a number")


def _positive(text: str) -> float:
    if not 0 < (value := _number(text)) < math.inf:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive number")
    return value


def _integer(minimum: int) -> Callable[[str], int]:
    def convert(text: str) -> int:
        if not text.isdecimal() or int(text) < minimum:
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of {minimum} or more")
        return int(text)

    return convert


def _indices(text: str) -> list[int]:
    return [_integer(0)(part.strip()) for part in text.split(",")]


def _numbers(*counts: int) -> Callable[[str], Any]:
    def convert(text: str) -> Any:
        values = tuple(map(_number, re.split("[,xX×]", text)))
        if len(values) not in counts or not all(map(math.isfinite, values)):
            raise argparse.ArgumentTypeError(
                f"{text!r} is not {' or '.join(map(str, counts))} numbers"
            )
        return values if len(values) > 1 else values[0]

    return convert


_RANGE: dict[str, Any] = {"type": _number, "nargs": 2, "metavar": ("LO", "HI")}
