"""The sums and the feature spaces of Γ₁ + Γ₂ and of c·Γ."""

from collections.abc import Callable
from typing import TypeVar, final

import jax
import jax.numpy as jnp
from jax import Array

from .._base.types import Alpha, Points, Scalar, Vectors
from .._sums import derivatives
from ._interfaces import FeatureSpace, KernelMatrix, KernelSums

Result = TypeVar("Result")


def add_values(a: Array, b: Array) -> Array:
    """Add the values of two kernels. A scalar k that meets a matrix counts as k·I."""
    if jnp.ndim(a) == jnp.ndim(b):
        return a + b
    scalar, matrix = sorted([jnp.asarray(a), jnp.asarray(b)], key=jnp.ndim)
    identity = jnp.eye(matrix.shape[-1], dtype=matrix.dtype)
    return matrix + scalar[..., None, None] * jnp.broadcast_to(identity, matrix.shape)


@final
class AddedSums(KernelSums):
    """The sums of Γ₁ + Γ₂. If one pass over the pairs can serve both terms, `together` does it."""

    first: KernelSums
    second: KernelSums
    together: KernelSums | None

    def apply(self, x: Points, y: Points, p: Vectors) -> Vectors:
        return self._total(lambda sums: sums.apply, x, y, p)

    def energy(self, q: Points, p: Vectors) -> Scalar:
        return self._total(lambda sums: sums.energy, q, p)

    def gradient(self, q: Points, p: Vectors) -> tuple[Vectors, Vectors]:
        return self._total(lambda sums: sums.gradient, q, p)

    def pairing(self, x: Points, a: Vectors, y: Points, p: Vectors) -> Scalar:
        return self._total(lambda sums: sums.pairing, x, a, y, p)

    def matrix(self, x: Points, y: Points) -> KernelMatrix:
        return add_values(self.first.matrix(x, y), self.second.matrix(x, y))

    def _total(
        self, method: Callable[[KernelSums], Callable[..., Result]], *arrays: Array
    ) -> Result:
        def term_by_term(sums: AddedSums, *arrays: Array) -> Result:
            return jax.tree.map(jnp.add, method(sums.first)(*arrays), method(sums.second)(*arrays))

        def in_one_pass(sums: AddedSums, *arrays: Array) -> Result:
            assert sums.together is not None
            return method(sums.together)(*arrays)

        if self.together is None:
            return term_by_term(self, *arrays)
        # A term's own sums give the gradient in its width for free, and the joint pass does not.
        return derivatives.unless_parameters_move(in_one_pass, term_by_term, self, *arrays)


@final
class ScaledSums(KernelSums):
    factor: Scalar
    sums: KernelSums

    def apply(self, x: Points, y: Points, p: Vectors) -> Vectors:
        return self.factor * self.sums.apply(x, y, p)

    def energy(self, q: Points, p: Vectors) -> Scalar:
        return self.factor * self.sums.energy(q, p)

    def gradient(self, q: Points, p: Vectors) -> tuple[Vectors, Vectors]:
        in_q, in_p = self.sums.gradient(q, p)
        return self.factor * in_q, self.factor * in_p

    def pairing(self, x: Points, a: Vectors, y: Points, p: Vectors) -> Scalar:
        return self.factor * self.sums.pairing(x, a, y, p)

    def matrix(self, x: Points, y: Points) -> KernelMatrix:
        return self.factor * self.sums.matrix(x, y)


@final
class JoinedFeatures(FeatureSpace):
    """The features of Γ₁ + Γ₂: those of the first space, followed by those of the second."""

    first: FeatureSpace
    second: FeatureSpace

    @property
    def has_matrix(self) -> bool:
        return self.first.has_matrix and self.second.has_matrix

    def project(self, q: Points, p: Vectors) -> Alpha:
        return jnp.concatenate([self.first.project(q, p), self.second.project(q, p)], axis=1)

    def evaluate(self, alpha: Alpha, x: Points, pooled: bool = False) -> Vectors:
        a, b = jnp.split(alpha, [self.first.size(x)], axis=1)
        return self.first.evaluate(a, x, pooled) + self.second.evaluate(b, x, pooled)

    def matrix(self, x: Points) -> Array:
        return jnp.concatenate([self.first.matrix(x), self.second.matrix(x)], axis=1)


@final
class ScaledFeatures(FeatureSpace):
    """The features of c·Γ, which are √c times those of Γ."""

    factor: Scalar
    space: FeatureSpace

    @property
    def has_matrix(self) -> bool:
        return self.space.has_matrix

    def project(self, q: Points, p: Vectors) -> Alpha:
        return jnp.sqrt(self.factor) * self.space.project(q, p)

    def evaluate(self, alpha: Alpha, x: Points, pooled: bool = False) -> Vectors:
        return self.space.evaluate(jnp.sqrt(self.factor) * alpha, x, pooled)

    def matrix(self, x: Points) -> Array:
        return jnp.sqrt(self.factor) * self.space.matrix(x)

    def layer(self, alpha: Alpha, x: Points) -> tuple[Array, Array]:
        return self.space.layer(jnp.sqrt(self.factor) * alpha, x)
