"""`train`: from labelled images to a model."""

from collections.abc import Sequence
from typing import get_args

import numpy as np
from jax.sharding import Mesh

from jhough import isk
from jhough.detector.categories import learn_category
from jhough.detector.corpus import Corpus, Target, codebook_samples, gather
from jhough.detector.encoder import MAX_WORDS, learn_encoder
from jhough.detector.fitting import Learning, first_settings, free_settings
from jhough.detector.front_ends import DenseSift, FrontEnd
from jhough.detector.keypoints import KeypointSift
from jhough.detector.model import Category, Method, Model, Recipe
from jhough.detector.shapes import choose_shape, group_by_aspect
from jhough.detector.survey import Survey, choose_labels, survey_images
from jhough.isk.windows import ScaleWindowKind, WindowKind
from jhough.ops.sharding import check_mesh
from jhough.records import Dataset
from jhough.runtime.options import check_positive, one_of, whole
from jhough.runtime.progress import progress_bar
from jhough.runtime.threads import side_by_side

_FRONT_ENDS: dict[str, FrontEnd] = {"dense": DenseSift(), "sift": KeypointSift()}
# Steps of descent: they reach a factor of nine either way, and the last is 6%.
STEPS = 8
# An object spans a descriptor at the least, and the largest window at the most.
_RESOLUTIONS = (20, 320)


def train(
    data: Dataset,
    *,
    labels: Sequence[str] | str | None = None,
    seed: int = 0,
    front_end: FrontEnd | str = "dense",
    words: int = 512,
    resolution: int | None = None,
    method: Method = "isk",
    window: WindowKind = "gaussian",
    scale_window: ScaleWindowKind = "gaussian",
    bandwidth: float | tuple[float, float] | None = None,
    c: float | None = None,
    normalise: bool = True,
    shapes: int | None = None,
    mirror: bool | None = None,
    steps: int = STEPS,
    mesh: Mesh | None = None,
    progress: bool = True,
) -> Model:
    """Trains a detector on labelled boxes. No option is needed.

    Args:
        data: from `read_dataset` or `make_dataset`.
        labels: the classes to learn; by default all.
        seed: the same seed gives the same model on a CPU.
        front_end: "dense", "sift" for the paper's keypoints, or a `FrontEnd` of your own.
        words: the size of the codebook for the first kind of descriptor.
        resolution: the root of an object's area in model pixels; by default 36 to 75.
            The time of `detect` goes with its square.
        method: "isk", or one of the paper's baselines: "ism" or "m2ht".
        window: "gaussian", "epanechnikov" or "uniform".
        scale_window: for keypoints: "gaussian" in log scale, or the paper's hard "gate".
        bandwidth: in model pixels, in which an object is some 60 across; one number or ``(x, y)``.
            By default it is learned.
        c: the SVM's C, in units of one over `isk.kernel_size`. By default it is learned.
        normalise: weights keypoints by the inverse of their density.
        shapes: aspect ratios for each class. By default as few as fit its boxes; the paper has 2.
        mirror: trains on mirror images too. By default, if held-out images say that they help.
        steps: of gradient descent on the settings; 0 learns none.
        mesh: devices that share the Gram matrices and the mining.
        progress: shows bars on standard error.
    """
    names = choose_labels(data, labels)
    recipe = Recipe(
        method=one_of("method", method, get_args(Method)),
        window=one_of("window", window, get_args(WindowKind)),
        scale_window=one_of("scale_window", scale_window, get_args(ScaleWindowKind)),
        normalise=bool(normalise),
        mirror=None if mirror is None else bool(mirror),
    )
    shapes = None if shapes is None else whole("shapes", shapes, 1, 16)
    if not isinstance(front_end, FrontEnd):
        front_end = _FRONT_ENDS[one_of("front_end", front_end, tuple(_FRONT_ENDS))]
    words, steps = whole("words", words, 1, MAX_WORDS), whole("steps", steps, 0)
    check_positive("bandwidth", bandwidth, [(), (2,)])
    check_positive("c", c, [()])
    if resolution is not None:
        resolution = whole("resolution", resolution, *_RESOLUTIONS)
    mesh = check_mesh(mesh)
    rng = np.random.default_rng(whole("seed", seed, 0))

    corpus = prepare(
        data,
        names,
        front_end,
        words=words,
        resolution=resolution,
        shapes=shapes,
        mirror=mirror is not False,
        rng=rng,
        progress=progress,
    )

    start = first_settings(corpus.encoder, recipe, bandwidth, c)
    free = free_settings(start, bandwidth=bandwidth is None, c=c is None)
    learning = Learning(free, steps, isk.HELD_OUT_OPTIMISER)
    rngs = dict(zip(names, rng.spawn(len(names)), strict=True))

    def learn(label: str) -> Category:
        starts = [start] * len(corpus.of(label))
        return learn_category(corpus, label, recipe, starts, learning, rngs[label], progress, mesh)[
            0
        ]

    # The devices of a mesh must all take their programs in the same order.
    learned = side_by_side(learn, names) if mesh is None else map(learn, names)
    shown = progress_bar(learned, "training", show=progress and len(names) > 1, total=len(names))
    return Model(recipe=recipe, encoder=corpus.encoder, categories=tuple(shown))


def prepare(
    data: Dataset,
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
    """All that comes before the kernel: the windows, the codebooks and the words."""
    survey = survey_images(data, labels, progress=progress)
    targets = [
        t for label in labels for t in _targets(survey, label, front_end.stride, resolution, shapes)
    ]
    samples = progress_bar(codebook_samples(survey, targets, rng), "sampling", show=progress)
    encoder = learn_encoder(samples, front_end, channels=survey.channels, words=words, rng=rng)
    return gather(survey, encoder, targets, mirror=mirror, rng=rng, progress=progress)


def _targets(
    survey: Survey, label: str, stride: int, size: int | None, count: int | None
) -> list[Target]:
    """The windows of a new class."""
    boxes = np.flatnonzero(survey.label == label)
    sides = survey.box[boxes, 2:] - survey.box[boxes, :2]
    group, context = group_by_aspect(sides, count), bool(survey.tight[boxes].mean() < 0.5)
    return [
        Target(
            label, choose_shape(sides[own], stride=stride, context=context, size=size), boxes[own]
        )
        for own in group == np.unique(group)[:, None]
    ]
