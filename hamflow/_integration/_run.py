"""The compiled part of a shot: run a driver, check the result, and make the `Path`."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .. import kernels
from .._base import checks
from .._base.types import Scalar
from ..solvers import assumes_separable, needs_true_units
from . import _faults
from ._driver import Driver, Fractions
from ._events import Crossings, Event, Level
from ._lowering import as_one_kernel
from ._path import Events, Outcome, Path, Status
from ._system import Frame, State, System
from ._walk import WalkDriver


class Interval(NamedTuple):
    start: Scalar
    end: Scalar
    length: Scalar


class Plan(NamedTuple):
    """What to record of a run.

    Attributes:
        interval: Its times.
        fractions: Those to save.
        times: The same as the user gave them, if that was so.
        event: What to watch for.
        is_spread: Whether a terminal event squeezes the saved times into what comes before it.
            Otherwise it takes the place of those after it.
    """

    interval: Interval
    fractions: Fractions
    times: np.ndarray | None
    event: Event | None
    is_spread: bool


class _Found(NamedTuple):
    states: State
    outcome: Outcome
    fractions: Fractions  # of the states
    crossings: Crossings | None = None


@eqx.filter_jit
def run(system: System, driver: Driver, start: State, plan: Plan) -> Path:
    """The path, which is NaN from where the run failed. Nothing is raised for a failure."""
    q0, p0, z0 = start
    system, interval = checks.cast(system, q0.dtype), plan.interval
    frame = system.frame(q0, p0)
    # Integrating about the points' centre keeps their digits when they are far from the origin.
    origin = None if needs_true_units(driver.solver) else frame.origin
    y0 = start if origin is None else (q0 - origin, p0, None if z0 is None else z0 - origin)

    def restored(states: State) -> State:
        """In such a way that a point which has not moved is exactly where it was."""
        if origin is None:
            return states
        q, z = jax.tree.map(
            lambda x, centred, given: given[None] + (x - centred[None]),
            (states[0], states[2]),
            (y0[0], y0[2]),
            (q0, z0),
        )
        return q, states[1], z

    found = as_one_kernel(lambda: _step(system, driver, y0, plan, frame, origin), system)
    fractions, planned = (jnp.asarray(x, q0.dtype) for x in (found.fractions, plan.fractions))
    elapsed = interval.length * fractions
    outcome = _with_faults(system, driver, y0, found.states, elapsed, frame, found.outcome)

    valid = (outcome.status == Status.OK) | (planned < outcome.reached) | (planned == 0)
    q, p, z = jax.tree.map(lambda x: checks.nan_unless(valid, x), found.states)
    hamiltonian, alpha = lax.map(lambda saved: system.observe(*saved), (elapsed, q, p))
    outcome = _faults.unless_overflowed(outcome, planned, hamiltonian)
    drift_unit = system.drift_unit(*lax.stop_gradient((elapsed, q, p, hamiltonian)))
    if kernels.domains(system):
        # The last step can end outside a box, where no field is evaluated. Only H shows that, and
        # it costs a sum which compiled code can otherwise leave out.
        valid = jnp.isfinite(hamiltonian) | (planned == 0)
        q, p, z = jax.tree.map(lambda x: checks.nan_unless(valid, x), (q, p, z))

    t = interval.start + elapsed
    given = t if plan.times is None else jnp.asarray(plan.times, q0.dtype).at[0].set(t[0])
    t = jnp.where(fractions == planned, given.at[-1].set(interval.end), t)
    coordinates, is_ok, events = system.setting.coordinates, outcome.status == Status.OK, None
    if found.crossings is not None:
        where, states, count, may_have_missed = found.crossings
        is_true = (jnp.arange(len(where)) < count) & (is_ok | (where <= outcome.reached))
        when, (at_q, at_p, at_z) = jax.tree.map(
            lambda x: jnp.where(checks.along(is_true, x), x, jnp.nan),
            (interval.start + interval.length * where, restored(states)),
        )
        at_q, at_p = coordinates.tree(at_q), coordinates.tree(at_p)
        events = Events(when, at_q, at_p, at_z, count, may_have_missed)
    q, p, z = restored((q, p, z))
    return Path(
        t,
        coordinates.tree(q),
        coordinates.tree(p),
        hamiltonian,
        z,
        alpha,
        is_ok,
        outcome,
        lax.stop_gradient(drift_unit),
        events=events,
        _work=coordinates.work(p),
    )


def _step(
    system: System, driver: Driver, y0: State, plan: Plan, frame: Frame, origin: Array | None
) -> _Found:
    length, fractions, event = plan.interval.length, plan.fractions, plan.event
    if event is None:
        return _Found(*driver.run(system, y0, length, fractions, frame), fractions)
    assert isinstance(driver, WalkDriver)
    level = Level(event, system.setting.coordinates, plan.interval.start, origin)
    is_spread = event.terminal and plan.is_spread
    first = jnp.arange(2) if is_spread else fractions
    states, outcome, crossings = driver.walk(system, y0, length, first, frame, level)
    assert crossings is not None
    if not event.terminal:
        return _Found(states, outcome, fractions, crossings)

    has_stopped = crossings.number > 0
    stop = jnp.where(has_stopped, crossings.fractions[0], 1)
    is_cut = has_stopped & (fractions >= stop)
    saved = jnp.where(is_cut, stop, fractions)
    if is_spread:  # only now are the times known
        states, again = driver.run(system, y0, length * stop, fractions, frame)
        is_ok = outcome.status == Status.OK
        status = jnp.where(is_ok, again.status, outcome.status)
        outcome = Outcome(status, jnp.minimum(outcome.reached, again.reached), outcome.steps)
        is_cut, saved = has_stopped & (fractions == 1), stop * fractions
    states = jax.tree.map(
        lambda x, last: jnp.where(checks.along(is_cut, x), last, x), states, crossings.states
    )
    return _Found(states, outcome, saved, crossings)


def _with_faults(
    system: System,
    driver: Driver,
    y0: State,
    states: State,
    t: Array,
    frame: Frame,
    outcome: Outcome,
) -> Outcome:
    """The outcome, unless the run has a fault that its numbers do not show."""
    faults = {Status.UNDERFLOW: _faults.has_underflowed(frame, y0[0], states[0][-1])}
    if needs_true_units(driver.solver):
        faults[Status.MISDESCRIBED] = _faults.is_misdescribed(system, driver.solver, states, t)
    if assumes_separable(driver.solver):
        faults[Status.NOT_SEPARABLE] = _faults.is_coupled(system, states, t, t[-1] / outcome.steps)
    if system.setting.constraint is not None:
        faults[Status.OFF_CONSTRAINT] = jnp.logical_or(*_faults.is_off_constraint(system, y0))
    for status, is_faulty in faults.items():
        outcome = _faults.refused_if(is_faulty, status, outcome)
    return outcome
