"""Float64 references for contrast-marginalised matching, straight from the paper's integrals."""

import numpy as np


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
