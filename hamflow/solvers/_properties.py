"""What can be asked of any diffrax solver, whether or not it is one of this package's."""

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from ._adaptive_gauss import AdaptiveMemory
from ._base import AbstractGeometricSolver, Setting, SolverState, is_geometric
from ._foreign import DeclaresSymplectic
from ._trees import Tree
from ._variable_steps import VariableSteps


def evaluations_in(memory: Tree) -> Array | None:
    """Return the evaluations of the field that a solver's state has counted, if it counts them."""
    counting = SolverState, AdaptiveMemory
    parts = jax.tree.leaves(memory, is_leaf=lambda part: isinstance(part, counting))
    return next((part.evaluations for part in parts if isinstance(part, counting)), None)


def is_symmetric(solver: diffrax.AbstractSolver) -> bool:
    """Return whether a step of −h is known to undo a step of h."""
    return is_geometric(solver) and solver.symmetric


def is_symplectic(solver: diffrax.AbstractSolver) -> bool:
    """Return whether a step is known to keep dq ∧ dp."""
    return isinstance(solver, DeclaresSymplectic) and solver.symplectic


def adapted(solver: diffrax.AbstractSolver, setting: Setting) -> diffrax.AbstractSolver:
    """Return the solver fitted to a system, or raise `ValueError` if it does not suit it."""
    inner = _geometric_core(solver)
    if setting.constraint is not None and not (inner and inner._keeps_constraint()):
        raise ValueError(
            f"{type(solver).__name__} would ignore the Hamiltonian's constraint. "
            "Give solver='rattle', or 'rattle4', 'rattle6' or 'rattle8' for a higher order."
        )
    if inner is None:
        return solver
    if type(solver) is VariableSteps:
        return solver._adapted(setting)
    if isinstance(solver, diffrax.AbstractWrappedSolver):
        return eqx.tree_at(lambda outer: outer.solver, solver, adapted(solver.solver, setting))
    return inner._adapted(setting)


def assumes_separable(solver: diffrax.AbstractSolver) -> bool:
    """Return whether the solver's steps are wrong unless H = T(p) + U(q)."""
    inner = _geometric_core(solver)
    return inner is not None and inner._assumes_separable()


def needs_true_units(solver: diffrax.AbstractSolver) -> bool:
    """Return whether the solver uses more than the field, so that nothing may be rescaled."""
    inner = _geometric_core(solver)
    return isinstance(solver, VariableSteps) or (inner is not None and inner._needs_true_units())


def contradicts(solver: diffrax.AbstractSolver, t: Array, y: Tree, rate: Tree) -> Array:
    """Return whether the solver's own masses or flows disagree with the field's `rate` at y."""
    inner = _geometric_core(solver)
    return jnp.array(False) if inner is None else inner._contradicts(t, y, rate)


def _geometric_core(solver: diffrax.AbstractSolver) -> AbstractGeometricSolver | None:
    """Return the geometric solver inside any wrappers, or None if there is none."""
    while isinstance(solver, diffrax.AbstractWrappedSolver):
        solver = solver.solver
    return solver if isinstance(solver, AbstractGeometricSolver) else None
