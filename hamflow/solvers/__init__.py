"""Integrators for Hamiltonian systems. Each is a diffrax solver.

Give one to `hf.shoot` as `solver`, or use it in `diffrax.diffeqsolve` with one `diffrax.ODETerm`.
All but `AdaptiveGaussLegendre` and `VariableSteps` take equal steps. `RK4` and the Gauss–Legendre
methods accept any state. The others need a tuple `(q, p)`, and most also accept `(q, p, z)`, where
z are points that are carried along like positions but influence nothing.

Examples:
    >>> orbit = hf.problems.kepler()
    >>> solver = hf.solvers.Composition(hf.solvers.StormerVerlet(), order=4)
    >>> path = hf.shoot(orbit.H, orbit.q0, orbit.p0, solver=solver, steps=100)
    >>> bool(np.allclose(path.q[-1], orbit.exact(1.0)[0]))
    True
"""

# Besides `__all__`, the other parts of hamflow may use:
#   AbstractGeometricSolver, SolverState          the symplectic solvers, and their state
#   NAMES, resolve                                solvers by name
#   Setting, adapted                              a solver made to suit a system
#   is_symmetric, is_symplectic, contradicts,
#   assumes_separable, needs_true_units           these take any diffrax solver
#   evaluations_in                                the count that a solver's state keeps
#   has_foreign_step, seeing_pairs                solvers that a user has written
#   Since                                         a term whose time counts from a given start
#   fixed_point, solve_small                      what the implicit methods solve with
from ._adaptive_gauss import AdaptiveGaussLegendre
from ._base import AbstractGeometricSolver as AbstractGeometricSolver
from ._base import Setting as Setting
from ._base import Since as Since
from ._base import SolverState as SolverState
from ._composition import Composition
from ._dense import solve_small as solve_small
from ._fixed_point import fixed_point as fixed_point
from ._foreign import has_foreign_step as has_foreign_step
from ._foreign import seeing_pairs as seeing_pairs
from ._gauss_legendre import GaussLegendre
from ._names import NAMES as NAMES
from ._names import resolve as resolve
from ._properties import adapted as adapted
from ._properties import assumes_separable as assumes_separable
from ._properties import contradicts as contradicts
from ._properties import evaluations_in as evaluations_in
from ._properties import is_symmetric as is_symmetric
from ._properties import is_symplectic as is_symplectic
from ._properties import needs_true_units as needs_true_units
from ._rattle import Rattle
from ._rk4 import RK4
from ._runge_kutta import RungeKutta
from ._splitting import Splitting
from ._stormer_verlet import StormerVerlet
from ._symmetric_projection import SymmetricProjection
from ._symplectic_euler import SymplecticEuler
from ._tao import Tao
from ._variable_steps import VariableSteps
from ._wisdom_holman import WisdomHolman

__all__ = [
    "RK4",
    "AdaptiveGaussLegendre",
    "Composition",
    "GaussLegendre",
    "Rattle",
    "RungeKutta",
    "Splitting",
    "StormerVerlet",
    "SymmetricProjection",
    "SymplecticEuler",
    "Tao",
    "VariableSteps",
    "WisdomHolman",
]


def __dir__() -> list[str]:
    return __all__
