"""A loop around diffrax's solvers and controllers, for what `diffeqsolve` cannot do.

It records any number of events, and saves by shortened steps. It leaves no callback in the compiled
code, so a small system can become one kernel. Time runs from 0 to 1, as a fraction of the interval.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeVar, final

import diffrax
import equinox as eqx
import equinox.internal as eqxi
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import PyTree

from .._base import checks
from .._base.types import Scalar
from ..solvers import VariableSteps
from . import _control, _events, _steps
from ._driver import Driver, Fractions, traced_once
from ._equal_steps import EqualSteps
from ._events import Bracket, Crossings, Level, Reading
from ._path import Outcome, Status
from ._shortened import Starts, Stepper
from ._system import Frame, State, System

_Carry = TypeVar("_Carry")

_FIRST_STEP_WHEN_WATCHING = 1e-4
_MOST_GROWTH_WHEN_WATCHING = 3.0


@final
class WalkDriver(Driver):
    """Adaptive steps if it has `tolerances`, and else `most_steps` equal ones."""

    tolerances: np.ndarray | Array | None  # rtol and atol
    most_steps: int
    is_forward: bool  # the mode of differentiation

    def run(
        self, system: System, y0: State, t1: Scalar, fractions: Fractions, frame: Frame
    ) -> tuple[State, Outcome]:
        return self.walk(system, y0, t1, fractions, frame, None)[:2]

    def walk(
        self,
        system: System,
        y0: State,
        t1: Scalar,
        fractions: Fractions,
        frame: Frame,
        level: Level | None,
    ) -> tuple[State, Outcome, Crossings | None]:
        """`run`, with the level's crossings. States saved after a terminal one mean nothing."""
        solver = _control.with_tolerances(_control.with_forward_mode(self.solver), t1.dtype)
        stepper = Stepper(solver, traced_once(system), t1)
        inside = jnp.asarray(fractions[1:-1], t1.dtype)
        pace = self._pace(system, stepper, y0, frame, level)
        walker = _Walker(self, system, stepper, pace, lax.stop_gradient(inside), level)
        last = self.loop(
            walker.is_under_way,
            walker.advance,
            walker.start(y0),
            self.most_steps,
            buffers=lambda walk: (walk.saves, walk.crossings),
            checkpoints=_control.checkpoints_for(y0, self.most_steps),
        )
        is_short = (last.status == Status.OK) & ~walker.has_ended(last)
        status = jnp.where(is_short, int(Status.OUT_OF_STEPS), last.status)
        reached = jnp.where(status == Status.OK, 1, lax.stop_gradient(last.time))
        parts = [jax.tree.map(lambda x: x[None], y) for y in (y0, last.y)]
        if last.saves is not None:
            parts.insert(1, stepper.finish(last.saves, jnp.minimum(inside, last.time)))
        states = jax.tree.map(lambda *each: jnp.concatenate(each), *parts)
        crossings = None if level is None else walker.located(last)
        return states, Outcome(status, reached, last.tried), crossings

    def loop(
        self,
        goes_on: Callable[[_Carry], Array],
        body: Callable[[_Carry], _Carry],
        first: _Carry,
        most: int,
        *,
        buffers: Callable[[_Carry], PyTree],
        checkpoints: int,
    ) -> _Carry:
        """A while loop with this driver's mode of differentiation. Buffers are written once."""
        if self.is_forward:
            return eqxi.while_loop(
                goes_on, body, first, max_steps=most, buffers=buffers, kind="lax"
            )
        return eqxi.while_loop(
            goes_on,
            body,
            first,
            max_steps=most,
            buffers=buffers,
            kind="checkpointed",
            checkpoints=checkpoints,
        )

    def _pace(
        self, system: System, stepper: "Stepper", y0: State, frame: Frame, level: Level | None
    ) -> "_Pace":
        if self.tolerances is None:
            return _Pace(EqualSteps(), 1 / self.most_steps, None)
        if isinstance(self.solver, VariableSteps):
            return _Pace(self.solver.controller(self.tolerances[0]), 1.0, None)
        units = _control.units_of(frame, y0)
        field = _control.in_units(stepper.field, units, stepper.length)
        scaled = jax.tree.map(jnp.divide, y0, units)
        controller = _control.error_controller(
            system, self.solver, field, scaled, units, self.tolerances
        )
        first = _control.FIRST_STEP if level is None else _FIRST_STEP_WHEN_WATCHING
        return _Pace(controller, first, units)


class _Pace(NamedTuple):
    controller: diffrax.AbstractStepSizeController
    first: float
    units: PyTree[Scalar | float] | None  # in which it judges errors, if it does

    def scaled(self, y: State) -> State:
        return y if self.units is None else jax.tree.map(jnp.divide, y, self.units)


class _Walk(NamedTuple):
    time: Scalar
    following: Scalar  # the end of the next step
    y: State
    memory: PyTree
    control: PyTree
    tried: Array
    status: Array
    saved: Array  # how many saved times have been passed
    saves: Starts | None
    reading: Reading | None
    crossed: Array  # how often
    may_have_missed: Array
    crossings: Starts | None


class _Walker(NamedTuple):
    driver: WalkDriver
    system: System
    stepper: Stepper
    pace: _Pace
    inside: Array  # the saved times between 0 and 1
    level: Level | None

    def start(self, y: State) -> _Walk:
        solver, zero, none = self.stepper.solver, jnp.zeros((), y[0].dtype), jnp.zeros((), int)
        term = self.stepper.term(zero)
        following, control = self.pace.controller.init(
            *(term, zero, zero + 1, self.pace.scaled(y), zero + self.pace.first, None),
            *(solver.func, solver.error_order(term)),
        )
        following = jnp.minimum(following, 1).astype(zero.dtype)
        memory = self.stepper.memory(y, following)
        saves = Starts.blank(len(self.inside), y) if len(self.inside) else None
        reading = crossings = None
        status = none + int(Status.OK)
        if self.level is not None:
            event, reading = self.level.event, self._read(zero, y)
            crossings = Starts.blank(1 if event.terminal else event.most, y, Bracket(*[zero] * 4))
            noise = lax.stop_gradient(self.level.round_off(y, reading.rate, self.stepper.length))
            reading = Reading(
                jnp.where(abs(reading.value) <= noise, 0, reading.value), reading.rate
            )
            status = jnp.where(jnp.isnan(reading.value), int(Status.EVENT_NOT_FINITE), status)
        return _Walk(
            time=zero,
            following=following,
            y=y,
            memory=memory,
            control=control,
            tried=none,
            status=status,
            saved=none,
            saves=saves,
            reading=reading,
            crossed=none,
            may_have_missed=jnp.array(False),
            crossings=crossings,
        )

    def has_ended(self, walk: _Walk) -> Array:
        is_terminal = self.level is not None and self.level.event.terminal
        return (walk.time >= 1) | (is_terminal & (walk.crossed > 0))

    def is_under_way(self, walk: _Walk) -> Array:
        return (walk.status == Status.OK) & ~self.has_ended(walk)

    def advance(self, walk: _Walk) -> _Walk:
        """Try a step."""
        solver, scaled = self.stepper.solver, self.pace.scaled
        term, h = self.stepper.term(walk.time), walk.following - walk.time
        if self.driver.report is not None:
            jax.debug.callback(self.driver.report, walk.time)
        y, error, memory, has_diverged = self.stepper.attempt(walk.time, walk.y, h, walk.memory)
        is_finite, is_judged = _steps.finite(y), self.pace.units is not None
        if is_judged:
            assert error is not None
            error = scaled(error)
        order: PyTree = solver.error_order(term)
        is_accurate, _, following, _, control, verdict = self.pace.controller.adapt_step_size(
            walk.time, walk.following, scaled(walk.y), scaled(y), None, error, order, walk.control
        )
        is_kept, following = is_finite & is_accurate, jnp.asarray(following)
        is_stuck = (verdict != diffrax.RESULTS.successful) | (~is_kept & (not is_judged))
        failure = jnp.where(has_diverged, int(Status.DIVERGED), int(Status.BLEW_UP))
        status = jnp.where(is_stuck & ~(is_kept & (walk.following >= 1)), failure, walk.status)
        tried = walk._replace(following=following, control=control, status=status)
        if self.level is not None:
            tried, is_kept = self._watched(walk, tried, y, is_kept)
        time, y, memory = jax.tree.map(
            lambda new, old: jnp.where(is_kept, new, old),
            (walk.following, y, memory),
            (walk.time, walk.y, walk.memory),
        )
        tried = tried._replace(time=time, y=y, memory=memory, tried=walk.tried + 1)
        if walk.saves is not None:
            # A time that is this step's end but for round-off belongs to it, not to the next.
            end = lax.stop_gradient(time) + 4 * jnp.finfo(h.dtype).eps * is_kept
            passed = jnp.searchsorted(self.inside, end, "right")
            passed = jnp.where(self.has_ended(tried), len(self.inside), passed).astype(int)
            saves = walk.saves.noted(walk.saved, passed > walk.saved, Starts(walk.time, walk.y))
            tried = tried._replace(saved=passed, saves=saves)
        return tried._replace(following=jnp.minimum(tried.following, 1).astype(h.dtype))

    def _read(self, time: Scalar, y: State) -> Reading:
        level, length = self.level, self.stepper.length
        assert level is not None
        t = time * length
        slope = jax.tree.map(lambda k: length * k, self.system.rate(t, y))
        return lax.stop_gradient(Reading(*jax.jvp(level, (t, y), (length, slope))))

    def _level_after(self, time: Scalar, y: State) -> Callable[[Scalar], Scalar]:
        level, stepper = self.level, self.stepper
        assert level is not None
        return lambda h: level((time + h) * stepper.length, stepper.shortened(time, y, h))

    def _watched(self, walk: _Walk, tried: _Walk, y: State, is_kept: Array) -> tuple[_Walk, Array]:
        """Note the crossings in a step to y. Where steps may be refused, they follow the level."""
        assert self.level is not None and walk.reading is not None and walk.crossings is not None
        h = lax.stop_gradient(walk.following - walk.time)
        reading, following = self._read(walk.following, y), tried.following
        is_lost = is_kept & ~jnp.isfinite(reading.value)
        room = jnp.where(is_lost, 0, _events.room_to_grow(walk.reading, reading, h))
        if self.pace.units is None:
            is_too_fast = is_kept & (room < _events.ROOM_WHEN_LOST)
            tried = tried._replace(may_have_missed=walk.may_have_missed | is_too_fast)
        else:
            # A level with a jump is never resolved, so steps shrink only so far for its sake.
            shortest = float(jnp.finfo(h.dtype).eps) ** 0.5
            proposed = following - jnp.where(is_kept, walk.following, walk.time)
            allowed = h * jnp.clip(0.9 * room, 0.2, _MOST_GROWTH_WHEN_WATCHING)
            is_kept &= (room >= 1) | (h < 2 * shortest)
            step = jnp.fmin(proposed, jnp.fmax(allowed, shortest))
            following = jnp.where(is_kept, walk.following, walk.time) + step
        status = jnp.where(is_lost & is_kept, int(Status.EVENT_NOT_FINITE), tried.status)
        is_kept &= ~is_lost
        reading = jax.tree.map(lambda a, b: jnp.where(is_kept, a, b), reading, walk.reading)
        level_after = eqx.filter_closure_convert(self._level_after(walk.time, walk.y), h)
        parts = _events.brackets(walk.reading, reading, h, checks.without_gradient(level_after))
        count, crossings = walk.crossed, walk.crossings
        for bracket in parts:
            is_due = is_kept & _events.is_crossed(bracket, self.level.event.direction)
            crossings = crossings.noted(count, is_due, Starts(walk.time, walk.y, bracket))
            count += is_due
        count = jnp.minimum(count, 1) if self.level.event.terminal else count
        changes = {"reading": reading, "crossed": count, "crossings": crossings}
        return tried._replace(following=following, status=status, **changes), is_kept

    def located(self, last: _Walk) -> Crossings:
        """Find each crossing within its step."""
        starts = last.crossings
        assert starts is not None
        most = len(starts.time)

        def find(state: tuple[Array, PyTree]) -> tuple[Array, PyTree]:
            k, found = state
            time, y, bracket = jax.tree.map(lambda x: x[k], starts)
            h = _events.locate(self._level_after(time, y), bracket)
            crossing = time + h, self.stepper.shortened(time, y, h)
            return k + 1, jax.tree.map(lambda x, all_: all_.at[k].set(x), crossing, found)

        _, (times, states) = self.driver.loop(
            lambda state: state[0] < last.crossed,
            find,
            (jnp.zeros((), int), jax.tree.map(jnp.zeros_like, (starts.time, starts.y))),
            most,
            buffers=lambda state: state[1],
            checkpoints=most,
        )
        return Crossings(times, states, last.crossed, last.may_have_missed)
