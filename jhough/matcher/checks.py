"""Checks what a user hands to a search, and says what is wrong with it."""

import math
from typing import Any

import jax
import numpy as np

from jhough.matcher.template import Template, analysed, make_template
from jhough.records import JhoughError
from jhough.runtime.images import check_image


def as_templates(given: Any, image: Any = None) -> list[Template]:
    """A list of analysed templates. A bare picture or path is made into one, with the defaults."""
    if isinstance(image, Template):
        raise JhoughError(
            f"the image and the template are swapped: the first argument is a template "
            f"({_size(image.picture)}) and the second is not ({_size(given)})"
        )
    several = given if isinstance(given, list | tuple) else [given]
    if not several:
        raise JhoughError("the list of templates is empty")
    if any(type(one).__name__ == "Model" for one in several):
        raise JhoughError("this takes a template; find a model's objects with jhough.detect")
    templates = [
        analysed(one) if isinstance(one, Template) else make_template(one) for one in several
    ]
    if len({one.score for one in templates}) > 1:
        raise JhoughError("templates that compete must have the same score=; search them apart")
    return templates


def on_host(templates: list[Template]) -> list[Template]:
    """The templates with NumPy leaves, for a job whose results are NumPy arrays."""
    leaves = jax.tree.leaves(templates)
    if any(isinstance(leaf, jax.core.Tracer) for leaf in leaves):
        raise JhoughError("the template is traced; under jit, vmap or grad, use jhough.locate")
    return jax.device_get(templates) if any(isinstance(a, jax.Array) for a in leaves) else templates


def fitting(templates: list[Template], image: Any, *, all_must_fit: bool = False) -> list[int]:
    """Which of the templates can fit in an image, or the reason for none."""
    fit = [k for k, one in enumerate(templates) if _fits(one, image.shape[1::-1])]
    if not fit or (all_must_fit and len(fit) < len(templates)):
        large = next(one for k, one in enumerate(templates) if k not in fit)
        raise JhoughError(
            f"the template ({_size(large.picture)}) is larger than the image "
            f"({_size(image)}); are the two swapped?"
        )
    return fit


def _size(picture: Any) -> str:
    return "x".join(map(str, getattr(picture, "shape", ())[1::-1])) or type(picture).__name__


def _fits(template: Template, size: tuple[int, ...]) -> bool:
    """Whether the template's shape, at its least scale, is no larger than the image."""
    if max(template.picture.shape[:2]) * template.scales[0] <= min(size):
        return True
    traced = isinstance(template.outline, jax.core.Tracer)
    needed = (template.size if traced else np.ptp(template.outline, axis=0)) * template.scales[0]
    if any(template.angles):
        return bool(needed.min() <= min(size) and needed.max() <= math.hypot(*size))
    return bool(np.all(needed <= size))


def check_region(region: Any, size: tuple[int, ...]) -> tuple[float, ...]:
    """The part of a box that lies in an image of this width and height."""
    if region is None:
        return (0, 0, *size)
    try:
        box = np.asarray(region, float).reshape(2, 2).clip(0, size).ravel()
    except TypeError, ValueError:
        box = np.zeros(4)
    if not np.all(box[:2] < box[2:]):
        raise JhoughError(
            f"region must be a box (x0, y0, x1, y1) that overlaps the {size[0]}x{size[1]} image, "
            f"not {region!r}"
        )
    return tuple(box.tolist())


def check_map(values: Any, name: str, size: tuple[int, ...]) -> np.ndarray:
    """An array with one value for each pixel of an image of this width and height."""
    array = check_image(values, f"{name} map")
    check_shape(array.shape[:2] if array.shape[2] == 1 else array.shape, name, size)
    return array[..., 0]


def check_shape(shape: tuple[int, ...], name: str, size: tuple[int, ...]) -> None:
    """Refuses a map that does not have the shape of an image of this width and height."""
    if shape != (size[1], size[0]):
        raise JhoughError(
            f"{name} must have one value for each pixel of the image, shape "
            f"({size[1]}, {size[0]}), not {shape}"
        )


def likeliest(prior: np.ndarray) -> Any:
    """The greatest value of a log prior, or 0 if it rules out every place."""
    top = prior.max()
    if prior.dtype == bool or np.isnan(top) or top == np.inf:
        raise JhoughError(
            "prior must hold log probabilities, without NaN or +inf; -inf rules a place out"
        )
    return top if top > -np.inf else 0
