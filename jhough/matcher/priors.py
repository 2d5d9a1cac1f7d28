"""Fits a template's `AppearancePrior` to the objects and the false hits among some windows."""

import jax
import numpy as np

from jhough.contrast.appearance import AppearancePrior, features
from jhough.matcher.mining import Windows
from jhough.runtime.calibration import logistic_fit

# Beforehand, a standard deviation of the features in any direction is worth a nat or two.
_RIDGE = 0.5
# A direction with less than this share of the variance is not stretched further: it may be noise.
_MIN_VARIANCE = 0.05
# Nor is a feature that varies by less than this, about one level of an 8-bit image.
_MIN_DEVIATION = 0.004

_features = jax.jit(jax.vmap(features))


def fit_prior(mined: list[Windows]) -> AppearancePrior | None:
    """Logistic regression on the features of some images' windows; None without rivals.

    The fit does not see the agreements. They alone part the few windows at hand, which would leave
    it nothing to learn; fitted apart, the two are separate evidence, and their log odds add.
    """
    channels = max(one.picture.shape[1] for one in mined)
    mined = [one for one in mined if one.picture.shape[1] == channels]
    found = np.concatenate(
        [np.asarray(_features(one.window, one.picture, one.log_size))[one.real] for one in mined]
    )
    right = np.concatenate([one.right[:, one.real].any(0) for one in mined])
    if right.all() or not right.any():
        return None
    usual, whiten = found[right].mean(axis=0), _whitening(found)
    line = logistic_fit((found - usual) @ whiten, right, _RIDGE)
    return AppearancePrior(
        usual=usual,
        limits=np.stack([found.min(axis=0), found.max(axis=0)]),
        weights=(whiten @ line[:-1]).astype(np.float32),
        offset=float(line[-1]),
    )


def _whitening(found: np.ndarray) -> np.ndarray:
    """Channels rise and fall together, and hue is in their small differences; this shows it."""
    deviation = np.maximum(found.std(axis=0), _MIN_DEVIATION)
    variances, directions = np.linalg.eigh(np.cov((found / deviation).T))
    return directions / np.sqrt(variances + _MIN_VARIANCE) / deviation[:, None]
