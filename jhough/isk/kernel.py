"""The implicit shape kernel: its matrix, its product with a vector, and its vote table."""

from jax.sharding import Mesh
from jaxtyping import Array, ArrayLike, Float

from jhough.isk import gridded, pairwise, sharded
from jhough.isk.features import Features, Grid, check_features, check_matrix_size, per_example
from jhough.isk.windows import SCALE_RATIO, ScaleWindowKind, WindowKind, make_window
from jhough.ops.sharding import automatic, check_mesh


def gram(
    a: Features,
    b: Features,
    *,
    num_words: int,
    bandwidth: ArrayLike,
    window: WindowKind = "gaussian",
    grid: Grid | None = None,
    scale_ratio: ArrayLike = SCALE_RATIO,
    scale_window: ScaleWindowKind = "gaussian",
    mesh: Mesh | None = None,
) -> Float[Array, "n_a n_b"]:
    """The kernel between every example of `a` and every example of `b`.

    Zhang and Chen, Eq. 9: the sum, over all pairs of features with the same word, of their weights
    times the window function of their distance. Differentiable in the bandwidth, the weights and,
    without a grid, the positions; without a grid, in reverse mode only. It takes less time if
    `a` and `b` are the same object.

    Args:
        a: the examples of the rows.
        b: the examples of the columns.
        num_words: the size of the codebook. Static.
        bandwidth: b, in pixels; one number, or ``(x, y)``.
        window: "gaussian", exp(-r²/2b²); "epanechnikov", max(0, 1 - r²/b²); or "uniform", r <= b.
            Only the first makes the matrix positive semi-definite. Static.
        grid: rounds the features to its cells, and selects the fast path. Static.
        scale_ratio: the paper's θ, for features that have a scale.
        scale_window: "gate" lets two features meet if the ratio of their scales is under θ, as in
            the paper. "gaussian" fades with the log of that ratio, to one half at θ, and keeps the
            matrix positive semi-definite. Static.
        mesh: each of its devices computes some of the rows, and keeps them if the examples of `a`
            divide evenly. Static.
    """
    check_features(a, num_words)
    check_features(b, num_words)
    k_w = make_window(bandwidth, window, scale_ratio, scale_window, dtype=a.dtype)
    check_matrix_size(a, b)
    if mesh := check_mesh(mesh):
        return sharded.gram(*automatic((a, b), mesh), k_w, num_words, grid, mesh)
    if grid is None and a is b:
        return pairwise.symmetric_gram(a, k_w, num_words)
    if grid is None:
        return pairwise.gram(a, b, k_w, num_words)
    if a is b:
        return gridded.symmetric_gram(a, k_w, num_words, grid)
    return gridded.gram(a, b, k_w, num_words, grid)


def product(
    a: Features,
    b: Features,
    coefficients: Float[Array, " n_b"],
    *,
    num_words: int,
    bandwidth: ArrayLike,
    window: WindowKind = "gaussian",
    grid: Grid | None = None,
    scale_ratio: ArrayLike = SCALE_RATIO,
    scale_window: ScaleWindowKind = "gaussian",
    mesh: Mesh | None = None,
) -> Float[Array, " n_a"]:
    """``gram(a, b) @ coefficients``, without the matrix. The settings are those of `gram`.

    On a grid, time and memory are linear in the number of examples. With a mesh, its devices share
    the examples and each gets the whole result. For `svm.solve`, bind the static settings, the
    mesh among them, apart from the arrays::

        multiply = functools.partial(product, num_words=500, grid=grid)
        svm.solve(jax.tree_util.Partial(multiply, x, x, bandwidth=4.0), labels, c=1.0)
    """
    check_features(a, num_words)
    coefficients = per_example(b, coefficients, num_words, "coefficients")
    k_w = make_window(bandwidth, window, scale_ratio, scale_window, dtype=a.dtype)
    if mesh := check_mesh(mesh):
        return sharded.product(*automatic((a, b, coefficients), mesh), k_w, num_words, grid, mesh)
    if grid is None:
        return pairwise.product(a, b, coefficients, k_w, num_words)
    return gridded.product(a, b, coefficients, k_w, num_words, grid)


def vote_table(
    features: Features,
    coefficients: Float[Array, " n"],
    *,
    num_words: int,
    bandwidth: ArrayLike,
    window: WindowKind = "gaussian",
    grid: Grid,
    scale_ratio: ArrayLike = SCALE_RATIO,
    scale_window: ScaleWindowKind = "gaussian",
) -> Float[Array, "words_by_scales rows columns"]:
    """Collects the support vectors into the vote of each word from each cell.

    Zhang and Chen, section 2.2, with the window function already applied. The decision value of
    an example is the bias plus, over its features, ``weight * table[row, i, j]``, where ``row`` is
    ``word * grid.num_scales + scale_bin`` and ``(i, j)`` is the feature's cell. The settings are
    those of `gram`.
    """
    coefficients = per_example(features, coefficients, num_words, "coefficients")
    k_w = make_window(bandwidth, window, scale_ratio, scale_window, dtype=features.dtype)
    return gridded.by_row(gridded.table(features, coefficients, k_w, num_words, grid), grid)
