"""Training with the kernel of `isk.boxes`: Gram matrices, products, tables and a held-out loss."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from jhough import svm
from jhough.isk.box_search import BoxVotes
from jhough.isk.boxes import spread_cells
from jhough.isk.held_out import held_out_decisions, ranking_loss

# The width and the height of every box in model pixels, which bandwidths are measured in.
BOX_SIDE = 60
# More examples than this are solved without their Gram matrix.
MAX_IN_MATRIX = 8192


class BoxFeatures(NamedTuple):
    """The features of some boxes.

    Attributes:
        cells: for each kind of feature, its means from `pool_boxes`.
        shape: the `shape_features`.
    """

    cells: tuple[Float[Any, "n cells cells _d"], ...]
    shape: Float[Any, "n 4"]


class BoxKernel(NamedTuple):
    """The kernel on some boxes. All that it gives is differentiable in all its fields.

    Attributes:
        features: of the boxes.
        bandwidth: in model pixels, of which a box has 60 each way; one number, or ``(x, y)``.
        gains: the weight of each kind of feature, and last that of the box's shape.
    """

    features: BoxFeatures
    bandwidth: Float[ArrayLike, "*axes"]
    gains: Float[Any, " kinds"]

    def gram(self) -> Float[Array, "n n"]:
        """The Gram matrix."""
        return products(self.weighted(self.features), self.features)

    def size(self, among: Bool[ArrayLike, " n"]) -> Float[Array, ""]:
        """The mean K(x, x) of some of the boxes. C is given in units of one over this."""
        pairs = zip(*map(_flat, (self.weighted(self.features), self.features)), strict=True)
        return jnp.mean(sum(jnp.sum(a * b, axis=1) for a, b in pairs), where=among) + 1e-12

    def votes(self, coefficients: Float[Any, "outputs n"], bias: Any) -> BoxVotes:
        """The tables of the functions that have these coefficients, one for each box."""
        sums = jax.tree.map(
            lambda own: jnp.tensordot(coefficients, own, 1, precision="highest"), self.features
        )
        return BoxVotes(*self.weighted(sums), bias)

    def product(self, vector: Float[Array, " n"]) -> Float[Array, " n"]:
        """The Gram matrix times a vector, without the matrix."""
        votes = self.votes(vector[None], 0)
        return products(BoxFeatures(votes.tables, votes.shape), self.features)[0]

    def operator(self) -> svm.Gram:
        """What `svm.solve` takes: the matrix, or for many boxes its product."""
        if len(self.features.shape) > MAX_IN_MATRIX:
            return jax.tree_util.Partial(BoxKernel.product, self)
        return self.gram()

    def held_out_loss(
        self,
        labels: Int[ArrayLike, " n"],
        folds: Int[ArrayLike, " n"],
        *,
        c: ArrayLike,
        validated: Bool[ArrayLike, " n"] = True,
        num_folds: int = 3,
        tol: float = 1e-2,
    ) -> Float[Array, ""]:
        """`isk.held_out_loss` for this kernel. Only the `validated` boxes count when held out."""
        labels, folds = jnp.asarray(labels), jnp.asarray(folds)
        if isinstance(gram := self.operator(), jax.Array):  # its diagonal spares a second pass
            c = jnp.asarray(c) / (jnp.mean(gram.diagonal(), where=labels > 0) + 1e-12)
        else:
            c = jnp.asarray(c) / self.size(labels > 0)
        values = held_out_decisions(gram, labels, folds, c, num_folds=num_folds, tol=tol)
        return ranking_loss(values, labels * (folds >= 0) * validated)

    def weighted(self, features: BoxFeatures) -> BoxFeatures:
        """The features whose plain `products` with any others are this kernel."""
        squares, share = jnp.square(self.gains), jnp.asarray(self.bandwidth) / BOX_SIDE
        cells = (spread_cells(own, share, squares[k]) for k, own in enumerate(features.cells))
        return BoxFeatures(tuple(cells), squares[-1] * features.shape)


def _flat(features: BoxFeatures) -> list[Array]:
    return [jnp.asarray(own, np.float32).reshape(len(own), -1) for own in jax.tree.leaves(features)]


def products(a: BoxFeatures, b: BoxFeatures) -> Float[Array, "na nb"]:
    """The dot product of each of some boxes' features with each of some others'."""
    pairs = zip(_flat(a), _flat(b), strict=True)
    return jax.tree.reduce(jnp.add, [jnp.matmul(u, v.T, precision="highest") for u, v in pairs])
