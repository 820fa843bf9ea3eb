"""Find 0 ≤ u ≤ 1 to minimise ½ aᵀQa − Σa, for a = Wu and Q = Y(K + ρI)Y/scale.

W and Y are diagonal, and hold weights and signs. Each row's equation is divided by its weight.

This is Mehrotra's interior-point method, whose few iterations do not depend on how badly K is
conditioned. Entries that end at a bound are put exactly on it.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from .._sums.tiling import matmul
from ._head import Design

_ITERATIONS = 80


class _Problem(NamedTuple):
    design: Design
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
            return jnp.trace(self.design.small_square()) / self.scale
        return jnp.sum(self.design.features**2) / self.scale

    def solver(self, diagonal: Array) -> Callable[[Array], Array]:
        """(QW + diag)⁻¹, with just enough more on the diagonal to outweigh round-off."""
        features = self.design.features
        huge = jnp.finfo(diagonal.dtype).max ** 0.75
        floor = 4 * jnp.finfo(diagonal.dtype).eps * self.trace()
        shift = self.scale * (jnp.minimum(diagonal / self.weights, huge) + floor) + self.nugget
        if features is None:
            factor = jnp.linalg.cholesky(self.design.small_square() + jnp.diag(shift))
        else:
            inner = Design(features * lax.rsqrt(shift)[:, None], None).normal(jnp.ones_like(floor))
            factor = jnp.linalg.cholesky(inner)

        def solve(b: Array) -> Array:
            b = self.signs * self.scale * b
            if features is None:
                return self.signs * jax.scipy.linalg.cho_solve((factor, True), b) / self.weights
            w = jax.scipy.linalg.cho_solve((factor, True), matmul(b / shift, features))
            return self.signs * (b - matmul(features, w)) / shift / self.weights

        return solve


class _Iterate(NamedTuple):
    """The distances to the two bounds, (2, N), and their multipliers."""

    room: Array
    force: Array


def solve(design: Design, signs: Array, scale: Array, nugget: Array, weights: Array) -> Array:
    """u, or NaN if the iteration fails."""
    return _solve(_Problem(design, signs, scale, nugget, weights))


@jax.custom_jvp
def _solve(problem: _Problem) -> Array:
    dtype = problem.signs.dtype
    eps, sides = float(jnp.finfo(dtype).eps), jnp.array([[1], [-1]], dtype)

    def residual(at: _Iterate) -> Array:
        return problem.slope(at.room[0]) - jnp.sum(sides * at.force, axis=0)

    def error(at: _Iterate) -> Array:
        """A bound on how far the mean objective is from its minimum."""
        return jnp.mean(jnp.sum(at.room * at.force, axis=0) + jnp.abs(residual(at)))

    def advance(at: _Iterate) -> _Iterate:
        inverse, left = problem.solver(jnp.sum(at.force / at.room, axis=0)), residual(at)

        def toward(products: Array) -> tuple[_Iterate, Array]:
            wanted = products / at.room - at.force
            du = sides * inverse(jnp.sum(sides * wanted, axis=0) - left)[None]
            step = _Iterate(du, wanted - at.force * du / at.room)
            steepest = jnp.maximum(jnp.max(-step.room / at.room), jnp.max(-step.force / at.force))
            return step, 1 / jnp.maximum(steepest / 0.995, 1)

        gap = jnp.mean(at.room * at.force)
        trial, length = toward(jnp.zeros_like(at.room))
        reached = jnp.mean((at.room + length * trial.room) * (at.force + length * trial.force))
        step, length = toward(gap * (reached / gap) ** 3 - trial.room * trial.force)
        return jax.tree.map(lambda x, dx: x + length * dx, at, step)

    def body(state: tuple) -> tuple:
        at, best, least, _, count = state
        at = advance(at)
        now = error(at)
        best = jax.tree.map(lambda new, old: jnp.where(now < least, new, old), at, best)
        return at, best, jnp.fmin(now, least), jnp.mean(at.room * at.force), count + 1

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
    # Putting an entry on its bound changes its own slope by about room·Q_ii.
    bound = at.room * (1 + problem.trace() / len(problem.signs)) < at.force
    u = jnp.where(bound[0], 0, jnp.where(bound[1], 1, at.room[0]))
    return u * jnp.where(least <= eps ** (1 / 3), 1, jnp.nan).astype(dtype)


@_solve.defjvp
def _tangent(primals: tuple[_Problem], tangents: tuple[_Problem]) -> tuple[Array, Array]:
    """Free entries stay on the margin, and the others on their bounds."""
    u = _solve(*primals)
    free = (u > 0) & (u < 1)
    forcing = jax.jvp(lambda problem: problem.slope(u), primals, tangents)[1]
    stiff = (1 + primals[0].trace()) / jnp.finfo(u.dtype).eps
    inverse = primals[0].solver(jnp.where(free, jnp.finfo(u.dtype).eps ** 0.5, stiff))
    return u, jnp.where(free, -inverse(jnp.where(free, forcing, 0)), 0)
