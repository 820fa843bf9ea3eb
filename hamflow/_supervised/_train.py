"""Fit a whole table: on all its rows at once, or by mini-batches."""

import dataclasses
import math
from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import DTypeLike

from .._base import checks
from .._base.progress import doing
from .._base.spelling import option
from .._fitting import Model, checked_seed, fit, fit_by_batches, model_at_start, refuse_lone_epochs
from .._flows import LayerFlow
from ._choice import chosen, is_choosing
from ._encoding import Encoding, InputRows, RowWeights, Targets
from ._settings import Settings
from ._task import Task, budget, flow_at_rest, make_task
from ._trained import Trained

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
    """Fit a flow and a head to a table. `make_task` and `fit` explain the arguments.

    If the settings leave ν or the ridge open, they are first chosen from the table.
    """
    if settings.batch_size is None:
        refuse_lone_epochs(settings.epochs)
    dtype, encoding = np.dtype(dtype or x.dtype), Encoding.of(x, y, settings, classify, weights)
    with jax.enable_x64(True):
        full = chosen(x, y, settings, encoding, dtype, weights)
        if weights is None and settings.nu is None and is_choosing(settings, x.shape[1]):
            weights = np.ones(len(x))  # so that the fit shares the code that the choice compiled
        task = make_task(
            x, y, full, classify=classify, dtype=dtype, weights=weights, encoding=encoding
        )
        if full.batch_size is None:
            trained = _at_once(task, full, callback)
        else:
            trained = _by_batches(task, full, full.batch_size, callback)
    return dataclasses.replace(trained, settings=settings)


def _at_once(task: Task, settings: Settings, callback: _Callback | None) -> Trained:
    flow = flow_at_rest(task, settings.layers)
    if flow is None:
        model = Model(None, task.loss.head(task.points))
        return as_trained(model, task, settings, float(task.loss(task.points)), 0.0)
    result = fit(
        flow,
        task.loss,
        nu=checks.not_negative("nu", settings.nu),
        optimizer=settings.optimizer,
        max_evaluations=budget(task, settings),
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
        most_epochs=checks.count("max_evaluations", budget(task, settings)),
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
    full = settings.with_prices()
    return Trained(
        jax.device_get(model),
        settings,
        *encoding,
        objective,
        energy,
        "converged",
        0,
        full.nu,
        full.ridge,
    )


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
    if flow is not None and settings.nu != 0:
        momenta = blank((flow.layers, *x.shape) if isinstance(flow, LayerFlow) else x.shape)
        flow = eqx.tree_at(lambda f: f.momenta, flow, momenta, is_leaf=lambda leaf: leaf is None)
    return as_trained(Model(flow, head), task, settings, math.nan, math.nan)
