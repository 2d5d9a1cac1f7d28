"""`tune`, for a template or a model."""

from typing import Any

import optax

from jhough import detector
from jhough.matcher.tuning import tune_template
from jhough.records import Dataset


def tune(
    start: Any,
    data: Dataset,
    *,
    label: str | None = None,
    optimiser: optax.GradientTransformation | None = None,
    steps: int | None = None,
    seed: int = 0,
    progress: bool = True,
) -> Any:
    """Learns the settings of a template or a model from labelled images, by gradient descent.

    Some of the images are held out, and the result is never measurably worse on them than `start`.

    Args:
        start: a template, a model, or None for a template made from the mean of the boxes.
        data: from `read_dataset` or `make_dataset`.
        label: the class to tune for, where the data has several. A model tunes all by default.
        optimiser: any optax optimiser. Each method has its own default.
        steps: how many it takes.
        seed: chooses the held-out images.
        progress: shows bars on standard error.

    Returns:
        A new template or model, with its probabilities, threshold and loss curve.
    """
    job: Any = detector.tune_model if isinstance(start, detector.Model) else tune_template
    length = {} if steps is None else {"steps": steps}
    return job(
        start, data, label=label, optimiser=optimiser, seed=seed, progress=progress, **length
    )
