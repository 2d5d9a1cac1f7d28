"""`tune_model`: descends further from a model's settings, on any labelled images."""

import dataclasses
import functools
import warnings
from collections.abc import Callable

import numpy as np
import optax

from jhough import isk
from jhough.detector import validation
from jhough.detector.boxes.encoder import MapEncoder
from jhough.detector.boxes.training import Training
from jhough.detector.detection import detect
from jhough.detector.inventory import Inventory, choose_labels, take_inventory
from jhough.detector.model import Category, Learning, Model, free_settings
from jhough.detector.validation import LOOSE, Found, hits_to_mark, mark_held_out
from jhough.detector.windows.corpus import gather
from jhough.detector.windows.training import known_targets, learn_categories
from jhough.records import Dataset, JhoughError, JhoughWarning
from jhough.runtime.options import check_integer

# More than `train` takes, since the start may be far off.
STEPS = 12
# A model is judged as it is if it has not seen this share of the objects.
_ENOUGH_UNSEEN = 0.25

# Trains the classes again, and gives each with its held-out hits.
Retrain = Callable[[Learning], list[tuple[Category, dict[int, Found]]]]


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

    The encoder and any windows stay. A class is replaced only if its AP on held-out images is at
    least as high as before.
    """
    present = choose_labels(data, label)
    if model.recipe.method != "isk":
        raise JhoughError(f"the baseline {model.recipe.method} has no settings that can be learned")
    if not (given := [category for category in model.categories if category.label in present]):
        raise JhoughError(
            f"the model knows {', '.join(model.labels)}, but not {', '.join(present)}"
        )
    free = free_settings(given[0].components[0].settings, bandwidth=True, c=True)
    learning = Learning(free, check_integer("steps", steps, 0), optimiser or isk.HELD_OUT_OPTIMISER)
    inventory = take_inventory(data, [category.label for category in given], progress=progress)
    retrain = _retraining(model, given, inventory, check_integer("seed", seed, 0), progress)
    untuned = functools.cache(lambda: retrain(learning._replace(steps=0)))
    categories = {category.label: category for category in model.categories}
    for k, (old, (new, after)) in enumerate(zip(given, retrain(learning), strict=True)):
        unseen = ~np.isin(inventory.checksum, old.seen)
        with_objects = inventory.image[inventory.label == old.label]
        if not after:
            continue
        if unseen[with_objects[np.isin(with_objects, list(after))]].mean() >= _ENOUGH_UNSEEN:
            after = {index: own for index, own in after.items() if unseen[index]}
            before = {index: _found(model, old.label, inventory, index) for index in after}
        elif np.isin(old.seen, inventory.checksum).all():
            # It knows these images by heart, so its settings stand in for it, without each fold.
            before = untuned()[k][1]
        else:
            message = f"{old.label} is kept as it was: these are only some of its training images"
            warnings.warn(message, JhoughWarning, stacklevel=2)
            continue
        if (
            0
            < mark_held_out(inventory, new, after).curve.ap
            >= mark_held_out(inventory, old, before).curve.ap
        ):
            categories[old.label] = dataclasses.replace(new, size=old.size)
            validation.report([new], show=progress)
    return dataclasses.replace(model, categories=tuple(categories.values()))


def _retraining(
    model: Model, given: list[Category], inventory: Inventory, seed: int, progress: bool
) -> Retrain:
    """Each call draws the same folds, so that their results can be compared."""
    encoder, recipe = model.encoder, model.recipe
    starts = {one.label: [part.settings for part in one.components] for one in given}
    if isinstance(encoder, MapEncoder):

        def retrain(learning: Learning) -> list[tuple[Category, dict[int, Found]]]:
            first = {label: own[0] for label, own in starts.items()}
            rng = np.random.default_rng(seed)
            training = Training(
                inventory, encoder, first, mirror=recipe.mirror, rng=rng, progress=progress
            )
            training.run(learning)
            return training.categories()

        return retrain
    targets = [t for one in given for t in known_targets(inventory, one, encoder.front_end.stride)]
    rng, mirror = np.random.default_rng(seed), recipe.mirror is not False
    corpus = gather(inventory, encoder, targets, mirror=mirror, rng=rng, progress=progress)
    return lambda learning: learn_categories(
        corpus, recipe, starts, learning, rng=np.random.default_rng(seed), progress=progress
    )


def _found(model: Model, label: str, inventory: Inventory, index: int) -> Found:
    """What a class finds in an image as it is."""
    example = inventory.data[index]
    top = hits_to_mark(example, label)
    hits = detect(example.image, model, top=top, labels=label, suppression="iou", overlap=LOOSE)
    return Found(hits.corners if hits.angle.any() else hits.box, hits.score)
