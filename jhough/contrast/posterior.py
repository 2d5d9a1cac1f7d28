"""The posterior over position (Eq. 18), and the loss that learns the settings from it."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

from jhough.contrast.likelihood import as_planes, image_spectra, known_pixels, template_terms
from jhough.contrast.poses import posed_field
from jhough.ops.correlation import correlate, fast_size, spectra
from jhough.ops.gradients import Field


def log_posterior(
    log_odds: Float[ArrayLike, "h w"], *, log_prior: Float[ArrayLike, "h w"] | None = None
) -> Float[Array, "h w"]:
    """Eq. 18: the log probability of each position of one object, from the accumulator L.

    The prior is flat by default, need not be normalised, and rules a place out with -inf.
    """
    joint = jnp.asarray(log_odds) + (0 if log_prior is None else log_prior)
    return joint - jax.nn.logsumexp(joint)


def marginal_log_posterior(
    field: Float[ArrayLike, "H W ... 2"],
    mean_field: Float[ArrayLike, "h w ... 2"],
    *,
    alpha_a: ArrayLike,
    alpha_beta: ArrayLike,
    mu_a: ArrayLike = 1.0,
    angles: ArrayLike | tuple[float, ...] = (0.0,),
    scales: ArrayLike | tuple[float, ...] = (1.0,),
    valid: Bool[ArrayLike, "H W"] | None = None,
    log_prior: Float[ArrayLike, "H W"] | None = None,
) -> Float[Array, "H W"]:
    """The log posterior of the template's centre, with rotation and scale summed out.

    Every pair of `angles` (degrees) and `scales` is equally likely beforehand. Entry
    ``(i + h // 2, j + w // 2)`` is for the unturned template's top-left pixel lying on ``(i, j)``.
    The scales set a shape, so they cannot be traced. The image's spectra are computed once, and
    memory does not grow with the poses. Beyond the frame the image counts as blank, since a
    template that lay nearly all outside would otherwise beat a fair match. The other arguments are
    those of `accumulator`.
    """
    b, mu = as_planes(field), as_planes(mean_field)
    (height, width), (h, w) = b.x.shape[1:], mu.x.shape[1:]
    reach = math.ceil(math.hypot(h, w) / 2 * np.max(scales)) + 2
    shape = fast_size(max(height, reach) + reach), fast_size(max(width, reach) + reach)
    margin = (0, 0), (0, shape[0] - height), (0, shape[1] - width)
    known = jnp.pad(known_pixels(b, valid), margin, constant_values=True)
    b = Field(jnp.pad(b.x, margin), jnp.pad(b.y, margin))
    image = image_spectra(b, known, shape, alpha_a=alpha_a, alpha_beta=alpha_beta)

    @jax.checkpoint
    def add_pose(total: Array, pose: tuple[Array, Array]) -> tuple[Array, None]:
        posed = posed_field(mu, jnp.array([w / 2, h / 2]), *pose, reach, shape)
        kernel = template_terms(posed, alpha_a=alpha_a, alpha_beta=alpha_beta, mu_a=mu_a)
        log_odds = correlate(image, spectra(kernel, shape), shape)[:height, :width]
        return jnp.logaddexp(total, log_odds.astype(total.dtype)), None

    radians, sizes = jnp.meshgrid(jnp.radians(jnp.asarray(angles)), jnp.asarray(scales, float))
    nothing = jnp.full((height, width), -jnp.inf, b.x.dtype)
    total, _ = jax.lax.scan(add_pose, nothing, (radians.ravel(), sizes.ravel()))
    return log_posterior(total, log_prior=log_prior)


def choice_loss(
    log_odds: Float[Array, " places"], right: Bool[Array, "n places"], absence: ArrayLike
) -> Float[Array, ""]:
    """`position_loss` over any list of places: row k of `right` marks the places of object k."""
    present = right.any(axis=1)
    wrong = jnp.append(jnp.where(right.any(axis=0), -jnp.inf, log_odds), absence)
    rivals = jax.nn.logsumexp(wrong)
    own = jax.nn.logsumexp(jnp.where(right | ~present[:, None], log_odds, -jnp.inf), axis=1)
    objects = jnp.sum(jax.nn.softplus(rivals - own), where=present) / jnp.maximum(present.sum(), 1)
    # Without objects, absence is the right answer.
    return jnp.where(present.any(), objects, rivals - absence)


def position_loss(
    log_odds: Float[ArrayLike, "h w"],
    xy: Float[ArrayLike, "n 2"],
    *,
    present: Bool[ArrayLike, " n"] | None = None,
    absence: ArrayLike = 0.0,
    radius: ArrayLike = 1.0,
) -> Float[Array, ""]:
    """The mean negative log posterior of the labelled positions in one accumulator.

    Each labelled position competes with the unlabelled ones and with "nothing here", but not with
    the other labelled ones. With no label, "nothing here" is the right answer. Differentiable in
    `log_odds` and `absence`, and so in whatever made the accumulator.

    Args:
        log_odds: the accumulator L, with any log prior added.
        xy: the column and row of each object in it: the top-left corner, for `accumulator`.
        present: which rows of `xy` are real, if some are padding.
        absence: the log odds of "nothing here". Learn it with the rest.
        radius: entries this close to a label count as that label. Keep it above 0.71, so that
            every label within the map has one.
    """
    log_odds, xy = jnp.asarray(log_odds), jnp.asarray(xy).reshape(-1, 2)
    row, column = jnp.indices(log_odds.shape).reshape(2, -1)
    right = (column - xy[:, :1]) ** 2 + (row - xy[:, 1:]) ** 2 <= jnp.square(radius)
    if present is not None:
        right &= jnp.asarray(present, bool)[:, None]
    return choice_loss(log_odds.ravel(), right, absence)
