"""Hamiltonian flows of kernels."""

from ._errors import HamflowWarning as HamflowWarning
from ._errors import SolveError as SolveError
from ._version import __version__ as __version__
