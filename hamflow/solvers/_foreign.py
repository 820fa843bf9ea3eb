"""Solvers that a user has written: the state that they see, and their use in a composition."""

import functools
from collections.abc import Callable
from typing import Protocol, final, runtime_checkable

import diffrax
import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import PyTree

from ._base import AbstractGeometricSolver, Advance, Step
from ._trees import Number, Tree, scale, subtract, zeros_like


@runtime_checkable
class DeclaresSymplectic(Protocol):
    """A geometric solver, or a user's own that has this attribute."""

    @property
    def symplectic(self) -> bool: ...


@runtime_checkable
class DeclaresSymmetric(Protocol):
    """A geometric solver, or a user's own that has this attribute."""

    @property
    def symmetric(self) -> bool: ...


def is_foreign(solver: diffrax.AbstractSolver) -> bool:
    """Return whether the solver, or one that it wraps, steps by code from outside the libraries."""
    library = str(type(solver).step.__module__).partition(".")[0]
    if library not in ("diffrax", __name__.partition(".")[0]):
        return True
    return isinstance(solver, diffrax.AbstractWrappedSolver) and is_foreign(solver.solver)


def has_foreign_step(solver: diffrax.AbstractSolver) -> bool:
    """Return whether the solver is the user's own, or a composition of such a solver."""
    parts = jax.tree.leaves(solver, is_leaf=lambda part: type(part) is AsSubstep)
    return is_foreign(solver) or any(type(part) is AsSubstep for part in parts)


def seeing_pairs(solver: diffrax.AbstractSolver) -> diffrax.AbstractSolver:
    """Return the solver, wrapped if it is the user's own, so that it sees a state (q, p)."""
    return _SeesPairs(solver) if is_foreign(solver) else solver


def _has_no_carry(y: Tree) -> bool:
    return type(y) is tuple and len(y) == 3 and y[2] is None


def _pair(y: Tree) -> Tree:
    return y[:2] if _has_no_carry(y) else y


def _like(y: Tree, pair: Tree) -> Tree:
    return (*pair, None) if _has_no_carry(y) and pair is not None else pair


def _plain_term(terms: diffrax.AbstractTerm, y0: Tree) -> diffrax.ODETerm:
    """The drivers rescale time in `contr`. Here that is in the field, so h is simply t1 − t0."""

    def field(t: Number, y: Tree, args: PyTree) -> Tree:
        zero = jnp.zeros_like(t)
        return _pair(terms.vf_prod(t, _like(y0, y), args, terms.contr(zero, zero + 1)))

    return diffrax.ODETerm(field)  # type: ignore[arg-type]


@final
class _Interpolation(diffrax.AbstractLocalInterpolation):
    t0: Number  # type: ignore[misc]  # diffrax shows its abstract fields to checkers as ClassVar
    t1: Number  # type: ignore[misc]
    inner: diffrax.AbstractLocalInterpolation
    like: Tree

    def evaluate(self, t0: Number, t1: Number | None = None, left: bool = True) -> Tree:
        return _like(self.like, self.inner.evaluate(t0, t1, left))


def _interpolate(
    kind: Callable[..., diffrax.AbstractLocalInterpolation],
    *,
    t0: Number,
    t1: Number,
    inner: dict[str, Tree],
    like: Tree,
) -> _Interpolation:
    return _Interpolation(t0, t1, kind(t0=t0, t1=t1, **inner), like)


@final
class _SeesPairs(diffrax.AbstractWrappedSolver):
    """Hides the empty place for carried points from a solver, and gives it an `ODETerm`."""

    solver: diffrax.AbstractSolver  # type: ignore[misc]
    term_structure = diffrax.AbstractTerm
    # diffrax takes a wrapper for the solver that it wraps, and then reads these two from it.
    scan_kind = "bounded"

    @property
    def root_finder(self) -> object:
        assert isinstance(self.solver, diffrax.AbstractImplicitSolver)
        return self.solver.root_finder

    @property
    def interpolation_cls(self) -> Callable[..., _Interpolation]:  # type: ignore[override]
        return functools.partial(_interpolate, self.solver.interpolation_cls)

    def order(self, terms: diffrax.AbstractTerm) -> int | None:
        return self.solver.order(terms)

    def error_order(self, terms: diffrax.AbstractTerm) -> Number | None:  # type: ignore[override]
        return self.solver.error_order(terms)  # type: ignore[return-value]

    def func(self, terms: diffrax.AbstractTerm, t0: Number, y0: Tree, args: PyTree) -> Tree:  # type: ignore[override]
        return terms.vf(t0, y0, args)

    def init(  # type: ignore[override]
        self, terms: diffrax.AbstractTerm, t0: Number, t1: Number, y0: Tree, args: PyTree
    ) -> PyTree:
        return self.solver.init(_plain_term(terms, y0), t0, t1, _pair(y0), args)

    def step(  # type: ignore[override]
        self,
        terms: diffrax.AbstractTerm,
        t0: Number,
        t1: Number,
        y0: Tree,
        args: PyTree,
        solver_state: PyTree,
        made_jump: bool | Array,
    ) -> tuple[Tree, Tree, dict[str, Tree], PyTree, diffrax.RESULTS]:
        y1, error, dense, *rest = self.solver.step(
            _plain_term(terms, y0), t0, t1, _pair(y0), args, solver_state, made_jump
        )
        like = jax.tree.map(lambda x: jnp.zeros(()), y0)
        return _like(y0, y1), _like(y0, error), {"inner": dense, "like": like}, *rest  # type: ignore[return-value]


@final
class AsSubstep(AbstractGeometricSolver):
    """A user's symmetric solver as the base of a `Composition`. Each substep starts it afresh."""

    solver: diffrax.AbstractSolver

    symmetric = True

    @property
    def symplectic(self) -> bool:
        return isinstance(self.solver, DeclaresSymplectic) and self.solver.symplectic

    def order(self, terms: diffrax.AbstractTerm | None) -> int:
        return self.solver.order(diffrax.ODETerm(lambda t, y, args: y)) or 2

    def _initial_memory(self, y0: Tree) -> Tree:
        return None

    def _advance(self, step: Step, memory: Tree) -> Advance:
        y0, zero, calls = step.at(zeros_like(step.y0)), jnp.zeros_like(step.h), []

        def field(node: Number, y: Tree, args: PyTree) -> Tree:
            calls.append(node)  # as they are traced, so the calls in a loop count only once
            return scale(step.weight, step.slope(node, y))

        given = diffrax.ODETerm(field), zero, zero + 1, y0, None  # type: ignore[arg-type]
        solver = _SeesPairs(self.solver)
        y1, _, _, _, result = solver.step(*given, solver.init(*given), False)
        is_good = result == diffrax.RESULTS.successful
        change = jax.tree.map(lambda x: jnp.where(is_good, x, jnp.nan), subtract(y1, y0))
        return Advance(change, None, len(calls))
