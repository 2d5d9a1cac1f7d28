"""Trains one class: its components, and then its suppression, probabilities and threshold."""

import warnings
from typing import Any

import numpy as np
from jax.sharding import Mesh

from jhough import ops
from jhough.detector import judging
from jhough.detector.corpus import Corpus, Folds
from jhough.detector.fitting import Learning
from jhough.detector.mining import Miner
from jhough.detector.model import USUAL_OVERLAP, Category, Recipe, Settings
from jhough.detector.rounds import train_component
from jhough.ops.boxes import stop_at_frame
from jhough.records import JhoughWarning
from jhough.runtime.calibration import Calibration

# Objects unlike any in training score about midway between the SVM's margins, or a little lower.
_UNCALIBRATED_THRESHOLD = -0.25


def learn_category(
    corpus: Corpus,
    label: str,
    recipe: Recipe,
    starts: list[Settings],
    learning: Learning,
    seed: Any,
    progress: bool,
    mesh: Mesh | None = None,
) -> tuple[Category, dict[int, judging.Found]]:
    """Trains one class, from a start for each of its targets. Also gives its held-out hits."""
    survey, rng = corpus.survey, np.random.default_rng(seed)
    folds, trained = Folds.of(survey, label, rng), []
    for (target, positives), start in zip(corpus.of(label), starts, strict=True):
        miner = Miner(corpus, target, folds, recipe, rng, mesh)
        trained.append(train_component(miner, positives, start, learning, progress=progress))
    box, frame = survey.box[survey.label == label], survey.size[survey.image[survey.label == label]]
    category = Category(
        label=label,
        size=float(np.median(np.sqrt(ops.box_area(box)))),
        clipped=stop_at_frame(box, frame),
        suppression="covered",
        overlap=USUAL_OVERLAP["covered"],
        components=tuple(part.component for part in trained),
        calibration=Calibration(),
        min_score=_UNCALIBRATED_THRESHOLD,
        seen=np.unique(survey.checksum),
    )
    found = judging.find_held_out(corpus, recipe, category, trained, folds, progress=progress)
    if not found:
        message = f"{label} has too few boxes to hold some out, so its hits have no probability"
        warnings.warn(message, JhoughWarning, stacklevel=2)
    return judging.calibrated(corpus, category, found, trained), found
