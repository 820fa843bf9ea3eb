"""A table as a problem for `fit`: its loss, the flow to start from, and the budget."""

import numbers
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import DTypeLike

from .. import kernels, losses
from .._base import checks
from .._base.errors import some
from .._base.memory import require_memory
from .._base.spelling import option
from .._flows import ControlledFlow, LayerFlow, require_room_to_fit
from .._hamiltonians import KernelHamiltonian
from ._encoding import Encoding, InputRows, RowWeights, Scaling, Targets
from ._settings import Settings

_DEGREE = 4  # of a continuous flow's weights, which are polynomials in time
_CONTINUOUS_STEPS = 40  # the number of layers that cost as much as a continuous flow
_WORK = 4e12  # operations that a fit may take by default: a minute or two on a laptop
_EVALUATIONS = 50, 2000  # the least and the most that this default may come to
_EPOCHS = 15, 2000  # the same bounds for mini-batches

HeadLoss = losses.Ridge | losses.OptimalRecovery | losses.Hinge | losses.CrossEntropy


class Task(NamedTuple):
    """A table as a problem for `fit`. The last three fields are the table's `Encoding`."""

    H: KernelHamiltonian
    points: InputRows
    loss: HeadLoss
    inputs: Scaling
    outputs: Scaling | None
    classes: np.ndarray | None


def make_task(
    x: InputRows,
    y: Targets,
    settings: Settings,
    *,
    classify: bool,
    dtype: DTypeLike | None = None,
    weights: RowWeights | None = None,
    encoding: Encoding | None = None,
) -> Task:
    """Standardise a table, and make the Hamiltonian and the loss that the settings ask for.

    Args:
        x: The inputs.
        y: Labels if `classify`, or else one or several columns of numbers.
        settings: The kernels, the nuggets and the loss.
        classify: Whether y holds labels.
        dtype: The type that x is rounded to once it is standardised. The default is x's type.
        weights: The weights of the rows, from `losses.checked_weights`.
        encoding: The encoding of an earlier table, to use in the place of this table's.
    """
    count, dim = x.shape
    dtype = dtype or x.dtype
    _check_loss(settings.loss, classify, weights is not None)
    encoding = encoding or Encoding.of(x, y, settings, classify, weights)
    if encoding.outputs is None:
        assert encoding.classes is not None
        targets = _class_targets(y, encoding.classes, dtype, as_signs=settings.loss == "hinge")
    else:
        targets = encoding.outputs.apply(y)
        if weights is not None:
            targets[weights == 0] = 0  # which may be a huge number that stands for "unknown"
    head = settings.head_kernel
    if head is None:
        head = random_head(settings, count, dim, dtype)
    # A nugget's penalty is a sum over the rows and the loss is a mean, so nuggets grow with N.
    H = KernelHamiltonian(
        kernels.Activation(settings.activation) if settings.kernel is None else settings.kernel,
        nugget=count * checks.not_negative("nugget", settings.nugget),
        mean_field=True,
    )
    loss = _loss(settings, targets.astype(dtype), head, weights)
    return Task(H, encoding.inputs.apply(x).astype(dtype, copy=False), loss, *encoding)


def _check_loss(name: str, classify: bool, is_weighted: bool) -> None:
    if name not in ("ridge", "recovery", "hinge", "log"):
        raise ValueError(
            f"{option('loss')} must be 'ridge', 'recovery', 'hinge' or 'log', not {name!r}."
        )
    if name in ("hinge", "log") and not classify:
        raise ValueError(
            f"The {name} loss is for classes, and the target is taken as numbers. Use "
            f"{option('FlowClassifier')}, or another loss."
        )
    if name == "recovery" and is_weighted:
        raise ValueError(
            f"Optimal recovery meets every row exactly, so {option('sample_weight')} has nothing "
            "to weigh. Use the ridge loss, or leave it out."
        )


def _class_targets(
    y: Targets, classes: np.ndarray, dtype: DTypeLike, *, as_signs: bool
) -> np.ndarray:
    """One-hot rows, or with `as_signs` ±1 for each class. Two classes need only one sign."""
    require_memory(
        len(y) * len(classes) * np.dtype(dtype).itemsize,
        f"A score for each of {len(classes):,} classes in {len(y):,} rows",
        "If the target is a number and not a class, use regression.",
    )
    if unknown := set(np.unique(y).tolist()) - set(classes.tolist()):
        raise ValueError(
            f"The model has no class {some(sorted(map(repr, unknown)))}. Start again, and name "
            "every class in the first call of partial_fit."
        )
    rows = np.equal.outer(np.searchsorted(classes, y), np.arange(len(classes))).astype(dtype)
    return 2 * (rows[:, 1:] if len(classes) == 2 else rows) - 1 if as_signs else rows


def _loss(
    settings: Settings, y: np.ndarray, head: kernels.AbstractKernel, weights: RowWeights | None
) -> HeadLoss:
    nugget = len(y) * checks.not_negative("head_nugget", settings.head_nugget)
    ridge = settings.with_prices().ridge
    assert ridge is not None
    if settings.loss == "recovery":
        return losses.OptimalRecovery(y, head, nugget=nugget)
    if settings.loss != "log":
        kind = losses.Hinge if settings.loss == "hinge" else losses.Ridge
        return kind(y, head, ridge=ridge, nugget=nugget, weights=weights)
    if nugget:
        raise ValueError(f"The log loss has no nugget. Leave out {option('head_nugget')}.")
    return losses.CrossEntropy(y, head, ridge=ridge, weights=weights)


def random_head(
    settings: Settings, rows: int, dim: int, dtype: DTypeLike, **scales: float
) -> kernels.RandomFeatures:
    """Draw the head's features for a table of this shape. `scales` go to `RandomFeatures`."""
    seed, features = settings.random_state, checks.count("features", settings.features)
    if not (isinstance(seed, numbers.Integral) and 0 <= seed < 2**32):
        raise ValueError(
            f"{option('random_state')} must be a whole number from 0 to 2**32 - 1, not {seed!r}."
        )
    if settings.batch_size is not None:
        rows = min(rows, checks.count(option("batch_size"), settings.batch_size))
    require_memory(
        features * (rows + dim + 1) * np.dtype(dtype).itemsize,
        f"A head of {features:,} features for {rows:,} rows",
        f"Lower {option('features')}.",
    )
    key = jax.random.key(np.uint32(seed))
    return kernels.RandomFeatures(
        dim, features=features, activation=settings.activation, key=key, **scales
    )


def flow_at_rest(
    task: Task, layers: int | None, *, rows: int | None = None
) -> LayerFlow | ControlledFlow | None:
    """The flow that a fit starts from, on the first `rows` points or all. None for 0 layers."""
    points = task.points[: rows and checks.count(option("batch_size"), rows)]
    if layers is None:
        return ControlledFlow(task.H, points, degree=_DEGREE)
    count = checks.count("layers", layers, least=0)
    if count == 0:
        return None
    require_room_to_fit(task.H, jnp.asarray(points), count)  # before the weights are made
    return LayerFlow(task.H, points, layers=count)


def budget(task: Task, settings: Settings) -> int:
    """The evaluations or epochs that `_WORK` allows. It uses no clock, so that results repeat."""
    if settings.max_evaluations is not None:
        return settings.max_evaluations
    (count, dim), point = task.points.shape, jnp.asarray(task.points[:1])
    steps = _CONTINUOUS_STEPS if settings.layers is None else settings.layers
    terms = kernels.feature_count(task.H.kernel, point) or count
    head = kernels.feature_count(task.loss.kernel, point) or count
    solve = 2 * head * min(head, count) if settings.batch_size is None else 0
    work = count * (6 * steps * dim * terms + 4 * dim * head + solve)
    return int(np.clip(_WORK / work, *(_EVALUATIONS if settings.batch_size is None else _EPOCHS)))
