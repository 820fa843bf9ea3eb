"""`LoopDriver`: our own while loop around diffrax's solvers and controllers.

Unlike `diffeqsolve`, it records any number of events and leaves no callback in the compiled code.
It does not interpolate. For each saved time and each crossing, the loop records only where the
enclosing step began. Afterwards that step is taken again, shortened to end at the time wanted,
which keeps the solver's order and any constraint.

Times and step sizes in this file are fractions of the interval, so time runs from 0 to 1.
"""

from collections.abc import Callable
from typing import ClassVar, NamedTuple, TypeVar, final

import diffrax
import equinox as eqx
import equinox.internal as eqxi
import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import PyTree

from ..._base import checks
from ..._base.types import Scalar
from ...solvers import VariableSteps
from .. import _events
from .._events import Bracket, Crossings, Reading
from .._path import Outcome, Status
from .._systems import State
from . import _control
from ._base import Driver, InitialValueProblem, Trajectory, jitted_field
from ._steps import Stepper, is_finite

_Carry = TypeVar("_Carry")

# The event's function is seen only at the ends of steps, so a long step could span whole
# oscillations of it. With an event, steps therefore start short and grow slowly.
_FIRST_STEP_WITH_EVENT = 1e-4
_MOST_GROWTH_WITH_EVENT = 3.0


@final
class LoopDriver(Driver):
    """Takes equal or adaptive steps of any solver, and finds the crossings of an event."""

    ADJOINTS: ClassVar[tuple[str, ...]] = ("checkpoint", "forward")

    def run(self, problem: InitialValueProblem) -> Trajectory:
        if problem.event is None or not problem.event.options.terminal:
            return _Loop(self, problem).run()
        fractions = problem.fractions
        # Saved times that are to be spread up to the event are not known until it has been found.
        search = problem._replace(fractions=jnp.arange(2)) if problem.spreads_saves else problem
        states, outcome, _, crossings = _Loop(self, search).run()
        assert crossings is not None
        has_stopped = crossings.number > 0
        stop = jnp.where(has_stopped, crossings.fractions[0], 1)
        is_cut = has_stopped & (fractions >= stop)
        saved = jnp.where(is_cut, stop, fractions)
        if problem.spreads_saves:
            up_to_event = problem._replace(duration=problem.duration * stop, event=None)
            states, again, _, _ = _Loop(self, up_to_event).run()
            status = jnp.where(outcome.status == Status.OK, again.status, outcome.status)
            outcome = Outcome(status, jnp.minimum(outcome.reached, again.reached), outcome.steps)
            is_cut, saved = has_stopped & (fractions == 1), stop * fractions
        states = jax.tree.map(
            lambda x, last: jnp.where(checks.along(is_cut, x), last, x), states, crossings.states
        )
        return Trajectory(states, outcome, saved, crossings)


class _StepStarts(NamedTuple):
    """A buffer of the times and states at which some steps began. Unused entries are −1."""

    time: Array
    y: State
    bracket: Bracket | None = None  # for a crossing: the part of the step that holds it

    @classmethod
    def empty(cls, count: int, y: State, bracket: Bracket | None = None) -> "_StepStarts":
        entry = cls(jnp.full((), -1, y[0].dtype), y, bracket)
        return jax.tree.map(lambda x: jnp.zeros((count, *x.shape), x.dtype) - 1, entry)

    def record(self, index: Array, is_due: Array, entry: "_StepStarts") -> "_StepStarts":
        """Write the entry at `index`, if `is_due` and the buffer is that long."""
        count = self.time.shape[0]
        index, is_due = jnp.minimum(index, count - 1), is_due & (index < count)
        return jax.tree.map(lambda x, buffer: buffer.at[index].set(x, pred=is_due), entry, self)


class _LoopState(NamedTuple):
    time: Scalar
    next_time: Scalar  # the end of the step to try next
    y: State
    memory: PyTree  # the solver's state
    control: PyTree  # the controller's state
    tried: Array  # the number of steps so far, rejected ones included
    status: Array
    saved: Array  # the number of saved times that have been passed
    saves: _StepStarts | None
    reading: Reading | None  # the event's function at `time`
    crossed: Array  # the number of crossings so far
    may_have_missed: Array
    crossings: _StepStarts | None


class _Loop:
    """One run of the loop. It holds what stays the same from step to step."""

    def __init__(self, driver: LoopDriver, problem: InitialValueProblem) -> None:
        self.driver, self.problem, self.event = driver, problem, problem.event
        dtype = problem.duration.dtype
        solver = _control.with_root_tolerances(_control.with_forward_mode(driver.solver), dtype)
        self.stepper = Stepper(solver, jitted_field(problem.system), problem.duration)
        self.inner_times = jnp.asarray(problem.fractions[1:-1], dtype)

        # Only the control of errors has units, and only it may reject a step.
        self.units: PyTree[Scalar | float] | None = None
        self.controller: diffrax.AbstractStepSizeController
        if driver.tolerances is None:
            self.controller, self.first_step = _control.EqualStepController(), 1 / driver.steps
        elif isinstance(driver.solver, VariableSteps):
            self.controller, self.first_step = driver.solver.controller(driver.tolerances[0]), 1.0
        else:
            scaled = _control.rescale(problem, self.stepper.field)
            self.units = scaled.units
            self.controller = _control.error_controller(driver, problem.system, scaled)
            self.first_step = _control.FIRST_STEP if self.event is None else _FIRST_STEP_WITH_EVENT
        self.constant_inner_times = lax.stop_gradient(self.inner_times)

    def run(self) -> Trajectory:
        """Step to the end. States that are saved after a terminal event mean nothing."""
        y0, most = self.problem.y0, self.driver.steps
        last = self._while_loop(
            lambda state: (state.status == Status.OK) & ~self._has_ended(state),
            self._try_step,
            self._start(y0),
            most,
            buffers=lambda state: (state.saves, state.crossings),
            checkpoints=_control.checkpoint_count(y0, most),
        )
        is_short = (last.status == Status.OK) & ~self._has_ended(last)
        status = jnp.where(is_short, int(Status.OUT_OF_STEPS), last.status)
        reached = jnp.where(status == Status.OK, 1, lax.stop_gradient(last.time))
        parts = [jax.tree.map(lambda x: x[None], y) for y in (y0, last.y)]
        if last.saves is not None:
            parts.insert(1, self._states_at(jnp.minimum(self.inner_times, last.time), last.saves))
        states = jax.tree.map(lambda *each: jnp.concatenate(each), *parts)
        crossings = None if self.event is None else self._locate_crossings(last)
        outcome = Outcome(status, reached, last.tried)
        return Trajectory(states, outcome, self.problem.fractions, crossings)

    def _while_loop(
        self,
        goes_on: Callable[[_Carry], Array],
        body: Callable[[_Carry], _Carry],
        first: _Carry,
        most: int,
        *,
        buffers: Callable[[_Carry], PyTree],
        checkpoints: int,
    ) -> _Carry:
        """Loop in the driver's mode of differentiation. An entry of a buffer is written once."""
        mode: PyTree = {"kind": "checkpointed", "checkpoints": checkpoints}
        if self.driver.adjoint == "forward":
            mode = {"kind": "lax"}
        return eqxi.while_loop(goes_on, body, first, max_steps=most, buffers=buffers, **mode)

    def _scaled(self, y: State) -> State:
        return y if self.units is None else jax.tree.map(jnp.divide, y, self.units)

    def _start(self, y: State) -> _LoopState:
        solver, zero, none = self.stepper.solver, jnp.zeros((), y[0].dtype), jnp.zeros((), int)
        term = self.stepper.term(zero)
        next_time, control = self.controller.init(
            *(term, zero, zero + 1, self._scaled(y), zero + self.first_step, None),
            *(solver.func, solver.error_order(term)),
        )
        next_time = jnp.minimum(next_time, 1).astype(zero.dtype)
        memory = self.stepper.memory(y, next_time)
        saves = _StepStarts.empty(len(self.inner_times), y) if len(self.inner_times) else None
        reading = crossings = None
        status = none + int(Status.OK)
        if self.event is not None:
            options, (value, rate) = self.event.options, self._read_event(zero, y)
            capacity = 1 if options.terminal else options.most
            crossings = _StepStarts.empty(capacity, y, Bracket(*[zero] * 4))
            # A start within round-off of zero counts as exactly zero, and so as no crossing.
            noise = lax.stop_gradient(self.event.round_off(y, rate, self.stepper.duration))
            reading = Reading(jnp.where(abs(value) <= noise, 0, value), rate)
            status = jnp.where(jnp.isnan(reading.value), int(Status.EVENT_NOT_FINITE), status)
        return _LoopState(
            time=zero,
            next_time=next_time,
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

    def _has_ended(self, state: _LoopState) -> Array:
        is_terminal = self.event is not None and self.event.options.terminal
        return (state.time >= 1) | (is_terminal & (state.crossed > 0))

    def _try_step(self, old: _LoopState) -> _LoopState:
        """Attempt the next step, keep it unless the controller or the event objects, and save."""
        scaled, may_reject = self._scaled, self.units is not None
        term, h = self.stepper.term(old.time), old.next_time - old.time
        if self.driver.report is not None:
            jax.debug.callback(self.driver.report, old.time)
        y, error, memory, has_diverged = self.stepper.attempt(old.time, old.y, h, old.memory)
        is_valid, error = is_finite(y), scaled(error)
        order: PyTree = self.stepper.solver.error_order(term)
        is_accurate, _, next_time, _, control, result = self.controller.adapt_step_size(
            old.time, old.next_time, scaled(old.y), scaled(y), None, error, order, old.control
        )
        is_kept, next_time = is_valid & is_accurate, jnp.asarray(next_time)
        is_stuck = (result != diffrax.RESULTS.successful) | (~is_kept & (not may_reject))
        failure = jnp.where(has_diverged, int(Status.DIVERGED), int(Status.BLEW_UP))
        # Once the last step is kept, it does not matter that no further one could be proposed.
        status = jnp.where(is_stuck & ~(is_kept & (old.next_time >= 1)), failure, old.status)
        new = old._replace(next_time=next_time, control=control, status=status)
        if self.event is not None:
            new, is_kept = self._watch_event(old, new, y, is_kept)
        time, y, memory = jax.tree.map(
            lambda after, before: jnp.where(is_kept, after, before),
            (old.next_time, y, memory),
            (old.time, old.y, old.memory),
        )
        new = new._replace(time=time, y=y, memory=memory, tried=old.tried + 1)
        if old.saves is not None:
            # A time that is this step's end but for round-off belongs to it, not to the next.
            end = lax.stop_gradient(time) + 4 * jnp.finfo(h.dtype).eps * is_kept
            passed = jnp.searchsorted(self.constant_inner_times, end, "right")
            passed = jnp.where(self._has_ended(new), len(self.inner_times), passed).astype(int)
            saves = old.saves.record(old.saved, passed > old.saved, _StepStarts(old.time, old.y))
            new = new._replace(saved=passed, saves=saves)
        return new._replace(next_time=jnp.minimum(new.next_time, 1).astype(h.dtype))

    def _states_at(self, times: Array, saves: _StepStarts) -> State:
        """Return the states at the saved times, each by a shortened step."""
        # Of several saved times within one step, only the first has an entry. The others use it.
        entries = lax.cummax(jnp.where(saves.time >= 0, jnp.arange(len(times)), 0))

        def reach(inputs: tuple[Array, Scalar]) -> State:
            start = jax.tree.map(lambda x: x[inputs[0]], saves)
            return self.stepper.shortened(start.time, start.y, inputs[1] - start.time)

        return lax.map(jax.checkpoint(reach, prevent_cse=False), (entries, times))

    def _read_event(self, time: Scalar, y: State) -> Reading:
        assert self.event is not None
        duration = self.stepper.duration
        t = time * duration
        slope = jax.tree.map(lambda k: duration * k, self.problem.system.rate(t, y))
        return lax.stop_gradient(Reading(*jax.jvp(self.event, (t, y), (duration, slope))))

    def _event_after(self, time: Scalar, y: State) -> Callable[[Scalar], Scalar]:
        """Return the event's value as a function of the size of a step from (time, y)."""
        event, stepper = self.event, self.stepper
        assert event is not None
        return lambda h: event((time + h) * stepper.duration, stepper.shortened(time, y, h))

    def _watch_event(
        self, old: _LoopState, new: _LoopState, y: State, is_kept: Array
    ) -> tuple[_LoopState, Array]:
        """Record the crossings in the step from `old` to y, and say whether the step is kept.

        Adaptive steps are also rejected and shortened until they resolve the event's function.
        Other steps cannot be, so the run only notes that it may have missed a crossing.
        """
        assert self.event is not None and old.reading is not None and old.crossings is not None
        h = lax.stop_gradient(old.next_time - old.time)
        reading, next_time = self._read_event(old.next_time, y), new.next_time
        is_undefined = is_kept & ~jnp.isfinite(reading.value)
        growth = jnp.where(is_undefined, 0, _events.allowed_growth(old.reading, reading, h))
        if self.units is None:
            is_too_fast = is_kept & (growth < _events.UNRESOLVED_GROWTH)
            new = new._replace(may_have_missed=old.may_have_missed | is_too_fast)
        else:
            # A function with a jump is never resolved, so steps shrink only so far for its sake.
            shortest = float(jnp.finfo(h.dtype).eps) ** 0.5
            proposed = next_time - jnp.where(is_kept, old.next_time, old.time)
            # 0.9 and 0.2 are the safety factor and the least factor of diffrax's own controller.
            allowed = h * jnp.clip(0.9 * growth, 0.2, _MOST_GROWTH_WITH_EVENT)
            is_kept &= (growth >= 1) | (h < 2 * shortest)
            step = jnp.fmin(proposed, jnp.fmax(allowed, shortest))
            next_time = jnp.where(is_kept, old.next_time, old.time) + step
        status = jnp.where(is_undefined & is_kept, int(Status.EVENT_NOT_FINITE), new.status)
        is_kept &= ~is_undefined
        reading = jax.tree.map(lambda a, b: jnp.where(is_kept, a, b), reading, old.reading)
        value_after = eqx.filter_closure_convert(self._event_after(old.time, old.y), h)
        parts = _events.brackets(old.reading, reading, h, checks.without_gradient(value_after))
        count, crossings = old.crossed, old.crossings
        for bracket in parts:
            is_due = is_kept & _events.is_crossed(bracket, self.event.options.direction)
            crossings = crossings.record(count, is_due, _StepStarts(old.time, old.y, bracket))
            count += is_due
        count = jnp.minimum(count, 1) if self.event.options.terminal else count
        changes = {"reading": reading, "crossed": count, "crossings": crossings}
        return new._replace(next_time=next_time, status=status, **changes), is_kept

    def _locate_crossings(self, last: _LoopState) -> Crossings:
        """Find the time and the state of each recorded crossing within its step."""
        starts = last.crossings
        assert starts is not None
        most = len(starts.time)

        def locate(state: tuple[Array, PyTree]) -> tuple[Array, PyTree]:
            k, found = state
            time, y, bracket = jax.tree.map(lambda x: x[k], starts)
            h = _events.locate(self._event_after(time, y), bracket)
            crossing = time + h, self.stepper.shortened(time, y, h)
            return k + 1, jax.tree.map(lambda x, buffer: buffer.at[k].set(x), crossing, found)

        _, (times, states) = self._while_loop(
            lambda state: state[0] < last.crossed,
            locate,
            (jnp.zeros((), int), jax.tree.map(jnp.zeros_like, (starts.time, starts.y))),
            most,
            buffers=lambda state: state[1],
            checkpoints=most,
        )
        return Crossings(times, states, last.crossed, last.may_have_missed)
