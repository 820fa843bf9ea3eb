"""The dual of the hinge loss: a quadratic programme with box constraints.

It finds 0 ≤ u ≤ 1 to minimise ½ aᵀQa − Σa, for a = Wu and Q = Y(K + ρI)Y/scale. W and Y are
diagonal, and hold the weights and the signs. Each row's equation is divided by its weight.

This is Mehrotra's interior-point method, whose few iterations do not depend on how badly K is
conditioned. Entries that end at a bound are put exactly on it.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from .._sums.tiling import matmul
from ._head import DesignMatrix

_ITERATIONS = 80  # only a bound: the loop ends once the duality gap is below round-off


class _DualProblem(NamedTuple):
    design: DesignMatrix
    signs: Array
    scale: Array
    nugget: Array
    weights: Array

    def slope(self, u: Array) -> Array:
        """Qa − 1: how far each point lies beyond the margin."""
        a = self.weights * u
        scores = self.design.times((self.signs * a)[:, None])[:, 0]
        return (self.signs * scores + self.nugget * a) / self.scale - 1

    def trace(self) -> Array:
        if self.design.features is None:
            return jnp.trace(self.design.smaller_gram()) / self.scale
        return jnp.sum(self.design.features**2) / self.scale

    def solver(self, diagonal: Array) -> Callable[[Array], Array]:
        """(QW + diag)⁻¹, with just enough more on the diagonal to outweigh round-off."""
        features = self.design.features
        huge = jnp.finfo(diagonal.dtype).max ** 0.75
        floor = 4 * jnp.finfo(diagonal.dtype).eps * self.trace()
        shift = self.scale * (jnp.minimum(diagonal / self.weights, huge) + floor) + self.nugget
        if features is None:
            factor = jnp.linalg.cholesky(self.design.smaller_gram() + jnp.diag(shift))
        else:
            inner = DesignMatrix(features * lax.rsqrt(shift)[:, None], None).normal(
                jnp.ones_like(floor)
            )
            factor = jnp.linalg.cholesky(inner)

        def solve(b: Array) -> Array:
            b = self.signs * self.scale * b
            if features is None:
                return self.signs * jax.scipy.linalg.cho_solve((factor, True), b) / self.weights
            w = jax.scipy.linalg.cho_solve((factor, True), matmul(b / shift, features))
            return self.signs * (b - matmul(features, w)) / shift / self.weights

        return solve


class _Iterate(NamedTuple):
    """The distances of u from 0 and from 1, and their Lagrange multipliers. Each is (2, N)."""

    slack: Array
    dual: Array


def solve(design: DesignMatrix, signs: Array, scale: Array, nugget: Array, weights: Array) -> Array:
    """The minimiser u, or NaN if the iteration fails."""
    return _solve(_DualProblem(design, signs, scale, nugget, weights))


@jax.custom_jvp
def _solve(problem: _DualProblem) -> Array:
    dtype = problem.signs.dtype
    eps, sides = float(jnp.finfo(dtype).eps), jnp.array([[1], [-1]], dtype)

    def residual(at: _Iterate) -> Array:
        return problem.slope(at.slack[0]) - jnp.sum(sides * at.dual, axis=0)

    def error(at: _Iterate) -> Array:
        """A bound on how far the mean objective is from its minimum."""
        return jnp.mean(jnp.sum(at.slack * at.dual, axis=0) + jnp.abs(residual(at)))

    def advance(at: _Iterate) -> _Iterate:
        inverse, left = problem.solver(jnp.sum(at.dual / at.slack, axis=0)), residual(at)

        def toward(products: Array) -> tuple[_Iterate, Array]:
            wanted = products / at.slack - at.dual
            du = sides * inverse(jnp.sum(sides * wanted, axis=0) - left)[None]
            step = _Iterate(du, wanted - at.dual * du / at.slack)
            steepest = jnp.maximum(jnp.max(-step.slack / at.slack), jnp.max(-step.dual / at.dual))
            # Stop just short of the boundary, so that the iterate stays strictly inside.
            return step, 1 / jnp.maximum(steepest / 0.995, 1)

        gap = jnp.mean(at.slack * at.dual)
        trial, length = toward(jnp.zeros_like(at.slack))
        reached = jnp.mean((at.slack + length * trial.slack) * (at.dual + length * trial.dual))
        step, length = toward(gap * (reached / gap) ** 3 - trial.slack * trial.dual)
        return jax.tree.map(lambda x, dx: x + length * dx, at, step)

    def body(state: tuple) -> tuple:
        at, best, least, _, count = state
        at = advance(at)
        now = error(at)
        best = jax.tree.map(lambda new, old: jnp.where(now < least, new, old), at, best)
        return at, best, jnp.fmin(now, least), jnp.mean(at.slack * at.dual), count + 1

    # Go on until the products are far below round-off, so that bound entries stand out clearly.
    half = jnp.full((2, len(problem.signs)), 0.5, dtype)
    first = _Iterate(half, 1 + jnp.maximum(sides * problem.slope(half[0])[None], 0))
    infinite = jnp.full((), jnp.inf, dtype)
    last, best, least, _, _ = lax.while_loop(
        lambda state: (state[3] > eps / 100) & (state[4] < _ITERATIONS),
        body,
        (first, first, infinite, infinite, 0),
    )
    at = jax.tree.map(lambda a, b: jnp.where(error(last) <= 10 * least, a, b), last, best)
    # Putting an entry on its bound changes its own slope by about slack·Q_ii.
    bound = at.slack * (1 + problem.trace() / len(problem.signs)) < at.dual
    u = jnp.where(bound[0], 0, jnp.where(bound[1], 1, at.slack[0]))
    return u * jnp.where(least <= eps ** (1 / 3), 1, jnp.nan).astype(dtype)


@_solve.defjvp
def _tangent(primals: tuple[_DualProblem], tangents: tuple[_DualProblem]) -> tuple[Array, Array]:
    """Free entries stay on the margin, and the others on their bounds."""
    u = _solve(*primals)
    free = (u > 0) & (u < 1)
    forcing = jax.jvp(lambda problem: problem.slope(u), primals, tangents)[1]
    stiff = (1 + primals[0].trace()) / jnp.finfo(u.dtype).eps
    inverse = primals[0].solver(jnp.where(free, jnp.finfo(u.dtype).eps ** 0.5, stiff))
    return u, jnp.where(free, -inverse(jnp.where(free, forcing, 0)), 0)
