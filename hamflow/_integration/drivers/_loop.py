"""`LoopDriver`: our own while loop around diffrax's solvers and controllers.

Unlike `diffeqsolve`, it records any number of events and leaves no callback in the compiled code.
For each saved time and each crossing, the loop records only where the enclosing step began.
Afterwards that step is taken again, shortened to end at the time wanted, which keeps the solver's
order and any constraint. A kernel's adaptive steps are few and costly, so their saved states come
from the solver's dense output instead.

Times and step sizes in this file are fractions of the interval, so time runs from 0 to 1.
"""

import dataclasses
import itertools
from collections.abc import Callable
from typing import ClassVar, NamedTuple, final

import diffrax
import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import PyTree

from ..._base import checks
from ..._base.types import Scalar
from ...solvers import AdaptiveGaussLegendre, VariableSteps
from .. import _events, _jumps
from .._inertia import is_affine_in_momenta
from .._lowering import as_one_call
from .._path import Outcome, Status
from .._systems import State
from . import _control
from ._base import Driver, InitialValueProblem, Trajectory, jitted_field
from ._recording import Round, Write, blank_table, recording_loop
from ._steps import Attempt, Stepper, evaluations, is_finite
from ._tangents import Growth, TangentStepper
from ._watcher import FIRST_STEP_WITH_EVENT, MOST_GROWTH_WITH_EVENT, Watched, Watcher


@final
class LoopDriver(Driver):
    """Takes equal or adaptive steps of any solver, and finds the crossings of events."""

    ADJOINTS: ClassVar[tuple[str, ...]] = ("checkpoint", "forward")

    def run(self, problem: InitialValueProblem) -> Trajectory:
        is_small = problem.system.is_users_own
        return as_one_call(lambda: self._run(problem), is_small=is_small, has_loops=True)

    def state_within(
        self, problem: InitialValueProblem, steps: tuple[Array, State], fraction: Scalar
    ) -> State:
        """Return the state at a fraction of the interval, given the `steps` of a dense run."""
        k = jnp.maximum(jnp.searchsorted(steps[0], lax.stop_gradient(fraction)) - 1, 0)
        time, y = jax.tree.map(lambda x: x[k], steps)
        system, h = problem.system, fraction - time

        def reach() -> State:
            return _stepper(self, problem, interpolates=False).shortened(time, y, h)

        end = as_one_call(reach, is_small=system.is_users_own)
        if system.setting.constraint is None:
            return end
        # At the very start the step has no length, so its derivative lacks the constraint's force.
        t, span = time * problem.duration, jnp.where(h == 0, h * problem.duration, 0)
        rates = system.rate(t, y), system.field(t, y)
        return jax.tree.map(lambda x, true, free: x + span * (true - free), end, *rates)

    def _run(self, problem: InitialValueProblem) -> Trajectory:
        is_terminal = [event.options.terminal for event in problem.events]
        if not any(is_terminal):
            return _Loop(self, problem).run()
        fractions = problem.fractions
        # Saved times that are to be spread up to the event are not known until it has been found.
        search = problem._replace(fractions=jnp.arange(2)) if problem.spreads_saves else problem
        found = _Loop(self, search).run()
        states, outcome = found.states, found.outcome
        stop, last = _events.first_of(list(itertools.compress(found.crossings, is_terminal)))
        has_stopped, stop = stop <= 1, jnp.where(stop <= 1, stop, 1)
        is_cut = has_stopped & (fractions >= stop)
        saved = jnp.where(is_cut, stop, fractions)
        if problem.spreads_saves:
            up_to_event = problem._replace(duration=problem.duration * stop, events=())
            states, again, *_ = _Loop(self, up_to_event._replace(is_dense=False)).run()
            outcome = outcome._replace(
                status=jnp.where(outcome.status == Status.OK, again.status, outcome.status),
                reached=jnp.minimum(outcome.reached, again.reached),
            )
            is_cut, saved = has_stopped & (fractions == 1), stop * fractions
        states = jax.tree.map(
            lambda x, end: jnp.where(checks.along(is_cut, x), end, x), states, last
        )
        crossings = tuple(each.up_to(stop) for each in found.crossings)
        return Trajectory(states, outcome, saved, crossings, found.steps)


def _stepper(driver: LoopDriver, problem: InitialValueProblem, *, interpolates: bool) -> Stepper:
    dtype, field = problem.duration.dtype, jitted_field(problem.system)
    solver = _control.with_forward_mode(driver.solver)
    solver = _control.with_root_tolerances(solver, dtype, may_reject=driver.tolerances is not None)
    if type(solver) is AdaptiveGaussLegendre and problem.system.is_users_own:
        example = problem.duration, *problem.y0[:2]
        is_affine = is_affine_in_momenta(lambda t, q, p: field(t, (q, p, None))[0], *example)
        solver = AdaptiveGaussLegendre(
            stages=solver.stages, tol=solver.tol, has_affine_velocity=is_affine
        )
    return Stepper(solver, field, problem.duration, interpolates=interpolates)


class _Record(NamedTuple):
    """The time and the state at one end of a step, or a table of those."""

    time: Array
    y: State
    growth: Growth | None


@dataclasses.dataclass(frozen=True)
class _Interpolator:
    """Evaluates a step's dense output at one of the times, which count from the step's start."""

    interpolation: Callable[..., diffrax.AbstractLocalInterpolation]

    def __call__(self, entry: tuple[Scalar, PyTree, Array], row: Array) -> State:
        h, dense, times = entry
        # The last step also fills the rows after a terminal event, which must not overflow.
        time = jnp.where(times[row] > 2 * h, h, times[row])
        return self.interpolation(t0=jnp.zeros_like(h), t1=h, **dense).evaluate(time)


def _joined(first: PyTree[Array], between: PyTree[Array] | None, last: PyTree[Array]) -> PyTree:
    """Stack two entries around a table of them, if there is one."""
    parts = [jax.tree.map(lambda x: x[None], entry) for entry in (first, last)]
    parts[1:1] = [] if between is None else [between]
    return jax.tree.map(lambda *each: jnp.concatenate(each), *parts)


class _LoopState(NamedTuple):
    time: Scalar
    next_time: Scalar  # the end of the step to try next
    y: State
    memory: PyTree  # the solver's state
    control: PyTree  # the controller's state
    tried: Array  # the number of steps so far, rejected ones included
    kept: Array
    evaluations: Array
    status: Array
    saved: Array  # the number of saved times that have been passed
    due: Scalar  # the next of them
    watched: tuple[Watched, ...]  # for each event


class _Loop:
    """One run of the loop. It holds what stays the same from step to step."""

    def __init__(self, driver: LoopDriver, problem: InitialValueProblem) -> None:
        self.driver, self.problem = driver, problem
        self.inner_times = jnp.asarray(problem.fractions[1:-1], problem.duration.dtype)
        rtol = None if driver.tolerances is None else driver.tolerances.rtol
        controls_errors = rtol is not None and not isinstance(driver.solver, VariableSteps)
        saves_often = controls_errors and len(self.inner_times) > 0 and problem.tangents is None
        self.interpolates = saves_often and not problem.system.is_users_own
        self.stepper = _stepper(driver, problem, interpolates=self.interpolates)
        self.watchers = [Watcher(each, problem.system, self.stepper) for each in problem.events]

        self.pieces = None
        if controls_errors and problem.system.is_users_own:
            self.pieces = _jumps.pieces_of(problem.system, problem.y0, problem.duration)

        self.tangents = None
        if problem.tangents is not None:
            tol = rtol if controls_errors else None
            self.tangents = TangentStepper(self.stepper, self._attempt, problem.tangents, tol)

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
            self.first_step = FIRST_STEP_WITH_EVENT if problem.events else _control.FIRST_STEP
        # The saved times as the loop passes them, with one at the end that it never reaches.
        self.dues = jnp.append(lax.stop_gradient(self.inner_times), jnp.inf)

    def run(self) -> Trajectory:
        """Step to the end. States that are saved after a terminal event mean nothing."""
        y0, zero = self.problem.y0, jnp.zeros_like(self.problem.duration)
        first, most = self._start(y0), self.driver.steps
        tables = {f"crossings {k}": each.table(y0) for k, each in enumerate(self.watchers)}
        if len(self.inner_times):
            entry = y0 if self.interpolates else self._record(first)
            tables["saves"] = blank_table(len(self.inner_times), entry)
        if self.problem.is_dense:
            tables["steps"] = blank_table(most, (zero, y0))
        last, filled = recording_loop(self._goes_on, self._try_step, first, tables, most)
        is_short = (last.status == Status.OK) & ~self._has_ended(last)
        status = jnp.where(is_short, int(Status.OUT_OF_STEPS), last.status)
        reached = jnp.where(status == Status.OK, 1, lax.stop_gradient(last.time))
        is_counted = evaluations(self.stepper.solver, last.memory, 0) is not None
        count = last.evaluations if is_counted else None
        outcome = Outcome(status, reached, last.tried, last.tried - last.kept, count)
        if self.tangents is not None:
            times, states, growth = _joined(
                self._record(first), filled.get("saves"), self._record(last)
            )
            return Trajectory(states, outcome, times, growth=growth)

        between = filled.get("saves")
        if between is not None and not self.interpolates:
            between = self._states_at(jnp.minimum(self.inner_times, last.time), between)
        crossings = tuple(
            each.located(last.watched[k], filled[f"crossings {k}"])
            for k, each in enumerate(self.watchers)
        )
        if (steps := filled.get("steps")) is not None:
            steps = jnp.where(jnp.arange(most) < last.kept, steps[0], jnp.inf), steps[1]
        states = _joined(y0, between, last.y)
        return Trajectory(states, outcome, self.problem.fractions, crossings, steps)

    def _record(self, state: _LoopState) -> _Record:
        growth = None if self.tangents is None else self.tangents.growth(state.memory)
        return _Record(state.time, state.y, growth)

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
        memory = (self.tangents or self.stepper).memory(y, next_time)
        watched, status = tuple(each.start(y) for each in self.watchers), none + int(Status.OK)
        for each in watched:
            status = jnp.where(jnp.isnan(each.reading.value), int(Status.EVENT_NOT_FINITE), status)
        return _LoopState(
            time=zero,
            next_time=next_time,
            y=y,
            memory=memory,
            control=control,
            tried=none,
            kept=none,
            evaluations=none + self.stepper.reuses_last_slope,
            status=status,
            saved=none,
            due=self.dues[0],
            watched=watched,
        )

    def _has_ended(self, state: _LoopState) -> Array:
        has_ended = state.time >= 1
        for event, watched in zip(self.problem.events, state.watched, strict=True):
            has_ended |= event.options.terminal & (watched.crossed > 0)
        return has_ended

    def _goes_on(self, state: _LoopState) -> Array:
        has_steps_left = state.tried < self.driver.steps
        return (state.status == Status.OK) & ~self._has_ended(state) & has_steps_left

    def _attempt(self, time: Scalar, y: State, h: Scalar, memory: PyTree) -> Attempt:
        """Take a step, with the derivatives that any jump of the force within it calls for."""
        found = self.stepper.attempt(time, y, h, memory)
        if self.pieces is None:
            return found
        t0, t1 = (each * self.stepper.duration for each in (time, time + h))
        return found._replace(y=_jumps.with_jumps(self.pieces, (t0, y), (t1, found.y)))

    def _try_step(self, old: _LoopState) -> Round:
        """Attempt the next step, keep it unless the controller or an event objects, and save."""
        scaled, may_reject = self._scaled, self.units is not None
        term, h = self.stepper.term(old.time), old.next_time - old.time
        if self.driver.report is not None:
            jax.debug.callback(self.driver.report, old.time)
        attempt = self._attempt if self.tangents is None else self.tangents.attempt
        y, error, dense, memory, has_diverged, count = attempt(old.time, old.y, h, old.memory)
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
        writes: dict[str, list[Write]] = {}
        if self.watchers:
            new, is_kept, writes = self._watch_events(old, new, y, is_kept)
        time, y, memory = jax.tree.map(
            lambda after, before: jnp.where(is_kept, after, before),
            (old.next_time, y, memory),
            (old.time, old.y, old.memory),
        )
        new = new._replace(time=time, y=y, memory=memory, tried=old.tried + 1)
        count = old.evaluations + (0 if count is None else count)
        new = new._replace(kept=old.kept + is_kept, evaluations=count)
        if self.problem.is_dense:
            writes["steps"] = [Write(old.kept, new.kept, (old.time, old.y))]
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
            record = self._record(old if self.tangents is None else new)
            writes["saves"] = [Write(old.saved, saved, record)]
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

    def _states_at(self, times: Array, starts: _Record) -> State:
        """Return the states at the saved times, each by a shortened step."""

        def reach(inputs: tuple[_Record, Scalar]) -> State:
            start, time = inputs
            return self.stepper.shortened(start.time, start.y, time - start.time)

        return lax.map(jax.checkpoint(reach, prevent_cse=False), (starts, times))

    def _watch_events(
        self, old: _LoopState, new: _LoopState, y: State, is_kept: Array
    ) -> tuple[_LoopState, Array, dict[str, list[Write]]]:
        """Look for crossings in the step from `old` to y. Return too whether it is kept, and those.

        Adaptive steps are also rejected and shortened until they resolve each event's function.
        Other steps cannot be, so the run only notes that it may have missed a crossing.
        """
        h, next_time = lax.stop_gradient(old.next_time - old.time), new.next_time
        readings = [each.read(old.next_time, y) for each in self.watchers]
        pairs = zip(old.watched, readings, strict=True)
        growths = [_events.allowed_growth(each.reading, reading, h) for each, reading in pairs]
        is_undefined = is_kept & ~is_finite([reading.value for reading in readings])
        growth = jnp.where(is_undefined, 0, jnp.min(jnp.array(growths)))
        if self.units is not None:
            # A function with a jump is never resolved, so steps shrink only so far for its sake.
            shortest = float(jnp.finfo(h.dtype).eps) ** 0.5
            proposed = next_time - jnp.where(is_kept, old.next_time, old.time)
            # 0.9 and 0.2 are the safety factor and the least factor of diffrax's own controller.
            allowed = h * jnp.clip(0.9 * growth, 0.2, MOST_GROWTH_WITH_EVENT)
            is_kept &= (growth >= 1) | (h < 2 * shortest)
            step = jnp.fmin(proposed, jnp.fmax(allowed, shortest))
            next_time = jnp.where(is_kept, old.next_time, old.time) + step
        status = jnp.where(is_undefined & is_kept, int(Status.EVENT_NOT_FINITE), new.status)
        is_kept &= ~is_undefined
        watched, writes = [], {}
        for k, (watcher, before) in enumerate(zip(self.watchers, old.watched, strict=True)):
            after, writes[f"crossings {k}"] = watcher.step(
                before, readings[k], old.time, old.y, h, is_kept
            )
            is_too_fast = (self.units is None) & is_kept & (growths[k] < _events.UNRESOLVED_GROWTH)
            watched.append(after._replace(may_have_missed=before.may_have_missed | is_too_fast))
        new = new._replace(next_time=next_time, status=status, watched=tuple(watched))
        return new, is_kept, writes
