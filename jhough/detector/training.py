"""`train` and `tune_model`: from labelled images to a model."""

import dataclasses
import numbers
from collections.abc import Sequence
from typing import Any, get_args

import numpy as np
import optax

from jhough import isk, ops
from jhough.detector import judging
from jhough.detector.corpus import Corpus, Folds, Target, codebook_samples, gather
from jhough.detector.encoder import MAX_WORDS, Encoder, learn_encoder
from jhough.detector.fitting import Learning
from jhough.detector.front_ends import DenseSift, FrontEnd
from jhough.detector.keypoints import KeypointSift
from jhough.detector.mining import Miner
from jhough.detector.model import Category, Method, Model, Recipe, Settings
from jhough.detector.rounds import train_component
from jhough.detector.shapes import choose_shape, group_by_aspect
from jhough.detector.survey import Survey, choose_labels, survey_images
from jhough.isk.windows import ScaleWindowKind, WindowKind
from jhough.records import Dataset, JhoughError
from jhough.runtime.calibration import Calibration
from jhough.runtime.progress import progress_bar

_FRONT_ENDS: dict[str, FrontEnd] = {"dense": DenseSift(), "sift": KeypointSift()}
# The first bandwidth, in cells. The windows have about equal widths at these.
_START_BANDWIDTH = {"gaussian": 1.0, "epanechnikov": 2.5, "uniform": 2.0}
# The first weight of each kind of descriptor after the first, whose weight stays 1.
_START_GAIN = 0.7
_STEPS = 8
# Objects unlike any in training score about midway between the SVM's margins, or a little lower.
_UNCALIBRATED_THRESHOLD = -0.25
# Boxes that fill this share of their images are tight crops, with no context to learn from.
_TIGHT = 0.7
# The labels go past the frame if this share of them does, by more than a pixel.
_PAST_THE_FRAME = 0.02
# A model is judged as it is if it has not seen this share of the objects.
_ENOUGH_UNSEEN = 0.25


def train(
    data: Dataset,
    *,
    labels: Sequence[str] | str | None = None,
    seed: int = 0,
    front_end: FrontEnd | str = "dense",
    words: int = 512,
    method: Method = "isk",
    window: WindowKind = "gaussian",
    scale_window: ScaleWindowKind = "gaussian",
    bandwidth: float | tuple[float, float] | None = None,
    c: float | None = None,
    normalise: bool = True,
    shapes: int | None = None,
    mirror: bool | None = None,
    steps: int = _STEPS,
    progress: bool = True,
) -> Model:
    """Trains a detector on labelled boxes. No option is needed.

    Args:
        data: from `read_dataset` or `make_dataset`.
        labels: the classes to learn; by default all.
        seed: the same seed gives the same model on a CPU.
        front_end: "dense", "sift" for the paper's keypoints, or a `FrontEnd` of your own.
        words: the size of the codebook for the first kind of descriptor.
        method: "isk", or one of the paper's baselines: "ism" or "m2ht".
        window: "gaussian", "epanechnikov" or "uniform".
        scale_window: for keypoints: "gaussian" in log scale, or the paper's hard "gate".
        bandwidth: in model pixels, in which an object is 36 to 60 across; one number or ``(x, y)``.
            By default it is learned.
        c: the SVM's C, in units of one over `isk.kernel_size`. By default it is learned.
        normalise: weights keypoints by the inverse of their density.
        shapes: aspect ratios for each class. By default as few as fit its boxes; the paper has 2.
        mirror: trains on mirror images too. By default, if held-out images say that they help.
        steps: of gradient descent on the settings; 0 learns none.
        progress: shows bars on standard error.
    """
    names = choose_labels(data, labels)
    recipe = Recipe(
        method=_one_of("method", method, get_args(Method)),
        window=_one_of("window", window, get_args(WindowKind)),
        scale_window=_one_of("scale_window", scale_window, get_args(ScaleWindowKind)),
        normalise=bool(normalise),
        mirror=None if mirror is None else bool(mirror),
    )
    shapes = None if shapes is None else _whole("shapes", shapes, 1, 16)
    if not isinstance(front_end, FrontEnd):
        front_end = _FRONT_ENDS[_one_of("front_end", front_end, tuple(_FRONT_ENDS))]
    words, steps = _whole("words", words, 1, MAX_WORDS), _whole("steps", steps, 0)
    _check_positive("bandwidth", bandwidth, [(), (2,)])
    _check_positive("c", c, [()])
    rng = np.random.default_rng(_whole("seed", seed, 0))

    survey = _surveyed(data, names, progress)
    targets = [t for label in names for t in _targets(survey, label, front_end.stride, shapes)]
    samples = codebook_samples(survey, targets, survey.channels, rng)
    samples = progress_bar(samples, "sampling descriptors", show=progress)
    encoder = learn_encoder(samples, front_end, channels=survey.channels, words=words, rng=rng)
    corpus = gather(
        survey, encoder, targets, mirror=mirror is not False, rng=rng, progress=progress
    )

    start = _start(encoder, window, bandwidth, c)
    free = _free(start, bandwidth=bandwidth is None, c=c is None)
    learning = Learning(free, steps if method == "isk" else 0, isk.HELD_OUT_OPTIMISER)
    model = Model(recipe=recipe, encoder=encoder, categories=(), seen=np.unique(survey.checksum))
    categories = []
    for label in progress_bar(names, "training", show=progress and len(names) > 1):
        starts = {index: start for index, t in enumerate(targets) if t.label == label}
        categories.append(_learn(corpus, model, targets, starts, learning, rng, progress)[0])
    return dataclasses.replace(model, categories=tuple(categories))


def tune_model(
    model: Model,
    data: Dataset,
    *,
    label: str | None = None,
    optimiser: optax.GradientTransformation | None = None,
    steps: int = 12,
    seed: int = 0,
    progress: bool = True,
) -> Model:
    """Descends from a model's settings, and trains its classes again on these images.

    The codebooks and the windows stay. A class is replaced only if its AP on held-out images
    rises. Where the model has seen the images, its own settings, trained again without each fold,
    stand in for it.
    """
    present = choose_labels(data, label)
    if not (names := [name for name in present if name in model.labels]):
        raise JhoughError(
            f"the model knows {', '.join(model.labels)}, but not {', '.join(present)}"
        )
    rng, steps = np.random.default_rng(_whole("seed", seed, 0)), _whole("steps", steps, 0)
    survey = _surveyed(data, names, progress)
    categories = {category.label: category for category in model.categories}
    pairs = [pair for name in names for pair in _retargeted(survey, categories[name])]
    targets, mirror = [target for target, _ in pairs], model.recipe.mirror is not False
    corpus = gather(survey, model.encoder, targets, mirror=mirror, rng=rng, progress=progress)
    unseen = ~np.isin(survey.checksum, model.seen)

    for name in names:
        starts = {index: start for index, (t, start) in enumerate(pairs) if t.label == name}
        free = _free(next(iter(starts.values())), bandwidth=True, c=True)
        learning = Learning(
            free, steps * (model.recipe.method == "isk"), optimiser or isk.HELD_OUT_OPTIMISER
        )
        state, given = rng.integers(2**63), categories[name]
        tuned, after = _learn(corpus, model, targets, starts, learning, state, progress)
        if not after:
            raise JhoughError(f"there are too few boxes of {name} to hold any out")
        if unseen[survey.image[survey.label == name]].mean() >= _ENOUGH_UNSEEN:
            before = judging.find_as_given(corpus, model, given, progress=progress)
            before, after = ({i: f[i] for i in f if unseen[i]} for f in (before, after))
        else:
            same = learning._replace(steps=0)
            before = _learn(corpus, model, targets, starts, same, state, progress)[1]
        old = judging.judge(corpus, name, before, given.overlap).curve.ap
        if judging.judge(corpus, name, after, tuned.overlap).curve.ap >= old:
            categories[name] = tuned
    seen = np.union1d(model.seen, survey.checksum)
    return dataclasses.replace(model, categories=tuple(categories.values()), seen=seen)


def _learn(
    corpus: Corpus,
    model: Model,
    targets: list[Target],
    starts: dict[int, Settings],
    learning: Learning,
    seed: Any,
    progress: bool,
) -> tuple[Category, dict[int, judging.Found]]:
    """Trains one class, whose targets are the keys of `starts`. Also gives its held-out hits."""
    survey, label = corpus.survey, targets[next(iter(starts))].label
    rng = np.random.default_rng(seed)
    folds, trained = Folds.of(survey, label, rng), []
    for index, start in starts.items():
        miner = Miner(corpus, targets[index], folds, model.recipe, rng)
        positives = corpus.positives[index]
        trained.append(train_component(miner, positives, start, learning, progress=progress))
    box, frame = survey.box[survey.label == label], survey.size[survey.image[survey.label == label]]
    past = (box[:, :2] < -1).any(axis=1) | (box[:, 2:] > frame + 1).any(axis=1)
    category = Category(
        label=label,
        size=float(np.median(np.sqrt(ops.box_area(box)))),
        clipped=bool(past.mean() < _PAST_THE_FRAME),
        overlap=judging.OVERLAPS[0],
        components=tuple(part.component for part in trained),
        calibration=Calibration(),
        min_score=_UNCALIBRATED_THRESHOLD,
    )
    found = judging.find_held_out(corpus, model, category, trained, folds, progress=progress)
    return judging.calibrated(corpus, category, found, trained), found


def _surveyed(data: Dataset, names: list[str], progress: bool) -> Survey:
    survey = survey_images(data, names, progress=progress)
    if lost := sorted(set(names) - set(survey.label)):
        raise JhoughError(
            f"no box of {', '.join(lost)} can be learned from: each is blank, outside its image "
            "or without area; correct them, or choose the other labels with labels= (--label)"
        )
    return survey


def _targets(survey: Survey, label: str, stride: int, count: int | None) -> list[Target]:
    """The windows of a new class."""
    boxes = np.flatnonzero(survey.label == label)
    sides = survey.box[boxes, 2:] - survey.box[boxes, :2]
    tight = sides.prod(axis=1) > _TIGHT * survey.size[survey.image[boxes]].prod(axis=1)
    group, context = group_by_aspect(sides, count), bool(tight.mean() < 0.5)
    return [
        Target(label, choose_shape(sides[own], stride=stride, context=context), boxes[own])
        for own in group == np.unique(group)[:, None]
    ]


def _retargeted(survey: Survey, category: Category) -> list[tuple[Target, Settings]]:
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
        (Target(category.label, component.shape, boxes[nearest == index]), component.settings)
        for index, component in enumerate(category.components)
    ]


def _start(encoder: Encoder, window: WindowKind, bandwidth: Any, c: float | None) -> Settings:
    usual = _START_BANDWIDTH[window] * encoder.front_end.stride
    return Settings(
        log_bandwidth=np.log(np.float32(usual if bandwidth is None else bandwidth)),
        log_c=np.log(np.float32(c or 1)),
        log_gain=np.log(np.float32([1] + [_START_GAIN] * (len(encoder.codebooks) - 1))),
    )


def _free(start: Settings, *, bandwidth: bool, c: bool) -> Settings:
    """Which settings may move. The first gain may not, since only the gains' ratios matter."""
    gains = np.arange(len(start.log_gain)) > 0
    return Settings(log_bandwidth=np.array(bandwidth), log_c=np.array(c), log_gain=gains)


def _one_of(name: str, value: Any, choices: tuple[str, ...]) -> Any:
    if value not in choices:
        raise JhoughError(f"{name} must be one of {', '.join(choices)}, not {value!r}")
    return value


def _whole(name: str, value: Any, least: int, most: float = np.inf) -> int:
    if not isinstance(value, numbers.Integral) or not least <= int(value) <= most:
        limits = f"{least} or more" if most == np.inf else f"from {least} to {most}"
        raise JhoughError(f"{name} must be a whole number, {limits}, not {value!r}")
    return int(value)


def _check_positive(name: str, value: Any, shapes: list[tuple[int, ...]]) -> None:
    if value is None:
        return
    if np.shape(value) not in shapes or not np.all(np.isfinite(value) & np.greater(value, 0)):
        raise JhoughError(f"{name} must be a finite number above 0, not {value!r}")
