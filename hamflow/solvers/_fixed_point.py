"""The equations of implicit steps, solved by iteration, with implicit derivatives.

A fixed step must be taken whatever it costs, so `fixed_point` solves it to round-off.
An adaptive step can be rejected, so `quick_fixed_point` stops at a tolerance and gives up early.
"""

from collections.abc import Callable
from functools import partial, reduce
from typing import NamedTuple, TypeAlias

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Int

from ._newton import calls_in_newton_step, newton_step
from ._trees import Tree, add, narrowest_dtype, subtract, zeros_like

_Map: TypeAlias = Callable[[Tree], Tree]

_MAX_ITERATIONS = 200
# Calls in a row without a smaller correction, after which the iteration has failed.
_MAX_STALLS = 32
# With Newton's method in reserve, plain iteration gets fewer calls and fewer stalls.
_MAX_BEFORE_NEWTON = 60
_MAX_EARLY_STALLS = 4
_MAX_NEWTON = 50


def fixed_point(
    update: _Map,
    guess: Tree,
    points: _Map,
    *,
    most: int = _MAX_ITERATIONS,
    newton: bool = False,
    sweep: _Map | None = None,
) -> tuple[Tree, Int[Array, ""]]:
    """Solve x = update(x). Return x, and how many times, up to `most`, `update` was called.

    `points(x)`, shaped like x, is where `update` evaluates the field. Convergence is judged
    there: once the rounded points stand still, a further call could only repeat the last one.

    With `newton`, Newton's method starts from zeros wherever plain iteration is slow or diverges.

    A `sweep` has the same fixed point, and gets as far in one call as `update` does in two. Only
    plain iteration uses it: for a stiff system its linearisation is too badly conditioned.

    Derivatives follow from the implicit function theorem, by the same iteration on the linearised
    equation. If either iteration fails, what it should have given is NaN.
    """
    # lax.custom_root would do the same, but it traces the derivative even where none is taken.
    guess = jax.tree.map(lambda x: lax.stop_gradient(x).astype(x.dtype), guess)
    update, points = (eqx.filter_closure_convert(f, guess) for f in (update, points))
    sweep = sweep and eqx.filter_closure_convert(sweep, guess)
    return _solve(update, points, guess, _Iteration(most, newton), sweep)


class _Iteration(NamedTuple):
    most: int
    newton: bool


@eqx.filter_custom_jvp
def _solve(
    update: _Map, points: _Map, guess: Tree, method: _Iteration, sweep: _Map | None
) -> tuple[Tree, Array]:
    # What is left of the iteration has the same sign at each step, so it would make the energy
    # drift in proportion to time unless it is well below the rounding error.
    return _find(update, guess, points, method, _Tolerance(_eps(guess) / 64, 0.0), sweep)


@_solve.def_jvp
def _solve_jvp(primals: tuple, tangents: tuple) -> tuple[tuple[Tree, Array], tuple[Tree, None]]:
    x, calls = _solve(*primals)
    return (x, calls), (
        _change(primals[0], tangents[0], x, partial(_solve_linear, primals[3])),
        None,
    )


def _change(update: _Map, tangent: _Map, x: Tree, solve: Callable[[_Map, Tree], Tree]) -> Tree:
    """Return the derivative of the fixed point x, as `update` changes along `tangent`."""
    if not jax.tree.leaves(tangent):
        return zeros_like(x)
    _, forcing = eqx.filter_jvp(lambda update: update(x), (update,), (tangent,))
    forcing = _coupled_leaves(eqx.combine(forcing, zeros_like(x)))
    _, jacobian = jax.linearize(update, x)
    change = lax.custom_linear_solve(lambda v: subtract(v, jacobian(v)), forcing, solve, solve)
    return _coupled_leaves(change)  # In reverse mode, this side of the solve is its right side.


def _coupled_leaves(tree: Tree) -> Tree:
    """Return the same values, with each leaf depending on all the leaves.

    JAX cannot differentiate or transpose a linear solve if only some leaves of its right side vary.
    """
    nothing = sum(0 * jnp.sum(leaf.ravel()[:1]) for leaf in jax.tree.leaves(tree))
    return jax.tree.map(lambda leaf: leaf + jnp.asarray(nothing, leaf.dtype), tree)


def _solve_linear(method: _Iteration, matvec: _Map, b: Tree) -> Tree:
    # A symmetry can make a leaf of a tangent vanish. It then holds nothing but the rounding
    # errors of the other leaves, and never settles relative to its own size.
    tolerance = _Tolerance(_eps(b), 64 * _eps(b) ** 0.5)
    return _find(lambda x: add(x, subtract(b, matvec(x))), b, lambda x: x, method, tolerance)[0]


def _eps(x: Tree) -> float:
    return float(jnp.finfo(narrowest_dtype(x)).eps)


class _Tolerance(NamedTuple):
    negligible: float  # the relative correction at which the iteration stops
    shared_scale: float  # the share of the largest leaf's size that counts for every leaf


def _find(
    update: _Map,
    start: Tree,
    points: _Map,
    method: _Iteration,
    tolerance: _Tolerance,
    sweep: _Map | None = None,
) -> tuple[Tree, Array]:
    """Iterate plainly, and then by Newton's method if that is allowed and still needed."""
    plain, most = (update, method.most) if sweep is None else (sweep, method.most // 2)
    if not method.newton:
        return _iterate(plain, start, points, most, tolerance)
    x, calls = _iterate(plain, start, points, _MAX_BEFORE_NEWTON, tolerance, gives_up_early=True)
    is_found = reduce(jnp.logical_and, [jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(x)])
    step = partial(newton_step, update, points)
    better, steps = _iterate(
        step, zeros_like(start), points, _MAX_NEWTON, tolerance, is_done=is_found
    )
    x = jax.tree.map(partial(jnp.where, is_found), x, better)
    return x, calls + steps * calls_in_newton_step(x)


class _IterationState(NamedTuple):
    x: Tree
    calls: Array
    change: Array  # the relative change in the last call
    correction: Array  # that change, or the larger of the last two
    smallest: Array
    stalls: Array  # the number of calls since the smallest correction
    converged: Array


def _iterate(
    update: _Map,
    start: Tree,
    points: _Map,
    most: int,
    tolerance: _Tolerance,
    *,
    gives_up_early: bool = False,
    is_done: Array | bool = False,
) -> tuple[Tree, Array]:
    """Iterate until the correction is negligible, or has stopped shrinking at round-off.

    How large round-off is depends on the field: a long sum, or positions far from the origin,
    raise it by orders of magnitude. One correction that fails to shrink proves little, since
    convergence need not be monotone. So the level that counts as round-off starts at 4 eps and is
    multiplied by 4 for each further call without progress, up to √eps. Above 4 eps a correction
    must also have stopped growing, which tells noise from slow divergence.

    With `gives_up_early`, it stops soon after corrections that are still large have stalled.
    """
    negligible, shared_scale = tolerance
    # A leaf that is small only by its unit hides under a shared scale until it acts on the rest.
    needs_two_calls = shared_scale > 0 and len(jax.tree.leaves(start)) > 1
    dtype, eps = narrowest_dtype(start), _eps(start)

    def unfinished(state: _IterationState) -> Array:
        may_converge = (state.calls < most) & (state.stalls < _MAX_STALLS)
        if gives_up_early:
            may_converge &= (state.stalls < _MAX_EARLY_STALLS) | (state.smallest < eps**0.5)
        return may_converge & ~state.converged & ~jnp.isnan(state.correction)

    def advance(state: _IterationState) -> _IterationState:
        x = update(state.x)
        change = _relative_change(points(state.x), points(x), x, shared_scale).astype(dtype)
        correction = jnp.maximum(change, state.change) if needs_two_calls else change
        stalls = jnp.where(correction < state.smallest, 0, state.stalls + 1)
        noise = jnp.minimum(eps * jnp.exp2(2 * stalls.astype(dtype)), eps**0.5)
        noise = jnp.where(correction > state.correction, 4 * eps, noise)
        converged = correction <= jnp.where(stalls > 0, noise, negligible)
        smallest = jnp.minimum(correction, state.smallest)
        return _IterationState(x, state.calls + 1, change, correction, smallest, stalls, converged)

    zero, infinity = jnp.zeros((), int), jnp.full((), jnp.inf, dtype)
    first = _IterationState(start, zero, infinity, infinity, infinity, zero, jnp.asarray(is_done))
    last = lax.while_loop(unfinished, advance, first)
    return jax.tree.map(lambda x: jnp.where(last.converged, x, jnp.nan), last.x), last.calls


def _relative_change(old: Tree, new: Tree, increment: Tree, shared_scale: float) -> Array:
    """Return the largest change of a leaf, over its size plus `shared_scale` of the largest."""
    dtype = jnp.result_type(*jax.tree.leaves(new))
    changes, sizes = [], []
    for a, b, step in zip(*map(jax.tree.leaves, (old, new, increment)), strict=True):
        changes.append(jnp.max(jnp.abs(b - a), initial=0))
        sizes.append(jnp.max(jnp.abs(b) + jnp.abs(step), initial=0))
    floor = jnp.asarray(jnp.finfo(dtype).tiny)
    if shared_scale:
        floor += shared_scale * reduce(jnp.maximum, sizes)
    return reduce(jnp.maximum, [c / (s + floor) for c, s in zip(changes, sizes, strict=True)])


def quick_fixed_point(
    update: _Map, guess: Tree, state: Tree, tol: Array, most: Array
) -> tuple[Tree, Array]:
    """Solve x = update(x) in at most `most` calls, or else give NaN. Return x and the calls.

    x is made of increments to `state`. The error that is left in each leaf is about `tol` times the
    size of the state's leaf. Derivatives are those of `fixed_point`, to the same tolerance.
    """
    guess, state, tol = lax.stop_gradient((guess, state, tol))
    sizes = add(_sizes(state), _sizes(guess))
    return _solve_quickly(eqx.filter_closure_convert(update, guess), guess, sizes, tol, most)


@eqx.filter_custom_jvp
def _solve_quickly(
    update: _Map, guess: Tree, sizes: list[Array], tol: Array, most: Array
) -> tuple[Tree, Array]:
    return _contract(update, guess, sizes, tol, most)


@_solve_quickly.def_jvp
def _solve_quickly_jvp(
    primals: tuple, tangents: tuple
) -> tuple[tuple[Tree, Array], tuple[Tree, None]]:
    (x, calls), tol = _solve_quickly(*primals), primals[3]

    def solve(matvec: _Map, b: Tree) -> Tree:
        sizes = _sizes(b)  # which have a shared floor, for the reason given in `_solve_linear`
        sizes = [size + _eps(b) ** 0.5 * reduce(jnp.maximum, sizes) for size in sizes]
        tolerance = jnp.maximum(tol, _eps(b))
        return _contract(
            lambda x: add(x, subtract(b, matvec(x))), b, sizes, tolerance, _MAX_ITERATIONS
        )[0]

    return (x, calls), (_change(primals[0], tangents[0], x, solve), None)


def _sizes(x: Tree) -> list[Array]:
    """Return Σ|entry| for each leaf. A sum is cheaper than a maximum that lets NaN through."""
    return [jnp.sum(jnp.abs(leaf)) for leaf in jax.tree.leaves(x)]


class _Contraction(NamedTuple):
    x: Tree
    sizes: list[Array]
    calls: Array
    change: Array  # the relative change in the last call
    smallest: Array
    noise: Array  # a change under this level that fails to shrink is round-off
    converged: Array


def _contract(
    update: _Map, start: Tree, sizes: list[Array], tol: Array, most: Array | int
) -> tuple[Tree, Array]:
    """Iterate until the next change, as the last two foretell it, would be under the tolerance.

    As in `_iterate`, the level that counts as round-off rises with each call that makes no
    progress. Once it has risen to √eps, the iteration has failed.
    """
    dtype, eps = narrowest_dtype(start), _eps(start)

    def unfinished(state: _Contraction) -> Array:
        may_converge = (state.calls < most) & (state.noise < eps**0.5) & (state.change < jnp.inf)
        return may_converge & ~state.converged

    def advance(state: _Contraction) -> _Contraction:
        x = update(state.x)
        changes = _sizes(subtract(x, state.x))
        # A leaf that starts from zero gets its size from its first change.
        sizes = list(map(jnp.maximum, state.sizes, changes))
        shares = (
            c / (size + jnp.finfo(dtype).tiny) for c, size in zip(changes, sizes, strict=True)
        )
        change = reduce(jnp.maximum, shares).astype(dtype)
        has_stalled = change >= state.smallest
        converged = (change <= tol) | (change * change <= tol * state.change)
        converged |= has_stalled & (change <= state.noise)
        noise = jnp.where(has_stalled, 8 * state.noise, state.noise)
        smallest = jnp.where(has_stalled, state.smallest, change)
        return _Contraction(x, sizes, state.calls + 1, change, smallest, noise, converged)

    zero = jnp.zeros((), dtype)
    first = _Contraction(
        start, sizes, jnp.int32(0), zero, zero + jnp.inf, zero + eps, jnp.array(False)
    )
    last = lax.while_loop(unfinished, advance, first)
    return jax.tree.map(lambda x: jnp.where(last.converged, x, jnp.nan), last.x), last.calls
