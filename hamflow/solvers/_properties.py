"""What can be asked of any diffrax solver, whether or not it is one of this package's."""

from typing import Protocol, runtime_checkable

import diffrax

from ._base import AbstractGeometricSolver


@runtime_checkable
class _DeclaresSymplectic(Protocol):
    """A geometric solver, or a user's own that has this attribute."""

    @property
    def symplectic(self) -> bool: ...


def is_symmetric(solver: diffrax.AbstractSolver) -> bool:
    """Whether a step of −h is known to undo a step of h."""
    return isinstance(solver, AbstractGeometricSolver) and solver.symmetric


def is_symplectic(solver: diffrax.AbstractSolver) -> bool:
    """Whether a step is known to keep dq ∧ dp."""
    return isinstance(solver, _DeclaresSymplectic) and solver.symplectic


def for_separable(solver: diffrax.AbstractSolver) -> diffrax.AbstractSolver:
    """The same method for H = T(p) + U(q): explicit if it then can be, and else unchanged."""
    return solver._for_separable() if isinstance(solver, AbstractGeometricSolver) else solver


def assumes_separable(solver: diffrax.AbstractSolver) -> bool:
    """Whether its steps are wrong unless H = T(p) + U(q)."""
    if isinstance(solver, diffrax.AbstractWrappedSolver):
        return assumes_separable(solver.solver)
    return isinstance(solver, AbstractGeometricSolver) and solver._assumes_separable()
