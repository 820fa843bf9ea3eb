"""What marks an estimator as hamflow's. It can be imported without scikit-learn."""

from .._supervised import Trained


class HoldsTrained:
    """An estimator that keeps the outcome of its `fit` as a `Trained`."""

    _trained: Trained | None = None


def trained_of(estimator: object) -> Trained | None:
    """All that a fitted `FlowRegressor` or `FlowClassifier` has learned; None for anything else."""
    return estimator._trained if isinstance(estimator, HoldsTrained) else None
