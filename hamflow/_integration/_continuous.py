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

from .._base import checks
from .._base.errors import HamflowWarning
from .._base.types import Scalar
from ._system import Field, State

Slope = Callable[[Scalar, PyTree, PyTree], PyTree]
"""A field of (t, y, args), as diffrax takes it."""


def solve_watched(
    solve: Callable[[Slope, PyTree, PyTree, Array | None], diffrax.Solution],
    field: Field,
    y0: State,
    between: Array | None,
    span: Scalar,
) -> tuple[State, diffrax.Solution]:
    """`solve(slope, y0, args, between)`, and its states at the times `between` and at `span`.

    Their gradient is NaN unless the way back ends.
    """
    # This adjoint sees only those parameters that are passed to the field.
    closed = eqx.filter_closure_convert(field, span, y0)
    inputs, rest = eqx.partition((closed, y0), eqx.is_inexact_array)
    inputs, rate = _check_clock(inputs, span)
    field, y0 = eqx.combine(inputs, rest)
    solution = solve(
        lambda t, y, args: (args[0](t, y[0]), args[1]),
        (y0, jnp.zeros_like(span)),
        (field, rate),
        jax.lax.stop_gradient(between),
    )
    assert solution.ys is not None
    return _saved_at(between, _start_clock(*solution.ys), field), solution


@eqx.filter_custom_jvp
def _saved_at(times: Array | None, states: State, field: Field) -> State:
    """The states, with the derivative in their times that this adjoint lacks. The last has none."""
    return states


@_saved_at.def_jvp
def _saved_at_jvp(primals: tuple, tangents: tuple) -> tuple[State, State]:
    (times, states, field), (delays, changes, _) = primals, tangents
    changes = eqx.combine(changes, jax.tree.map(jnp.zeros_like, states))
    if delays is None:
        return states, changes
    slopes = jax.lax.map(lambda x: field(*x), (times, jax.tree.map(lambda x: x[:-1], states)))
    return states, jax.tree.map(
        lambda change, slope: change.at[:-1].add(slope * checks.along(delays, slope)),
        changes,
        slopes,
    )


@jax.custom_vjp
def _check_clock(inputs: PyTree, span: Scalar) -> tuple[PyTree, Scalar]:
    return inputs, jnp.ones_like(span)


def _check_clock_back(span: Scalar, cotangents: tuple[PyTree, Scalar]) -> tuple[PyTree, None]:
    in_inputs, covered = cotangents
    complete = jnp.abs(covered / span - 1) <= float(jnp.finfo(span.dtype).eps) ** 0.5
    jax.debug.callback(_warn, ~complete)
    return jax.tree.map(lambda c: checks.nan_unless(complete, c), in_inputs), None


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
