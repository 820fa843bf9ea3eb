"""Integrators for Hamiltonian systems. Each is a diffrax solver.

They take one `diffrax.ODETerm` and fixed steps. `RK4` and `GaussLegendre` accept any state.
The others need `(q, p)` or `(q, p, z)`, where z are points that are carried like positions and
influence nothing.
"""

from ._composition import Composition as Composition
from ._gauss_legendre import GaussLegendre as GaussLegendre
from ._rk4 import RK4 as RK4
from ._stormer_verlet import StormerVerlet as StormerVerlet
from ._symmetric_projection import SymmetricProjection as SymmetricProjection
from ._symplectic_euler import SymplecticEuler as SymplecticEuler
from ._tao import Tao as Tao
