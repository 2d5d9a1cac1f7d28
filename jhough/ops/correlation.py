"""Sums of correlations by FFT, with one inverse transform for the whole sum."""

from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float


class Spectrum(NamedTuple):
    """A Fourier transform, with its parts kept apart so that a CPU multiplies them as vectors."""

    real: Float[Array, "... c u v"]
    imag: Float[Array, "... c u v"]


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


def spectra(terms: Sequence[Float[Array, "... h w"]], shape: tuple[int, ...]) -> list[Spectrum]:
    """The spectrum of each term, padded with zeros to `shape`."""
    transforms = (jnp.fft.rfft2(term, shape) for term in terms)
    return [Spectrum(own.real, own.imag) for own in transforms]


def correlate(
    image: Sequence[Spectrum], kernel: Sequence[Spectrum], shape: tuple[int, ...]
) -> Float[Array, "... h w"]:
    """The circular correlation of each image term with its kernel, over all terms and channels.

    Entry ``(i, j)`` is for the kernel's first pixel lying on the image's pixel ``(i, j)``.
    """
    factors = [
        [part[..., channel, :, :] for part in (*seen, *own)]
        for seen, own in zip(image, kernel, strict=True)
        for channel in range(len(seen.real))
    ]
    real = sum(a * c + b * d for a, b, c, d in factors)
    imag = sum(b * c - a * d for a, b, c, d in factors)
    return jnp.fft.irfft2(lax.complex(real, imag), shape)
