"""`tune_model`: descends further from a model's settings, on any labelled images."""

import dataclasses

import numpy as np
import optax

from jhough import isk
from jhough.detector import judging
from jhough.detector.categories import learn_category
from jhough.detector.corpus import Target, gather
from jhough.detector.fitting import Learning, free_settings
from jhough.detector.model import Category, Model
from jhough.detector.survey import Survey, choose_labels, survey_images
from jhough.records import Dataset, JhoughError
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

    The codebooks and the windows stay. A class is replaced only if its AP on held-out images
    rises. Where the model has seen the images, its own settings, trained again without each fold,
    stand in for it.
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
    targets = [target for name in names for target in _targets(survey, categories[name])]
    recipe, mirror = model.recipe, model.recipe.mirror is not False
    corpus = gather(survey, model.encoder, targets, mirror=mirror, rng=rng, progress=progress)
    seen, unseen = model.seen, ~np.isin(survey.checksum, model.seen)

    for name in names:
        state, given = rng.integers(2**63), categories[name]
        starts = [component.settings for component in given.components]
        free = free_settings(starts[0], bandwidth=True, c=True)
        learning = Learning(free, steps, optimiser or isk.HELD_OUT_OPTIMISER)
        tuned, after = learn_category(corpus, name, recipe, starts, learning, state, progress)
        if not after:
            raise JhoughError(f"there are too few boxes of {name} to hold any out")
        if unseen[survey.image[survey.label == name]].mean() >= _ENOUGH_UNSEEN:
            before = judging.find_as_given(corpus, recipe, given, progress=progress)
            before, after = ({i: f[i] for i in f if unseen[i]} for f in (before, after))
        else:
            same = learning._replace(steps=0)
            before = learn_category(corpus, name, recipe, starts, same, state, progress)[1]
        old = judging.judge(corpus, given, before).curve.ap
        if judging.judge(corpus, tuned, after).curve.ap >= old:
            categories[name], seen = tuned, np.union1d(seen, survey.checksum)
    return dataclasses.replace(model, categories=tuple(categories.values()), seen=seen)


def _targets(survey: Survey, category: Category) -> list[Target]:
    """The windows of a trained class, each with the boxes nearest its aspect ratio."""
    boxes = np.flatnonzero(survey.label == category.label)
    width, height = (survey.box[boxes, 2:] - survey.box[boxes, :2]).T
    own = np.array([np.divide(*component.shape.extent) for component in category.components])
    nearest = np.abs(np.log((width / height)[:, None] / own)).argmin(axis=1)
    if len(np.unique(nearest)) < len(own):
        raise JhoughError(
            f"the data lacks some of the {len(own)} shapes of {category.label} that the model "
            "knows, and tuning would lose them; include boxes of each, or train a new model"
        )
    return [
        Target(category.label, component.shape, boxes[nearest == index])
        for index, component in enumerate(category.components)
    ]
