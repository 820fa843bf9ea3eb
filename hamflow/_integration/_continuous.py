"""Notice when the continuous adjoint fails on its way back, which diffrax does not report.

A clock c′ = rate runs beside the state. The derivative of its end value in the rate is the time
that the backward solve covered.
"""

import warnings
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._errors import HamflowWarning
from .._hamiltonians import State
from ._steps import Field


def solve_watched(
    solve: Callable[..., tuple[Any, Any]], field: Field, y0: State, span: Array
) -> tuple[State, Any]:
    """`solve(slope, y0, args)`, with a gradient that is NaN unless the way back is complete."""
    # This adjoint sees only those parameters that are passed to the field.
    inputs, rest = eqx.partition((eqx.filter_closure_convert(field, y0), y0), eqx.is_inexact_array)
    inputs, rate = _check_clock(inputs, span)
    field, y0 = eqx.combine(inputs, rest)
    (states, clock), solution = solve(
        lambda y, args: (args[0](y[0]), args[1]), (y0, jnp.zeros_like(span)), (field, rate)
    )
    return _start_clock(states, clock), solution


@jax.custom_vjp
def _check_clock(inputs: Any, span: Array) -> tuple[Any, Array]:
    return inputs, jnp.ones_like(span)


def _check_clock_back(span: Array, cotangents: Any) -> Any:
    in_inputs, covered = cotangents
    complete = jnp.abs(covered / span - 1) <= float(jnp.finfo(span.dtype).eps) ** 0.5
    jax.debug.callback(_warn, ~complete)
    return jax.tree.map(
        lambda c: c * jnp.where(complete, 1, jnp.nan).astype(c.dtype), in_inputs
    ), None


@jax.custom_vjp
def _start_clock(states: State, clock: Array) -> State:
    return states


_check_clock.defvjp(lambda inputs, span: ((inputs, jnp.ones_like(span)), span), _check_clock_back)
_start_clock.defvjp(
    lambda states, clock: (states, clock),
    lambda clock, cotangents: (cotangents, jnp.zeros_like(clock).at[-1].set(1)),
)


def _warn(failed: Array) -> None:
    if np.any(failed):
        warnings.warn(
            "The continuous adjoint failed on its way back, so the gradient is NaN. "
            "Raise max_steps, or use adjoint='checkpoint'.",
            HamflowWarning,
            stacklevel=1,
        )
