"""Which driver runs a shot."""

import diffrax

from ..._base.progress import current_report
from ...solvers import needs_true_units
from .._systems import System
from ._base import Adjoint, Driver, Fractions, Tolerances
from ._diffeqsolve import DiffeqsolveDriver
from ._loop import LoopDriver
from ._scan import SavedSteps, ScanDriver
from ._steps import can_step


def choose_driver(
    system: System,
    solver: diffrax.AbstractSolver,
    adjoint: Adjoint,
    fractions: Fractions,
    *,
    steps: int | None,
    tolerances: Tolerances | None,
    max_steps: int,
    inside_steps: str | None,
) -> Driver:
    """Return the fastest driver that can run a shot with these options, which have been checked.

    Exactly one of `steps` and `tolerances` is given. `inside_steps` names a feature that must see
    every step, such as an event, if there is one. The first case below that applies decides.
    """
    settings = solver, adjoint, steps or max_steps, tolerances, current_report()
    name = type(solver).__name__

    def loop_for(feature: str) -> LoopDriver:
        if adjoint not in LoopDriver.ADJOINTS:
            raise ValueError(f"{feature} needs adjoint='checkpoint' or adjoint='forward'.")
        return LoopDriver(*settings)

    # Only our own loop looks inside each step for crossings, and records any number of them.
    if inside_steps is not None:
        return loop_for(inside_steps)

    # A scan has the least overhead and every mode of differentiation. It needs the number of steps
    # in advance, and diffrax's adjoint objects work only inside `diffeqsolve`.
    if steps is not None and isinstance(adjoint, str) and can_step(solver):
        is_constrained = system.setting.constraint is not None
        saves = SavedSteps.locate(fractions, steps, is_constrained=is_constrained)
        return ScanDriver(*settings, saves)

    # `diffeqsolve` is given a rescaled problem, which is wrong for a solver that knows the masses,
    # the constraint or the time scale of the true one.
    if needs_true_units(solver):
        return loop_for(f"This use of {name}")

    # `diffeqsolve` looks for an implicit solver's root finder on the solver itself, and a wrapper
    # such as `diffrax.HalfSolver` hides it.
    is_wrapper = isinstance(solver, diffrax.AbstractWrappedSolver)
    if is_wrapper and isinstance(solver, diffrax.AbstractImplicitSolver):
        return loop_for(f"This use of {name}")

    # Our loop has both modes of differentiation, and no host callback. So it can be cached and
    # exported, and `_lowering` can turn a small system's whole run into machine code.
    if steps is None and adjoint in LoopDriver.ADJOINTS:
        return LoopDriver(*settings)

    # What is left: solvers that a scan cannot step, and diffrax's adjoints.
    return DiffeqsolveDriver(*settings)
