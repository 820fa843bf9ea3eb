"""Learn from a table that comes in pieces, by one pass over each."""

import contextlib
import dataclasses

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from .._base import checks
from .._base.errors import some
from .._base.spelling import spelled_as
from .._fitting import checked_seed, one_pass, warn_of_folds
from .._flows import AbstractFlow
from ._encoding import Encoding, InputRows, RowWeights, Targets
from ._settings import Settings
from ._task import flow_at_rest, make_task
from ._train import as_trained
from ._trained import Trained

_DEFAULT_BATCH_SIZE = 256
_ARCHITECTURE = "layers", "activation", "features", "standardize", "kernel", "head_kernel", "loss"


def train_on(
    earlier: Trained | None,
    x: InputRows,
    y: Targets,
    settings: Settings,
    *,
    classes: np.ndarray | None,
    weights: RowWeights | None = None,
) -> Trained:
    """Take one pass of mini-batches over these rows. The first call fixes the standardisation.

    Args:
        earlier: The model so far, or None to start a model.
        x: The inputs.
        y: The targets.
        settings: Only the penalties and the optimiser's settings may change between calls.
        classes: Every label that will come, or None for regression.
        weights: The weights of these rows. Only their ratios count.
    """
    classify, size = classes is not None, settings.batch_size
    if earlier is None:
        encoding = Encoding.of(x, y if classes is None else classes, settings, classify, weights)
        done, memory, dtype = 0, None, x.dtype
    else:
        _require_same_architecture(earlier.settings, settings)
        encoding = Encoding(earlier.inputs, earlier.outputs, earlier.classes)
        y = _shaped_as_before(y, encoding)
        _warn_of_ignored(x, y, encoding)
        settings = dataclasses.replace(settings, random_state=earlier.settings.random_state)
        done, dtype = earlier.evaluations, earlier.model.head.points.dtype
        memory = earlier.memory if settings.optimizer == earlier.settings.optimizer else None
    naming = spelled_as({"batch_size": "partial_fit"}) if size is None else contextlib.nullcontext()
    with jax.enable_x64(True), naming:
        size = _DEFAULT_BATCH_SIZE if size is None else size
        # One piece cannot tell how long the stream is, so nothing is chosen from it.
        prices = () if earlier is None else (earlier.nu, earlier.ridge)
        batched = dataclasses.replace(settings.with_prices(*prices), batch_size=size)
        if earlier is not None:  # the head's random features must not be drawn again
            batched = dataclasses.replace(batched, head_kernel=earlier.model.head.kernel)
        task = make_task(
            x, y, batched, classify=classify, dtype=dtype, weights=weights, encoding=encoding
        )
        points = jnp.asarray(task.points)
        flow: AbstractFlow | None
        if earlier is None or settings.nugget:  # a new flow has the nugget, so it is refused
            flow, head = flow_at_rest(task, settings.layers, rows=size), None
        else:
            flow, head = earlier.model.flow, earlier.model.head.alpha
            flow = flow and flow.with_points(points[:1])
        found = one_pass(
            flow,
            head,
            points,
            checks.cast(task.loss, dtype),
            nu=jnp.asarray(checks.not_negative("nu", batched.nu), dtype),
            batch_size=size,
            optimizer=settings.optimizer,
            rng=np.random.default_rng([checked_seed(settings.random_state), done]),
            memory=memory,
        )
        if (done + 1).bit_count() == 1:  # passes 1, 2, 4, …: the check can cost more than a pass
            warn_of_folds(found.model.flow, points)
    return dataclasses.replace(
        as_trained(found.model, task, batched, found.objective, found.energy),
        settings=settings,
        status="max_evaluations",
        evaluations=done + 1,
        memory=jax.device_get(found.memory),
    )


def _require_same_architecture(before: Settings, now: Settings) -> None:
    for name in _ARCHITECTURE:
        if not eqx.tree_equal(getattr(before, name), getattr(now, name)):
            raise ValueError(
                f"{name} has changed since the model was begun, so partial_fit cannot go on from "
                "it. Set it back, or start again with a clone."
            )


def _shaped_as_before(y: Targets, encoding: Encoding) -> Targets:
    if encoding.outputs is None:
        return y
    if y[0].size != encoding.outputs.mean.size:
        raise ValueError(
            f"The model predicts {encoding.outputs.mean.size} targets, and y has {y[0].size}. Give "
            "the same columns each time."
        )
    return y.reshape(len(y), *encoding.outputs.mean.shape)


def _warn_of_ignored(x: InputRows, y: Targets, encoding: Encoding) -> None:
    for name, scaling, values in [("X", encoding.inputs, x), ("y", encoding.outputs, y)]:
        if scaling is not None and len(columns := scaling.ignored(values)):
            checks.warn(
                f"Column {some(list(map(str, columns)))} of {name} (from 0) was constant in the "
                "first rows, which set the standardisation, so the model ignores its other values. "
                "Start with more rows, or scale the table yourself and give standardize=False."
            )
