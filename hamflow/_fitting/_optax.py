"""Any optax optimiser, on the flow's parameters as they are."""

import math
from collections.abc import Iterator
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from .._flows import AbstractFlow
from ..losses import AbstractLoss
from ._objective import Objective, Point, parts

_HALVINGS = 30


@eqx.filter_jit
def _update(
    optimizer: optax.GradientTransformation,
    state: Any,
    point: tuple[Array, Array, Array],
    flow: AbstractFlow,
    loss: AbstractLoss,
    nu: Array,
) -> tuple[Array, Any]:
    x, value, gradient = point
    return optax.with_extra_args_support(optimizer).update(  # type: ignore[return-value]
        gradient,
        state,
        x,
        value=value,
        grad=gradient,
        value_fn=lambda x: parts(flow._with(x), loss, nu).objective,
    )


def iterate(
    optimizer: optax.GradientTransformation, objective: Objective, point: Point
) -> Iterator[Point]:
    """Yield each new point. A step that blows up is halved until it does not."""
    state = optimizer.init(jnp.asarray(point.x, objective.dtype))
    while point.gradient.any():
        here: Any = tuple(np.asarray(v, objective.dtype) for v in point[:3])
        step, state = _update(optimizer, state, here, objective.flow, objective.loss, objective.nu)
        if not np.isfinite(step).all():
            return
        for halvings in range(_HALVINGS):
            trial = objective(point.x + np.asarray(step, float) / 2**halvings)
            if trial.value < math.inf:
                break
        else:
            return
        point = trial
        yield point
