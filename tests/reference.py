"""Independent float64 references for both papers, libsvm for the solver, and inputs for them."""

import dataclasses
import itertools

import numpy as np
from scipy import optimize
from sklearn.svm import SVC

from jhough import isk


def window_value(offset, bandwidth, window):
    r2 = float(np.sum((np.asarray(offset, np.float64) / bandwidth) ** 2))
    return {"gaussian": np.exp(-r2 / 2), "epanechnikov": max(0, 1 - r2), "uniform": r2 <= 1}[window]


def scale_value(s, t, ratio, scale_window):
    if scale_window == "gate":
        return 1 / ratio < s / t < ratio
    return 0.5 ** (np.log(s / t) / np.log(ratio)) ** 2


def listed(features):
    """Each example as a list of (xy, word, weight, scale), without padding."""
    word, weight = np.atleast_3d(features.word), np.atleast_3d(features.weight)
    scale = np.ones(word.shape[:2]) if features.scale is None else features.scale
    return [
        [
            (np.float64(features.xy[t, f]), word[t, f, k], float(weight[t, f, k]), scale[t, f])
            for f, k in zip(*np.nonzero(weight[t]), strict=True)
        ]
        for t in range(len(word))
    ]


def gram(a, b, bandwidth, window="gaussian", scale_ratio=1.5, scale_window="gaussian"):
    """Eq. 9."""
    a, b = listed(a), listed(b)
    out = np.zeros((len(a), len(b)))
    for i, j in np.ndindex(out.shape):
        for (p, word, v, s), (q, other, w, t) in itertools.product(a[i], b[j]):
            if word == other:
                near = window_value(p - q, bandwidth, window)
                out[i, j] += v * w * near * scale_value(s, t, scale_ratio, scale_window)
    return out


def local_weights(xy, bandwidth, window="gaussian"):
    """Section 2.5."""
    return np.array([1 / sum(window_value(p - q, bandwidth, window) for q in xy) for p in xy])


def libsvm(gram, labels, c, tol=1e-8):
    """The signed coefficients and the bias."""
    c = np.broadcast_to(c, len(labels)).astype(np.float64)
    fit = SVC(kernel="precomputed", tol=tol).fit(np.float64(gram), labels, sample_weight=c)
    coefficients = np.zeros(len(labels))
    coefficients[fit.support_] = fit.dual_coef_[0]
    return coefficients, fit.intercept_[0]


def projection(point, lower, upper):
    """The root of a piecewise linear sum, by interpolating between all of its corners."""
    point = np.float64(point)
    corners = np.sort(np.concatenate([point - lower, point - upper]))
    sums = np.array([np.clip(point - shift, lower, upper).sum() for shift in corners])
    return np.clip(point - np.interp(0, -sums, corners), lower, upper)


def look_ups(table, features, grid):
    """Each example's votes, for features that lie exactly on the grid."""
    table, scales = np.float64(table), grid.scales or (1,)

    def vote(xy, word, weight, scale):
        j, i = np.rint((xy - grid.xy[0]) / grid.stride).astype(int)
        return weight * table[word * len(scales) + np.isclose(scales, scale).argmax(), i, j]

    return np.array([sum(vote(*feature) for feature in example) for example in listed(features)])


def held_out_loss(features, present, labels, folds, bandwidth, c):
    weight = np.array(features.weight, np.float64)
    for t in range(len(labels)):
        weight[t, present[t]] *= local_weights(features.xy[t, present[t]], bandwidth)
    weighted = dataclasses.replace(features, weight=weight)
    kernel = gram(weighted, weighted, bandwidth) / (weight[labels != 0] ** 2).sum(axis=1).mean()
    values = np.full(len(labels), np.nan)
    for fold in range(3):
        out = (folds >= 0) & (folds % 3 == fold)
        train = ~out & (labels != 0)
        decisions = kernel[:, train] @ libsvm(kernel[train][:, train], labels[train], c)[0]
        values[out] = decisions[out] - decisions[out & (labels < 0)].mean()
    good, bad = (values[(labels == label) & (folds >= 0)] for label in (1, -1))
    spread = np.sqrt((good.var() + bad.var()) / 2 + ((good.mean() - bad.mean()) / 12) ** 2)
    return np.log(np.mean([np.log1p(np.exp(3 * (q - p) / spread)) for p in good for q in bad]))


def shape_model_activations(features, labels, num_words, bandwidth):
    """The votes that each example gets from each word of an implicit shape model."""
    columns = []
    for word in range(num_words):
        only = dataclasses.replace(features, weight=features.weight * (features.word == word))
        occurrences = only.weight[labels > 0].sum() or 1
        columns.append(gram(only, only, bandwidth) @ (labels > 0) / occurrences)
    return np.stack(columns, axis=1)


def non_negative_svm(x, labels, c):
    """The weights and bias from the primal, whose unknowns are those and the slacks."""
    n, d = x.shape
    margins = np.hstack([labels[:, None] * x, labels[:, None], np.eye(n)])
    result = optimize.minimize(
        lambda u: u[:d] @ u[:d] / 2 + c * u[d + 1 :].sum(),
        np.r_[np.zeros(d + 1), np.ones(n)],
        jac=lambda u: np.r_[u[:d], 0, np.full(n, c)],
        bounds=[(0, None)] * d + [(None, None)] + [(0, None)] * n,
        constraints=optimize.LinearConstraint(margins, lb=1),
        method="SLSQP",
        options={"ftol": 1e-8, "maxiter": 1000},
    )
    assert result.success
    return result.x[:d], result.x[d]


def random_features(seed, n, f, *, num_words, k=None, grid=None, scales=None, dtype=np.float32):
    """Features with a fifth of them padding, in the plane or on the cells of a grid."""
    rng = np.random.default_rng(seed)
    xy = rng.uniform(-1, 1, (n, f, 2)) * (12, 8) if grid is None else rng.choice(grid.xy, (n, f))
    shape = (n, f) if k is None else (n, f, k)
    weight = rng.uniform(0.5, 1.5, shape) * (rng.random(shape) > 0.2)
    scale = None if scales is None else rng.choice(scales, (n, f)).astype(dtype)
    word = rng.integers(num_words, size=shape, dtype=np.int32)
    return isk.Features(xy.astype(dtype), word, weight.astype(dtype), scale)


def slope(function, point, direction, step=1e-6):
    """The derivative of a function of a list of arrays along a direction, by differences."""
    ahead, behind = (
        function(*(p + sign * step * d for p, d in zip(point, direction, strict=True)))
        for sign in (1, -1)
    )
    return float(ahead - behind) / (2 * step)


def log_density(b, mu, alpha_a, alpha_beta, mu_a):
    """Eq. 8 by quadrature over the contrast A, for ``[..., 2]`` gradients."""
    a = mu_a + np.linspace(-12, 12, 4001) / np.sqrt(alpha_a)
    residual = np.sum((a[:, None] * b[..., None, :] - mu[..., None, :]) ** 2, axis=-1)
    likelihood = alpha_beta / np.pi * np.exp(-alpha_beta * residual)
    prior = np.sqrt(alpha_a / np.pi) * np.exp(-alpha_a * (a - mu_a) ** 2)
    return np.log(np.trapezoid(likelihood * prior, a, axis=-1))


def accumulator(field, mean_field, *, alpha_a, alpha_beta, mu_a=1.0, valid=None):
    """L at each place where the template fits, window by window."""
    field, mean_field = np.asarray(field, float), np.asarray(mean_field, float)
    valid = np.ones(field.shape[:2], bool) if valid is None else valid
    h, w = mean_field.shape[:2]
    result = np.zeros((field.shape[0] - h + 1, field.shape[1] - w + 1))
    for i, j in np.ndindex(result.shape):
        counts = valid[i : i + h, j : j + w]
        b, mu = field[i : i + h, j : j + w][counts], mean_field[counts]
        present, absent = (log_density(b, m, alpha_a, alpha_beta, mu_a) for m in (mu, 0 * mu))
        result[i, j] = np.sum(present - absent)
    return result
