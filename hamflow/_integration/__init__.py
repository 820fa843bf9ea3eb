"""Integration of Hamiltonian flows: the only place that steps a solver."""

from ._path import Path as Path
from ._shoot import shoot as shoot
