"""The sums and features of a kernel that is another kernel at other points."""

import abc
import functools
from typing import ClassVar, final

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from .._base.types import Alpha, Points, Scalar, Vectors
from ._interfaces import FeatureSpace, KernelMatrix, KernelSums, all_pairs


class Lifting(eqx.Module):
    """Γ(x, y) = Sᵀ K(lift(x), lift(y)) S, where S spreads momenta over the lifted points."""

    is_pointwise: ClassVar[bool] = False
    """Whether each point has one lift and S is the identity, so that Γ is scalar if K is."""

    @abc.abstractmethod
    def lift(self, x: Points) -> Points:
        """The points at which K is taken."""

    @abc.abstractmethod
    def spread(self, p: Vectors, x: Points) -> Vectors:
        """S p, for momenta p at x."""

    @abc.abstractmethod
    def gather(self, v: Vectors, x: Points, pooled: bool = False) -> Vectors:
        """Sᵀ v, for velocities v at the lift of x."""

    def layer(self, inner: FeatureSpace, alpha: Alpha, x: Points) -> tuple[Array, Array]:
        """Weights and biases, if K has the features `inner`."""
        return alpha, jnp.zeros_like(alpha[:, 0])


def block(sums: KernelSums, x: Array, y: Array) -> Array:
    """Γ(x, y) for one pair of points as a matrix, from the velocity that each momentum makes."""
    columns = jax.jacfwd(lambda p: sums.apply(x[None], y[None], p[None]))(jnp.zeros_like(y))
    return columns.reshape(x.size, y.size)


@final
class LiftedSums(KernelSums):
    """Every sum is one of K's own, at K's speed."""

    lifting: Lifting
    inner: KernelSums

    def apply(self, x: Points, y: Points, p: Vectors) -> Vectors:
        return self.lifting.gather(self.inner.apply(self.lifting.lift(x), *self._lifted(y, p)), x)

    def energy(self, q: Points, p: Vectors) -> Scalar:
        return self.inner.energy(*self._lifted(q, p))

    def gradient(self, q: Points, p: Vectors) -> tuple[Vectors, Vectors]:
        lifted, pullback = jax.vjp(self.lifting.lift, q)
        in_q, in_p = self.inner.gradient(lifted, self.lifting.spread(p, q))
        return pullback(in_q)[0], self.lifting.gather(in_p, q)

    def pairing(self, x: Points, a: Vectors, y: Points, p: Vectors) -> Scalar:
        return self.inner.pairing(*self._lifted(x, a), *self._lifted(y, p))

    def matrix(self, x: Points, y: Points) -> KernelMatrix:
        if self.lifting.is_pointwise:
            return self.inner.matrix(self.lifting.lift(x), self.lifting.lift(y))
        return all_pairs(functools.partial(block, self), x, y)

    def _lifted(self, q: Points, p: Vectors) -> tuple[Points, Vectors]:
        return self.lifting.lift(q), self.lifting.spread(p, q)


@final
class LiftedFeatures(FeatureSpace):
    lifting: Lifting
    inner: FeatureSpace

    @property
    def has_matrix(self) -> bool:
        return self.lifting.is_pointwise and self.inner.has_matrix

    def project(self, q: Points, p: Vectors) -> Alpha:
        return self.inner.project(self.lifting.lift(q), self.lifting.spread(p, q))

    def evaluate(self, alpha: Alpha, x: Points, pooled: bool = False) -> Vectors:
        return self.lifting.gather(self.inner.evaluate(alpha, self.lifting.lift(x)), x, pooled)

    def matrix(self, x: Points) -> Array:
        return self.inner.matrix(self.lifting.lift(x))

    def layer(self, alpha: Alpha, x: Points) -> tuple[Array, Array]:
        return self.lifting.layer(self.inner, alpha, x)
