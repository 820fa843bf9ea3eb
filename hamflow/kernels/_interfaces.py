"""The two interfaces through which other parts use a kernel: its sums and its feature space."""

import abc
import math
from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from .._base.types import Alpha, Points, Scalar, Vectors

KernelMatrix = Float[Array, "n m"] | Float[Array, "n m d d"]


class KernelSums(eqx.Module):
    """The sums of a kernel Γ over points with momenta. `sums_of(kernel)` returns them.

    The methods do not check their input, and can be traced, batched and differentiated. Only
    `matrix` forms an array with an entry for each pair of points.
    """

    @abc.abstractmethod
    def apply(self, x: Points, y: Points, p: Vectors) -> Vectors:
        """Σ_j Γ(x_i, y_j) p_j: the velocity at each x."""

    @abc.abstractmethod
    def energy(self, q: Points, p: Vectors) -> Scalar:
        """Σ_ij p_iᵀ Γ(q_i, q_j) p_j: the squared norm of the velocity field, which is 2H."""

    @abc.abstractmethod
    def gradient(self, q: Points, p: Vectors) -> tuple[Vectors, Vectors]:
        """(∂H/∂q, ∂H/∂p), where H is half the energy."""

    @abc.abstractmethod
    def pairing(self, x: Points, a: Vectors, y: Points, p: Vectors) -> Scalar:
        """Σ_ij a_iᵀ Γ(x_i, y_j) p_j: the inner product of two fields."""

    @abc.abstractmethod
    def matrix(self, x: Points, y: Points) -> KernelMatrix:
        """Γ(x_i, y_j) for all pairs: a number for each if Γ is k·I, and otherwise a block."""


class FeatureSpace(eqx.Module):
    """The velocity fields v(x) = α φ(x) of a kernel that has finitely many features φ.

    `feature_space(kernel)` returns this space. A field's norm is the Frobenius norm ‖α‖ of its
    weights, and a sum over N points takes O(N) time.
    """

    @property
    def has_matrix(self) -> bool:
        """Whether Γ(x, y) is φ(x)·φ(y) times the identity, so that `matrix` exists."""
        return False

    def size(self, x: Points) -> int:
        """The number of features, for points of the same shape as those in x."""
        one = jax.ShapeDtypeStruct((1, *x.shape[1:]), x.dtype)
        return eqx.filter_eval_shape(lambda space, x: space.project(x, x), self, one).shape[1]

    @abc.abstractmethod
    def project(self, q: Points, p: Vectors) -> Alpha:
        """α = Σ_j p_j φ(q_j)ᵀ, the weights of the field that these momenta make."""

    @abc.abstractmethod
    def evaluate(self, alpha: Alpha, x: Points, pooled: bool = False) -> Vectors:
        """α φ(x) at each point. For images, `pooled` leaves out the pixels that a stride skips."""

    def matrix(self, x: Points) -> Float[Array, "points features"]:
        """The features φ(x_i), with a row for each point. Call this only if `has_matrix`."""
        raise NotImplementedError

    def layer(self, alpha: Alpha, x: Points) -> tuple[Array, Float[Array, " outputs"]]:
        """Split α into the weights and the biases of a network's layer that acts on x."""
        return alpha, jnp.zeros_like(alpha[:, 0])


def all_pairs(evaluate: Callable[[Array, Array], Array], x: Points, y: Points) -> KernelMatrix:
    """Build a kernel's matrix from `evaluate`, which gives its value at one pair of points."""
    values = jax.vmap(lambda a: jax.vmap(lambda b: evaluate(a, b))(y))(x)
    if values.shape[2:] not in [(), (math.prod(x.shape[1:]),) * 2]:
        raise ValueError(
            "A kernel's evaluate must return a scalar or a (d, d) matrix, "
            f"not the shape {values.shape[2:]}."
        )
    return values.astype(x.dtype)
