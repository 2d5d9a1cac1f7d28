"""Runs a class of the window detector on held-out images."""

import dataclasses

import numpy as np

from jhough.detector.folds import Folds
from jhough.detector.model import Category, TrainingConfig
from jhough.detector.validation import LOOSE, Found, hits_to_mark
from jhough.detector.windows.corpus import Corpus
from jhough.detector.windows.regression import Limits, best_boxes
from jhough.detector.windows.rounds import TrainedComponent
from jhough.detector.windows.scanning import HoughPeaks
from jhough.detector.windows.searching import scan_category
from jhough.runtime.progress import progress_bar


def find_held_out(
    corpus: Corpus,
    recipe: TrainingConfig,
    category: Category,
    trained: list[TrainedComponent],
    folds: Folds,
    *,
    progress: bool,
) -> dict[int, Found]:
    """What is found in each image by the votes that were trained without it."""
    if not (trained := [one for one in trained if one.held_out]):
        return {}
    category = dataclasses.replace(category, components=tuple(one.component for one in trained))

    def without(index: int, fold: int) -> list[HoughPeaks]:
        parts = tuple(one.component.voting_with(one.held_out[fold]) for one in trained)
        held = dataclasses.replace(category, components=parts)
        return scan_category(corpus.maps[index], corpus.encoder, recipe, held)

    def scanned(index: int) -> list[HoughPeaks]:
        by_fold = {fold: without(index, fold) for fold in folds.within(index).tolist()}
        if len(by_fold) == 1:
            return by_fold.popitem()[1]
        # Each strip of an image takes its peaks from the votes that were trained without it.
        joined = []
        for one, *parts in zip(trained, *by_fold.values(), strict=True):
            (plan, cells, peaks), shape = parts[0], one.component.shape
            places = plan.windows(tuple(np.indices(peaks.shape).reshape(3, -1)), shape.cells)
            fold = folds(index, shape.boxes(plan.views, places)).reshape(peaks.shape)
            peaks = np.select(
                [fold == own for own in by_fold], [np.asarray(p.peaks) for p in parts]
            )
            joined.append(HoughPeaks(plan, cells, peaks))
        return joined

    found, loose = {}, dataclasses.replace(category, suppression="iou", overlap=LOOSE)
    for index in progress_bar(corpus.searched, f"calibrating {category.label}", show=progress):
        top = hits_to_mark(corpus.inventory.data[index], category.label)
        limits = Limits.of(loose, -np.inf, top)
        found[index] = Found(*best_boxes(scanned(index), category.edges, limits, top))
    return found
