"""Gauss–Legendre collocation at adaptive steps, which is the default for a user's own H."""

import functools
import itertools
import operator
from collections.abc import Callable
from typing import ClassVar, NamedTuple, final

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import ArrayLike, Bool, Float, Int, PyTree

from .._base import checks
from ._checks import check_choice
from ._euler_steps import merge
from ._fixed_point import quick_fixed_point
from ._gauss_legendre import interpolate, lagrange, tableau_of
from ._trees import Number, Tree, add, combine, narrowest_dtype, scale, subtract, zeros_like

# A step that needs more sweeps than this is better rejected, since two shorter ones cost less.
_MOST_SWEEPS = 24
# A first step has a poor guess. It gets enough sweeps to repeat any step that has been accepted.
_MOST_FIRST_SWEEPS = 64
# An entry's slope counts as at least this share of the mean slope in its array. An entry that is
# zero by symmetry holds only round-off, which must not pass for a motion that is unresolved.
_LEAST_SLOPE = 1e-3


class AdaptiveMemory(NamedTuple):
    """What a step of size h leaves for the next."""

    remainder: Tree  # the low digits that rounding has kept out of the state so far
    increments: Tree  # h b_i f at each stage
    last: Tree  # h f at the end
    h: Float[Array, ""]
    is_first: Bool[Array, ""]
    evaluations: Int[Array, ""]  # of the field, where a sweep counts as one at each stage


@final
class AdaptiveGaussLegendre(diffrax.AbstractAdaptiveSolver[AdaptiveMemory]):
    """`GaussLegendre` with an estimate of each step's error, so that its steps can adapt.

    The slopes at the s stages define a polynomial. At the two ends of the step it differs from the
    true slopes by a defect d = O(h^(s+1)). For a smooth motion the terms of a series fall
    geometrically, so the step's error, which is O(h^(2s+1)), is estimated as d²/(|h f| + d).
    Because the ends are sampled, a jump in the force shows wherever it lies in the step.

    The stages are found by iteration, starting from the last step's polynomial. A step at which the
    iteration does not converge is rejected. Dense output has order s + 2. Changing steps make the
    method no longer symplectic, but it still keeps quadratic invariants.

    Args:
        stages: The number of stages s. Eight fill a vector register, and cost little more than one.
        tol: The error that the iteration may leave, relative to the state. The default is under
            round-off. `shoot` sets it from its `rtol`.
        has_affine_velocity: Whether the state is (q, p) with q̇ = a + B p for constant a and B. The
            step is the same, but takes fewer operations. `shoot` finds this out from the code of H.

    Examples:
        >>> comet = hf.problems.kepler(eccentricity=0.99)
        >>> solver = hf.solvers.AdaptiveGaussLegendre()
        >>> bool(hf.shoot(comet.H, comet.q0, comet.p0, t1=100, solver=solver).drift < 1e-11)
        True
    """

    stages: int = eqx.field(static=True)
    tol: ArrayLike | None
    has_affine_velocity: bool = eqx.field(static=True)

    term_structure: ClassVar[PyTree[type]] = diffrax.AbstractTerm
    interpolation_cls: ClassVar[Callable[..., diffrax.AbstractLocalInterpolation]] = staticmethod(
        interpolate
    )

    def __init__(
        self, *, stages: int = 8, tol: ArrayLike | None = None, has_affine_velocity: bool = False
    ) -> None:
        check_choice("has_affine_velocity", has_affine_velocity, (False, True))
        self.has_affine_velocity = bool(has_affine_velocity)
        self.stages = checks.count("`stages`", stages)
        self.tol = None if tol is None else checks.positive("tol", tol, or_zero=True)

    def order(self, terms: diffrax.AbstractTerm | None) -> int:
        return 2 * self.stages

    def error_order(self, terms: diffrax.AbstractTerm | None) -> int:
        return 2 * self.stages + 1

    def func(self, terms: diffrax.AbstractTerm, t0: Number, y0: Tree, args: PyTree) -> Tree:
        return terms.vf(t0, y0, args)

    def init(
        self, terms: diffrax.AbstractTerm, t0: Number, t1: Number, y0: Tree, args: PyTree
    ) -> AdaptiveMemory:
        h = jnp.asarray(terms.contr(t0, t1), narrowest_dtype(y0))
        slope, weights = terms.vf_prod(t0, y0, args, h), tableau_of(self.stages, h.dtype).weights
        increments = jax.vmap(scale, (0, None))(weights, slope)
        return lax.stop_gradient(
            AdaptiveMemory(
                zeros_like(y0), increments, slope, h, jnp.array(True), jnp.zeros((), int)
            )
        )

    def step(
        self,
        terms: diffrax.AbstractTerm,
        t0: Number,
        t1: Number,
        y0: Tree,
        args: PyTree,
        solver_state: AdaptiveMemory,
        made_jump: Bool[ArrayLike, ""],
    ) -> tuple[Tree, Tree, dict[str, Tree], AdaptiveMemory, diffrax.RESULTS]:
        memory, h = solver_state, jnp.asarray(terms.contr(t0, t1), solver_state.h.dtype)
        nodes, weights, mu, _ = tableau_of(self.stages, h.dtype)

        @jax.jit  # so that the field is traced once
        def stage(node: Array, weight: Array, offset: Tree) -> Tree:
            y = add(y0, add(memory.remainder, offset))
            return terms.vf_prod(t0 + node * (t1 - t0), y, args, weight * h)

        def update(increments: Tree) -> Tree:
            return jax.vmap(stage)(nodes, weights, combine(mu, increments))

        def sweep(increments: Tree) -> Tree:
            """Update the momenta, and then the positions from them. It halves the iterations.

            Both updates see the same positions, so compiled code does the work on those only once.
            """
            increments = merge(increments, update(increments))
            return merge(update(increments), increments)

        def with_moves(forces: Tree) -> Tree:
            """Pair p's increments with the changes of q up to each stage, for an affine velocity.

            The mean of such a velocity is the velocity at the mean momenta, which takes one sum.
            """
            means = combine(_double_integral(self.stages, h.dtype), forces)
            return jax.vmap(stage)(nodes, nodes, (means, means, *y0[2:]))[0], forces

        def direct_sweep(pair: Tree) -> Tree:
            offsets = pair[0], combine(mu, pair[1]), *y0[2:]
            return with_moves(jax.vmap(stage)(nodes, weights, offsets)[1])

        ratio = lax.stop_gradient(h / jnp.where(memory.h == 0, 1, memory.h))
        guess = combine(_extrapolation(nodes, weights, ratio), memory.increments)
        most = jnp.where(memory.is_first, _MOST_FIRST_SWEEPS, _MOST_SWEEPS)
        tol = jnp.maximum(0 if self.tol is None else self.tol, jnp.finfo(h.dtype).eps / 64)
        if type(y0) is not tuple or len(y0) not in (2, 3):
            increments, sweeps = quick_fixed_point(update, guess, y0, tol, most)
        elif self.has_affine_velocity:
            (_, forces), sweeps = quick_fixed_point(
                direct_sweep, with_moves(guess[1]), y0[:2], tol, most
            )
            increments = merge(guess, (None, forces))
            increments = merge(update(increments), increments)
        else:  # the forces give a better guess of the velocities than their own past does
            increments, sweeps = quick_fixed_point(
                sweep, merge(update(guess), guess), y0, tol, most
            )

        # Kahan's summation: what rounding drops from this sum is added again in the next step.
        total = jax.tree.map(lambda x: jnp.sum(x, axis=0), increments)
        change = add(total, memory.remainder)
        y1 = add(y0, change)
        remainder, last = subtract(change, subtract(y1, y0)), terms.vf_prod(t1, y1, args, h)

        ends = combine(lagrange(nodes, np.array([0.0, 1.0])) / weights, increments)
        first = jax.tree.map(  # after a jump, the slope at the last step's end no longer holds
            lambda old, ends: jnp.where(made_jump, ends[0], ratio * old), memory.last, ends
        )
        error = lax.stop_gradient(jax.tree.map(_error, first, last, ends, total))
        slopes = jax.vmap(scale)(1 / weights, increments)
        dense = {"y0": y0, "y1": y1, "k0": terms.vf_prod(t0, y0, args, h), "k1": last}
        dense |= {"k": slopes} if self.stages > 2 else {}
        count = memory.evaluations + self.stages * sweeps + 1
        memory = lax.stop_gradient(
            AdaptiveMemory(remainder, increments, last, h, jnp.array(False), count)
        )
        # A step that has not converged holds NaN. Any controller of diffrax then rejects it.
        return y1, error, dense, memory, diffrax.RESULTS.successful  # type: ignore[return-value]


@functools.cache
def _double_integral(stages: int, dtype: np.dtype) -> Float[np.ndarray, "s s"]:
    """Return the matrix from the increments of p to the mean change of p up to each stage."""
    nodes, weights, mu, _ = (x.astype(np.longdouble) for x in tableau_of(stages, dtype))
    return ((mu * weights) @ mu / nodes[:, None]).astype(dtype)


def _extrapolation(nodes: np.ndarray, weights: np.ndarray, ratio: Array) -> Float[Array, "s s"]:
    """Return the matrix from one step's increments to those of a step `ratio` times as long.

    Its entries are Lagrange's polynomials, whose factors are shared through running products.
    """
    gaps = [1 + ratio * nodes - node for node in nodes]
    before = itertools.accumulate(gaps[:-1], operator.mul, initial=ratio * weights)
    after = list(itertools.accumulate(gaps[:0:-1], operator.mul, initial=1))[::-1]
    scales = 1 / (weights * (nodes[:, None] - nodes + np.eye(len(nodes))).prod(axis=1))
    return jnp.stack([float(c) * a * b for c, a, b in zip(scales, before, after, strict=True)], 1)


def _error(first: Array, last: Array, ends: Array, total: Array) -> Array:
    """Estimate each entry's error, from its true slopes at the ends and the polynomial's there."""
    defect = (jnp.abs(first - ends[0]) + jnp.abs(last - ends[1])) / 2
    slope = (jnp.abs(first) + jnp.abs(last) + jnp.abs(total)) / 3
    least = _LEAST_SLOPE / max(slope.size, 1) * jnp.sum(slope) + jnp.finfo(slope.dtype).tiny
    error = defect * (defect / (slope + least + defect))
    return jnp.where(error < jnp.inf, error, jnp.inf)
