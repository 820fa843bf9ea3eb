"""The estimators: scikit-learn's conventions around `_supervised.train`."""

import dataclasses
import numbers
from collections.abc import Callable
from typing import Self

import numpy as np
import optax
import scipy.sparse
from jax import Array
from jaxtyping import Float, Shaped
from numpy.typing import ArrayLike
from sklearn.base import (
    BaseEstimator,
    ClassifierMixin,
    OneToOneFeatureMixin,
    RegressorMixin,
    TransformerMixin,
    is_classifier,
)
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, check_random_state, validate_data

from .._base import checks
from .._fitting import Model
from .._flows import CompactFlow, ControlledFlow, LayerFlow
from .._supervised import Settings, Trained, train, train_on
from ..kernels import AbstractKernel
from ..losses import checked_weights
from ._base import HoldsTrained
from ._columns import in_fitted_order, input_names, require_numbers, target_names
from ._kernel_parameters import parameters_of, with_parameters

_FLOAT_TYPES = [np.float64, np.float32]
_KERNELS = "kernel", "head_kernel"


def _initial_momenta(model: Model) -> Float[Array | np.ndarray, "n d"] | None:
    if not len(model.head.points) or isinstance(model.flow, CompactFlow):
        return None
    if model.flow is None:
        return np.zeros_like(model.head.points)
    assert isinstance(model.flow, LayerFlow | ControlledFlow)
    momenta = model.flow.momenta
    if momenta is not None and momenta.ndim == 3:  # a LayerFlow has momenta for each layer
        return momenta[0]
    return momenta


class _FlowEstimator(HoldsTrained, OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    def __init__(
        self,
        layers: int | None = 4,
        *,
        activation: str | Callable[[Array], Array] = "tanh",
        features: int = 256,
        nu: float | None = None,
        ridge: float | None = None,
        standardize: bool = True,
        random_state: int | np.random.RandomState | None = 0,
        kernel: AbstractKernel | None = None,
        head_kernel: AbstractKernel | None = None,
        nugget: float = 0.0,
        head_nugget: float = 0.0,
        loss: str = "ridge",
        optimizer: str | optax.GradientTransformation | optax.MultiSteps | None = None,
        max_evaluations: int | None = None,
        tol: float = 1e-4,
        batch_size: int | None = None,
        epochs: int | None = None,
    ) -> None:
        """The model is a residual network with weight decay, followed by a kernel head.

        Fitting minimises ν E/2 + λ‖f‖² + the mean loss of the rows, where E is the energy of the
        network's flow and f is the head. It computes in float64, or in float32 if X is float32,
        whatever JAX is set to. A fit that has not converged, or whose layers fold space, gives a
        `HamflowWarning`.

        Args:
            layers: The number of residual layers. None gives the continuous flow, and 0 gives the
                head alone.
            activation: The nonlinearity of the flow and of the head, as a name or a function.
            features: The number of the head's random features.
            nu: ν, the weight of the flow's energy E. This is the network's weight decay. By
                default it is chosen on a quarter of the rows, which the final fit then includes.
            ridge: λ, the weight of the head's squared norm. By default it is chosen by the
                marginal likelihood, and so is the scale of the random features.
            standardize: Whether to scale each column, and each regression target, to the mean 0 and
                the variance 1. `predict` undoes the scaling. A constant column is ignored.
            random_state: The seed of the random features and of the order of mini-batches: a whole
                number under 2³², a `RandomState`, or None.
            kernel: The flow's kernel, in the place of `Activation(activation)`. Its widths and
                bounds are in standardised units.
            head_kernel: The head's kernel, in the place of the random features.
            nugget: Lets each of the N training rows stray from the flow, by turning the flow's
                kernel Γ into Γ + N·nugget·I.
            head_nugget: Turns the head's kernel K into K + N·head_nugget·I, likewise.
            loss: "ridge" or "recovery" (optimal recovery). A classifier also takes "hinge" or
                "log".
            optimizer: The optimiser, as in `hf.fit`. The default is L-BFGS, or Adam with
                `batch_size` and in `partial_fit`, where only an optax optimiser may replace it.
            max_evaluations: The most evaluations of the objective. The default is 2,000. For a
                large problem it is as many as take 4e12 operations, but at least 50.
            tol: The tolerance of convergence, as in `hf.fit`.
            batch_size: Take each step on a mini-batch of this many rows. Both kernels must have
                features, and no nuggets.
            epochs: The number of passes of mini-batches. The default is enough for 5,000 steps,
                within the same 4e12 operations, but at least 15.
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
        self.batch_size = batch_size
        self.epochs = epochs

    def get_params(self, deep: bool = True) -> dict[str, object]:
        """Return the parameters. With `deep`, add the kernels' own, such as `kernel__width`."""
        parameters = super().get_params(deep=deep)
        for name in _KERNELS if deep else ():
            parameters |= parameters_of(parameters[name], name)
        return parameters

    def set_params(self, **params: object) -> Self:
        """Set parameters. A name such as `kernel__width` replaces the kernel by a changed copy."""
        kernels = {
            name: with_parameters(params.get(name, getattr(self, name)), name, params)
            for name in _KERNELS
        }
        rest = {name: params[name] for name in params if name.split("__")[0] not in _KERNELS}
        return super().set_params(**rest, **kernels)

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the flow and the head to the rows of X. A weight of 2 counts a row twice."""
        columns, targets = input_names(X), target_names(y)
        x, values, weights = self._table(X, y, sample_weight, is_first=True)
        trained = train(x, values, self._settings(), classify=is_classifier(self), weights=weights)
        if trained.status == "interrupted":  # a search over parameters must stop too
            raise KeyboardInterrupt
        return self._adopt(dataclasses.replace(trained, columns=columns, targets=targets))

    def _partial_fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        classes: np.ndarray | None,
        sample_weight: ArrayLike | None,
    ) -> Self:
        earlier = self._trained
        columns = input_names(X) if earlier is None else earlier.columns
        targets = target_names(y) if earlier is None else earlier.targets
        X, y = in_fitted_order(X, columns), in_fitted_order(y, targets)
        x, values, weights = self._table(X, y, sample_weight, is_first=earlier is None)
        trained = train_on(earlier, x, values, self._settings(), classes=classes, weights=weights)
        return self._adopt(dataclasses.replace(trained, columns=columns, targets=targets))

    def _table(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None, *, is_first: bool
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
        """The inputs, the targets and the weights, as checked arrays."""
        classify = is_classifier(self)
        require_numbers(X, "X")
        if not classify:
            require_numbers(y, "y")
        x, values = validate_data(
            self, X, y, dtype=_FLOAT_TYPES, multi_output=not classify, reset=is_first
        )
        if classify:
            check_classification_targets(values)
        else:
            values = np.asarray(
                values.toarray() if scipy.sparse.issparse(values) else values, float
            )
        if sample_weight is None:
            return x, values, None
        return x, values, checked_weights("sample_weight", sample_weight, len(x))

    def _settings(self) -> Settings:
        parameters = super().get_params(deep=False)
        if not isinstance(self.random_state, numbers.Integral):
            parameters["random_state"] = int(check_random_state(self.random_state).randint(2**30))
        return Settings(**parameters)

    def transform(self, X: ArrayLike) -> Float[np.ndarray, "n d"]:
        """Return the rows as the flow warps them, in standardised units if `standardize` is set."""
        x = self._inputs(X)
        return self._fitted().warp(x).astype(x.dtype, copy=False)

    def _fitted(self) -> Trained:
        check_is_fitted(self, "model_")
        assert self._trained is not None
        return self._trained

    def _inputs(self, X: ArrayLike) -> Float[np.ndarray, "n d"]:
        X = in_fitted_order(X, self._fitted().columns)
        require_numbers(X, "X")
        return validate_data(self, X, dtype=_FLOAT_TYPES, reset=False)

    def _adopt(self, trained: Trained) -> Self:
        """Become fitted: set the attributes that scikit-learn and the user look for."""
        self._trained = trained
        self.model_ = trained.model
        self.nu_, self.ridge_ = trained.nu, trained.ridge
        self.head_kernel_ = trained.model.head.kernel
        self.objective_, self.energy_ = trained.objective, trained.energy
        self.status_, self.evaluations_ = trained.status, trained.evaluations
        self.stationarity_ = trained.stationarity
        self.converged_ = trained.status == "converged"
        self.momenta_ = _initial_momenta(trained.model)
        self.n_features_in_ = len(trained.inputs.mean)
        if trained.columns and all(isinstance(name, str) for name in trained.columns):
            self.feature_names_in_ = np.array(trained.columns, object)
        if trained.classes is not None:
            self.classes_ = trained.classes
        return self

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


class FlowRegressor(RegressorMixin, _FlowEstimator):
    """Regression of one or several targets, by a kernel head after a learned flow.

    Attributes:
        nu_: The ν of the fit, whether it was given or chosen.
        ridge_: The ridge of the fit, likewise.
        head_kernel_: The head's kernel. Given with `nu_` and `ridge_`, it repeats the fit.
        objective_: The minimised objective, ν E/2 + the loss.
        energy_: The flow's energy E.
        momenta_: The mean-field momenta p̄ = N·p at t = 0, of the shape (N, d). It is None if ν is
            0, after mini-batches, or if the estimator was saved without its rows.
        stationarity_: How far the flow is from the Hamiltonian system of a minimum, as in
            `FitResult`. It is None after `partial_fit`.
        converged_: Whether the fit converged.
        status_: Why the search ended, as in `FitResult`.
        evaluations_: The number of evaluations of the objective, or of passes of mini-batches.
        model_: The fitted `hf.Model`, which works in standardised units.

    Examples:
        >>> x = np.linspace(-2, 2, 40)[:, None]
        >>> y = np.sin(2 * x[:, 0])
        >>> regressor = hf.estimators.FlowRegressor(layers=1, features=16).fit(x, y)
        >>> bool(regressor.score(x, y) > 0.9)
        True
    """

    def partial_fit(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Go on learning, by one pass of mini-batches over these rows.

        The rows of the first call set the standardisation for all later calls.
        """
        return self._partial_fit(X, y, None, sample_weight)

    def predict(
        self, X: ArrayLike, return_std: bool = False
    ) -> np.ndarray | tuple[np.ndarray, np.ndarray]:
        """Predict the targets of the rows of X.

        With `return_std`, also return the error bound σ(x) of `Model.std`, in the targets' units.
        """
        x = self._inputs(X)
        mean = self._fitted().predict(x)
        return (mean, self._fitted().std(x)) if return_std else mean

    def predict_interval(
        self, X: ArrayLike, coverage: float = 0.9
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the lower and upper ends of intervals that hold a new target with this chance.

        They allow for the noise, and for the uncertainty of the flow and of the head, as
        `hf.Posterior` explains. The estimator must still have its training rows.
        """
        x = self._inputs(X)
        return self._fitted().interval(x, coverage)

    def sample_y(
        self, X: ArrayLike, n_samples: int = 1, random_state: int | np.random.RandomState | None = 0
    ) -> np.ndarray:
        """Draw functions from the posterior, and return their values at X along a last axis.

        The values have no noise. One `random_state` gives the same functions at any X.
        """
        x, seed = self._inputs(X), int(check_random_state(random_state).randint(2**30))
        return self._fitted().sample(x, checks.count("n_samples", n_samples), seed)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


def _has_probabilities(classifier: "FlowClassifier") -> bool:
    if classifier.loss != "log":
        raise AttributeError('Only the log loss gives probabilities. Give loss="log".')
    return True


class FlowClassifier(ClassifierMixin, _FlowEstimator):
    """Classification by a kernel head after a learned flow.

    With `loss="ridge"` the head is fitted to one-hot vectors. With `loss="hinge"` each class is
    separated from all the others. `loss="log"` is the cross-entropy, and gives probabilities. Once
    fitted, it has the sorted labels in `classes_`, and all the attributes of a `FlowRegressor`.

    Examples:
        >>> x = np.linspace(-2, 2, 40)[:, None]
        >>> y = np.where(x[:, 0] > 0, "right", "left")
        >>> classifier = hf.estimators.FlowClassifier(layers=1, features=16).fit(x, y)
        >>> classifier.predict([[-1.0], [1.0]]).tolist()
        ['left', 'right']
    """

    def partial_fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        classes: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Go on learning, by one pass of mini-batches over these rows.

        The first call needs `classes`, with every label that will come. Its rows set the
        standardisation for all later calls.
        """
        known = None if self._trained is None else self._trained.classes
        labels = known if classes is None else np.unique(np.asarray(classes))
        if labels is None:
            raise ValueError("The first call of partial_fit needs `classes`, with every label.")
        if known is not None and not np.array_equal(labels, known):
            raise ValueError(
                f"classes must stay those of the first call, {known.tolist()}, not "
                f"{labels.tolist()}. For others, start again with a clone."
            )
        return self._partial_fit(X, y, labels, sample_weight)

    @available_if(_has_probabilities)
    def predict_proba(self, X: ArrayLike) -> Float[np.ndarray, "n classes"]:
        """Return each row's probability of each class in `classes_`. It needs `loss="log"`."""
        return np.exp(self.predict_log_proba(X))

    @available_if(_has_probabilities)
    def predict_log_proba(self, X: ArrayLike) -> Float[np.ndarray, "n classes"]:
        """Return the logarithms of `predict_proba`, computed so that they do not underflow."""
        x = self._inputs(X)
        return self._fitted().log_probabilities(x)

    def decision_function(self, X: ArrayLike) -> Float[np.ndarray, "n ..."]:
        """Return a score for each class. Two classes have one score, positive for the second."""
        x = self._inputs(X)
        return self._fitted().scores(x)

    def predict(self, X: ArrayLike) -> Shaped[np.ndarray, " n"]:
        """Return the class with the highest score for each row."""
        x = self._inputs(X)
        return self._fitted().predict(x)
