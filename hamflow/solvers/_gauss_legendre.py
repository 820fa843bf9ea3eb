import functools
from collections.abc import Callable
from typing import ClassVar, NamedTuple, final

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from numpy.polynomial import chebyshev, legendre

from .._base import checks
from ._base import AbstractGeometricSolver, Advance, Setting, Step
from ._checks import check_choice
from ._euler_steps import is_explicit, merge
from ._fixed_point import fixed_point
from ._trees import Number, Tree, add, combine, scale, subtract, zeros_like

_MOST_EXTRAPOLATED = 7  # The highest degree of the polynomial that gives a first guess.


class _Tableau(NamedTuple):
    nodes: np.ndarray
    weights: np.ndarray
    mu: np.ndarray
    extrapolation: np.ndarray  # from the stage increments of one step to those of the next


def lagrange(nodes: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Return the Lagrange polynomials of the nodes at x, along a new last axis."""
    others = [np.delete(nodes, j) for j in range(len(nodes))]
    factors = [(x[..., None] - rest) / (c - rest) for c, rest in zip(nodes, others, strict=True)]
    return np.stack(factors, axis=-2).prod(axis=-1)


@functools.cache
def tableau_of(stages: int, dtype: np.dtype) -> _Tableau:
    """Return the coefficients of the method with this many stages, rounded to the type."""
    roots, doubled = legendre.leggauss(stages)
    c, b = (roots + 1) / 2, doubled / 2
    mu = c[:, None] * np.einsum("k,ikj->ij", b, lagrange(c, np.outer(c, c))) / b
    # Symmetry asks for equal entries across the antidiagonal. Those below the diagonal lie in
    # [1/2, 2], so that 1 − μ is exact in the dtype to which μ has been rounded.
    lower = np.tril((mu + mu[::-1, ::-1].T) / 2, -1).astype(dtype)
    mu = lower + np.triu(1 - lower.T, 1) + np.eye(stages) / 2
    # A polynomial of high degree through all the stages would be far off a step later.
    degree = min(stages - 1, _MOST_EXTRAPOLATED)
    fit = np.linalg.pinv(legendre.legvander(roots, degree))
    extrapolation = b[:, None] * (legendre.legvander(roots + 2, degree) @ fit) / b
    return _Tableau(*(x.astype(dtype) for x in (c, b, mu, extrapolation)))


@final
class _Interpolation(diffrax.AbstractLocalInterpolation):
    """The polynomial from y0 that has the given slopes at both ends and at the stages between.

    With s ≥ 2 stages it ends at y1, by Gauss quadrature, and its error is O(h^(s+2)).
    """

    t0: Number  # type: ignore[misc]  # diffrax shows its abstract fields to checkers as ClassVar
    t1: Number  # type: ignore[misc]
    y0: Tree
    slopes: Tree

    def evaluate(self, t0: Number, t1: Number | None = None, left: bool = True) -> Tree:
        if t1 is not None:
            return subtract(self.evaluate(t1), self.evaluate(t0))
        leaf = jax.tree.leaves(self.slopes)[0]
        nodes = np.r_[-1.0, legendre.leggauss(len(leaf) - 2)[0], 1.0]
        basis = np.linalg.inv(chebyshev.chebvander(nodes, len(nodes) - 1))
        integrals = chebyshev.chebint(basis, lbnd=-1, scl=0.5).astype(leaf.dtype)
        length = jnp.where(self.t1 == self.t0, 1, self.t1 - self.t0)
        x = (2 * (t0 - self.t0) / length - 1).astype(leaf.dtype)
        polynomials = [jnp.ones_like(x), x]
        while len(polynomials) < len(integrals):
            polynomials.append(2 * x * polynomials[-1] - polynomials[-2])
        weights = jnp.sum(jnp.stack(polynomials)[:, None] * integrals, axis=0)
        return add(self.y0, combine(weights, self.slopes))


def interpolate(*, k: Tree = None, **hermite: Tree) -> diffrax.AbstractLocalInterpolation:
    """Cubic Hermite interpolation, improved by the stages' slopes k where they are given."""
    if k is None:
        return diffrax.ThirdOrderHermitePolynomialInterpolation(**hermite)
    slopes = jax.tree.map(
        lambda k0, k, k1: jnp.concatenate([k0[None], k, k1[None]]), hermite["k0"], k, hermite["k1"]
    )
    return _Interpolation(hermite["t0"], hermite["t1"], hermite["y0"], slopes)


@final
class GaussLegendre(AbstractGeometricSolver):
    """Collocation at s Gauss points: symplectic, symmetric and of order 2s, for any state.

        L_i = h b_i f(y + Σ_j μ_ij L_j),    y′ = y + Σ_i L_i,    μ_ij = a_ij / b_j

    Here a and b are the method's Butcher tableau. With one stage it is the implicit midpoint rule.
    Besides being symplectic, it keeps every quadratic invariant, such as angular momentum. The
    condition for both properties, μ_ij + μ_ji = 1, holds exactly in floating point in this form,
    which is due to Antoñana, Makazaga and Murua. So rounded coefficients cause no drift.

    Dense output has order 2 for one stage, and order s + 2 for more. Without `steps`, `shoot` takes
    `AdaptiveGaussLegendre` with the same stages.

    Args:
        stages: The number of stages s, from 1 up.
        newton: Whether Newton's method takes over where plain iteration fails, as it does for a
            stiff system. By default `shoot` allows it for a `Hamiltonian`, but not for a kernel.
        separable: Whether the state is (q, p) and H = T(p) + U(q). The step is the same, but takes
            about half as many evaluations. `shoot` sets this from the `Hamiltonian`.
    """

    stages: int = eqx.field(static=True)
    newton: bool | None = eqx.field(static=True)
    separable: bool = eqx.field(static=True)
    interpolation_cls: ClassVar[Callable[..., diffrax.AbstractLocalInterpolation]] = staticmethod(
        interpolate
    )

    symplectic = True
    symmetric = True

    def __init__(
        self, *, stages: int = 2, newton: bool | None = None, separable: bool = False
    ) -> None:
        check_choice("separable", separable, (False, True))
        if newton is not None:
            check_choice("newton", newton, (False, True))
        self.stages = checks.count("`stages`", stages)
        self.newton = None if newton is None else bool(newton)
        self.separable = bool(separable)

    def order(self, terms: diffrax.AbstractTerm | None) -> int:
        return 2 * self.stages

    def _adapted(self, setting: Setting) -> "GaussLegendre":
        newton = True if self.newton is None and setting.is_users_own else self.newton
        separable = self.separable or setting.separable
        return GaussLegendre(stages=self.stages, newton=newton, separable=separable)

    def _initial_memory(self, y0: Tree) -> Tree:
        return zeros_like(y0, self.stages)

    def _advance(self, step: Step, memory: Tree) -> Advance:
        tableau = tableau_of(self.stages, step.dtype)

        def points(increments: Tree) -> Tree:
            return jax.vmap(step.at)(scale(step.weight, combine(tableau.mu, increments)))

        def stage(node: Number, weight: Number, y: Tree) -> Tree:
            return scale(weight, step.slope(node, y))

        def update(increments: Tree) -> Tree:
            return jax.vmap(stage)(tableau.nodes, tableau.weights, points(increments))

        def sweep(increments: Tree) -> Tree:
            """Update the positions, and then the momenta from them. It halves the iterations."""
            increments = merge(update(increments), increments)
            return merge(increments, update(increments))

        can_sweep = type(step.y0) is tuple and is_explicit(self.separable, step.y0)
        increments, calls = fixed_point(
            update, memory, points, newton=bool(self.newton), sweep=sweep if can_sweep else None
        )
        total = scale(step.weight, combine(np.ones_like(tableau.weights), increments))
        guess = lax.stop_gradient(combine(tableau.extrapolation, increments))
        slopes = combine(np.diag(1 / tableau.weights), increments)
        return Advance(total, guess, self.stages * calls, slopes)

    def _dense_info(self, step: Step, y1: Tree, advance: Advance) -> dict[str, Tree]:
        hermite = super()._dense_info(step, y1, advance)
        return hermite if self.stages <= 2 else {**hermite, "k": advance.stage_slopes}
