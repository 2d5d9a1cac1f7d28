"""`tune_model`: descends further from a model's settings, on any labelled images."""

import dataclasses
import warnings
from typing import Any

import numpy as np
import optax

from jhough import isk
from jhough.detector import judging
from jhough.detector.categories import learn_category
from jhough.detector.corpus import Corpus, Target, gather
from jhough.detector.encoder import Encoder
from jhough.detector.fitting import Learning, free_settings
from jhough.detector.model import Category, Model, Recipe
from jhough.detector.shapes import size_range
from jhough.detector.survey import Survey, choose_labels, survey_images
from jhough.records import Dataset, JhoughError, JhoughWarning
from jhough.runtime.options import whole

# More than `train` takes, since the start may be far off.
STEPS = 12
# A model is judged as it is if it has not seen this share of the objects.
_ENOUGH_UNSEEN = 0.25


def tune_model(
    model: Model,
    data: Dataset,
    *,
    label: str | None = None,
    optimiser: optax.GradientTransformation | None = None,
    steps: int = STEPS,
    seed: int = 0,
    progress: bool = True,
) -> Model:
    """Descends from a model's settings, and trains its classes again on these images.

    The codebooks and the windows stay. A class is replaced only if its AP on held-out images is
    at least as high as before.
    """
    present = choose_labels(data, label)
    if model.recipe.method != "isk":
        raise JhoughError(f"the baseline {model.recipe.method} has no settings that can be learned")
    if not (names := [name for name in present if name in model.labels]):
        raise JhoughError(
            f"the model knows {', '.join(model.labels)}, but not {', '.join(present)}"
        )
    rng, steps = np.random.default_rng(whole("seed", seed, 0)), whole("steps", steps, 0)
    survey = survey_images(data, names, progress=progress)
    categories = {category.label: category for category in model.categories}
    targets = [
        target for name in names for target in _targets(survey, categories[name], model.encoder)
    ]
    recipe, mirror = model.recipe, model.recipe.mirror is not False
    corpus = gather(survey, model.encoder, targets, mirror=mirror, rng=rng, progress=progress)
    for name in names:
        given = categories[name]
        free = free_settings(given.components[0].settings, bandwidth=True, c=True)
        learning = Learning(free, steps, optimiser or isk.HELD_OUT_OPTIMISER)
        categories[name] = _better(corpus, recipe, given, learning, rng.integers(2**63), progress)
    return dataclasses.replace(model, categories=tuple(categories.values()))


def _better(
    corpus: Corpus, recipe: Recipe, given: Category, learning: Learning, seed: Any, progress: bool
) -> Category:
    """The tuned class or the given one, whichever does better on held-out images."""
    survey, starts = corpus.survey, [component.settings for component in given.components]
    tuned, after = learn_category(corpus, given.label, recipe, starts, learning, seed, progress)
    if not after:
        return given
    unseen = ~np.isin(survey.checksum, given.seen)
    with_objects = survey.image[survey.label == given.label]
    if unseen[with_objects[np.isin(with_objects, list(after))]].mean() >= _ENOUGH_UNSEEN:
        before = judging.find_as_given(corpus, recipe, given, progress=progress)
        before, after = ({i: f[i] for i in f if unseen[i]} for f in (before, after))
    elif np.isin(given.seen, survey.checksum).all():
        # It knows these images by heart, so its settings stand in for it, without each fold.
        same = learning._replace(steps=0)
        before = learn_category(corpus, given.label, recipe, starts, same, seed, progress)[1]
    else:
        message = f"{given.label} is kept as it was: these are only some of its training images"
        warnings.warn(message, JhoughWarning, stacklevel=2)
        return given
    old, new = (judging.judge(corpus, *pair).curve.ap for pair in ((given, before), (tuned, after)))
    return dataclasses.replace(tuned, size=given.size) if new >= old and new > 0 else given


def _targets(survey: Survey, category: Category, encoder: Encoder) -> list[Target]:
    """The windows of a trained class, each with its nearest boxes and scales that reach them."""
    boxes = np.flatnonzero(survey.label == category.label)
    width, height = (survey.box[boxes, 2:] - survey.box[boxes, :2]).T
    aspect = np.array([np.divide(*component.shape.extent) for component in category.components])
    nearest = np.abs(np.log((width / height)[:, None] / aspect)).argmin(axis=1)
    if len(np.unique(nearest)) < len(aspect):
        raise JhoughError(
            f"the data lacks some of the {len(aspect)} shapes of {category.label} that the model "
            "knows, and tuning would lose them; include boxes of each, or train a new model"
        )
    stride, targets = encoder.front_end.stride, []
    for index, component in enumerate(category.components):
        shape, own = component.shape, nearest == index
        levels = [*shape.levels, *shape.level_of(size_range(np.sqrt(width * height)[own]), stride)]
        shape = dataclasses.replace(shape, levels=(int(min(levels)), int(max(levels))))
        targets.append(Target(category.label, shape, boxes[own]))
    return targets
