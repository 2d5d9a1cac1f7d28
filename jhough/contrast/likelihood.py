"""The contrast-marginalised likelihood of Basalamah, Bharath and McRobbie, section 3.4.

With b the image's gradient, μ the template's and Z = α_A + α_β|b|², each pixel adds

    log f(b | μ) − log f(b | 0) = −α_β|μ|² + (2 α_A α_β μ_A (b·μ) + α_β² (b·μ)²) / Z

to L. This follows from the paper's Eq. 10; its Eqs. 12 to 16 are misprinted.
"""

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float
lazy import chex

from jhough.ops.correlation import Spectrum, correlate, fast_size, spectra
from jhough.ops.gradients import Field
from jhough.records import JhoughError


def image_terms(
    b: Field, known: ArrayLike, *, alpha_a: ArrayLike, alpha_beta: ArrayLike
) -> list[Array]:
    """The five functions of the image's gradient that L is linear in. They serve any template.

    −α_β|μ|² is part of the two squares. It is left out where `known` is 0, not 1.
    """
    shrunk, cost = b.times(1 / (alpha_a + alpha_beta * b.dot(b))), jnp.divide(known, alpha_beta)
    return [shrunk.x, shrunk.y, shrunk.x * b.x - cost, shrunk.x * b.y, shrunk.y * b.y - cost]


def template_terms(
    mu: Field, *, alpha_a: ArrayLike, alpha_beta: ArrayLike, mu_a: ArrayLike
) -> list[Array]:
    """The weights of the five image terms."""
    sharp = mu.times(alpha_beta)
    linear = sharp.times(2 * alpha_a * mu_a)
    return [*linear, sharp.x**2, 2 * sharp.x * sharp.y, sharp.y**2]


def pixel_log_odds(
    b: Field, mu: Field, *, alpha_a: ArrayLike, alpha_beta: ArrayLike, mu_a: ArrayLike
) -> Array:
    """What each pixel adds to L when the template's field `mu` lies on the field `b`."""
    seen = image_terms(b, 1, alpha_a=alpha_a, alpha_beta=alpha_beta)
    weights = template_terms(mu, alpha_a=alpha_a, alpha_beta=alpha_beta, mu_a=mu_a)
    first, *others = (term * weight for term, weight in zip(seen, weights, strict=True))
    return sum(others, first)


def as_planes(field: ArrayLike) -> Field:
    """Splits an ``[h, w, 2]`` or ``[h, w, c, 2]`` field into two ``[c, h, w]`` components."""
    array = jnp.asarray(field)
    chex.assert_rank(array, {3, 4})
    chex.assert_axis_dimension(array, -1, 2)
    array = array.astype(jnp.promote_types(array.dtype, jnp.float32))
    return Field(*array.reshape(*array.shape[:2], -1, 2).transpose(3, 2, 0, 1))


def image_spectra(
    b: Field,
    known: Bool[Array, "c h w"],
    shape: tuple[int, ...],
    *,
    alpha_a: ArrayLike,
    alpha_beta: ArrayLike,
) -> list[Spectrum]:
    """The spectra of the five image terms. An unknown pixel adds 0 to L."""
    b = Field(jnp.where(known, b.x, 0), jnp.where(known, b.y, 0))
    terms = image_terms(b, known.astype(b.x.dtype), alpha_a=alpha_a, alpha_beta=alpha_beta)
    return spectra(terms, shape)


def known_pixels(b: Field, valid: ArrayLike | None) -> Bool[Array, "c h w"]:
    """Where the field is finite and, if a mask is given, valid."""
    finite = jnp.isfinite(b.x) & jnp.isfinite(b.y)
    return finite if valid is None else finite & jnp.asarray(valid, bool)


def accumulator(
    field: Float[ArrayLike, "H W ... 2"],
    mean_field: Float[ArrayLike, "h w ... 2"],
    *,
    alpha_a: ArrayLike,
    alpha_beta: ArrayLike,
    mu_a: ArrayLike = 1.0,
    valid: Bool[ArrayLike, "H W"] | None = None,
) -> Float[Array, "H-h+1 W-w+1"]:
    """The log likelihood ratio L of the template at each place where it fits, by FFT.

    Entry ``(i, j)`` is for the template's top-left pixel lying on the image's pixel ``(i, j)``.
    Differentiable in both fields and the three constants.

    Args:
        field: the image's gradients, as `ops.gradient_field` gives them. Channels add up.
        mean_field: the template's gradients; 0 where it is masked.
        alpha_a: half the precision of the contrast A.
        alpha_beta: half the precision of the residual A b − μ.
        mu_a: the mean of A.
        valid: the image pixels that count. Those that are not finite never do.
    """
    b, mu = as_planes(field), as_planes(mean_field)
    if len(b.x) != len(mu.x):
        raise JhoughError(f"the template has {len(mu.x)} channels and the image {len(b.x)}")
    (height, width), (h, w) = b.x.shape[1:], mu.x.shape[1:]
    if h > height or w > width:
        raise JhoughError(f"the template ({w}x{h}) is larger than the image ({width}x{height})")
    shape = fast_size(height), fast_size(width)
    image = image_spectra(b, known_pixels(b, valid), shape, alpha_a=alpha_a, alpha_beta=alpha_beta)
    kernel = template_terms(mu, alpha_a=alpha_a, alpha_beta=alpha_beta, mu_a=mu_a)
    return correlate(image, spectra(kernel, shape), shape)[: height - h + 1, : width - w + 1]
