"""The interface between a kernel's formula and the way in which it is summed."""

import abc
import enum
from collections.abc import Callable
from typing import ClassVar, NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from .._base.types import Points, Scalar

# A sum is taken at n points, its targets, over k sources. Both lie in d dimensions, and may carry
# weights of m columns. For a flow the weights are momenta, and m = d.
Weights = Float[Array, "n m"]
Sources = Float[Array, "k d"]
SourceWeights = Float[Array, "k m"]
Velocity = Float[Array, "n m"]
Force = Float[Array, "n d"]
HostPoints = Float[np.ndarray, "points d"]


@final
class TileFormula(eqx.Module):
    """Any kernel Γ. `tile(x, y, p)` gives Σ_j Γ(x_i, y_j) p_j for a few points x and y."""

    tile: Callable[[Points, Sources, SourceWeights], Velocity]


class Family(enum.IntEnum):
    """The profiles that the C++ knows, by its numbers for them."""

    GAUSSIAN = 0
    CAUCHY = 1
    MATERN_12 = 2
    MATERN_32 = 3
    MATERN_52 = 4


@final
class RadialFormula(eqx.Module):
    """A scalar kernel f(s) of the squared distance s between points that are in units of its width.

    Attributes:
        profile: f, for an array of s. With a `family`, it must be a plain function.
        family: Which of the built-in profiles it is, if any.
        terms: For a sum of Gaussians, a row of a rate and a weight for each: the kernel is then
            Σ weight·f(rate·s).
        tol: The error that a Gaussian may have, or None for exact sums.
    """

    profile: Callable[[Array], Array]
    family: Family | None = eqx.field(static=True, default=None)
    terms: Float[Array, "terms 2"] | None = None
    tol: float | None = eqx.field(static=True, default=None)

    def __call__(self, s: Float[Array, "*pairs"]) -> Float[Array, "*pairs"]:
        """The kernel at each squared distance."""
        if self.terms is None:
            return self.profile(s)
        first, *rest = (weight * self.profile(rate * s) for rate, weight in self.terms)
        return sum(rest, first)


Formula = TileFormula | RadialFormula


class Sizes(NamedTuple):
    """What the choice of a way to sum may depend on, beside the formula."""

    targets: int
    sources: int
    dimensions: int
    columns: int  # of the weights
    dtype: np.dtype


class PairSums(eqx.Module):
    """One way to sum a symmetric kernel over sources y with weights p, at targets x with weights a:

        the velocity   v_i = Σ_j Γ(x_i, y_j) p_j
        the force      g_i = ∂(a_i·v_i)/∂x_i

    A subclass holds its `formula`, and writes `velocity` and `velocity_and_force`. It may replace
    the other sums by faster ones. JAX must be able to batch and to differentiate them all, but that
    may be slow: first derivatives come from the tangents here, by way of `derivatives`.
    """

    name: ClassVar[str]
    """What this way is called where a registration reports its settings."""

    is_native: ClassVar[bool] = False
    """Whether the work is done outside XLA."""

    @classmethod
    @abc.abstractmethod
    def supports(cls, formula: Formula, sizes: Sizes) -> bool:
        """Whether this class can compute these sums here. If so, `cls(formula)` computes them."""

    @classmethod
    @abc.abstractmethod
    def cost(cls, formula: Formula, sizes: Sizes, points: HostPoints | None = None) -> float:
        """About how many nanoseconds of one core the sums and their pullback take.

        `points` are where the targets and the sources lie, in widths, if that is known.
        """

    @abc.abstractmethod
    def velocity(self, x: Points, y: Sources, p: SourceWeights) -> Velocity:
        """v_i = Σ_j Γ(x_i, y_j) p_j, with a row for each target."""

    @abc.abstractmethod
    def velocity_and_force(
        self, x: Points, a: Weights, y: Sources, p: SourceWeights
    ) -> tuple[Velocity, Force]:
        """v, and g_i = ∂(a_i·v_i)/∂x_i, from one pass over the pairs."""

    def velocity_tangent(
        self, x: Points, y: Sources, p: SourceWeights, dx: Points, dy: Sources, dp: SourceWeights
    ) -> Velocity:
        """The derivative of v along (dx, dy, dp)."""
        return jax.jvp(self.velocity, (x, y, p), (dx, dy, dp))[1]

    def at_both_ends(
        self, x: Points, a: Weights, y: Sources, p: SourceWeights
    ) -> tuple[Array, ...]:
        """Four arrays: v and g at x, and then v and g at y, with x and a as the sources."""
        return *self.velocity_and_force(x, a, y, p), *self.velocity_and_force(y, p, x, a)

    def field(self, q: Points, p: Weights) -> tuple[Velocity, Force]:
        """v and g of points among themselves: ∂H/∂p and ∂H/∂q, for H = ½ Σ p_iᵀ Γ(q_i, q_j) p_j."""
        return self.velocity_and_force(q, p, q, p)

    def hessian_product(
        self, q: Points, p: Weights, dq: Points, dp: Weights
    ) -> tuple[Velocity, Force]:
        """The derivative of `field` along (dq, dp)."""
        return jax.jvp(self.field, (q, p), (dq, dp))[1]

    def energy(self, q: Points, p: Weights) -> Scalar:
        """Σ_ij p_iᵀ Γ(q_i, q_j) p_j, which is 2H."""
        return jnp.sum(p * self.velocity(q, q, p))
