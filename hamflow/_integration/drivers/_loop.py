"""`LoopDriver`: our own while loop around diffrax's solvers and controllers.

Unlike `diffeqsolve`, it records any number of events and leaves no callback in the compiled code.
For each saved time and each crossing, the loop records only where the enclosing step began.
Afterwards that step is taken again, shortened to end at the time wanted, which keeps the solver's
order and any constraint. A kernel's adaptive steps are few and costly, so their saved states come
from the solver's dense output instead.

Times and step sizes in this file are fractions of the interval, so time runs from 0 to 1.
"""

import dataclasses
from collections.abc import Callable
from typing import ClassVar, NamedTuple, final

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import PyTree

from ..._base import checks
from ..._base.types import Scalar
from ...solvers import AdaptiveGaussLegendre, VariableSteps
from .. import _events, _jumps
from .._events import Bracket, Crossings, Reading
from .._inertia import is_affine_in_momenta
from .._lowering import as_one_call
from .._path import Outcome, Status
from .._systems import State
from . import _control
from ._base import Driver, InitialValueProblem, Trajectory, jitted_field
from ._recording import Round, Write, recording_loop
from ._steps import Stepper, is_finite

# The event's function is seen only at the ends of steps, so a long step could span whole
# oscillations of it. With an event, steps therefore start short and grow slowly.
_FIRST_STEP_WITH_EVENT = 1e-4
_MOST_GROWTH_WITH_EVENT = 3.0


@final
class LoopDriver(Driver):
    """Takes equal or adaptive steps of any solver, and finds the crossings of an event."""

    ADJOINTS: ClassVar[tuple[str, ...]] = ("checkpoint", "forward")

    def run(self, problem: InitialValueProblem) -> Trajectory:
        is_small = problem.system.is_users_own
        return as_one_call(lambda: self._run(problem), is_small=is_small, has_loops=True)

    def _run(self, problem: InitialValueProblem) -> Trajectory:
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


class _StepStart(NamedTuple):
    """The time and the state at which a step began, or a table of those."""

    time: Array
    y: State
    bracket: Bracket | None = None  # for a crossing: the part of the step that holds it


@dataclasses.dataclass(frozen=True)
class _Interpolator:
    """Evaluates a step's dense output at one of the times, which count from the step's start."""

    interpolation: Callable[..., diffrax.AbstractLocalInterpolation]

    def __call__(self, entry: tuple[Scalar, PyTree, Array], row: Array) -> State:
        h, dense, times = entry
        # The last step also fills the rows after a terminal event, which must not overflow.
        time = jnp.where(times[row] > 2 * h, h, times[row])
        return self.interpolation(t0=jnp.zeros_like(h), t1=h, **dense).evaluate(time)


def _table(rows: int, entry: PyTree[Array]) -> PyTree[Array]:
    return jax.tree.map(lambda x: jnp.zeros((rows, *x.shape), x.dtype), entry)


class _LoopState(NamedTuple):
    time: Scalar
    next_time: Scalar  # the end of the step to try next
    y: State
    memory: PyTree  # the solver's state
    control: PyTree  # the controller's state
    tried: Array  # the number of steps so far, rejected ones included
    status: Array
    saved: Array  # the number of saved times that have been passed
    due: Scalar  # the next of them
    reading: Reading | None  # the event's function at `time`
    crossed: Array  # the number of crossings so far
    may_have_missed: Array


class _Loop:
    """One run of the loop. It holds what stays the same from step to step."""

    def __init__(self, driver: LoopDriver, problem: InitialValueProblem) -> None:
        self.driver, self.problem, self.event = driver, problem, problem.event
        dtype = problem.duration.dtype
        solver = _control.with_root_tolerances(_control.with_forward_mode(driver.solver), dtype)
        field = jitted_field(problem.system)
        if type(solver) is AdaptiveGaussLegendre and problem.system.is_users_own:
            example = problem.duration, *problem.y0[:2]
            is_affine = is_affine_in_momenta(lambda t, q, p: field(t, (q, p, None))[0], *example)
            solver = AdaptiveGaussLegendre(
                stages=solver.stages, tol=solver.tol, has_affine_velocity=is_affine
            )
        self.inner_times = jnp.asarray(problem.fractions[1:-1], dtype)
        controls_errors = driver.tolerances is not None and not isinstance(solver, VariableSteps)
        saves_often = controls_errors and len(self.inner_times) > 0
        self.interpolates = saves_often and not problem.system.is_users_own
        self.stepper = Stepper(solver, field, problem.duration, interpolates=self.interpolates)

        self.pieces = None
        if controls_errors and problem.system.is_users_own:
            self.pieces = _jumps.pieces_of(problem.system, problem.y0, problem.duration)

        # Only the control of errors has units, and only it may reject a step.
        self.units: PyTree[Scalar | float] | None = None
        self.controller: diffrax.AbstractStepSizeController
        if driver.tolerances is None:
            self.controller, self.first_step = _control.EqualStepController(), 1 / driver.steps
        elif isinstance(driver.solver, VariableSteps):
            self.controller, self.first_step = driver.solver.controller(driver.tolerances.rtol), 1.0
        else:
            scaled = _control.rescale(problem, self.stepper.field)
            self.units = scaled.units
            self.controller = _control.error_controller(driver, problem, scaled)
            self.first_step = _control.FIRST_STEP if self.event is None else _FIRST_STEP_WITH_EVENT
        # The saved times as the loop passes them, with one at the end that it never reaches.
        self.dues = jnp.append(lax.stop_gradient(self.inner_times), jnp.inf)

    def run(self) -> Trajectory:
        """Step to the end. States that are saved after a terminal event mean nothing."""
        y0, zero = self.problem.y0, jnp.zeros_like(self.problem.duration)
        tables = {}
        if len(self.inner_times):
            entry = y0 if self.interpolates else _StepStart(zero, y0)
            tables["saves"] = _table(len(self.inner_times), entry)
        if self.event is not None:
            tables["crossings"] = _table(self._capacity, _StepStart(zero, y0, Bracket(*[zero] * 4)))
        first, most = self._start(y0), self.driver.steps
        last, filled = recording_loop(self._goes_on, self._try_step, first, tables, most)
        is_short = (last.status == Status.OK) & ~self._has_ended(last)
        status = jnp.where(is_short, int(Status.OUT_OF_STEPS), last.status)
        reached = jnp.where(status == Status.OK, 1, lax.stop_gradient(last.time))
        parts = [jax.tree.map(lambda x: x[None], y) for y in (y0, last.y)]
        if self.interpolates:
            parts.insert(1, filled["saves"])
        elif "saves" in filled:
            times = jnp.minimum(self.inner_times, last.time)
            parts.insert(1, self._states_at(times, filled["saves"]))
        states = jax.tree.map(lambda *each: jnp.concatenate(each), *parts)
        crossings = (
            None if self.event is None else self._locate_crossings(last, filled["crossings"])
        )
        outcome = Outcome(status, reached, last.tried)
        return Trajectory(states, outcome, self.problem.fractions, crossings)

    @property
    def _capacity(self) -> int:
        """The number of crossings that are kept."""
        assert self.event is not None
        return 1 if self.event.options.terminal else self.event.options.most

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
        reading, status = None, none + int(Status.OK)
        if self.event is not None:
            value, rate = self._read_event(zero, y)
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
            due=self.dues[0],
            reading=reading,
            crossed=none,
            may_have_missed=jnp.array(False),
        )

    def _has_ended(self, state: _LoopState) -> Array:
        is_terminal = self.event is not None and self.event.options.terminal
        return (state.time >= 1) | (is_terminal & (state.crossed > 0))

    def _goes_on(self, state: _LoopState) -> Array:
        has_steps_left = state.tried < self.driver.steps
        return (state.status == Status.OK) & ~self._has_ended(state) & has_steps_left

    def _try_step(self, old: _LoopState) -> Round:
        """Attempt the next step, keep it unless the controller or the event objects, and save."""
        scaled, may_reject = self._scaled, self.units is not None
        term, h = self.stepper.term(old.time), old.next_time - old.time
        if self.driver.report is not None:
            jax.debug.callback(self.driver.report, old.time)
        y, error, dense, memory, has_diverged = self.stepper.attempt(old.time, old.y, h, old.memory)
        if self.pieces is not None:
            t0, t1 = (time * self.stepper.duration for time in (old.time, old.next_time))
            y = _jumps.with_jumps(self.pieces, (t0, old.y), (t1, y))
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
        writes = {}
        if self.event is not None:
            new, is_kept, writes["crossings"] = self._watch_event(old, new, y, is_kept)
        time, y, memory = jax.tree.map(
            lambda after, before: jnp.where(is_kept, after, before),
            (old.next_time, y, memory),
            (old.time, old.y, old.memory),
        )
        new = new._replace(time=time, y=y, memory=memory, tried=old.tried + 1)
        if len(self.inner_times):
            # A time that is this step's end but for round-off belongs to it, not to the next. The
            # last step takes all the times that are left.
            end = lax.stop_gradient(time) + 4 * jnp.finfo(h.dtype).eps * is_kept
            end = jnp.where(self._goes_on(new), end, 2)
            saved, due = lax.while_loop(
                lambda passed: passed[1] <= end,
                lambda passed: (passed[0] + 1, self.dues[passed[0] + 1]),
                lax.stop_gradient((old.saved, old.due)),
            )
            writes["saves"] = [Write(old.saved, saved, _StepStart(old.time, old.y))]
            if self.interpolates:
                entry = h, dense, self.inner_times - old.time
                writes["saves"] = [
                    Write(
                        old.saved,
                        saved,
                        entry,
                        _Interpolator(self.stepper.solver.interpolation_cls),
                    )
                ]
            new = new._replace(saved=saved, due=due)
        new = new._replace(next_time=jnp.minimum(new.next_time, 1).astype(h.dtype))
        return Round(new, writes, is_kept)

    def _states_at(self, times: Array, starts: _StepStart) -> State:
        """Return the states at the saved times, each by a shortened step."""

        def reach(inputs: tuple[_StepStart, Scalar]) -> State:
            start, time = inputs
            return self.stepper.shortened(start.time, start.y, time - start.time)

        return lax.map(jax.checkpoint(reach, prevent_cse=False), (starts, times))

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
    ) -> tuple[_LoopState, Array, list[Write]]:
        """Look for crossings in the step from `old` to y. Return too whether it is kept, and those.

        Adaptive steps are also rejected and shortened until they resolve the event's function.
        Other steps cannot be, so the run only notes that it may have missed a crossing.
        """
        assert self.event is not None and old.reading is not None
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

        def read_after(part: Scalar) -> Reading:
            return self._read_event(old.time + part, self.stepper.shortened(old.time, old.y, part))

        closed = checks.without_gradient(eqx.filter_closure_convert(read_after, h))
        count, writes = old.crossed, []
        for bracket in _events.brackets(old.reading, reading, h, closed, is_kept):
            is_due = is_kept & _events.is_crossed(bracket, self.event.options.direction)
            stop = jnp.minimum(count + is_due, self._capacity)
            writes.append(Write(count, stop, _StepStart(old.time, old.y, bracket)))
            count += is_due
        count = jnp.minimum(count, 1) if self.event.options.terminal else count
        new = new._replace(next_time=next_time, status=status, reading=reading, crossed=count)
        return new, is_kept, writes

    def _locate_crossings(self, last: _LoopState, starts: _StepStart) -> Crossings:
        """Find the time and the state of each recorded crossing within its step."""

        def locate(k: Array) -> Round:
            time, y, bracket = jax.tree.map(lambda x: x[k], starts)
            h = _events.locate(self._event_after(time, y), bracket)
            crossing = time + h, self.stepper.shortened(time, y, h)
            return Round(k + 1, {"found": [Write(k, k + 1, crossing)]}, jnp.array(True))

        count, none = jnp.minimum(last.crossed, self._capacity), jnp.zeros_like(last.crossed)
        tables = {"found": _table(self._capacity, (last.time, last.y))}
        _, filled = recording_loop(lambda k: k < count, locate, none, tables, self._capacity)
        times, states = filled["found"]
        return Crossings(times, states, last.crossed, last.may_have_missed)
