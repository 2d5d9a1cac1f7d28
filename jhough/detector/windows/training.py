"""Trains the window detector, or trains its classes again from their settings."""

import dataclasses
import functools
from collections.abc import Mapping

import numpy as np
from jax.sharding import Mesh

from jhough.detector.folds import Folds
from jhough.detector.front_ends import FrontEnd
from jhough.detector.inventory import Inventory
from jhough.detector.model import Category, KernelSettings, Learning, TrainingConfig
from jhough.detector.validation import Found, calibrated, uncalibrated
from jhough.detector.windows.corpus import Corpus, WindowSpec, codebook_samples, gather
from jhough.detector.windows.encoder import learn_encoder
from jhough.detector.windows.mining import Miner
from jhough.detector.windows.rounds import train_component
from jhough.detector.windows.shapes import choose_shape, group_by_aspect, size_range
from jhough.detector.windows.validation import find_held_out
from jhough.records import JhoughError
from jhough.runtime.progress import progress_bar


def prepare(
    inventory: Inventory,
    labels: list[str],
    front_end: FrontEnd,
    *,
    words: int,
    resolution: int | None = None,
    shapes: int | None = None,
    mirror: bool = True,
    rng: np.random.Generator,
    progress: bool,
) -> Corpus:
    """Chooses the windows, learns the codebooks and encodes the training images."""
    stride = front_end.stride
    targets = [t for name in labels for t in _targets(inventory, name, stride, resolution, shapes)]
    samples = progress_bar(codebook_samples(inventory, targets, rng), "sampling", show=progress)
    encoder = learn_encoder(
        samples,
        front_end,
        channels=inventory.channels,
        balanced=inventory.balanced,
        words=words,
        rng=rng,
    )
    return gather(inventory, encoder, targets, mirror=mirror, rng=rng, progress=progress)


def _targets(
    inventory: Inventory, label: str, stride: int, size: int | None, count: int | None
) -> list[WindowSpec]:
    """The windows of a new class."""
    boxes = np.flatnonzero(inventory.label == label)
    sides = inventory.box[boxes, 2:] - inventory.box[boxes, :2]
    group, context = group_by_aspect(sides, count), bool(inventory.tight[boxes].mean() < 0.5)
    choose = functools.partial(choose_shape, stride=stride, context=context, size=size)
    members = group == np.unique(group)[:, None]
    return [WindowSpec(label, choose(sides[own]), boxes[own]) for own in members]


def known_targets(inventory: Inventory, category: Category, stride: int) -> list[WindowSpec]:
    """The windows of a trained class, each with its nearest boxes and scales that reach them."""
    boxes = np.flatnonzero(inventory.label == category.label)
    width, height = (inventory.box[boxes, 2:] - inventory.box[boxes, :2]).T
    aspect = np.array([np.divide(*component.shape.extent) for component in category.components])
    nearest = np.abs(np.log((width / height)[:, None] / aspect)).argmin(axis=1)
    if len(np.unique(nearest)) < len(aspect):
        raise JhoughError(
            f"the data lacks some of the {len(aspect)} shapes of {category.label} that the model "
            "knows, and tuning would lose them; include boxes of each, or train a new model"
        )
    targets = []
    for index, component in enumerate(category.components):
        shape, own = component.shape, nearest == index
        levels = [*shape.levels, *shape.level_of(size_range(np.sqrt(width * height)[own]), stride)]
        shape = dataclasses.replace(shape, levels=(int(min(levels)), int(max(levels))))
        targets.append(WindowSpec(category.label, shape, boxes[own]))
    return targets


def learn_categories(
    corpus: Corpus,
    recipe: TrainingConfig,
    starts: Mapping[str, list[KernelSettings]],
    learning: Learning,
    *,
    rng: np.random.Generator,
    progress: bool,
    mesh: Mesh | None = None,
) -> list[tuple[Category, dict[int, Found]]]:
    """Trains some classes, from a start for each target. Also gives their held-out hits."""
    inventory, rngs = corpus.inventory, dict(zip(starts, rng.spawn(len(starts)), strict=True))

    def learn(label: str) -> tuple[Category, dict[int, Found]]:
        folds, trained = Folds.of(inventory, label, rngs[label]), []
        for (target, positives), start in zip(corpus.of(label), starts[label], strict=True):
            miner = Miner(corpus, target, folds, recipe, rngs[label], mesh)
            trained.append(train_component(miner, positives, start, learning, progress=progress))
        category = uncalibrated(inventory, label, tuple(part.component for part in trained))
        found = find_held_out(corpus, recipe, category, trained, folds, progress=progress)
        return calibrated(inventory, category, found, [one.suspects for one in trained]), found

    shown = progress_bar(starts, "training", show=progress and len(starts) > 1)
    return list(map(learn, shown))
