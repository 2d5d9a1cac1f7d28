"""Runs a model or a template over labelled images, and scores what it finds."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from jhough.detector import Model
from jhough.detector.detection import prepare_search
from jhough.io.examples import pair_labels
from jhough.io.images import fingerprint
from jhough.matcher import Template, match
from jhough.metrics.marking import Distance, check_criterion
from jhough.metrics.report import Report
from jhough.metrics.scoring import check_labels, score_hits
from jhough.records import Dataset, Example, Hits, JhoughError
from jhough.runtime.forks import check_not_forked
from jhough.runtime.progress import progress_bar

# Hits kept of one label in one image: COCO's hundred, and three for each labelled box.
_MIN_HITS = 100
_HITS_PER_BOX = 3


def evaluate(
    finder: Model | Template,
    data: Dataset,
    *,
    iou: float = 0.5,
    distance: Distance | None = None,
    labels: Sequence[str] | str | None = None,
    progress: bool = True,
) -> Report:
    """Scores a model or a template on labelled images. Print the report to see a table.

    Args:
        finder: what to score.
        data: images that it was not trained or tuned on. The report counts any that it was.
        iou: the minimum intersection over union of a right hit. It is that of rotated boxes if the
            labels are rotated, and the report then has the errors of angle too.
        distance: replaces `iou`: how far its centre may be off, as a radius or half-axes (x, y).
        labels: the labels to score; by default all that both know. A template, or a model of one
            class, is scored on a lone label whatever its name.
        progress: shows a bar on standard error.
    """
    if not isinstance(finder, Model | Template) or not isinstance(data, Dataset):
        raise JhoughError(
            "evaluate takes a model or a template, and a data set from read_dataset or "
            f"make_dataset, not {type(finder).__name__} and {type(data).__name__}"
        )
    check_not_forked()
    check_criterion(iou, distance)
    thresholds = (
        {finder.label: finder.min_score} if isinstance(finder, Template) else finder.thresholds
    )
    names = _labels_to_score(list(thresholds), data, labels)
    found, seen, known = [], 0, set(finder.trained_on)
    for example in progress_bar(data, "evaluating", show=progress):
        found.append(_find(finder, image := example.image, example, names))
        seen += bool(known) and fingerprint(image) in known
    counted = {label: float(thresholds[own]) for label, own in names.items()}
    report = score_hits(
        found, data, iou=iou, distance=distance, labels=list(names), min_score=counted
    )
    return dataclasses.replace(report, trained_on=seen)


def _labels_to_score(
    own: list[str], data: Dataset, labels: Sequence[str] | str | None
) -> dict[str, str]:
    """For each label to score, the finder's name for it."""
    wanted = check_labels(data, labels)
    shared = pair_labels(own, wanted)
    if not shared or (labels and len(shared) < len(wanted)):
        raise JhoughError(
            f"cannot score {', '.join(wanted)} with hits named {', '.join(own)}: "
            "choose what to score with labels= (--label)"
        )
    return shared


def _find(
    finder: Model | Template, image: np.ndarray, example: Example, names: dict[str, str]
) -> Hits:
    """Hits far below the threshold, label by label so that one cannot crowd out another."""
    tops = {n: _MIN_HITS + _HITS_PER_BOX * int(np.sum(example.label == n)) for n in names}
    top = max(tops.values())
    try:
        if isinstance(finder, Template):
            hits = match(image, finder, top=top)
        else:
            search = prepare_search(finder, top=top, labels=list(names.values()))
            hits = search.start(search.conform(image))()
    except JhoughError as error:
        raise JhoughError(f"{example.name}: {error}") from error
    own = {label: hits[hits.label == names[label]][:top] for label, top in tops.items()}
    return Hits.joined(
        [dataclasses.replace(one, label=np.full(len(one), label)) for label, one in own.items()]
    )
