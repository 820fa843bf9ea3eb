"""Hamiltonian flows of kernels.

Names are imported when first used, so that the command and the file readers start without JAX.
"""

import importlib
from typing import TYPE_CHECKING, Any

from ._errors import HamflowWarning, SolveError
from ._version import __version__

if TYPE_CHECKING:
    from . import io, kernels, plot, solvers
    from ._hamiltonians import Hamiltonian, KernelHamiltonian
    from ._integration import Path, shoot

__all__ = [
    "HamflowWarning",
    "Hamiltonian",
    "KernelHamiltonian",
    "Path",
    "SolveError",
    "__version__",
    "io",
    "kernels",
    "plot",
    "shoot",
    "solvers",
]

_HOMES = {
    "Hamiltonian": "_hamiltonians",
    "KernelHamiltonian": "_hamiltonians",
    "Path": "_integration",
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
