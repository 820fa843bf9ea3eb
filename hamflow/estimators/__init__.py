"""scikit-learn estimators. They need the extra: `pip install ".[sklearn]"`."""

import importlib
from typing import TYPE_CHECKING, Any

__all__ = ["FlowClassifier", "FlowRegressor"]

if TYPE_CHECKING:
    from ._estimators import FlowClassifier, FlowRegressor
else:

    def __getattr__(name: str) -> Any:
        if name not in __all__:
            raise AttributeError(f"module 'hamflow.estimators' has no attribute {name!r}")
        try:
            return getattr(importlib.import_module("._estimators", __name__), name)
        except ImportError as error:
            if not (error.name or "").startswith("sklearn"):
                raise
            raise ImportError(
                f"{name} needs scikit-learn 1.6 or later. In hamflow's folder, run: "
                'pip install ".[sklearn]"'
            ) from error


def __dir__() -> list[str]:
    return __all__
