"""The derivatives of a step across a jump in the force.

Say that the rate f of the state jumps by Δf where a margin σ passes through zero. A change δσ then
brings the jump earlier by u = δσ/σ̇, and so changes the state by Δf u. Differentiating a solver's
arithmetic misses this term, however short the steps, so `with_jumps` adds it. If f is continuous
and only its own rate jumps, by Δḟ, the missing term is Δḟ u²/2, which second derivatives need.

The term is added at the end of the step. That is accurate because adaptive steps shrink at a jump.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.flatten_util import ravel_pytree
from jaxtyping import Bool, Float, Int

from .._base import checks
from .._base.types import Scalar
from . import _events, _switches
from ._switches import PerSwitch
from ._systems import State, System

# The most crossings in one step that are examined. Each takes a row of the size of the state.
_MOST_CROSSINGS = 64

Moment = tuple[Scalar, State]
"""A time and the state at that time."""


class Pieces(eqx.Module):
    """A system whose H has switches, as two functions of the choices to hold and of a moment.

    Attributes:
        read: Returns the free choices and the margins, as `_switches.Switched` has them.
        rate: Returns the rate of change of the state.
        duration: The length of the whole run.
        count: The number of switches.
    """

    read: Callable[[PerSwitch, Moment], tuple[PerSwitch, PerSwitch]]
    rate: Callable[[PerSwitch, Moment], State]
    duration: Scalar
    count: int = eqx.field(static=True)


def pieces_of(system: System, y: State, duration: Scalar) -> Pieces | None:
    """Return the pieces of a user's own H, or None if its code has no switch."""

    def value(t: Scalar, q: Array, p: Array) -> Scalar:
        return system.observe(t, q, p).hamiltonian

    def read(held: PerSwitch | None, moment: Moment) -> tuple[PerSwitch, PerSwitch]:
        return _switches.evaluate(value, moment[0], *moment[1][:2], held=held)[1:]

    def rate(held: PerSwitch, moment: Moment) -> State:
        return system.holding(held).rate(*moment)

    if not _switches.has_switches(jax.make_jaxpr(value)(duration, *y[:2])):
        return None
    count = len(jax.eval_shape(read, None, (duration, y))[0])
    example = jnp.zeros(count, duration.dtype), (duration, y)
    closed_read = eqx.filter_closure_convert(read, *example)
    closed_rate = eqx.filter_closure_convert(rate, *example)
    return Pieces(closed_read, closed_rate, duration, count) if count else None


@eqx.filter_custom_jvp
def with_jumps(pieces: Pieces, start: Moment, end: Moment) -> State:
    """Return the state at the end of a step, with derivatives that allow for the jumps in it."""
    return end[1]


@with_jumps.def_jvp
def _with_jumps_jvp(primals: tuple, tangents: tuple) -> tuple[State, State]:
    pieces, start, end = primals
    found, is_unknown = _find_crossings(*checks.without_gradient(primals))

    def leads(pieces: Pieces, start: Moment) -> Float[Array, " rows"]:
        """Return u = σ/σ̇ for each crossing. Only its derivatives are used, and not its value."""
        free = jnp.full(pieces.count, jnp.nan, start[0].dtype)
        margins = pieces.read(free, start)[1][found.switch]
        return jnp.where(found.pace != 0, margins, 0) * found.pace

    u, change = eqx.filter_jvp(leads, (pieces, start), tangents[:2])

    def corrected(y: Array, tangent: Array | None, jump: Array, bend: Array) -> Array:
        tangent = jnp.zeros_like(y) if tangent is None else tangent
        if change is None:
            return tangent
        jump += _zero_with_slope(checks.along(u, jump), bend)
        tangent += jnp.sum(checks.along(change, jump) * jump, axis=0)
        return checks.nan_unless(~is_unknown, tangent)

    q, p = map(corrected, end[1][:2], tangents[2][1], found.jump[:2], found.bend[:2])
    return with_jumps(*primals), (q, p, None)


@jax.custom_jvp
def _zero_with_slope(x: Array, slope: Array) -> Array:
    """Return 0, with this slope in x. Added to Δf, it puts Δḟ into second derivatives alone."""
    return jnp.zeros_like(slope)


_zero_with_slope.defjvps(lambda change, zero, x, slope: slope * change, None)


class _Crossing(NamedTuple):
    """A switch that changes its choice within a step, or a table with a row for each such switch.

    Attributes:
        switch: Its number.
        pace: 1/σ̇, or 0 if the crossing is to be ignored.
        jump: Δf.
        bend: Δḟ. It is NaN if f itself jumps, since second derivatives then need further terms.
    """

    switch: Int[Array, "..."]
    pace: Float[Array, "..."]
    jump: State
    bend: State


def _find_crossings(pieces: Pieces, start: Moment, end: Moment) -> tuple[_Crossing, Array]:
    """Let the switches that cross in a step change one by one, and measure what each one changes.

    Taking them one by one keeps apart the crossings of one instant, as in a symmetric motion.
    The second result is true if the step may hold a jump that is not in the table.
    """
    dtype, rows = start[0].dtype, min(pieces.count, _MOST_CROSSINGS)
    small = float(jnp.finfo(dtype).eps) ** 0.5
    old, at_start = pieces.read(jnp.full(pieces.count, jnp.nan, dtype), start)
    new, at_end = pieces.read(old, end)
    crosses = (new != old) & (jnp.sign(at_start) * jnp.sign(at_end) <= 0)
    order = jnp.nan_to_num(at_start / (at_start - at_end))

    def choices(is_waiting: Bool[Array, " switches"]) -> PerSwitch:
        """Return all choices while some crossings wait. Other choices may follow from those."""
        held = jnp.where(is_waiting, old, jnp.nan)
        return jnp.where(is_waiting, old, pieces.read(held, end)[0])

    def between(share: Scalar) -> Moment:
        return jax.tree.map(lambda a, b: a + share * (b - a), start, end)

    def examine(carry: tuple) -> tuple:
        row, is_waiting, before, table, total = carry
        switch = jnp.argmin(jnp.where(is_waiting, order, jnp.inf)).astype(jnp.int32)
        is_waiting &= jnp.arange(pieces.count) != switch
        after, zero = choices(is_waiting), jnp.zeros((), dtype)

        def margin(moment: Moment) -> Scalar:
            return pieces.read(old, moment)[1][switch]

        bracket = _events.Bracket(zero, zero + 1, at_start[switch], at_end[switch])
        moment = between(jnp.clip(_events.locate(lambda s: margin(between(s)), bracket), 0, 1))
        motion = zero + 1, pieces.rate(old, moment)

        def rates(held: PerSwitch) -> tuple[State, State]:
            return jax.jvp(functools.partial(pieces.rate, held), (moment,), (motion,))

        # A formula may end at its switch, as x^1.5 does. It is then NaN, and counts as no jump.
        both = jax.vmap(rates)(jnp.stack([before, after]))
        jump, bend = jax.tree.map(lambda x: _finite_or_zero(x[1] - x[0]), both)

        # If the terms of σ̇ cancel, the motion runs along the switch, and only round-off crosses it.
        terms = ravel_pytree(jax.grad(margin)(moment))[0] * ravel_pytree(motion)[0]
        speed, size = jnp.sum(terms), jnp.sum(jnp.abs(terms))
        pace = jnp.where(jnp.abs(speed) > small * size, _finite_or_zero(1 / speed), 0)

        crossing = _Crossing(switch, pace, jump, bend)
        table = jax.tree.map(lambda column, x: column.at[row].set(x), table, crossing)
        total = jax.tree.map(lambda x, more: x + (pace != 0) * more, total, jump)
        return row + 1, is_waiting, after, table, total

    zeros = jax.tree.map(jnp.zeros_like, start[1])
    empty = _Crossing(jnp.int32(0), jnp.zeros((), dtype), zeros, zeros)
    table = jax.tree.map(lambda x: jnp.zeros((rows, *x.shape), x.dtype), empty)
    is_crowded = jnp.sum(crosses) > rows
    first = jnp.int32(0), crosses & ~is_crowded, choices(crosses), table, zeros
    *_, table, total = lax.while_loop(lambda carry: jnp.any(carry[1]), examine, first)

    def matters(jump: Array, rate: Array, y: Array) -> Array:
        usual = jnp.max(jnp.abs(rate) + jnp.abs(y / pieces.duration))
        return jnp.max(jnp.abs(jump)) > small * usual

    # The jumps of several switches may cancel, as they do inside `hypot`, so their total decides.
    is_jump = jnp.logical_or(*map(matters, total[:2], pieces.rate(old, start)[:2], start[1][:2]))
    # A long step holds no jump, or it would have been rejected. In a short one that has too many
    # crossings to examine, the derivatives are unknown.
    is_unknown = is_crowded & (jnp.abs((end[0] - start[0]) / pieces.duration) < small)
    bend = jax.tree.map(lambda x: jnp.where(is_jump, jnp.nan, x), table.bend)
    return table._replace(bend=bend), is_unknown


def _finite_or_zero(x: Array) -> Array:
    return jnp.where(jnp.isfinite(x), x, 0)
