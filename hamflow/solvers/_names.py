"""The names by which `shoot` and the command know the solvers."""

from collections.abc import Callable

import diffrax

from ._rk4 import RK4

NAMES: dict[str, Callable[[], diffrax.AbstractSolver]] = {
    "euler": diffrax.Euler,
    "heun": diffrax.Heun,
    "midpoint": diffrax.Midpoint,
    "ralston": diffrax.Ralston,
    "bosh3": diffrax.Bosh3,
    "rk4": RK4,
    "tsit5": diffrax.Tsit5,
    "dopri5": diffrax.Dopri5,
    "dopri8": diffrax.Dopri8,
}


def resolve(solver: str | diffrax.AbstractSolver) -> diffrax.AbstractSolver:
    """Return the solver of that name, whatever its case, or the solver itself."""
    if isinstance(solver, diffrax.AbstractSolver):
        return solver
    if isinstance(solver, type) and issubclass(solver, diffrax.AbstractSolver):
        name = solver.__name__
        raise ValueError(f"The solver {name} is a class. Pass an instance of it: {name}().")
    known = ", ".join(NAMES)
    if not isinstance(solver, str):
        raise ValueError(f"A solver is a diffrax solver or one of {known}; got {solver!r}.")
    make = NAMES.get(solver.lower().replace("_", "-"))
    if make is None:
        raise ValueError(f"Unknown solver {solver!r}. The known solvers are {known}.")
    return make()
