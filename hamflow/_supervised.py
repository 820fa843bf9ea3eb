"""Learning from a table: what the estimators and the commands `train` and `predict` share.

`train` fits a table under some `Settings`, and returns a `Trained`, which predicts and can be
saved. `make_task` is its first step alone: the table as a problem for `fit` or for a study.
`untrained` tells beforehand what the result will hold.
"""

import dataclasses
import math
import numbers
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jaxtyping import Float, Shaped
from numpy.typing import DTypeLike

from . import _checks, kernels, losses
from ._fitting import Model, fit
from ._flows import ControlledFlow, LayerFlow, require_room_to_fit
from ._hamiltonians import KernelHamiltonian
from ._memory import require_memory
from ._saved import saved_as
from ._spelling import option

__all__ = ["Scaling", "Settings", "Task", "Trained", "make_task", "on_host", "train", "untrained"]

_Rows = Float[np.ndarray, "n d"]
_HeadLoss = losses.Ridge | losses.OptimalRecovery | losses.Hinge
_Labels = np.ndarray | list[Hashable]
_Tree = TypeVar("_Tree")

_DEGREE = 4  # of a continuous flow's weights, which are polynomials in time
_CONTINUOUS_STEPS = 40  # the number of layers that cost as much as a continuous flow
_WORK = 4e12  # operations that a fit may take by default: a minute or two on a laptop
_EVALUATIONS = 50, 2000  # and the least and most evaluations for that


def _saved_optimizer(settings: "Settings") -> str:
    """One of optax's is saved as a word alone, since predictions do not need it."""
    return settings.optimizer if isinstance(settings.optimizer, str) else "optax"


def _saved_activation(settings: "Settings") -> str | Callable[[Array], Array]:
    """A function such as `jnp.tanh` is saved by its name."""
    given = settings.activation
    return given if isinstance(given, str) else kernels.Activation(given).activation


@saved_as(
    "Settings",
    *["layers", "activation", "features", "nu", "ridge", "standardize", "random_state", "kernel"],
    *["head_kernel", "nugget", "head_nugget", "loss", "optimizer", "max_evaluations", "tol"],
    overrides={"optimizer": _saved_optimizer, "activation": _saved_activation},
)
@dataclasses.dataclass(frozen=True)
class Settings:
    """The parameters of `FlowRegressor` and `FlowClassifier`, where each is explained."""

    layers: int | None = 4
    activation: str | Callable[[Array], Array] = "tanh"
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
    optimizer: str | optax.GradientTransformation | optax.MultiSteps = "lbfgs"
    max_evaluations: int | None = None
    tol: float = 1e-4


def _rebuild_scaling(mean: np.ndarray, scale: np.ndarray) -> "Scaling":
    if mean.shape != scale.shape or not np.isfinite([mean, scale]).all():
        raise ValueError("the columns' means and scales do not pair off")
    return Scaling(mean, scale)


@saved_as("Scaling", "mean", "scale", rebuild=_rebuild_scaling)
class Scaling(NamedTuple):
    """x ↦ (x − mean)/scale for each column. A constant one has the scale 0, and goes to 0."""

    mean: np.ndarray
    scale: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray, standardize: bool) -> "Scaling":
        """The scaling to mean 0 and variance 1; or the identity, unless `standardize`."""
        if not standardize:
            return cls(np.zeros(values.shape[1:]), np.ones(values.shape[1:]))
        # Dividing by the largest value first keeps the squares from overflowing.
        size = np.maximum(np.abs(values).max(axis=0), np.finfo(float).tiny).astype(float)
        mean, spread = (values / size).mean(axis=0), (values / size).std(axis=0)
        varies = spread > 8 * np.finfo(float).eps
        return cls(np.asarray(size * mean), np.where(varies, size * spread, 0))

    def apply(self, values: np.ndarray) -> np.ndarray:
        scale = np.where(self.scale > 0, self.scale, np.inf)
        return ((values - self.mean) / scale).astype(values.dtype)


class Task(NamedTuple):
    """A table as a problem for `fit`. It has `outputs` in regression, and else `classes`."""

    H: KernelHamiltonian
    points: _Rows
    loss: _HeadLoss
    inputs: Scaling
    outputs: Scaling | None
    classes: np.ndarray | None


def make_task(
    x: _Rows,
    y: Shaped[np.ndarray, "n ..."],
    settings: Settings,
    *,
    classify: bool,
    dtype: DTypeLike | None = None,
) -> Task:
    """Standardise a table, and make the Hamiltonian and the loss that the settings ask for.

    Args:
        x: The inputs.
        y: Labels if `classify`, and else one or several columns of numbers.
        settings: The kernels, the nuggets and the loss.
        classify: Whether y holds labels.
        dtype: What x is rounded to once it is standardised. The default is its own.
    """
    count, dim = x.shape
    dtype = dtype or x.dtype
    if settings.loss == "hinge" and not classify:
        raise ValueError(
            "The hinge loss is for classes, and the target is taken as numbers. Use "
            f"{option('FlowClassifier')}, or another loss."
        )
    if settings.loss not in ("ridge", "recovery", "hinge"):
        raise ValueError(
            f"{option('loss')} must be 'ridge', 'recovery' or 'hinge', not {settings.loss!r}."
        )
    inputs, outputs, classes = Scaling.of(x, settings.standardize), None, None
    if classify:
        classes, index = np.unique(y, return_inverse=True)
        if len(classes) < 2:
            raise ValueError(f"There is only one class, {classes.tolist()[0]!r}. Give two or more.")
        require_memory(
            count * len(classes) * np.dtype(dtype).itemsize,
            f"A score for each of {len(classes):,} classes in {count:,} rows",
            "If the target is a number and not a class, use regression.",
        )
        targets = np.equal.outer(index, np.arange(len(classes))).astype(dtype)
        if settings.loss == "hinge":
            targets = 2 * (targets[:, 1:] if len(classes) == 2 else targets) - 1
    else:
        outputs = Scaling.of(y, settings.standardize)
        targets = outputs.apply(y).astype(dtype)
    head = settings.head_kernel
    if head is None:
        head = _random_head(settings, count, dim, dtype)
    # A nugget's penalty is a sum over the rows and the loss is a mean, so nuggets grow with N.
    head_nugget = count * _checks.not_negative("head_nugget", settings.head_nugget)
    H = KernelHamiltonian(
        kernels.Activation(settings.activation) if settings.kernel is None else settings.kernel,
        nugget=count * _checks.not_negative("nugget", settings.nugget),
        mean_field=True,
    )
    loss: _HeadLoss
    if settings.loss == "recovery":
        loss = losses.OptimalRecovery(targets, head, nugget=head_nugget)
    elif settings.loss == "hinge":
        loss = losses.Hinge(targets, head, ridge=settings.ridge, nugget=head_nugget)
    else:
        loss = losses.Ridge(targets, head, ridge=settings.ridge, nugget=head_nugget)
    return Task(H, inputs.apply(x).astype(dtype), loss, inputs, outputs, classes)


def _random_head(
    settings: Settings, rows: int, dim: int, dtype: DTypeLike
) -> kernels.RandomFeatures:
    seed, features = settings.random_state, _checks.count("features", settings.features)
    if not (isinstance(seed, numbers.Integral) and 0 <= seed < 2**32):
        raise ValueError(
            f"{option('random_state')} must be a whole number from 0 to 2**32 - 1, not {seed!r}."
        )
    require_memory(
        features * (rows + dim + 1) * np.dtype(dtype).itemsize,
        f"A head of {features:,} features for {rows:,} rows",
        f"Lower {option('features')}.",
    )
    key = jax.random.key(np.uint32(seed))
    return kernels.RandomFeatures(dim, features=features, activation=settings.activation, key=key)


def _rebuild_trained(model: Model, classes: _Labels | None, **fields: Any) -> "Trained":
    labels = None if classes is None else np.array(classes)
    trained = Trained(on_host(model), classes=labels, **fields)
    inputs = np.zeros((1, len(trained.columns or trained.inputs.mean)))
    outputs = eqx.filter_eval_shape(model, trained.inputs.apply(inputs)).shape[1:]
    wanted = (
        np.shape(trained.outputs.mean)
        if trained.outputs
        else (0 if labels is None else len(labels),)
    )
    if outputs != wanted and (outputs, wanted) != ((1,), (2,)):
        raise ValueError("the model's outputs are not those of its table")
    return trained


def _saved_classes(trained: "Trained") -> _Labels | None:
    """An array keeps its type, such as dates; but one of Python's objects would need pickle."""
    classes = trained.classes
    return classes.tolist() if classes is not None and classes.dtype == object else classes


@saved_as(
    "Trained",
    *["model", "settings", "inputs", "outputs", "classes", "objective", "energy", "status"],
    *["evaluations", "columns", "targets"],
    rebuild=_rebuild_trained,
    overrides={"classes": _saved_classes},
)
@dataclasses.dataclass(frozen=True, eq=False)
class Trained:
    """A fitted model that takes a table in its own units, and answers in the target's.

    Its arrays are NumPy's, which keep float64 whatever JAX is set to.

    Attributes:
        model: The flow and the head, in standardised units.
        settings: Those that it was trained with.
        inputs: The scaling of the inputs.
        outputs: The scaling of the targets, or None for classes.
        classes: The sorted labels, or None for regression.
        objective: As in `FitResult`, and so are `energy`, `status` and `evaluations`.
        columns: The inputs' names, or else positions or a data frame's other labels, if known.
        targets: The same for the targets.
    """

    model: Model
    settings: Settings
    inputs: Scaling
    outputs: Scaling | None
    classes: np.ndarray | None
    objective: float
    energy: float
    status: str
    evaluations: int
    columns: Sequence[Hashable] | None = None
    targets: Sequence[Hashable] | None = None

    def warp(self, x: _Rows) -> _Rows:
        """Where the flow takes the rows, in standardised units."""
        return self._at(self.model.flow or jnp.asarray, x)

    def scores(self, x: _Rows) -> Float[np.ndarray, "n ..."]:
        """A score for each class; or for two classes one, which is positive for the second."""
        scores = self._at(self.model, x)
        if scores.shape[1] > 2:
            return scores
        return scores[:, 0] if scores.shape[1] == 1 else scores[:, 1] - scores[:, 0]

    def predict(self, x: _Rows) -> Shaped[np.ndarray, "n ..."]:
        """The targets in their own units, or the labels."""
        if self.outputs is not None:
            return self._at(self.model, x) * self.outputs.scale + self.outputs.mean
        assert self.classes is not None
        scores = self.scores(x)
        return self.classes[scores.argmax(axis=1) if scores.ndim == 2 else (scores > 0).astype(int)]

    def quality(
        self, predicted: Shaped[np.ndarray, "n ..."], y: Shaped[np.ndarray, "n ..."]
    ) -> dict[str, float]:
        """The "accuracy" of predicted labels against y, or the "rmse" of predicted numbers."""
        if self.classes is not None:
            return {"accuracy": float(np.mean(predicted.astype(str) == y.astype(str)))}
        return {"rmse": float(np.sqrt(np.mean((predicted - y.reshape(predicted.shape)) ** 2)))}

    def std(self, x: _Rows) -> Float[np.ndarray, "n ..."]:
        """σ(x) of `Model.std`, in the units of each target."""
        scale = 1.0 if self.outputs is None else self.outputs.scale
        return np.multiply.outer(self._at(self.model.std, x), scale)

    def _at(self, function: Callable[[np.ndarray], Array], x: _Rows) -> np.ndarray:
        """A function of the model, at the standardised rows."""
        dtype = np.result_type(x.dtype, self.model.head.points.dtype)
        z = np.pad(
            self.inputs.apply(x.astype(dtype)),
            [(0, _padded_length(len(x)) - len(x)), (0, 0)],
            "edge",
        )
        with jax.enable_x64(True):
            return np.array(function(z))[: len(x)]


def _padded_length(rows: int) -> int:
    """One of a few lengths, since each is compiled: powers of 2, and then multiples of 512."""
    if rows < 1024:
        return max(2 ** (rows - 1).bit_length(), 64)
    return 512 * math.ceil(rows / 512)


def train(
    x: _Rows,
    y: Shaped[np.ndarray, "n ..."],
    settings: Settings,
    *,
    classify: bool,
    dtype: DTypeLike | None = None,
    callback: Callable[[int, float], object] | None = None,
) -> Trained:
    """Fit a flow and a head to a table. `callback` is `fit`'s, and the rest is `make_task`'s."""
    with jax.enable_x64(True):
        task = make_task(x, y, settings, classify=classify, dtype=dtype)
        flow = _flow_at_rest(task, settings.layers)
        if flow is None:
            model = Model(None, task.loss.head(task.points))
            outcome = float(task.loss(task.points)), 0.0, "converged", 0
        else:
            budget = settings.max_evaluations
            result = fit(
                flow,
                task.loss,
                nu=settings.nu,
                optimizer=settings.optimizer,
                max_evaluations=_default_evaluations(flow, task.loss) if budget is None else budget,
                tol=settings.tol,
                callback=callback,
            )
            model = result.model
            outcome = result.objective, result.energy, result.status, result.evaluations
    return Trained(on_host(model), settings, task.inputs, task.outputs, task.classes, *outcome)


def untrained(
    x: _Rows,
    y: Shaped[np.ndarray, "n ..."],
    settings: Settings,
    *,
    classify: bool,
    dtype: DTypeLike | None = None,
) -> Trained:
    """What `train` will return, with arrays of the right shapes that hold nothing yet."""

    def blank(shape: tuple[int, ...]) -> np.ndarray:
        return np.broadcast_to(np.zeros((), task.points.dtype), shape)

    with jax.enable_x64(True):
        task = make_task(x, y, settings, classify=classify, dtype=dtype)
        flow = _flow_at_rest(task, settings.layers)
        head = eqx.filter_eval_shape(task.loss.head, task.points)
    head = jax.tree.map(
        lambda a: blank(a.shape) if isinstance(a, jax.ShapeDtypeStruct) else a, head
    )
    if flow is not None and settings.nu > 0:
        momenta = blank((flow.layers, *x.shape) if isinstance(flow, LayerFlow) else x.shape)
        flow = eqx.tree_at(lambda f: f.momenta, flow, momenta, is_leaf=lambda leaf: leaf is None)
    outcome = math.nan, math.nan, "untrained", 0
    return Trained(Model(flow, head), settings, task.inputs, task.outputs, task.classes, *outcome)


def _flow_at_rest(task: Task, layers: int | None) -> LayerFlow | ControlledFlow | None:
    if layers is None:
        return ControlledFlow(task.H, task.points, degree=_DEGREE)
    count = _checks.count("layers", layers, least=0)
    if count == 0:
        return None
    require_room_to_fit(task.H, jnp.asarray(task.points), count)  # before the weights are made
    return LayerFlow(task.H, task.points, layers=count)


def on_host(tree: _Tree) -> _Tree:
    """The same tree, with NumPy's arrays in the place of JAX's."""
    return jax.tree.map(lambda x: np.asarray(x) if eqx.is_array(x) else x, tree)


def _default_evaluations(flow: LayerFlow | ControlledFlow, loss: _HeadLoss) -> int:
    """As many as `_WORK` allows, judged by size and not by a clock, so that results repeat."""
    count, dim = flow.points.shape
    steps = flow.layers if isinstance(flow, LayerFlow) else _CONTINUOUS_STEPS
    terms = kernels.feature_count(flow.H.kernel, flow.points) or count
    head = kernels.feature_count(loss.kernel, flow.points) or count
    work = count * (6 * steps * dim * terms + 4 * dim * head + 2 * head * min(head, count))
    return int(np.clip(_WORK / work, *_EVALUATIONS))
