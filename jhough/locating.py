"""`locate` and `score_map`, for a template or a model."""

from collections.abc import Sequence
from typing import Any

from jaxtyping import Bool, Shaped

from jhough import matcher
from jhough.detector.locating import locate_model, model_score_map
from jhough.detector.model import Model
from jhough.matcher import Template
from jhough.runtime.located import Located


def locate(
    image: Shaped[Any, "y x *channel"],
    finder: Template | Sequence[Template] | Model,
    *,
    count: int,
    valid: Bool[Any, "y x"] | None = None,
    overlap: float | None = None,
) -> Located:
    """The `count` best hits of a template or a model, as a pure function of fixed shapes.

    These are the hits of `match` or `detect` with ``top=count``. It runs under `jit`, `vmap`,
    `lax.scan`, `shard_map` and `grad`. The score and the pose have gradients in the pixels and in
    the finder's leaves: a template's picture and settings, and a model's network, projections or
    codebooks, and tables. Through hard words they are a surrogate's. A model on keypoints cannot be
    traced.

    Args:
        image: of any type and range. NaN pixels are masked.
        finder: a template, a list of them or a model, traced or closed over.
        count: the number of rows, which is static.
        valid: true for the pixels that count. A model sees the others as mid-grey.
        overlap: as in `match` and `detect`; static.
    """
    search: Any = locate_model if isinstance(finder, Model) else matcher.locate
    return search(image, finder, count=count, valid=valid, overlap=overlap)


def score_map(
    image: Shaped[Any, "y x *channel"],
    template: Template | Sequence[Template] | Model,
    *,
    valid: Bool[Any, "y x"] | None = None,
) -> Any:
    """A score for each pixel, as a pure function with the gradients of `locate`.

    For a template it is the paper's L under its settings, for the best of its poses. With the
    top-left pixel of an h × w template on ``(i, j)``, the value is at ``[i + h // 2, j + w // 2]``.
    Unless the template has ``score="likelihood"``, both gradient fields are first divided by their
    local root mean square, as in the default score. Pixels that are NaN, not `valid` or outside the
    frame add 0.

    For a model it is the SVM's decision value for the best box of any class that is centred there,
    before its edges are moved.

    Returns:
        A float32 map the size of the image; ``[n, y, x]`` for a list of templates. It is a JAX
        array if the image is one or anything is traced, and else a NumPy array.
    """
    scores: Any = model_score_map if isinstance(template, Model) else matcher.score_map
    return scores(image, template, valid=valid)
