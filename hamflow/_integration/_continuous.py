"""Notice when the continuous adjoint fails on its way back, which diffrax does not report.

A clock c′ = rate runs beside the state. The derivative of its end value in the rate is the time
that the backward solve covered.
"""

import warnings
from collections.abc import Callable

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import PyTree

from .. import _checks
from .._errors import HamflowWarning
from .._types import Scalar
from ._system import Field, State

Slope = Callable[[Scalar, PyTree, PyTree], PyTree]
"""A field of (t, y, args), as diffrax takes it."""


def solve_watched(
    solve: Callable[[Slope, PyTree, PyTree], diffrax.Solution],
    field: Field,
    y0: State,
    span: Scalar,
) -> tuple[State, diffrax.Solution]:
    """`solve(slope, y0, args)` and its states, whose gradient is NaN unless the way back ends."""
    # This adjoint sees only those parameters that are passed to the field.
    closed = eqx.filter_closure_convert(field, span, y0)
    inputs, rest = eqx.partition((closed, y0), eqx.is_inexact_array)
    inputs, rate = _check_clock(inputs, span)
    field, y0 = eqx.combine(inputs, rest)
    solution = solve(
        lambda t, y, args: (args[0](t, y[0]), args[1]), (y0, jnp.zeros_like(span)), (field, rate)
    )
    assert solution.ys is not None
    return _start_clock(*solution.ys), solution


@jax.custom_vjp
def _check_clock(inputs: PyTree, span: Scalar) -> tuple[PyTree, Scalar]:
    return inputs, jnp.ones_like(span)


def _check_clock_back(span: Scalar, cotangents: tuple[PyTree, Scalar]) -> tuple[PyTree, None]:
    in_inputs, covered = cotangents
    complete = jnp.abs(covered / span - 1) <= float(jnp.finfo(span.dtype).eps) ** 0.5
    jax.debug.callback(_warn, ~complete)
    return jax.tree.map(lambda c: _checks.nan_unless(complete, c), in_inputs), None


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
