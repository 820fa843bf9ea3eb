"""scikit-learn estimators. They need the extra: `pip install ".[sklearn]"`."""

# Besides `__all__`, the other parts of hamflow may use `trained_of` and `from_trained`, which turn
# an estimator into what is saved, and back. Only the second needs scikit-learn.
import importlib
from typing import TYPE_CHECKING

from .._supervised import Trained
from ._base import trained_of as trained_of

__all__ = ["FlowClassifier", "FlowRegressor"]


def _estimator_class(name: str) -> "type[FlowClassifier | FlowRegressor]":
    try:
        return getattr(importlib.import_module("._estimators", __name__), name)
    except ImportError as error:
        if not (error.name or "").startswith("sklearn"):
            raise
        raise ImportError(
            f"{name} needs scikit-learn 1.6 or later. In hamflow's folder, run: "
            'pip install ".[sklearn]"'
        ) from error


def from_trained(trained: Trained) -> "FlowClassifier | FlowRegressor":
    """The fitted estimator that holds `trained`, with its settings as parameters."""
    name = "FlowRegressor" if trained.classes is None else "FlowClassifier"
    return _estimator_class(name)(**vars(trained.settings))._adopt(trained)


if TYPE_CHECKING:
    from ._estimators import FlowClassifier, FlowRegressor
else:

    def __getattr__(name: str) -> type:
        if name not in __all__:
            raise AttributeError(f"module 'hamflow.estimators' has no attribute {name!r}")
        return _estimator_class(name)


def __dir__() -> list[str]:
    return __all__
