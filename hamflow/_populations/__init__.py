"""Populations: atlases and their statistics, geodesic regression, and parallel transport.

Names are imported when first used, so that files are read and checked without JAX.
"""

# ruff: noqa: F401

import importlib
from typing import TYPE_CHECKING

_OFFERED = {
    "_cohort": ["Cohort", "gather"],
}

if TYPE_CHECKING:
    from ._cohort import Cohort, gather
else:

    def __getattr__(name: str) -> object:
        for module, names in _OFFERED.items():
            if name in names:
                return getattr(importlib.import_module(f".{module}", __name__), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
