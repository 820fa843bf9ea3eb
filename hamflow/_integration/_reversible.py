"""The gradient of a symmetric solver's result, found by retracing its steps and storing none."""

import warnings
from typing import Any

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._errors import HamflowWarning
from .._hamiltonians import State
from . import _fixed, _steps
from ._steps import Field


def march(
    solver: diffrax.AbstractSolver,
    field: Field,
    y0: State,
    h: Array,
    marks: Array,
    *,
    steps: int,
    report: _fixed.Report | None,
) -> tuple[State, Array]:
    """`_fixed.march`, with a reverse mode whose memory does not depend on `steps`."""
    field = eqx.filter_closure_convert(field, y0)
    return _march((field, y0, h), solver, marks, steps, report)


@eqx.filter_custom_vjp
def _march(inputs: Any, solver: Any, marks: Array, steps: int, report: Any) -> tuple[State, Array]:
    field, y0, h = inputs
    return _fixed.march(solver, field, y0, h, marks, steps=steps, report=report)


@_march.def_fwd
def _forward(_: Any, inputs: Any, solver: Any, marks: Array, steps: int, report: Any) -> Any:
    field, y0, h = inputs
    kept, good = _fixed.march(solver, field, y0, h, marks, steps=steps, report=report)
    return (kept, good), kept


@_march.def_bwd
def _backward(
    kept: State,
    cotangents: Any,
    perturbed: Any,
    inputs: Any,
    solver: Any,
    marks: Array,
    steps: int,
    _: Any,
) -> Any:
    field, _, h = inputs
    (moving, moving_h), fixed = eqx.partition((field, h), (perturbed[0], perturbed[2]))
    in_kept = jax.tree.map(lambda x, c: jnp.zeros_like(x) if c is None else c, kept, cotangents[0])

    def forward(y: State, parameters: Any) -> State:
        field, h = eqx.combine(parameters, fixed)
        return _steps.fresh_step(solver, field, y, h)

    def retreat(carry: Any, _: None) -> tuple[Any, None]:
        y, memory, in_y, in_parameters, taken, slot, gap = carry
        y, memory = _steps.step(solver, field, y, -h, memory)
        in_y, more = jax.vjp(forward, y, (moving, moving_h))[1](in_y)
        at_mark = taken - 1 == marks[slot]
        # At a mark the true state is known: measure how far the way back has strayed from it.
        gap = jnp.where(at_mark, jnp.maximum(gap, _distance(y, kept, slot, sizes)), gap)
        y = jax.tree.map(lambda x, all_: jnp.where(at_mark, all_[slot], x), y, kept)
        in_y = jax.tree.map(lambda c, all_: c + jnp.where(at_mark, all_[slot], 0), in_y, in_kept)
        in_parameters = jax.tree.map(jnp.add, in_parameters, more)
        return (y, memory, in_y, in_parameters, taken - 1, slot - at_mark, gap), None

    sizes = jax.tree.map(lambda x: jnp.max(jnp.abs(x), initial=0), kept)
    end, in_end = jax.tree.map(lambda x: x[-1], (kept, in_kept))
    first = (
        end,
        _steps.start(solver, field, end, -h),
        in_end,
        jax.tree.map(jnp.zeros_like, (moving, moving_h)),
        jnp.int32(steps),
        jnp.int32(len(marks) - 2),
        jnp.zeros((), h.dtype),
    )
    _, _, in_y0, (in_field, in_h), _, _, gap = lax.scan(retreat, first, length=steps)[0]
    retraced = gap <= float(jnp.finfo(h.dtype).eps) ** 0.4
    jax.debug.callback(_warn, ~retraced & _steps.finite(end), gap)
    factor = jnp.where(retraced, 1, jnp.nan).astype(h.dtype)
    return jax.tree.map(lambda c: c * factor, (in_field, in_y0, in_h))


def _distance(y: State, kept: State, slot: Array, sizes: State) -> Array:
    def leaf(x: Array, all_: Array, size: Array) -> Array:
        return jnp.max(jnp.abs(x - all_[slot]), initial=0) / jnp.where(size > 0, size, 1)

    return jnp.max(jnp.array(jax.tree.leaves(jax.tree.map(leaf, y, kept, sizes))))


def _warn(strayed: Array, gap: Array) -> None:
    if np.any(strayed):
        warnings.warn(
            f"The reversible gradient is NaN: going back missed the way there by {np.max(gap):.1e} "
            "of the state's size, as happens in chaotic flows. Save more times, from each of which "
            "it starts afresh, or use adjoint='checkpoint'.",
            HamflowWarning,
            stacklevel=1,
        )
