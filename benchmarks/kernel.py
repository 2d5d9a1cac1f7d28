"""The Gram matrix and the solver, beside SciPy, NumPy and libsvm.

    python -m benchmarks.kernel [SIZE ...] [keypoints] [steps]

The gridded examples are the UIUC training crops, mirrored and shifted until there are enough. Each
contender runs in a fresh process, so its first call includes any compilation, and its peak memory
is that whole process's. Sizes above 20,000 are solved matrix-free, with no peer. `steps` times one
step of tuning beside its loss alone. With no argument: 2000 10000 100000 keypoints steps.
"""

import functools
import itertools
import os
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import scipy.ndimage
import scipy.sparse
from sklearn.cluster import KMeans
from sklearn.svm import SVC

import jhough
from benchmarks.timing import machine, measure
from jhough import isk, svm
from jhough.matcher import tuning
from jhough.matcher.averaging import mean_template
from jhough.runtime import descent

GRID = isk.Grid((9, 24), stride=4)
WORDS, BANDWIDTH = 256, 4.0
C = 1 / GRID.num_cells
KEYPOINT_WORDS, PARTS = 500, 4
LARGEST_MATRIX = 20_000
# The sparse peer drops window values below this, which spares it most of its work.
CUTOFF = 1e-4
# The examples in one step of tuning a model, and the steps that are timed together for a template.
STEP_EXAMPLES, TEMPLATE_STEPS = 1024, 50


def descriptors(image):
    """Two by two cells of eight gradient orientations, at every place of the grid."""
    dy, dx = np.gradient(np.float32(image))
    turn = np.arctan2(dy, dx)[..., None] * (4 / np.pi) - np.arange(8, dtype=np.float32)
    channels = np.hypot(dx, dy)[..., None] * np.maximum(0, 1 - abs((turn + 4) % 8 - 4))
    cells = channels.reshape(10, 4, 25, 4, 8).mean(axis=(1, 3))
    blocks = np.lib.stride_tricks.sliding_window_view(cells, (2, 2), (0, 1)).reshape(-1, 32)
    return np.sqrt(blocks / (blocks.sum(axis=1, keepdims=True) + 8))


def cars(n):
    rng = np.random.default_rng(0)
    data = jhough.read_dataset(Path(os.environ["JHOUGH_DATA"]) / "uiuc" / "train.json")
    images = [np.atleast_3d(example.image)[..., 0] for example in data]
    sample = np.concatenate([descriptors(image) for image in images[::8]])
    codebook = KMeans(WORDS, init="random", max_iter=10, random_state=0).fit(sample)
    chosen = np.resize(rng.permutation(len(data)), n)
    views = (
        scipy.ndimage.shift(
            images[i][:, :: rng.choice([1, -1])], rng.integers(-3, 4, 2), order=0, mode="nearest"
        )
        for i in chosen
    )
    batches = ([*map(descriptors, itertools.islice(views, 500))] for _ in range(0, n, 500))
    word = np.concatenate([codebook.predict(np.vstack(b)) for b in batches]).reshape(n, -1)
    xy = np.broadcast_to(np.float32(GRID.xy), (*word.shape, 2))
    labels = np.array([1 if len(data[i].box) else -1 for i in chosen])
    return isk.Features(xy, word, np.ones(word.shape, np.float32)), labels


def keypoints(n):
    rng = np.random.default_rng(0)
    xy = np.float32(rng.uniform(-1, 1, (n, 150, 2)) * (50, 20))
    word = rng.integers(KEYPOINT_WORDS, size=(n, 150), dtype=np.int32)
    # A quarter are objects, which share a few parts in about the same places.
    labels = np.resize([1, -1, -1, -1], n)
    word[labels > 0, :PARTS] = word[0, :PARTS]
    xy[labels > 0, :PARTS] = xy[0, :PARTS] + rng.normal(0, BANDWIDTH, xy[labels > 0, :PARTS].shape)
    return isk.Features(xy, word, np.float32(rng.uniform(0.5, 1.5, (n, 150)))), labels


def our_gram(x):
    return isk.gram(x, x, num_words=WORDS, bandwidth=BANDWIDTH, grid=GRID)


def our_product(a, b, vector):
    return isk.product(a, b, vector, num_words=WORDS, bandwidth=BANDWIDTH, grid=GRID)


def sparse_factors(x):
    """Φ and the window function between its columns."""
    n, cells = x.word.shape
    column = (x.word * cells + np.arange(cells)).ravel()
    starts = np.arange(n + 1) * cells
    phi = scipy.sparse.csr_array((x.weight.ravel(), column, starts), (n, WORDS * cells))
    near = np.exp(-((GRID.xy[:, None] - GRID.xy) ** 2).sum(axis=2) / (2 * BANDWIDTH**2))
    near = scipy.sparse.csr_array(np.float32(near * (near > CUTOFF)))
    return phi, scipy.sparse.block_diag([near] * WORDS, format="csr")


def sparse_gram(x):
    phi, near = sparse_factors(x)
    return (phi @ near @ phi.T).toarray()


def blocked_gram(x):
    """Sparse times dense, a block of columns at a time: the library's own method, in SciPy."""
    phi, near = sparse_factors(x)
    blurred = phi @ near
    blocks = (blurred[i : i + 64].T.toarray(order="C") for i in range(0, phi.shape[0], 64))
    return np.hstack([phi @ block for block in blocks])


def our_solver(gram, labels):
    solution = svm.solve(gram, labels, c=C)
    assert solution.converged
    return np.asarray(solution.coefficients)


def libsvm(gram, labels):
    fit = SVC(kernel="precomputed", C=C, cache_size=2000).fit(gram, labels)
    return np.bincount(fit.support_, fit.dual_coef_[0], len(labels))


def whole(gram, solver, x, labels):
    return lambda: solver(gram(x), labels)


def alone(convert, solver, x, labels):
    gram = convert(our_gram(x).block_until_ready())
    return lambda: solver(gram, labels)


def matrix_free(x, labels):
    return lambda: our_solver(jax.tree_util.Partial(our_product, x, x), labels)


def our_pairs(x, _):
    return lambda: np.asarray(isk.gram(x, x, num_words=KEYPOINT_WORDS, bandwidth=BANDWIDTH))


def numpy_pairs(x, _):
    # Arrays that came through pickle miss the fast loop of np.add.at until they are cast anew.
    x = jax.tree.map(lambda array: array.astype(array.dtype.name), x)

    def gram():
        n, f = x.word.shape
        word, weight, (xs, ys) = x.word.ravel(), x.weight.ravel(), x.xy.reshape(-1, 2).T
        out = np.zeros(n * n, np.float32)
        for i in np.split(np.argsort(word, kind="stable"), np.cumsum(np.bincount(word))[:-1]):
            squared = (xs[i, None] - xs[i]) ** 2 + (ys[i, None] - ys[i]) ** 2
            # NumPy is many times slower on numbers that underflow.
            exponent = np.maximum(squared / (-2 * BANDWIDTH**2), -60)
            terms = np.exp(exponent) * weight[i, None] * weight[i]
            np.add.at(out, (i[:, None] // f * n + i // f).ravel(), terms.ravel())
        return out.reshape(n, n)

    return gram


def kernel_loss(options, logs, batch):
    x, labels = batch
    bandwidth, c = jnp.exp(logs)
    folds = np.arange(len(labels))
    return isk.held_out_loss(x, labels, folds, bandwidth=bandwidth, c=c, **options)


def model_step(problem, **options):
    """A loss, its parameters, a batch, and how many calls to time together."""
    return functools.partial(kernel_loss, options), np.log(np.float32([BANDWIDTH, 1])), problem, 1


def template_step():
    data = jhough.read_dataset(Path(os.environ["JHOUGH_DATA"]) / "bccd" / "train.json")[:4]
    template = mean_template(data, "WBC")
    (batch,) = tuning._batches(template, data[:1], np.random.default_rng(0))
    return tuning._loss, tuning._start(template), batch, TEMPLATE_STEPS


def repeated(stepping, loss, params, batch, calls):
    """The loss alone, or a whole step of the loop that `tune` runs."""
    optimiser, (params, batch) = optax.adam(0.01), jax.device_put((params, batch))
    state, forward = optimiser.init(params), jax.jit(loss)

    def value():
        if not stepping:
            return forward(params, batch)
        return jax.block_until_ready(
            descent._step(params, state, batch, loss=loss, optimiser=optimiser)
        )[2]

    return lambda: np.mean([float(value()) for _ in range(calls)])


def report(work, problem, contenders):
    """One row a contender. The first is ours, and the others are compared with it."""
    ours = None
    for name, prepare in contenders.items():
        first, warm, peak, result = measure(prepare, problem)
        if result.ndim == 1:  # Near-duplicates can trade coefficients, so compare the decisions.
            result = our_product(problem[0], problem[0], result)
        ours = ours or (warm, result)
        error = np.linalg.norm(result - ours[1]) / np.linalg.norm(result)
        print(
            f"| {work} | {name} | {first:.3f} | {warm:.3f} | {warm / ours[0]:.1f} | {peak:.0f} "
            f"| {error:.0e} |",
            flush=True,
        )


def time_size(n):
    problem = cars(n)
    if n > LARGEST_MATRIX:
        report(f"SVM on a grid, {n:,}", problem, {"jhough, matrix-free": matrix_free})
        return
    contenders = {
        "jhough": functools.partial(whole, our_gram, our_solver),
        "jhough, matrix-free": matrix_free,
        "SciPy sparse × sparse, libsvm": functools.partial(whole, sparse_gram, libsvm),
        "SciPy sparse × dense blocks, libsvm": functools.partial(whole, blocked_gram, libsvm),
    }
    report(f"Gram matrix and SVM on a grid, {n:,}", problem, contenders)
    contenders = {
        "jhough": functools.partial(alone, jax.device_put, our_solver),
        "libsvm": functools.partial(alone, np.float64, libsvm),
    }
    report(f"solver alone, {n:,}", problem, contenders)


def time_keypoints():
    contenders = {"jhough": our_pairs, "NumPy, word by word": numpy_pairs}
    report("Gram matrix of keypoints, 2,000", keypoints(2000), contenders)


def time_steps():
    n = STEP_EXAMPLES
    problems = {
        f"a model on a grid, {n:,}": model_step(cars(n), num_words=WORDS, grid=GRID, dense=True),
        f"a model on keypoints, {n:,}": model_step(keypoints(n), num_words=KEYPOINT_WORDS),
        f"a template, {TEMPLATE_STEPS} times": template_step(),
    }
    contenders = {
        "the loss alone": functools.partial(repeated, False),
        "one step": functools.partial(repeated, True),
    }
    for name, problem in problems.items():
        report(f"tuning {name}", problem, contenders)


def main(names):
    print(machine() + "\n")
    print("| work | by | first call, s | warm, s | time over ours | peak MB | differs from ours |")
    print("| --- | --- | --- | --- | --- | --- | --- |")
    for name in names or ["2000", "10000", "100000", "keypoints", "steps"]:
        if name.isdigit():
            time_size(int(name))
        else:
            {"keypoints": time_keypoints, "steps": time_steps}[name]()


if __name__ == "__main__":
    main(sys.argv[1:])
