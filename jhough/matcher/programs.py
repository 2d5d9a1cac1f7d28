"""Chooses the search that a template needs, and compiles it for one device, a batch or a mesh."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, PartitionSpec

from jhough.contrast.accumulation import Tiling
from jhough.contrast.likelihood_search import search_likelihood
from jhough.contrast.proposals import Batching
from jhough.contrast.ranking import Ranking
from jhough.contrast.search import search
from jhough.contrast.target import Query, Target
from jhough.matcher import targets
from jhough.matcher.template import Template
from jhough.ops.pyramid import Raster
from jhough.ops.sharding import everywhere, shard
from jhough.runtime.devices import each, on_cpu

# A CPU works within its cache, one frame at a time. An accelerator wants few, large steps.
CPU = Batching(pixels=2**13, points=16, candidates=64, refined=8, frames=1)
ACCELERATOR = Batching(pixels=2**18, points=128, candidates=128, refined=128, frames=8)
# A search is many small loops, which the first two leave as fast and compile somewhat sooner. The
# third gains about a tenth on a CPU with AVX-512.
_CPU_OPTIONS = {
    "xla_backend_optimization_level": 1,
    "xla_llvm_disable_expensive_passes": True,
    "xla_cpu_prefer_vector_width": 512,
}


def batching_for(mesh: Mesh | None) -> Batching:
    """The steps that suit a mesh, or else the default device."""
    return CPU if on_cpu(mesh) else ACCELERATOR


class Program(NamedTuple):
    """All that is static in a search, beside the types and the shapes of its arguments.

    Attributes:
        places, batching: as in `propose`.
        tiling, either: as in `search_likelihood`; None and false for the default score.
    """

    places: int
    batching: Batching
    tiling: Tiling | None
    either: bool

    def run(
        self, image: Raster, target: Target, query: Query, ranking: Ranking, axis_name: Any = None
    ) -> Ranking:
        """Adds a template's hits in an image to a ranking. It runs in float32 under any setting."""
        if image.low.dtype == np.float64:
            image = image._replace(
                values=image.unit(image.values), low=image.low * 0, gain=image.gain * 0 + 1
            )
        image, target, query = jax.tree.map(_in_float32, (image, target, query))
        if self.tiling is not None:
            return search_likelihood(
                image, target, query, ranking, tiling=self.tiling, either=self.either
            )
        return search(
            image,
            target,
            query,
            ranking,
            places=self.places,
            batching=self.batching,
            axis_name=axis_name,
        )


def _in_float32(leaf: Any) -> Any:
    return jnp.float32(leaf) if jnp.result_type(leaf) == np.float64 else leaf


def program_for(template: Template, places: int, batching: Batching) -> Program:
    """The search that ranks by a template's score."""
    if template.score == "likelihood":
        return Program(0, batching, targets.tiling([template]), template.polarity == "either")
    return Program(places, batching, None, False)


def _compiled(search: Callable[..., Ranking]) -> Callable[..., Ranking]:
    """`jit` for a function whose last two arguments are a program and a mesh."""
    on_any, on_a_cpu = (
        jax.jit(search, static_argnames=("program", "mesh"), compiler_options=options)
        for options in (None, _CPU_OPTIONS)
    )
    return lambda *arguments: (on_a_cpu if on_cpu(arguments[-1]) else on_any)(*arguments)


@_compiled
def search_image(
    image: Raster,
    target: Target,
    query: Query,
    ranking: Ranking,
    program: Program,
    mesh: Mesh | None,
) -> Ranking:
    """One search, whose poses the devices of a mesh share out."""
    if mesh is None:
        return program.run(image, target, query, ranking)
    run, whole = functools.partial(program.run, axis_name=mesh.axis_names), PartitionSpec()
    return jax.shard_map(run, mesh=mesh, in_specs=whole, out_specs=whole, check_vma=False)(
        image, target, query, ranking
    )


@_compiled
def search_batch(frames: Any, program: Program, mesh: Mesh | None) -> Ranking:
    """The searches for the stacked arguments of `Program.run`, which a mesh shares out."""
    found = shard(each(lambda frame: program.run(*frame)), mesh)(frames)
    return found if mesh is None else everywhere(found, mesh)
