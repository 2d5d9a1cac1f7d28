"""The score that ranks matches: one window of the image against the template."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from jhough.ops.gradients import Field, blur, window_field

RADIUS = 3
TINY = 1e-12


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """What `tune` learns beside the picture."""

    log_alpha_a: float = 0.0
    log_alpha_beta: float = 0.0
    mu_a: float = 1.0
    log_scale: float = float(np.log(0.8))

    @property
    def constants(self) -> dict[str, ArrayLike]:
        """α_A, α_β and μ_A, as `accumulator` takes them."""
        alpha_a, alpha_beta = jnp.exp(self.log_alpha_a), jnp.exp(self.log_alpha_beta)
        return {"alpha_a": alpha_a, "alpha_beta": alpha_beta, "mu_a": self.mu_a}


def levelled(b: Field, floor: ArrayLike) -> Field:
    energy = b.dot(b).mean(0)
    return b.times(jax.lax.rsqrt(blur(energy, 3.0) + floor * energy.mean() + TINY))


def window_score(
    window: Float[Array, "c h w"], picture: Float[Array, "c h w"], settings: Settings
) -> Float[Array, ""]:
    known = ~jnp.isnan(window + picture)
    b, mu = (
        levelled(window_field(planes, jnp.exp(settings.log_scale)), 0.05)
        for planes in (window, picture)
    )
    seen = jnp.sum(mu.dot(mu), where=known) / jnp.sum(mu.dot(mu), where=~jnp.isnan(picture))
    b, mu = b.times(known), mu.times(known)
    cosine = b.dot(mu).sum() * jax.lax.rsqrt(b.dot(b).sum() * mu.dot(mu).sum() + TINY)
    return cosine * seen ** (1 / 3)
