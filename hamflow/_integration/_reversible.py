"""The gradient of a symmetric solver's result, found by retracing its steps and storing none."""

import warnings
from typing import NamedTuple, final

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import PyTree

from .._base import checks
from .._base.errors import HamflowWarning
from .._base.types import Scalar
from . import _fixed, _steps
from ._system import Field, State

_Inputs = tuple[diffrax.AbstractSolver, Field, State, Scalar]  # with y0 and h


@final
class ReversibleDriver(_fixed.AbstractScanDriver):
    """The memory of its reverse mode does not depend on the number of steps."""

    def march(self, field: Field, y0: State, h: Scalar) -> tuple[State, Array]:
        inputs = self.solver, eqx.filter_closure_convert(field, h, y0), y0, h
        return _march(inputs, checks.without_gradient(self))


@eqx.filter_custom_vjp
def _march(inputs: _Inputs, driver: ReversibleDriver) -> tuple[State, Array]:
    return _fixed.march(driver, *inputs)


@_march.def_fwd
def _forward(
    perturbed: PyTree[bool], inputs: _Inputs, driver: ReversibleDriver
) -> tuple[tuple[State, Array], State]:
    kept, good = _fixed.march(driver, *inputs)
    return (kept, good), kept


class _Retreat(NamedTuple):
    y: State
    memory: _steps.Memory
    in_y: State  # the gradient in it
    in_parameters: PyTree
    taken: Array
    slot: Array  # of the next mark on the way back
    gap: Scalar  # the farthest that the way back has strayed from the way there


@_march.def_bwd
def _backward(
    kept: State,
    cotangents: tuple[State, None],
    perturbed: PyTree[bool],
    inputs: _Inputs,
    driver: ReversibleDriver,
) -> _Inputs:
    solver, field, _, h = inputs
    steps, marks = driver.steps, driver.saves.marks
    moving, fixed = eqx.partition((solver, field, h), (*perturbed[:2], perturbed[3]))
    in_kept = jax.tree.map(lambda x, c: jnp.zeros_like(x) if c is None else c, kept, cotangents[0])

    def retreat(state: _Retreat, _: None) -> tuple[_Retreat, None]:
        y, memory, in_y, in_parameters, taken, slot, gap = state

        def forward(y: State, parameters: PyTree) -> State:
            solver, field, h = eqx.combine(parameters, fixed)
            return _steps.fresh_step(solver, field, h * (taken - 1).astype(h.dtype), y, h)

        y, memory = _steps.step(solver, field, h * taken.astype(h.dtype), y, -h, memory)
        in_y, more = jax.vjp(forward, y, moving)[1](in_y)
        at_mark = taken - 1 == marks[slot]
        # At a mark the true state is known: measure how far the way back has strayed from it.
        gap = jnp.where(at_mark, jnp.maximum(gap, _distance(y, kept, slot, sizes)), gap)
        y = jax.tree.map(lambda x, all_: jnp.where(at_mark, all_[slot], x), y, kept)
        in_y = jax.tree.map(lambda c, all_: c + jnp.where(at_mark, all_[slot], 0), in_y, in_kept)
        in_parameters = jax.tree.map(jnp.add, in_parameters, more)
        return _Retreat(y, memory, in_y, in_parameters, taken - 1, slot - at_mark, gap), None

    sizes = jax.tree.map(lambda x: jnp.max(jnp.abs(x), initial=0), kept)
    end, in_end = jax.tree.map(lambda x: x[-1], (kept, in_kept))
    first = _Retreat(
        end,
        _steps.start(solver, field, steps * h, end, -h),
        in_end,
        jax.tree.map(jnp.zeros_like, moving),
        jnp.int32(steps),
        jnp.int32(len(marks) - 2),
        jnp.zeros((), h.dtype),
    )
    _, _, in_y0, (*in_rule, in_h), _, _, gap = lax.scan(retreat, first, length=steps)[0]
    retraced = gap <= float(jnp.finfo(h.dtype).eps) ** 0.4
    jax.debug.callback(_warn, ~retraced & _steps.finite(end), gap)
    return jax.tree.map(lambda c: checks.nan_unless(retraced, c), (*in_rule, in_y0, in_h))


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
