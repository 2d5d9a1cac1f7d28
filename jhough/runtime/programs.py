"""`jax.jit`, with traced programs that the command line can keep from one run to the next.

JAX's compilation cache is asked only after tracing and lowering, which take longer than all the
rest of a command on one image.
"""

import contextlib
import functools
import hashlib
import os
import pickle
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import jaxlib

from jhough.io.files import replacing
from jhough.records import JhoughError

_folder: Path | None = None
_LOCK = threading.Lock()
# The key names the version of jaxlib, so that its calls need no promise of stability.
_UNCHECKED = [jax.export.DisabledSafetyCheck.custom_call("LayoutConstraint")]


@contextlib.contextmanager
def keeping_programs() -> Iterator[None]:
    """Meanwhile, each `program` is kept in the folder of JAX's compilation cache, if it has one."""
    global _folder
    settings = jax.config.values
    if settings["jax_enable_compilation_cache"] and settings["jax_compilation_cache_dir"]:
        _folder = Path(settings["jax_compilation_cache_dir"])
    try:
        yield
    finally:
        _folder = None


def program(
    *, static: tuple[int, ...] = (), donate_first: bool = False
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Jits a function of positional arguments. The `static` ones must show all in their `repr`."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        jitted = jax.jit(function, static_argnums=static, donate_argnums=(0,) * donate_first)

        @functools.wraps(function)
        def call(*args: Any) -> Any:
            if _folder is None:
                return jitted(*args)
            fixed = tuple((index, args[index]) for index in static)
            leaves, tree = jax.tree.flatten(
                [None if i in static else a for i, a in enumerate(args)]
            )
            if any(isinstance(leaf, jax.core.Tracer) for leaf in leaves):
                return jitted(*args)
            donated = len(jax.tree.leaves(args[0])) if donate_first else 0
            types = tuple(map(jax.typeof, leaves))
            with _LOCK:
                flat, results = _kept(_folder, function, fixed, tree, types, donated)
            return jax.tree.unflatten(results, flat(*leaves))

        return call

    return decorate


@functools.cache
def _kept(
    folder: Path, function: Callable[..., Any], fixed: tuple, tree: Any, types: tuple, donated: int
) -> tuple[Callable[..., Any], Any]:
    """The function from leaves to leaves, and the tree of its results."""
    name = function.__module__, function.__qualname__
    key = hashlib.sha256(repr((_setting(), name, fixed, tree, types)).encode()).hexdigest()
    try:
        saved, results = pickle.loads((path := folder / f"{key}.program").read_bytes())
        exported = jax.export.deserialize(saved)
    except Exception:  # missing or damaged, and either way made again
        exported, results = _traced(function, dict(fixed), tree, types)
        # The copy may lower differently, and it is what the next run looks up in JAX's cache.
        exported = jax.export.deserialize(saved := exported.serialize())
        with contextlib.suppress(OSError, JhoughError), replacing(path) as file:
            pickle.dump((saved, results), file)
    return jax.jit(exported.call, donate_argnums=range(donated)), results


def _traced(
    function: Callable[..., Any], fixed: dict[int, Any], tree: Any, types: tuple
) -> tuple[jax.export.Exported, Any]:
    trees = []

    def flat(*leaves: Any) -> list[Any]:
        args = (fixed.get(i, arg) for i, arg in enumerate(jax.tree.unflatten(tree, leaves)))
        results, own = jax.tree.flatten(function(*args))
        trees.append(own)
        return results

    shapes = (jax.ShapeDtypeStruct(t.shape, t.dtype, weak_type=t.weak_type) for t in types)
    return jax.export.export(jax.jit(flat), disabled_checks=_UNCHECKED)(*shapes), trees[0]


@functools.cache
def _setting() -> tuple:
    """All else that a traced program depends on."""
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    code = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
    options = sorted(item for item in os.environ.items() if item[0].startswith("JAX_"))
    return code, jax.__version__, jaxlib.__version__, jax.default_backend(), options
