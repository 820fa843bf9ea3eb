"""Learning from a table: what the estimators and the commands `train` and `predict` share.

`train` fits a table under some `Settings`, and returns a `Trained`, which predicts and can be
saved. `make_task` is its first step alone: the table as a problem for `fit` or for a study.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np

from . import _checks, kernels, losses
from ._fitting import Model, fit
from ._flows import ControlledFlow, LayerFlow
from ._hamiltonians import KernelHamiltonian

__all__ = ["Scaling", "Settings", "Task", "Trained", "make_task", "on_host", "train"]

_DEGREE = 4
_WORK = 4e12  # operations that a fit may take by default: a minute or two on a laptop
_EVALUATIONS = 50, 2000  # and the least and most evaluations for that


@dataclasses.dataclass(frozen=True)
class Settings:
    """The estimators' parameters, which they document."""

    layers: int | None = 4
    activation: Any = "tanh"
    features: int = 256
    nu: float = 0.01
    ridge: float = 0.01
    standardize: bool = True
    random_state: int = 0
    kernel: kernels.AbstractKernel | None = None
    head_kernel: kernels.AbstractKernel | None = None
    nugget: float = 0.0
    head_nugget: float = 0.0
    loss: str = "ridge"
    optimizer: Any = "lbfgs"
    max_evaluations: int | None = None
    tol: float = 1e-4


class Scaling(NamedTuple):
    """For each column. One that is constant has the scale 0, and is mapped to 0."""

    mean: np.ndarray
    scale: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray, standardize: bool) -> "Scaling":
        if not standardize:
            return cls(np.zeros(values.shape[1:]), np.ones(values.shape[1:]))
        size = np.maximum(np.abs(values).max(axis=0), np.finfo(float).tiny).astype(float)
        mean, spread = (values / size).mean(axis=0), (values / size).std(axis=0)
        varies = spread > 8 * np.finfo(float).eps
        return cls(np.asarray(size * mean), np.where(varies, size * spread, 0))

    def apply(self, values: np.ndarray) -> np.ndarray:
        scale = np.where(self.scale > 0, self.scale, np.inf)
        return ((values - self.mean) / scale).astype(values.dtype)


class Task(NamedTuple):
    """A table as a problem for `fit`."""

    H: KernelHamiltonian
    points: np.ndarray
    loss: Any
    inputs: Scaling
    outputs: Scaling | None
    classes: np.ndarray | None


def make_task(
    x: np.ndarray, y: np.ndarray, settings: Settings, *, classify: bool, dtype: Any = None
) -> Task:
    """`y` holds labels, or columns of numbers. x is rounded to `dtype` once it is standardised."""
    s, (count, dim), dtype = settings, x.shape, dtype or x.dtype
    if s.loss == "hinge" and not classify:
        raise ValueError(
            "The hinge loss is for classes, and the target is taken as numbers. Use "
            "FlowClassifier (--task classification), or another loss."
        )
    if s.loss not in ("ridge", "recovery", "hinge"):
        raise ValueError(f"loss must be 'ridge', 'recovery' or 'hinge', not {s.loss!r}.")
    inputs, outputs, classes = Scaling.of(x, s.standardize), None, None
    if classify:
        classes, index = np.unique(y, return_inverse=True)
        if len(classes) < 2:
            raise ValueError(f"There is only one class, {classes.tolist()[0]!r}. Give two or more.")
        targets = np.eye(len(classes), dtype=dtype)[index]
        if s.loss == "hinge":
            targets = 2 * (targets[:, 1:] if len(classes) == 2 else targets) - 1
    else:
        outputs = Scaling.of(y, s.standardize)
        targets = outputs.apply(y).astype(dtype)
    head = s.head_kernel
    if head is None:
        key = jax.random.key(_checks.count("random_state", s.random_state, least=0))
        head = kernels.RandomFeatures(dim, features=s.features, activation=s.activation, key=key)
    # Slack is priced as a sum and the loss as a mean, so nuggets grow with N to keep their effect.
    options = {"nugget": count * _checks.not_negative("head_nugget", s.head_nugget)}
    if s.loss != "recovery":
        options["ridge"] = s.ridge
    kind: Any = {"ridge": losses.Ridge, "recovery": losses.OptimalRecovery, "hinge": losses.Hinge}
    H = KernelHamiltonian(
        kernels.Activation(s.activation) if s.kernel is None else s.kernel,
        nugget=count * _checks.not_negative("nugget", s.nugget),
        mean_field=True,
    )
    return Task(
        H,
        inputs.apply(x).astype(dtype),
        kind[s.loss](targets, head, **options),
        inputs,
        outputs,
        classes,
    )


@dataclasses.dataclass(frozen=True, eq=False)
class Trained:
    """A model with its scalings and labels. Its arrays are NumPy's, which keep float64 anywhere."""

    model: Model
    settings: Settings
    inputs: Scaling
    outputs: Scaling | None
    classes: np.ndarray | None
    objective: float
    energy: float
    status: str
    evaluations: int
    columns: list[Any] | None = None  # names, or else positions or a data frame's other labels
    targets: list[Any] | None = None

    def warp(self, x: np.ndarray) -> np.ndarray:
        return self._at(self.model._warp, x)

    def scores(self, x: np.ndarray) -> np.ndarray:
        """For each class, or for the second of two."""
        scores = self._at(self.model, x)
        if scores.shape[1] > 2:
            return scores
        return scores[:, 0] if scores.shape[1] == 1 else scores[:, 1] - scores[:, 0]

    def predict(self, x: np.ndarray) -> np.ndarray:
        if self.outputs is not None:
            return self._at(self.model, x) * self.outputs.scale + self.outputs.mean
        assert self.classes is not None
        scores = self.scores(x)
        return self.classes[scores.argmax(axis=1) if scores.ndim == 2 else (scores > 0).astype(int)]

    def std(self, x: np.ndarray) -> np.ndarray:
        """σ in the units of each target."""
        scale = 1.0 if self.outputs is None else self.outputs.scale
        return np.multiply.outer(self._at(self.model.std, x), scale)

    def _at(self, function: Callable[[Any], Any], x: np.ndarray) -> np.ndarray:
        # Few sizes mean few compilations.
        size = 2 ** max((len(x) - 1).bit_length(), 6) if len(x) < 1024 else -(-len(x) // 512) * 512
        dtype = np.result_type(x.dtype, self.model.head.points.dtype)
        z = np.pad(self.inputs.apply(x.astype(dtype)), [(0, size - len(x)), (0, 0)], "edge")
        with jax.enable_x64(True):
            return np.array(function(z))[: len(x)]


def train(
    x: np.ndarray,
    y: np.ndarray,
    settings: Settings,
    *,
    classify: bool,
    dtype: Any = None,
    callback: Callable[[int, float], object] | None = None,
) -> Trained:
    layers = settings.layers
    if layers is not None:
        layers = _checks.count("layers", layers, least=0)
    with jax.enable_x64(True):
        task = make_task(x, y, settings, classify=classify, dtype=dtype)
        if layers == 0:
            model = Model(None, task.loss.head(task.points))
            outcome: Any = float(task.loss(task.points)), 0.0, "converged", 0
        else:
            flow: Any = (
                ControlledFlow(task.H, task.points, degree=_DEGREE)
                if layers is None
                else LayerFlow(task.H, task.points, layers=layers)
            )
            budget = settings.max_evaluations
            result = fit(
                flow,
                task.loss,
                nu=settings.nu,
                optimizer=settings.optimizer,
                max_evaluations=_affordable(flow, task.loss) if budget is None else budget,
                tol=settings.tol,
                callback=callback,
            )
            model = result.model
            outcome = result.objective, result.energy, result.status, result.evaluations
    return Trained(on_host(model), settings, task.inputs, task.outputs, task.classes, *outcome)


def on_host(tree: Any) -> Any:
    return jax.tree.map(lambda x: np.asarray(x) if eqx.is_array(x) else x, tree)


def _affordable(flow: Any, loss: Any) -> int:
    """A count of evaluations from the problem's size alone, so that results are repeatable."""
    (count, dim), steps = flow.points.shape, getattr(flow, "layers", 40)
    terms, head = (k._feature_count(flow.points) or count for k in (flow.H.kernel, loss.kernel))
    work = count * (6 * steps * dim * terms + 4 * dim * head + 2 * head * min(head, count))
    return int(np.clip(_WORK / work, *_EVALUATIONS))
