"""Integrators for Hamiltonian systems. Each is a diffrax solver.

They take one `diffrax.ODETerm` and fixed steps. `RK4` and `GaussLegendre` accept any state.
The others need `(q, p)` or `(q, p, z)`, where z are points that are carried like positions and
influence nothing.
"""

from ._composition import Composition
from ._gauss_legendre import GaussLegendre
from ._rk4 import RK4
from ._stormer_verlet import StormerVerlet
from ._symmetric_projection import SymmetricProjection
from ._symplectic_euler import SymplecticEuler
from ._tao import Tao

__all__ = [
    "RK4",
    "Composition",
    "GaussLegendre",
    "StormerVerlet",
    "SymmetricProjection",
    "SymplecticEuler",
    "Tao",
]
