"""Fits a template's `Looks` to the objects and the false hits in some lessons."""

import jax
import numpy as np

from jhough.contrast.looks import Looks, traits
from jhough.matcher.mining import Lesson
from jhough.runtime.calibration import logistic_fit

# Beforehand, a standard deviation of the traits in any direction is worth a nat or two.
_RIDGE = 0.5
# A direction with less than this share of the variance is not stretched further: it may be noise.
_LEAST_VARIANCE = 0.05
# Nor is a trait that varies by less than this, about one level of an 8-bit image.
_LEAST_DEVIATION = 0.004

_traits = jax.jit(jax.vmap(traits, (0, None, 0)))


def fit_looks(lessons: list[tuple[Lesson, np.ndarray]]) -> Looks | None:
    """Logistic regression on the traits, given each lesson with its picture; None without rivals.

    The fit does not see the agreements. They alone part the few windows at hand, which would leave
    it nothing to learn; fitted apart, the two are separate evidence, and their log odds add.
    """
    channels = max(len(picture) for _, picture in lessons)
    lessons = [(lesson, picture) for lesson, picture in lessons if len(picture) == channels]
    found = np.concatenate([_traits(one.windows, pic, one.log_size) for one, pic in lessons])
    real = np.concatenate([~np.isnan(one.windows).all(axis=(1, 2, 3)) for one, _ in lessons])
    found, right = found[real], np.concatenate([one.right.any(0) for one, _ in lessons])[real]
    if right.all() or not right.any():
        return None
    usual, whiten = found[right].mean(axis=0), _whitening(found)
    line = logistic_fit((found - usual) @ whiten, right, _RIDGE)
    return Looks(
        usual=usual,
        limits=np.stack([found.min(axis=0), found.max(axis=0)]),
        weights=(whiten @ line[:-1]).astype(np.float32),
        offset=float(line[-1]),
    )


def _whitening(found: np.ndarray) -> np.ndarray:
    """Channels rise and fall together, and hue is in their small differences; this shows it."""
    deviation = np.maximum(found.std(axis=0), _LEAST_DEVIATION)
    variances, directions = np.linalg.eigh(np.cov((found / deviation).T))
    return directions / np.sqrt(variances + _LEAST_VARIANCE) / deviation[:, None]
