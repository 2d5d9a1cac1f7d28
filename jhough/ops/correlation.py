"""Sums of correlations by FFT, with one inverse transform for the whole sum."""

from collections.abc import Sequence

import jax.numpy as jnp
from jaxtyping import Array, Complex, Float


def fast_size(size: int) -> int:
    """The least size from this one up with no prime factor above 5."""
    while True:
        rest = size
        for prime in (2, 3, 5):
            while rest % prime == 0:
                rest //= prime
        if rest == 1:
            return size
        size += 1


def spectra(terms: Sequence[Float[Array, "... h w"]], shape: tuple[int, ...]) -> list[Array]:
    """The spectrum of each term, padded with zeros to `shape`."""
    return [jnp.fft.rfft2(term, shape) for term in terms]


def correlate(
    image: Sequence[Complex[Array, "c u v"]],
    kernel: Sequence[Complex[Array, "... c u v"]],
    shape: tuple[int, ...],
) -> Float[Array, "... h w"]:
    """The circular correlation of each image term with its kernel, over all terms and channels.

    Entry ``(i, j)`` is for the kernel's first pixel lying on the image's pixel ``(i, j)``.
    """
    products = [
        a[channel] * b[..., channel, :, :].conj()
        for a, b in zip(image, kernel, strict=True)
        for channel in range(len(a))
    ]
    return jnp.fft.irfft2(sum(products[1:], products[0]), shape)
