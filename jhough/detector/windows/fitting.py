"""From the words in training windows to vote tables, and to the settings that suit them."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from jhough import isk, svm
from jhough.detector.folds import FOLDS
from jhough.detector.learning import descend_settings, ridge_regression
from jhough.detector.model import KernelSettings, Learning, TrainingConfig
from jhough.detector.windows.encoder import Encoder
from jhough.detector.windows.views import CellWords
from jhough.isk.box_kernel import MAX_IN_MATRIX
from jhough.isk.windows import make_window
from jhough.ops.sharding import everywhere
from jhough.runtime.descent import Descent
from jhough.runtime.sizes import bucket, pad_to

# The ridge of the regression of box edges, in units of `isk.kernel_size`.
_RIDGE = 1.0
# The usual bandwidth, in cells. The windows have about equal widths at these.
_USUAL_BANDWIDTH = {"gaussian": 1.0, "epanechnikov": 2.5, "uniform": 2.0}
# The usual weight of each kind of descriptor after the first, whose weight stays 1.
_USUAL_GAIN = 0.7
# What it costs to move a setting a factor of e from the usual, as a share of misranked pairs. It
# decides only where held-out windows are all ranked right, and so cannot tell settings apart.
_PRIOR = 5e-4
# The solver's tolerance while settings are learned, where only the gradient's sign is used.
_LEARNING_TOL = 1e-2
# With this many words, so few keypoints share one that visiting those pairs is quicker than
# blurring a table for each example.
_MANY_WORDS = 256


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Kernel:
    """The static configuration of one window's kernel."""

    grid: isk.Grid
    kind_sizes: tuple[int, ...]
    recipe: TrainingConfig
    mesh: Mesh | None

    @classmethod
    def of(
        cls,
        encoder: Encoder,
        cells: tuple[int, int],
        recipe: TrainingConfig,
        mesh: Mesh | None = None,
    ) -> "Kernel":
        """The kernel on an encoder's words in a window of so many cells."""
        sizes = tuple(len(codebook.centres) for codebook in encoder.codebooks)
        return cls(encoder.grid(cells), sizes, recipe, mesh)

    def using(self, **changes: Any) -> "Kernel":
        """The same kernel with some of its recipe changed."""
        return dataclasses.replace(self, recipe=dataclasses.replace(self.recipe, **changes))

    @property
    def local(self) -> bool:
        """Whether the features' weights depend on their neighbours."""
        return self.recipe.normalise and self.grid.scales is not None

    def usual_settings(self) -> KernelSettings:
        """The settings that suit most data."""
        gains = [1] + [_USUAL_GAIN] * (len(self.kind_sizes) - 1)
        bandwidth = _USUAL_BANDWIDTH[self.recipe.window] * self.grid.stride
        return KernelSettings(
            log_bandwidth=np.log(bandwidth, dtype=np.float32),
            log_c=np.zeros((), np.float32),
            log_gain=np.log(gains, dtype=np.float32),
        )

    def options(self, settings: KernelSettings) -> dict[str, Any]:
        """The keywords that the functions of `isk` share."""
        return {
            "num_words": sum(self.kind_sizes),
            "bandwidth": jnp.exp(settings.log_bandwidth),
            "window": self.recipe.window,
            "scale_window": self.recipe.scale_window,
            "grid": self.grid,
        }

    def gram_options(self, settings: KernelSettings) -> dict[str, Any]:
        """`options` for a Gram matrix. Features lie on the grid, so both of its paths agree."""
        sparse = self.grid.scales is not None and sum(self.kind_sizes) >= _MANY_WORDS
        return self.options(settings) | {"grid": None if sparse else self.grid}

    def features(self, cells: CellWords, size: int) -> isk.Features:
        """Blocks of cells, centred on the window, as `size` examples with padding."""
        _, rows, cols, slots = cells.word.shape
        xy = isk.Grid((rows, cols), self.grid.stride).xy.astype(np.float32)
        shape: tuple[int, ...] = (size, len(xy), slots)
        word, weight = (pad_to(array, size).reshape(shape) for array in cells)
        if self.grid.scales is None:
            return isk.Features(*jax.device_put((xy[None], word, weight)))
        # Most slots are empty, so the keypoints are listed instead.
        word, weight = word.reshape(size, -1), weight.reshape(size, -1)
        capacity = bucket(np.count_nonzero(weight, axis=1).max(), minimum=64, steps=1)
        order = np.argsort(weight == 0, axis=1, kind="stable")[:, :capacity]
        word, scale_bin = np.divmod(np.take_along_axis(word, order, 1), self.grid.num_scales)
        scale = np.array(self.grid.scales, np.float32)[scale_bin]
        weight = np.take_along_axis(weight, order, 1)
        return isk.Features(*jax.device_put((xy[order // slots], word, weight, scale)))

    def gained(self, features: isk.Features, settings: KernelSettings) -> isk.Features:
        """The features as `isk` takes them, each weighted by the gain of its kind."""
        word = features.word.astype(int)
        gain = jnp.exp(settings.log_gain)
        # Choosing among a few numbers, unlike looking them up, has a gradient without a scatter.
        factor = gain[0]
        for kind, first in enumerate(np.cumsum(self.kind_sizes[:-1]), 1):
            factor = jnp.where(word >= first, gain[kind], factor)
        xy = jnp.broadcast_to(features.xy, (*word.shape[:2], 2))
        return isk.Features(xy, word, features.weight * factor, features.scale)

    def table(self, table: jax.Array, settings: KernelSettings) -> jax.Array:
        """A vote table with the gains folded in, so that detection can leave them out."""
        rows = np.multiply(self.kind_sizes, self.grid.num_scales)
        return table * jnp.repeat(jnp.exp(settings.log_gain), rows)[:, None, None]


class Fit(NamedTuple):
    """The votes that were trained on some examples, the decision value of each example, and
    whether the solver reached its tolerance.
    """

    votes: isk.Votes
    score: np.ndarray
    converged: bool = True


def fitter(
    cells: CellWords, size: int, settings: KernelSettings, kernel: Kernel
) -> Callable[[np.ndarray], Fit]:
    """A function that trains on these examples, given their labels. Label 0 leaves one out."""
    features, count = kernel.features(cells, size), len(cells.word)
    if kernel.recipe.method != "isk":
        padded = jax.device_put(CellWords(*(pad_to(array, size) for array in cells)))

        def fit_baseline(labels: np.ndarray) -> Fit:
            votes = _baseline(features, pad_to(labels, size), settings, kernel)
            return Fit(votes, np.asarray(_total_votes(*padded, votes))[:count])

        return fit_baseline
    if size > MAX_IN_MATRIX:
        gained = kernel.gained(features, settings)
        gram: svm.Gram = jax.tree_util.Partial(_product, gained, settings, kernel)
        unit = isk.kernel_size(gained, kernel.grid)
    else:
        gram, unit = gram_and_size(features, settings, kernel)
    c, last = settings.c / float(unit), np.zeros(size, np.float32)

    def fit(labels: np.ndarray) -> Fit:
        nonlocal last
        solution = svm.solve(gram, pad_to(labels, size), c=c, init=last)
        last = np.asarray(solution.coefficients)
        table = vote_table(features, solution.coefficients, settings, kernel)
        score = np.asarray(_decisions(gram, solution))[:count]
        return Fit(isk.Votes(table, solution.bias), score, bool(solution.converged))

    return fit


def _product(
    features: isk.Features, settings: KernelSettings, kernel: Kernel, vector: jax.Array
) -> jax.Array:
    return isk.product(features, features, vector, **kernel.options(settings))


@jax.jit
def _decisions(gram: svm.Gram, solution: svm.Solution) -> jax.Array:
    return svm.multiply(gram, solution.coefficients) + solution.bias


@jax.jit
@functools.partial(jax.vmap, in_axes=(0, 0, None))
def _total_votes(word: jax.Array, weight: jax.Array, votes: isk.Votes) -> jax.Array:
    return isk.feature_votes(word.astype(int), weight, votes.table).sum() + votes.bias


def fit_edges(
    features: isk.Features, deltas: np.ndarray, settings: KernelSettings, kernel: Kernel
) -> isk.Votes:
    """Kernel ridge regression of the ``[n, 4]`` moves of box edges, as four tables."""
    # The other windows' matrices are indefinite, so that a ridge could make them singular.
    kernel, count = kernel.using(window="gaussian", scale_window="gaussian"), len(deltas)
    gram, unit = gram_and_size(features, settings, kernel)
    rows, bias = ridge_regression(np.asarray(gram)[:count, :count], deltas, _RIDGE * float(unit))
    tables = [vote_table(features, pad_to(row, len(gram)), settings, kernel) for row in rows]
    return isk.Votes(*jax.device_put((np.stack(tables, -1), bias)))


def gram_and_size(
    features: isk.Features, settings: KernelSettings, kernel: Kernel
) -> tuple[jax.Array, ...]:
    """The Gram matrix, on one device, and the `isk.kernel_size` that C is divided by."""
    both = _gram_and_size(features, settings, kernel)
    return both if kernel.mesh is None else jax.device_put(jax.device_get(both))


@functools.partial(jax.jit, static_argnames="kernel")
def _gram_and_size(
    features: isk.Features, settings: KernelSettings, kernel: Kernel
) -> tuple[jax.Array, ...]:
    features = kernel.gained(features, settings)
    gram = isk.gram(features, features, **kernel.gram_options(settings), mesh=kernel.mesh)
    both = gram, isk.kernel_size(features, kernel.grid)
    return both if kernel.mesh is None else everywhere(both, kernel.mesh)


@functools.partial(jax.jit, static_argnames="kernel")
def vote_table(
    features: isk.Features, coefficients: jax.Array, settings: KernelSettings, kernel: Kernel
) -> jax.Array:
    """The table that detection votes with, for an SVM's coefficients."""
    gained = kernel.gained(features, settings)
    return kernel.table(isk.vote_table(gained, coefficients, **kernel.options(settings)), settings)


@functools.partial(jax.jit, static_argnames="kernel")
def _baseline(
    features: isk.Features, labels: jax.Array, settings: KernelSettings, kernel: Kernel
) -> isk.Votes:
    gained, options = kernel.gained(features, settings), kernel.options(settings)
    if kernel.recipe.method == "ism":
        table, bias = isk.implicit_shape_model(gained, labels, **options)
    else:
        table, bias = isk.max_margin_hough(gained, labels, c=jnp.exp(settings.log_c), **options)
    return isk.Votes(kernel.table(table, settings), bias)


def learn_settings(
    features: isk.Features,
    labels: np.ndarray,
    folds: np.ndarray,
    start: KernelSettings,
    kernel: Kernel,
    learning: Learning,
    *,
    counts: np.ndarray | None,
    progress: bool,
) -> Descent[KernelSettings]:
    """Descends the held-out loss.

    For local weights, keypoints come unweighted, with their `counts` in the cells in and around
    each window.
    """
    size = len(features.word)
    batch = features, *jax.tree.map(lambda own: pad_to(own, size), (labels, folds, counts))
    return descend_settings(
        _held_out_loss,
        (*batch, kernel),
        start,
        kernel.usual_settings(),
        learning,
        progress=progress,
    )


def locally_weighted(
    features: isk.Features, counts: jax.Array, settings: KernelSettings, kernel: Kernel
) -> isk.Features:
    """`isk.local_weights` from ``[n, rows, cols]`` counts of keypoints, and so in linear time."""
    _, rows, columns, *_ = counts.shape
    grid, around = kernel.grid, isk.Grid((rows, columns), kernel.grid.stride)
    window = make_window(jnp.exp(settings.log_bandwidth), kernel.recipe.window, dtype=np.float32)
    near = window.between(*(jnp.asarray(own.xy, np.float32) for own in (around, grid)))
    density = jnp.matmul(counts.reshape(len(counts), -1), near, precision="highest")
    own = jnp.take_along_axis(density, grid.cell(features.xy)[0], axis=1)
    return dataclasses.replace(features, weight=features.weight / jnp.where(own > 0, own, 1))


def _held_out_loss(settings: KernelSettings, apart: Any, batch: Any) -> jax.Array:
    features, labels, folds, counts, kernel = batch
    if counts is not None:
        features = locally_weighted(features, counts, settings, kernel)
    loss = isk.held_out_loss(
        kernel.gained(features, settings),
        labels,
        folds,
        c=jnp.exp(settings.log_c),
        dense=True,
        num_folds=FOLDS,
        tol=_LEARNING_TOL,
        **kernel.gram_options(settings),
    )
    return jnp.log(jnp.exp(loss) + _PRIOR * apart)
