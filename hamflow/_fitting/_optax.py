"""Any optax optimiser, on the flow's parameters as they are."""

from collections.abc import Iterator

import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from .._base.recent import RecentlyCompiled
from ._objective import Objective, SearchPoint
from ._problem import FitProblem, with_flat_parameters

_HALVINGS = 30  # of a step that blows up, which shorten it by nine digits


def plain(
    optimizer: optax.GradientTransformation | optax.MultiSteps,
) -> optax.GradientTransformation:
    """The optimiser as a pair of functions, which compiled code can take. `MultiSteps` is not."""
    if isinstance(optimizer, optax.MultiSteps):
        return optax.GradientTransformationExtraArgs(optimizer.init, optimizer.update)
    return optimizer


@RecentlyCompiled
def _update(
    optimizer: optax.GradientTransformation,
    state: optax.OptState,
    point: list[np.ndarray],
    problem: FitProblem,
) -> tuple[Array, optax.OptState]:
    x, value, gradient = point
    return optax.with_extra_args_support(optimizer).update(  # type: ignore[return-value]
        gradient,
        state,
        x,
        value=value,
        grad=gradient,
        value_fn=lambda x: with_flat_parameters(problem, x).evaluate().objective,
    )


def iterate(
    optimizer: optax.GradientTransformation, objective: Objective, point: SearchPoint
) -> Iterator[SearchPoint]:
    """Yield each new point. A step that blows up is halved until it does not.

    An update that only gathers its gradient, as most of `optax.MultiSteps` do, is no iteration: a
    run of them would pass for convergence.
    """
    state = optimizer.init(jnp.asarray(point.x, objective.dtype))
    while point.gradient.any():
        here = [np.asarray(v, objective.dtype) for v in (point.x, point.value, point.gradient)]
        step, state = _update(optimizer, state, here, objective.problem)
        if not np.isfinite(step).all():
            return
        for halvings in range(_HALVINGS):
            trial = objective(point.x + np.asarray(step, float) / 2**halvings)
            if not trial.has_failed:
                break
        else:
            return
        point = trial
        if np.any(step):
            yield point
