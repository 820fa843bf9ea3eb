"""Read and write landmarks, curves, surfaces and images; save and load flows."""

import importlib
from typing import TYPE_CHECKING, Any

from .._shapes import Image, Shape
from ._read import read
from ._series import write_series
from ._write import write

__all__ = ["Image", "Shape", "load", "read", "save", "write", "write_series"]

if TYPE_CHECKING:
    from ._model import load, save
else:

    def __getattr__(name: str) -> Any:
        if name not in ("load", "save"):  # these two need JAX, and the rest should not wait for it
            raise AttributeError(f"module 'hamflow.io' has no attribute {name!r}")
        return getattr(importlib.import_module("._model", __name__), name)


def __dir__() -> list[str]:
    return __all__
