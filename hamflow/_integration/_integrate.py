"""`integrate`: from a system and its start to a `Path`."""

import diffrax
import numpy as np
from jax.typing import ArrayLike

from .._base import checks
from .._base.spelling import option
from ..solvers import AbstractGeometricSolver, GaussLegendre, resolve
from . import _explanation, _options
from ._events import Event
from ._path import Path, require_room
from ._run import Interval, Plan, run
from ._system import State, System

MAX_STEPS = 100_000

_SAVED_IN_A_RERUN = 33


def integrate(
    system: System,
    q0: ArrayLike,
    p0: ArrayLike,
    *,
    t0: ArrayLike = 0.0,
    t1: ArrayLike = 1.0,
    steps: int | None = None,
    solver: str | diffrax.AbstractSolver | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    save: _options.SavedTimes = "steps",
    carry: ArrayLike | None = None,
    event: Event | None = None,
    adjoint: str | diffrax.AbstractAdjoint | None = None,
    throw: bool = True,
    max_steps: int = MAX_STEPS,
) -> Path:
    """Solve any system, whose own time counts from t0. Options and errors are those of `shoot`."""
    start = system.checked_start(q0, p0, carry)
    dtype = start[0].dtype
    interval = _interval(t0, t1, dtype)
    if not system.is_hamiltonian and checks.concrete(t0) != 0:
        raise ValueError("A flow that is given by weights starts at t = 0. Leave out t0.")
    if not isinstance(event, Event | None):
        raise ValueError("event must be an hf.Event. Wrap your function of (q, p, t) in one.")
    if system.setting.coordinates.time_dependent:
        _warn_if_late(interval)
    steps = None if steps is None else checks.count("steps", steps)
    given = None if solver is None else resolve(solver)
    solver = _options.choose_solver(given, steps, system.setting, dtype)
    if not system.is_hamiltonian:
        _refuse_geometric(solver)
    adjoint = _options.choose_adjoint(adjoint, solver)
    saves_steps = isinstance(save, str) and save == "steps"
    if event is not None and not event.terminal:
        require_room(start, event.most, f"Keeping {event.most:,} crossings", "Lower `most`.")
    if steps is not None and saves_steps:
        remedy = f"Give {option('save', 'end')} or a list of times, or take fewer steps."
        require_room(start, steps + 1, f"Saving {steps:,} steps", remedy)
    fractions, times = _options.choose_times(save, t0, t1, steps, dtype)
    driver = _options.choose_driver(
        system,
        solver,
        adjoint,
        fractions,
        steps=steps,
        max_steps=checks.count("max_steps", max_steps),
        tolerances=_options.choose_tolerances(rtol, atol, steps, dtype),
        has_event=event is not None,
    )
    system.warn_before_run()
    plan = Plan(interval, fractions, times, event, is_spread=saves_steps and steps is None)
    path = run(system, driver, start, plan)
    ok = checks.concrete(path.ok) if throw else None
    if ok and steps and type(given) is GaussLegendre and given.newton is None:
        _explanation.warn_if_stiff(system, start, interval.length, steps, given.stages)
    if ok is None or ok:
        if throw and event is not None:
            assert path.events is not None
            _explanation.check_events(path.events, event.most)
        return path

    outcome = checks.untraced(path._outcome)
    assert outcome is not None
    _explanation.refuse_faulty_input(system, outcome.status, start)
    first, last, time = (float(np.asarray(checks.concrete(t))) for t in interval)

    def rerun(system: System, start: State) -> Path:
        options = _options.ShotOptions(t1=time, steps=steps, solver=solver, max_steps=max_steps)
        if time and steps is not None and steps >= _SAVED_IN_A_RERUN:
            options["save"] = np.linspace(0, time, _SAVED_IN_A_RERUN)
        options["carry"], options["throw"] = start[2], False
        return integrate(system, start[0], start[1], **options)

    system.diagnose(start, rerun)
    raise _explanation.failure(system, solver, start, outcome, (first, last), steps)


def _interval(t0: ArrayLike, t1: ArrayLike, dtype: np.dtype) -> Interval:
    """Its length is taken before rounding, so that a late start costs float32 no digits."""
    if isinstance(t1, float) and np.isinf(t1):
        raise ValueError("t1 must be finite. With a terminal event, give a time well beyond it.")
    start, end = checks.scalar("t0", t0, dtype), checks.scalar("t1", t1, dtype)
    if checks.is_traced((t0, t1)):
        return Interval(start, end, end - start)
    length = np.asarray(t1, float) - np.asarray(t0, float)
    return Interval(start, end, checks.scalar("t1 − t0", length, dtype))


def _warn_if_late(interval: Interval) -> None:
    if (known := checks.untraced(interval)) is None or not known.length:
        return
    rounding = np.finfo(known.start.dtype).eps
    if rounding * abs(known.start) > rounding**0.5 * abs(known.length):
        checks.warn(
            f"Near t0 = {known.start:g}, {known.start.dtype} holds too few digits of the time for "
            "an H that depends on it. Count time from the start, or use a wider type."
        )


def _refuse_geometric(solver: diffrax.AbstractSolver) -> None:
    if isinstance(solver, AbstractGeometricSolver):
        raise ValueError(
            "A symplectic solver needs a Hamiltonian that does not change with time. "
            "Use a Runge–Kutta solver, such as 'rk4' or 'dopri8'."
        )
