"""Independent float64 references, and inputs for them.

They cover both papers, the solver (libsvm), and the matcher's score and refinement. The matcher's
take ``[c, h, w]`` planes that are NaN where missing, and repeat its constants on purpose.
"""

import dataclasses
import itertools

import numpy as np
from scipy import ndimage, optimize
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
    a = mu_a + np.linspace(-12, 12, 801) / np.sqrt(alpha_a)
    residual = sum((a * b[..., k, None] - mu[..., k, None]) ** 2 for k in (0, 1))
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


def gaussian_means(plane, rows, columns, sigma):
    """Weighted means of a plane about a grid of points. `sigma` is one number, or for y and x."""
    sigma_y, sigma_x = np.broadcast_to(sigma, 2)
    y, x = np.indices(plane.shape) + 0.5
    means = np.zeros((len(rows), len(columns)))
    for (i, row), (j, column) in itertools.product(enumerate(rows), enumerate(columns)):
        weight = np.exp(-0.5 * (((y - row) / sigma_y) ** 2 + ((x - column) / sigma_x) ** 2))
        means[i, j] = np.sum(weight * plane) / weight.sum()
    return means


def smoothed(plane, sigma):
    """A Gaussian blur that takes in nothing from beyond the plane."""
    sums = (
        ndimage.gaussian_filter(np.float64(a), sigma, mode="constant", truncate=5)
        for a in (plane, np.ones(plane.shape))
    )
    return np.divide(*sums)


def gaussian_gradient(planes, sigma):
    """``[c, h, w, 2]``: the steps between known neighbours, blurred onto the pixels' centres."""
    rows, columns = (np.arange(side) + 0.5 for side in planes.shape[1:])
    field = np.zeros((*planes.shape, 2))
    for c, plane in enumerate(planes):
        across, down = (np.nan_to_num(np.diff(plane, axis=axis)) for axis in (1, 0))
        field[c, ..., 0] = gaussian_means(across, rows, columns - 0.5, sigma)
        field[c, ..., 1] = gaussian_means(down, rows - 0.5, columns, sigma)
    return field * ~np.isnan(planes)[..., None]


def colour_term(window, picture):
    """The share of the picture whose colour the window has within a sixth of its size."""
    own, known = ~np.isnan(picture[0]), ~np.isnan(window[0] + picture[0])
    spans = [(used.min(), (np.ptp(used) + 1) / 24) for used in np.nonzero(own)]
    centres = [first + cell * (np.arange(24) + 0.5) for first, cell in spans]

    def pooled(plane):
        sigma = [max(cell / 2, 0.4) for _, cell in spans]
        return gaussian_means(np.where(known, plane, 0), *centres, sigma)

    share, bell = pooled(1.0), np.sin(np.pi * (np.arange(24) + 0.5) / 24)
    inside = share > 0.5
    weight = np.outer(bell, bell) * inside / np.outer(bell, bell)[inside].sum()

    def standardised(planes):
        colours = np.array([pooled(plane) / np.maximum(share, 0.5) for plane in planes])
        grey = colours.mean(axis=0)
        stressed = grey - np.sum(weight * grey) + 5 * (colours - grey)
        return stressed / np.sqrt(np.sum(weight * stressed**2))

    seen, wanted, total = standardised(window), standardised(picture), 0
    for i, j in np.argwhere(inside):
        distance = min(
            np.sum((seen[:, y, x] - wanted[:, i, j]) ** 2)
            for y, x in itertools.product(range(i - 4, i + 5, 2), range(j - 4, j + 5, 2))
            if 0 <= y < 24 and 0 <= x < 24 and inside[y, x]
        )
        total += weight[i, j] * 0.05 / (0.05 + distance)
    return total


def broad_score(
    window,
    picture,
    *,
    alpha_a=0.15,
    alpha_beta=1.0,
    mu_a=4.0,
    scale=1.0,
    weights=(0.24, 0.42, 0.34),
    colour=None,
):
    """The weighted mean of L, by quadrature, the cubed local correlation and the colour term."""
    own, known = ~np.isnan(picture[0]), ~np.isnan(window[0] + picture[0])

    def local(u, v):
        return smoothed(np.sum(u * v, axis=(0, 3)), 2.0)

    def normalised(field, floor, where):
        energy = local(field, field)
        return field / np.sqrt(energy + floor * energy[where].mean())[..., None]

    whole = gaussian_gradient(picture, scale)
    b, copy = (field * known[..., None] for field in (gaussian_gradient(window, scale), whole))
    mu = normalised(whole, 0.3, own)

    def likelihood(field):
        field, constants = field[:, known], (alpha_a, alpha_beta, mu_a / 20)
        return np.sum(
            log_density(field, mu[:, known], *constants) - log_density(field, 0 * field, *constants)
        )

    blank, found, most = map(likelihood, (0 * b, *(normalised(f, 0.1, known) for f in (b, copy))))
    edges = np.sum(mu**2, axis=(0, 3))
    correlation = local(b, copy)[known] / np.sqrt(local(b, b) * local(copy, copy))[known]
    terms = [
        min((found - blank) / (most - blank), 1),
        np.average(correlation**3, weights=edges[known]),
        colour_term(window, picture) if colour is None else colour,
    ]
    weights = np.multiply(weights, [1, 1, 0.5 if len(picture) == 1 else 1])
    return np.average(terms, weights=weights) * (edges[known].sum() / edges.sum()) ** 0.2


def grain_score(window, picture, chance):
    """The broad score with both blurred by 1.5 cells, mapped to the sharp score's threshold.

    `chance` has the thresholds at blurs of 0, 1, 2 and 4 cells.
    """
    score = broad_score(window, picture, scale=np.hypot(1, 1.5))
    return np.interp(score, [0, np.interp(1.5, [0, 1, 2, 4], chance), 1], [0, chance[0], 1])


def placed(points, pose):
    """Points ``[n, 2]`` from a template's centre, at a pose (x, y, radians, log scale)."""
    z = (points @ [1, 1j]) * np.exp(pose[3] - 1j * pose[2])
    return np.column_stack([z.real + pose[0], z.imag + pose[1]])


def interpolated(plane, points, order):
    """A plane at points away from its rim, by Lagrange's polynomials of degree 1 or 3."""
    nodes = np.arange(order + 1) - order // 2
    first, past = np.divmod(points - 0.5, 1)
    basis = {i: np.prod([(past - k) / (i - k) for k in nodes if k != i], axis=0) for i in nodes}
    column, row = first.astype(int).T
    return sum(
        basis[i][:, 1] * basis[j][:, 0] * plane[row + i, column + j]
        for i, j in itertools.product(nodes, nodes)
    )


def window_at(image, shape, pose, order=3):
    """The image under each pixel of a picture of this shape, whose centre a pose places."""
    points = np.indices(shape)[::-1].reshape(2, -1).T + 0.5 - np.array(shape[::-1]) / 2
    return np.array(
        [interpolated(plane, placed(points, pose), order).reshape(shape) for plane in image]
    )


def cells(window, picture, cell):
    """The window's and the picture's means in cells of (width, height) whole pixels; and the
    window's variance, the covariance and the picture's variance, averaged over the channels.
    """
    means, moments = np.full((2, len(picture), 32, 32), np.nan), np.zeros((3, 32, 32))
    for i, j in np.ndindex(32, 32):
        block = np.s_[:, i * cell[1] : (i + 1) * cell[1], j * cell[0] : (j + 1) * cell[0]]
        b, t = (planes[block].reshape(len(planes), -1) for planes in (window, picture))
        own, both = ~np.isnan(t[0]), ~np.isnan(b[0] + t[0])
        if both.sum() > np.prod(cell) / 2:
            means[:, :, i, j] = b[:, both].mean(axis=1), t[:, both].mean(axis=1)
            each = [np.cov(u[both], v[both], bias=True) for u, v in zip(b, t, strict=True)]
            moments[:, i, j] = np.mean(each, axis=0)[[0, 0, 1], [0, 1, 1]]
        elif own.sum() > np.prod(cell) / 2:
            means[1, :, i, j] = t[:, own].mean(axis=1)
    return *means, moments


def _patches(planes):
    """The planes in patches of 8 × 8 pixels, each flat."""
    corners = itertools.product(*(range(0, side, 8) for side in planes.shape[1:]))
    return [planes[:, i : i + 8, j : j + 8].reshape(len(planes), -1) for i, j in corners]


def _misfits(window, picture):
    """For each patch of a grey picture: its correlation with the window, and what a gain and an
    offset leave of its energy, plus the least misfit that is believed.
    """
    pairs = _patches(np.concatenate([window, picture]))
    rho = np.array([max(np.corrcoef(pair)[0, 1], 0) for pair in pairs])
    energy = np.array([len(t) * t.var() for _, t in pairs])
    return rho, energy * (1.02 - rho**2) + 0.002 * energy.mean()


def best_fitting_pose(image, picture, start):
    """The pose with the least sum of the patches' log misfits: each counts by its inverse."""

    def loss(pose):
        return np.log(_misfits(window_at(image, picture.shape[1:], pose), picture)[1]).sum()

    result = optimize.minimize(loss, start, method="Nelder-Mead", options={"xatol": 1e-5})
    assert result.success
    return result.x


def settled_pose(image, picture, start, free=(0, 1, 2, 3)):
    """The pose at which no motion of the picture explains the patches' weighted residuals.

    These are the normal equations of an inverse-compositional step, in the `free` numbers.
    """
    y, x = np.indices(picture.shape[1:]) + 0.5 - np.array(picture.shape[1:])[:, None, None] / 2
    dy, dx = np.gradient(picture[0])
    motions, free = np.array([dx, dy, dx * y - dy * x, dx * x + dy * y]), list(free)

    def pose(numbers):
        whole = np.array(start, float)
        whole[free] = numbers
        return whole

    def equations(numbers):
        window, total = window_at(image, picture.shape[1:], pose(numbers)), 0
        patches = _patches(np.concatenate([window, picture, motions[free]]))
        for (b, t, *motion), rho, misfit in zip(patches, *_misfits(window, picture), strict=True):
            residual = (b - np.polyval(np.polyfit(t, b, 1), t)) * t.std() / b.std()
            total = total + rho**2 / misfit * (motion @ residual)
        return total

    result = optimize.root(equations, np.array(start, float)[free], options={"factor": 0.1})
    assert result.success
    return pose(result.x)
