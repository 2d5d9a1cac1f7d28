"""Checks what a user hands to a search, and says what is wrong with it."""

from typing import Any

import numpy as np

from jhough.matcher.template import Template, make_template
from jhough.records import JhoughError
from jhough.runtime.images import check_image


def checked_pair(
    image: Any, template: Any, *, all_must_fit: bool = False
) -> tuple[np.ndarray, list[Template]]:
    """The image as ``[h, w, c]``, and the templates that can fit in it, or the reason for none."""
    if isinstance(image, Template):
        raise JhoughError(
            f"the image and the template are swapped: the first argument is a template "
            f"({_size(image.picture)}) and the second is not ({_size(template)})"
        )
    image, templates = check_image(image), as_templates(template)
    fitting = [one for one in templates if _fits(one, image)]
    if not fitting or (all_must_fit and len(fitting) < len(templates)):
        large = next(one for one in templates if one not in fitting)
        raise JhoughError(
            f"the template ({_size(large.picture)}) is larger than the image "
            f"({_size(image)}); are the two swapped?"
        )
    return image, fitting


def _size(picture: Any) -> str:
    return "x".join(map(str, getattr(picture, "shape", ())[1::-1])) or type(picture).__name__


def as_templates(given: Any) -> list[Template]:
    """A list of templates. A bare picture or path is made into one, with the defaults."""
    several = given if isinstance(given, list | tuple) else [given]
    if not several:
        raise JhoughError("the list of templates is empty")
    return [one if isinstance(one, Template) else make_template(one) for one in several]


def _fits(template: Template, image: np.ndarray) -> bool:
    """Whether the template's shape, at its least scale, is no larger than the image."""
    needed, room = np.ptp(template.outline, axis=0) * template.scales[0], image.shape[1::-1]
    if any(template.angles):
        return bool(needed.min() <= min(room) and needed.max() <= np.hypot(*room))
    return bool(np.all(needed <= room))
