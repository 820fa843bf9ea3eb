"""Hamiltonian flows of kernels.

Names are imported when first used, so that the command and the file readers start without JAX.
"""

import importlib
from typing import TYPE_CHECKING, Any

from ._errors import HamflowWarning, SolveError
from ._version import __version__

if TYPE_CHECKING:
    from . import io, kernels, losses, plot, problems, solvers, studies
    from ._fitting import FitResult, fit
    from ._flows import GeodesicFlow, align
    from ._hamiltonians import Hamiltonian, KernelHamiltonian
    from ._integration import Path, shoot

__all__ = [
    "FitResult",
    "GeodesicFlow",
    "HamflowWarning",
    "Hamiltonian",
    "KernelHamiltonian",
    "Path",
    "SolveError",
    "__version__",
    "align",
    "fit",
    "io",
    "kernels",
    "losses",
    "plot",
    "problems",
    "shoot",
    "solvers",
    "studies",
]

_HOMES = {
    "FitResult": "_fitting",
    "GeodesicFlow": "_flows",
    "Hamiltonian": "_hamiltonians",
    "KernelHamiltonian": "_hamiltonians",
    "Path": "_integration",
    "align": "_flows",
    "fit": "_fitting",
    "shoot": "_integration",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in __all__:
            raise AttributeError(f"module 'hamflow' has no attribute {name!r}")
        module = importlib.import_module(f".{_HOMES.get(name, name)}", __name__)
        globals()[name] = getattr(module, name) if name in _HOMES else module
        return globals()[name]


def __dir__() -> list[str]:
    return __all__
