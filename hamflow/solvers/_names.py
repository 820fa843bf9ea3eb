"""The names by which `shoot` and the command know the solvers."""

from collections.abc import Callable
from functools import partial

import diffrax

from ._composition import Composition
from ._gauss_legendre import GaussLegendre
from ._rattle import Rattle
from ._rk4 import RK4
from ._splitting import Splitting
from ._stormer_verlet import StormerVerlet
from ._symmetric_projection import SymmetricProjection
from ._symplectic_euler import SymplecticEuler
from ._tao import Tao

# A number at the end of a name is the order.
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
    "symplectic-euler": SymplecticEuler,
    "symplectic-euler-adjoint": partial(SymplecticEuler, implicit="q"),
    "stormer-verlet": StormerVerlet,
    "leapfrog": StormerVerlet,
    **{f"verlet{n}": partial(Composition, StormerVerlet(), order=n) for n in (4, 6, 8)},
    "implicit-midpoint": partial(GaussLegendre, stages=1),
    **{f"gauss{n}": partial(GaussLegendre, stages=n // 2) for n in range(2, 17, 2)},
    "tao": Tao,
    **{f"tao{n}": partial(Tao, order=n) for n in (4, 6, 8)},
    "projection": SymmetricProjection,
    **{f"projection{n}": partial(Composition, SymmetricProjection(), order=n) for n in (4, 6, 8)},
    "blanes-moan4": partial(Splitting, scheme="blanes-moan"),
    "rattle": Rattle,
    **{f"rattle{n}": partial(Composition, Rattle(), order=n) for n in (4, 6, 8)},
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
