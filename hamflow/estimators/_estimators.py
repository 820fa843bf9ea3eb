"""The estimators: scikit-learn's conventions around `_supervised.train`."""

import dataclasses
import numbers
from typing import Any, Self

import numpy as np
from sklearn.base import (
    BaseEstimator,
    ClassifierMixin,
    OneToOneFeatureMixin,
    RegressorMixin,
    TransformerMixin,
    is_classifier,
)
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, check_random_state, validate_data

from .._supervised import Settings, Trained, train
from ..kernels import AbstractKernel
from ._base import HoldsTrained
from ._columns import in_fitted_order, names_of, require_numbers

_TYPES = [np.float64, np.float32]


class _FlowEstimator(HoldsTrained, OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    def __init__(
        self,
        layers: int | None = 4,
        *,
        activation: Any = "tanh",
        features: int = 256,
        nu: float = 0.01,
        ridge: float = 0.01,
        standardize: bool = True,
        random_state: Any = 0,
        kernel: AbstractKernel | None = None,
        head_kernel: AbstractKernel | None = None,
        nugget: float = 0.0,
        head_nugget: float = 0.0,
        loss: str = "ridge",
        optimizer: Any = "lbfgs",
        max_evaluations: int | None = None,
        tol: float = 1e-4,
    ) -> None:
        """A residual network with weight decay, then a kernel head: ν E/2 + the mean loss.

        It computes in float64, or in float32 if X is, whatever JAX is set to. A fit that has not
        converged, or whose layers fold, gives a `HamflowWarning`.

        Args:
            layers: L. None is the continuous flow, and 0 is the head alone.
            activation: That of the flow and of the head: a name, or a function.
            features: The number of the head's random features.
            nu: ν, the price of the flow's energy.
            ridge: λ, the price of the head's squared norm.
            standardize: Whether to give each column, and each regression target, the mean 0 and
                the variance 1. `predict` undoes it, and a constant column is ignored.
            random_state: The seed of the random features.
            kernel: The flow's kernel, in the place of `Activation(activation)`. Widths and bounds
                are in standardised units.
            head_kernel: The head's kernel, in the place of the random features.
            nugget: The flow's, for each sample: its kernel becomes Γ + N·nugget·I.
            head_nugget: The same for the head.
            loss: "ridge", "recovery" (optimal recovery) or, for classes, "hinge".
            optimizer: As in `hf.fit`.
            max_evaluations: By default 2,000, or for a large problem as many as take 4e12
                operations, but at least 50.
            tol: As in `hf.fit`.
        """
        self.layers = layers
        self.activation = activation
        self.features = features
        self.nu = nu
        self.ridge = ridge
        self.standardize = standardize
        self.random_state = random_state
        self.kernel = kernel
        self.head_kernel = head_kernel
        self.nugget = nugget
        self.head_nugget = head_nugget
        self.loss = loss
        self.optimizer = optimizer
        self.max_evaluations = max_evaluations
        self.tol = tol

    def fit(self, X: Any, y: Any) -> Self:
        """Fit the flow and the head to the rows of X."""
        classify = is_classifier(self)
        require_numbers(X, "X")
        if not classify:
            require_numbers(y, "y")
        columns, targets = names_of(X), names_of(y) or [getattr(y, "name", None)]
        x, y = validate_data(self, X, y, dtype=_TYPES, multi_output=not classify)
        if classify:
            check_classification_targets(y)
        else:
            y = np.asarray(y.toarray() if hasattr(y, "toarray") else y, float)
        parameters = self.get_params(deep=False)
        if not isinstance(self.random_state, numbers.Integral):
            parameters["random_state"] = int(check_random_state(self.random_state).randint(2**30))
        trained = train(x, y, Settings(**parameters), classify=classify)
        if trained.status == "interrupted":  # a search over parameters must stop too
            raise KeyboardInterrupt
        return self._adopt(
            dataclasses.replace(
                trained,
                columns=columns
                if all(type(name) in (str, int) for name in columns or [])
                else None,
                targets=targets if all(isinstance(name, str) for name in targets) else None,
            )
        )

    def transform(self, X: Any) -> np.ndarray:
        """The rows as the flow warps them, in standardised units if `standardize` is set."""
        x = self._inputs(X)
        return self._fitted().warp(x).astype(x.dtype, copy=False)

    def _fitted(self) -> Trained:
        check_is_fitted(self, "model_")
        assert self._trained is not None
        return self._trained

    def _inputs(self, X: Any) -> np.ndarray:
        X = in_fitted_order(X, self._fitted().columns)
        require_numbers(X, "X")
        return validate_data(self, X, dtype=_TYPES, reset=False)

    def _adopt(self, trained: Trained) -> Self:
        self._trained = trained
        self.model_ = trained.model
        self.objective_, self.energy_ = trained.objective, trained.energy
        self.status_, self.evaluations_ = trained.status, trained.evaluations
        self.converged_ = trained.status == "converged"
        flow: Any = trained.model.flow
        momenta = np.zeros_like(trained.model.head.points) if flow is None else flow.momenta
        self.momenta_ = momenta[0] if np.ndim(momenta) == 3 else momenta
        self.n_features_in_ = len(trained.inputs.mean)
        if trained.columns and all(isinstance(name, str) for name in trained.columns):
            self.feature_names_in_ = np.array(trained.columns, object)
        if trained.classes is not None:
            self.classes_ = trained.classes
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


class FlowRegressor(RegressorMixin, _FlowEstimator):
    """Regression, of one target or several, after a learned flow.

    Attributes:
        objective_: ν E/2 + the loss.
        energy_: E.
        momenta_: p̄ at t = 0, of the shape (N, d); None if ν is 0.
        converged_: Whether the fit converged.
        status_: As in `FitResult`.
        evaluations_: As in `FitResult`.
        model_: The `hf.Model`, which works in standardised units.
    """

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """The predictions; with `return_std` also σ(x) of `Model.std`, in the targets' units."""
        x = self._inputs(X)
        mean = self._fitted().predict(x)
        return (mean, self._fitted().std(x)) if return_std else mean

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


class FlowClassifier(ClassifierMixin, _FlowEstimator):
    """Classification after a learned flow. It has `classes_`, and all that `FlowRegressor` has.

    Under ridge the classes are one-hot. Under the hinge each stands against the rest.
    """

    def decision_function(self, X: Any) -> np.ndarray:
        """A score for each class; or for two classes one, which is positive for the second."""
        x = self._inputs(X)
        return self._fitted().scores(x)

    def predict(self, X: Any) -> np.ndarray:
        """The class with the highest score."""
        x = self._inputs(X)
        return self._fitted().predict(x)
