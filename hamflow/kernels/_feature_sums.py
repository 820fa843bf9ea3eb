"""Kernel sums that go through a feature space, and so take O(N) time."""

import abc
import functools
from typing import final

import equinox as eqx
import jax
import jax.numpy as jnp

from .._base.types import Alpha, Points, Scalar, Vectors
from .._sums import tiling
from ._interfaces import FeatureSpace, KernelMatrix, KernelSums

_ENTRIES = 2**22  # Entries of the matrix of features that exist at one time: 32 MB in float64.


class AbstractTiledFeatures(FeatureSpace):
    """A feature space that has a `matrix`, and forms only a tile of its rows at a time."""

    @property
    def has_matrix(self) -> bool:
        return True

    @abc.abstractmethod
    def matrix(self, x: Points) -> jax.Array: ...

    def project(self, q: Points, p: Vectors) -> Alpha:
        return tiling.sum_shared(type(self).project_tile, self, q, p, self.tile_rows(q))

    def evaluate(self, alpha: Alpha, x: Points, pooled: bool = False) -> Vectors:
        return tiling.map_shared(_velocity, (self, alpha), x, self.tile_rows(x))

    def tile_rows(self, x: Points) -> int:
        one = jax.ShapeDtypeStruct((1, *x.shape[1:]), x.dtype)
        return max(_ENTRIES // jax.eval_shape(self.matrix, one).shape[1], 1)

    def project_tile(self, q: Points, p: Vectors) -> Alpha:
        return tiling.matmul(p.T, self.matrix(q))

    def evaluate_tile(self, alpha: Alpha, x: Points) -> Vectors:
        return tiling.matmul(self.matrix(x), alpha.T)


def _velocity(field: tuple[AbstractTiledFeatures, Alpha], x: Points) -> Vectors:
    space, alpha = field
    return space.evaluate_tile(alpha, x)


def _force_and_velocity(
    field: tuple[AbstractTiledFeatures, Alpha], particles: tuple[Points, Vectors]
) -> tuple[Vectors, Vectors]:
    q, p = particles
    v, pullback = jax.vjp(functools.partial(_velocity, field), q)
    return pullback(p)[0], v


class AbstractFeatureSums(KernelSums):
    """Sums that first project the momenta to the weights α = Σ_j p_j φ(q_j)ᵀ of their field.

    The inner product of two fields is then the Frobenius product of their weights.
    """

    space: eqx.AbstractVar[FeatureSpace]

    def apply(self, x: Points, y: Points, p: Vectors) -> Vectors:
        return self.space.evaluate(self.space.project(y, p), x)

    def energy(self, q: Points, p: Vectors) -> Scalar:
        return jnp.sum(self.space.project(q, p) ** 2)

    def pairing(self, x: Points, a: Vectors, y: Points, p: Vectors) -> Scalar:
        return jnp.sum(self.space.project(x, a) * self.space.project(y, p))


@final
class TiledFeatureSums(AbstractFeatureSums):
    space: AbstractTiledFeatures

    def gradient(self, q: Points, p: Vectors) -> tuple[Vectors, Vectors]:
        @functools.partial(jax.checkpoint, prevent_cse=False)
        def gradient(q: Points, p: Vectors) -> tuple[Vectors, Vectors]:
            field = self.space, self.space.project(q, p)
            return tiling.map_shared(_force_and_velocity, field, (q, p), self.space.tile_rows(q))

        return gradient(q, p)

    def matrix(self, x: Points, y: Points) -> KernelMatrix:
        return tiling.matmul(self.space.matrix(x), self.space.matrix(y).T)
