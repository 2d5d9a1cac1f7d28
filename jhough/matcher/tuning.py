"""`tune_template`: gradient descent on the very score that `match` ranks by."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from jhough.contrast.appearance import NATS_PER_SCORE, AppearancePrior
from jhough.contrast.cells import GRID
from jhough.contrast.posterior import choice_loss
from jhough.contrast.score import Settings, window_score
from jhough.io import fingerprint
from jhough.matcher import mining
from jhough.matcher.averaging import boxes_of, broad, framed, mean_template
from jhough.matcher.priors import fit_prior
from jhough.matcher.template import Template, analysed
from jhough.ops.gradients import gaussian_means
from jhough.records import Dataset, JhoughError
from jhough.runtime.calibration import Calibration, calibrate
from jhough.runtime.descent import descend
from jhough.runtime.options import check_integer
from jhough.runtime.progress import progress_bar

_STEPS = 100
_ADAM = optax.adam(0.04)
# False hits are collected anew this many times, as the template changes.
_ROUNDS = 2
# The share of the images that is held out, and the most that are used of each kind.
_HELD_OUT, _MAX_TRAINING, _MAX_HELD_OUT = 0.25, 60, 20
# Held-out average precisions that differ by less than this share of one object are a tie, which the
# later stage wins. A few held-out objects would otherwise often favour the start by chance.
_AP_NOISE = 0.5
# The picture changes by a smooth map with this many cells each way, so that it cannot learn the
# noise of a few images. A unit of the map is this share of the picture's range.
_CELLS, _RETOUCH = 16, 0.25
# Hits that calibrate, for each right one. Hopeless ones would flatten the curve, and so lift the
# threshold past the objects' own scores.
_CALIBRATED = 2
# The gradients' scale stays within these pixels, whatever the optimiser does.
_LOG_SCALES = (math.log(0.3), math.log(8))


class _Params(NamedTuple):
    settings: Settings
    retouch: Any
    absence: Any  # the score that is as good as "nothing here"


class _Batch(NamedTuple):
    windows: mining.Windows
    centre: Any
    prior: AppearancePrior | None


def tune_template(
    template: Template | None,
    data: Dataset,
    *,
    label: str | None = None,
    optimiser: optax.GradientTransformation | None = None,
    steps: int = _STEPS,
    seed: int = 0,
    progress: bool = True,
) -> Template:
    """Learns a template's settings, picture and prior from labelled images, and calibrates it.

    It widens the scales to reach the labelled sizes, fits a prior over size and colour, and then
    descends on the settings and the picture. A quarter of the images are held out. Of the start
    and the end of each stage, the result is the last whose average precision on them is within
    half an object of the best.

    Args:
        template: the start; None for the mean of the labelled boxes.
        data: at least two images with the object.
        label: its class, if the data has several and the template's label is none of them.
        optimiser: any optax optimiser; Adam by default.
        steps: each reads one image. With 0, the start is only calibrated.
        seed: chooses the held-out images.
        progress: shows bars on standard error.
    """
    label = _check(template, data, label, steps)
    rng = np.random.default_rng(check_integer("seed", seed, 0))
    training, held_out = _split(data, label, rng)
    start = mean_template(training, label) if template is None else template
    start = dataclasses.replace(start, label=label)
    rounds = _rounds(start, training, held_out, optimiser or _ADAM, steps, rng, progress)
    stages, curves = zip((start, np.zeros((2, 0))), *(rounds if steps else ()), strict=True)
    trials = [mining.trial(stage, held_out, label) for stage in stages]
    objects = sum(len(boxes_of(example, label)) for example in held_out)
    enough = max(trial.ap for trial in trials) - _AP_NOISE / objects
    best, best_trial = [own for own in zip(stages, trials, strict=True) if own[1].ap > enough][-1]
    loss_curve, held_out_curve = np.concatenate(curves, axis=1)
    seen = tuple(sorted({*start.trained_on, *(fingerprint(example.image) for example in data)}))
    tuned = dataclasses.replace(
        best, loss_curve=loss_curve, held_out_curve=held_out_curve, trained_on=seen
    )
    near = np.argsort(-best_trial.score)[: _CALIBRATED * best_trial.marks.sum()]
    calibration = calibrate(best_trial.score[near], best_trial.marks[near])
    if np.isnan(calibration.slope):
        return tuned
    return dataclasses.replace(tuned, calibration=calibration, min_score=calibration.even_odds)


def _check(template: Template | None, data: Dataset, label: str | None, steps: int) -> str:
    """Refuses what cannot be tuned, and returns the label to tune for."""
    if not isinstance(template, Template | None) or not isinstance(data, Dataset):
        raise JhoughError(
            "tune takes a template, a model or None, and a data set from read_dataset or "
            f"make_dataset, not {type(template).__name__} and {type(data).__name__}"
        )
    check_integer("steps", steps, 0)
    if template is not None and template.score != "default":
        raise JhoughError(
            "tune learns the default score; learn the constants of L with contrast.position_loss"
        )
    if not data.labels:
        raise JhoughError("the data has no labelled box to tune on")
    if label is None and (template is not None or len(data.labels) == 1):
        label = data.labels[0] if len(data.labels) == 1 else getattr(template, "label", None)
    if label not in data.labels:
        raise JhoughError(
            f"choose which of {', '.join(data.labels)} the template is for, with label= (--label)"
        )
    return str(label)


def _split(data: Dataset, label: str, rng: np.random.Generator) -> tuple[Dataset, Dataset]:
    """Images to learn from and images to hold out, with the object in some of each."""
    order = rng.permutation(len(data))
    has_object = np.array([len(boxes_of(data[int(k)], label)) > 0 for k in order])
    if has_object.sum() < 2:
        raise JhoughError(
            f"tuning needs at least two images with a box of {label!r}, so that one is held out"
        )
    training: list[int] = []
    held_out: list[int] = []
    # Images without the object teach less, so there are never more of them than of the others.
    for kind in (order[has_object], order[~has_object][: has_object.sum()]):
        count = min(math.ceil(_HELD_OUT * len(kind)), _MAX_HELD_OUT)
        held_out.extend(kind[:count])
        training.extend(kind[count:][:_MAX_TRAINING])
    return data[rng.permutation(training)], data[held_out]


def _rounds(
    start: Template,
    training: Dataset,
    held_out: Dataset,
    optimiser: optax.GradientTransformation,
    steps: int,
    rng: np.random.Generator,
    progress: bool,
) -> Iterator[tuple[Template, np.ndarray]]:
    """The template after each stage, with the stage's training and held-out losses."""
    current = _with_prior(framed(broad(start), training, start.label), None)
    current = dataclasses.replace(current, calibration=Calibration())
    batches = _batches(current, training, rng)
    current = _with_prior(current, fit_prior([batch.windows for batch in batches]))
    current = min(
        _ends(current),
        key=lambda one: _mean_loss(
            batches, _start(_with_threshold(one, batches)), one.settings.looks
        ),
    )
    yield _with_threshold(current, batches), np.zeros((2, 0))
    lengths = [len(part) for part in np.array_split(range(steps), _ROUNDS) if len(part)]
    for length in progress_bar(lengths, "tuning rounds", show=progress):
        batches, checks = (_batches(current, data, rng) for data in (training, held_out))
        run = descend(
            _loss,
            _start(_with_threshold(current, batches)),
            batches,
            optimiser=optimiser,
            steps=length,
            validate=functools.partial(_mean_loss, checks, prior=current.settings.looks),
            progress=progress,
        )
        current = _changed(current, run.best)
        yield current, np.stack([run.loss, run.held_out])


def _batches(template: Template, data: Dataset, rng: np.random.Generator) -> list[_Batch]:
    centre = np.float32(np.minimum(template.size / template.shrink, GRID) / 2)
    mined = (mining.mine(template, example, template.label, rng) for example in data)
    return [_Batch(windows, centre, template.settings.looks) for windows in mined]


def _ends(template: Template) -> Iterator[Template]:
    """The template with no tolerance or all, and with no strictness or all."""
    for tolerance, strictness in itertools.product((0.0, 1.0), repeat=2):
        settings = dataclasses.replace(
            template.settings, tolerance=tolerance, strictness=strictness
        )
        yield dataclasses.replace(template, settings=settings)


def _with_prior(template: Template, prior: AppearancePrior | None) -> Template:
    settings = dataclasses.replace(template.settings, looks=prior)
    return dataclasses.replace(template, settings=settings)


def _with_threshold(template: Template, batches: list[_Batch]) -> Template:
    """Sets "nothing here" as good as the best window that the objects could not fill."""
    scores = [_scores(batch.windows, template.settings) for batch in batches]
    ranked = np.sort(np.concatenate(scores))[::-1]
    ranked, objects = ranked[ranked > -np.inf], sum(b.windows.right.sum() for b in batches)
    return dataclasses.replace(template, min_score=float(ranked[min(objects, len(ranked) - 1)]))


def _start(template: Template) -> _Params:
    """No change yet. The prior is left out, since `fit_prior` must fit it apart."""
    retouch = np.zeros((template.pixels.shape[2], _CELLS, _CELLS))
    settings = _with_prior(template, None).settings
    return jax.tree.map(np.float32, _Params(settings, retouch, template.min_score))


def _retouched(picture: jax.Array, centre: jax.Array, retouch: jax.Array) -> jax.Array:
    """The picture, at any size, plus the smooth map stretched over it."""
    rows, columns = (
        (jnp.minimum((jnp.arange(size) + 0.5) / (2 * half), 1) * _CELLS, 0.6)
        for size, half in zip(picture.shape[-2:], centre[::-1], strict=True)
    )
    change = _RETOUCH * gaussian_means(retouch, rows, columns)
    return picture + (change if len(change) == picture.shape[-3] else change.mean(0))


def _settings(params: _Params, prior: AppearancePrior | None) -> Settings:
    log_scale: Any = jnp.clip(params.settings.log_scale, *_LOG_SCALES)
    shares: Any = {
        name: jnp.clip(getattr(params.settings, name), 0, 1) for name in ("tolerance", "strictness")
    }
    return dataclasses.replace(params.settings, log_scale=log_scale, looks=prior, **shares)


@jax.jit
def _scores(windows: mining.Windows, settings: Settings) -> jax.Array:
    """The score of each window; -inf for padding."""
    # Padding gets the first window's picture, since an empty one has no gradient.
    picture = jnp.where(windows.real[:, None, None, None], windows.picture, windows.picture[0])
    score = jax.vmap(window_score, (0, 0, None, 0))(
        windows.window, picture, settings, windows.log_size
    )
    score += settings.tolerance * windows.raised - settings.strictness * windows.lowered
    return jnp.where(windows.real, score, -jnp.inf)


def _loss(params: _Params, batch: _Batch) -> jax.Array:
    """The negative log posterior of one image's objects among its windows."""
    picture = _retouched(jnp.asarray(batch.windows.picture), batch.centre, params.retouch)
    score = _scores(batch.windows._replace(picture=picture), _settings(params, batch.prior))
    log_odds = NATS_PER_SCORE * (score - params.absence)
    return choice_loss(log_odds, jnp.asarray(batch.windows.right), 0.0)


_jitted_loss = jax.jit(_loss)


def _mean_loss(batches: list[_Batch], params: _Params, prior: AppearancePrior | None) -> float:
    return float(np.mean([_jitted_loss(params, batch._replace(prior=prior)) for batch in batches]))


def _changed(template: Template, params: _Params) -> Template:
    """The template with what was learned, its picture back in 0..1."""
    planes = np.moveaxis(np.atleast_3d(template.picture), -1, 0)
    planes = np.asarray(jax.jit(_retouched)(planes, template.size / 2, params.retouch))
    span = float(np.ptp(planes))
    picture = np.moveaxis((planes - planes.min()) / span, 0, -1).reshape(np.shape(template.picture))
    settings = jax.tree.map(
        lambda v: np.asarray(v) if np.ndim(v) else float(v),
        _settings(params, template.settings.looks),
    )
    changed = dataclasses.replace(
        template,
        picture=picture,
        span=template.span * span,
        settings=settings,
        min_score=float(params.absence),
    )
    return analysed(changed)
