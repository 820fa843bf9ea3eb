"""Fit a whole table: on all its rows at once, or by mini-batches."""

import dataclasses
import math
from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import DTypeLike

from .. import kernels
from .._base import checks
from .._base.progress import doing
from .._base.spelling import option
from .._fitting import Model, checked_seed, fit, fit_by_batches, model_at_start, refuse_lone_epochs
from .._flows import ControlledFlow, LayerFlow, require_room_to_fit
from ._encoding import InputRows, RowWeights, Targets
from ._settings import Settings
from ._task import Task, make_task
from ._trained import Trained

_DEGREE = 4  # of a continuous flow's weights, which are polynomials in time
_CONTINUOUS_STEPS = 40  # the number of layers that cost as much as a continuous flow
_WORK = 4e12  # operations that a fit may take by default: a minute or two on a laptop
_EVALUATIONS = 50, 2000  # the least and the most that this default may come to
_EPOCHS = 15, 2000  # the same bounds for mini-batches

_Callback = Callable[[int, float], object]


@doing("training")
def train(
    x: InputRows,
    y: Targets,
    settings: Settings,
    *,
    classify: bool,
    dtype: DTypeLike | None = None,
    weights: RowWeights | None = None,
    callback: _Callback | None = None,
) -> Trained:
    """Fit a flow and a head to a table. `make_task` and `fit` explain the arguments."""
    with jax.enable_x64(True):
        task = make_task(x, y, settings, classify=classify, dtype=dtype, weights=weights)
        if settings.batch_size is not None:
            return _by_batches(task, settings, settings.batch_size, callback)
        refuse_lone_epochs(settings.epochs)
        flow = flow_at_rest(task, settings.layers)
        if flow is None:
            model = Model(None, task.loss.head(task.points))
            return as_trained(model, task, settings, float(task.loss(task.points)), 0.0)
        result = fit(
            flow,
            task.loss,
            nu=settings.nu,
            optimizer=settings.optimizer,
            max_evaluations=_budget(task, settings, _EVALUATIONS),
            tol=settings.tol,
            callback=callback,
        )
        return dataclasses.replace(
            as_trained(result.model, task, settings, result.objective, result.energy),
            status=result.status,
            evaluations=result.evaluations,
            stationarity=result.stationarity,
        )


def _by_batches(task: Task, settings: Settings, size: int, callback: _Callback | None) -> Trained:
    if settings.epochs is not None and settings.max_evaluations is not None:
        raise ValueError(
            f"With mini-batches an evaluation is an epoch. Give {option('epochs')} or "
            f"{option('max_evaluations')}, not both."
        )
    points = jnp.asarray(task.points)
    found = fit_by_batches(
        flow_at_rest(task, settings.layers, rows=size),
        points,
        checks.cast(task.loss, points.dtype),
        nu=jnp.asarray(checks.not_negative("nu", settings.nu), points.dtype),
        batch_size=size,
        epochs=settings.epochs,
        most_epochs=checks.count("max_evaluations", _budget(task, settings, _EPOCHS)),
        optimizer=settings.optimizer,
        tol=checks.not_negative("tol", settings.tol),
        rng=np.random.default_rng(checked_seed(settings.random_state)),
        callback=callback,
    )
    return dataclasses.replace(
        as_trained(found.model, task, settings, found.objective, found.energy),
        status=found.status,
        evaluations=len(found.history),
        stationarity=found.stationarity,
    )


def as_trained(
    model: Model, task: Task, settings: Settings, objective: float, energy: float
) -> Trained:
    """Wrap a model as converged in no evaluations. A caller that searched replaces the status."""
    encoding = task.inputs, task.outputs, task.classes
    return Trained(jax.device_get(model), settings, *encoding, objective, energy, "converged", 0)


def untrained(
    x: InputRows,
    y: Targets,
    settings: Settings,
    *,
    classify: bool,
    dtype: DTypeLike | None = None,
) -> Trained:
    """A blank with the parts and shapes that `train` will return, to check before a long fit."""

    def blank(shape: tuple[int, ...]) -> np.ndarray:
        return np.broadcast_to(np.zeros((), task.points.dtype), shape)

    with jax.enable_x64(True):
        task = make_task(x, y, settings, classify=classify, dtype=dtype)
        flow = flow_at_rest(task, settings.layers, rows=settings.batch_size)
        if settings.batch_size is not None:
            model = model_at_start(flow, jnp.asarray(task.points), task.loss)
            return as_trained(model, task, settings, math.nan, math.nan)
        head = eqx.filter_eval_shape(task.loss.head, task.points)
    head = jax.tree.map(
        lambda a: blank(a.shape) if isinstance(a, jax.ShapeDtypeStruct) else a, head
    )
    if flow is not None and settings.nu > 0:
        momenta = blank((flow.layers, *x.shape) if isinstance(flow, LayerFlow) else x.shape)
        flow = eqx.tree_at(lambda f: f.momenta, flow, momenta, is_leaf=lambda leaf: leaf is None)
    return as_trained(Model(flow, head), task, settings, math.nan, math.nan)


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


def _budget(task: Task, settings: Settings, bounds: tuple[int, int]) -> int:
    """The evaluations or epochs that `_WORK` allows. It uses no clock, so that results repeat."""
    if settings.max_evaluations is not None:
        return settings.max_evaluations
    (count, dim), point = task.points.shape, jnp.asarray(task.points[:1])
    steps = _CONTINUOUS_STEPS if settings.layers is None else settings.layers
    terms = kernels.feature_count(task.H.kernel, point) or count
    head = kernels.feature_count(task.loss.kernel, point) or count
    solve = 2 * head * min(head, count) if settings.batch_size is None else 0
    work = count * (6 * steps * dim * terms + 4 * dim * head + solve)
    return int(np.clip(_WORK / work, *bounds))
