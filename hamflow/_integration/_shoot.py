"""A shot from beginning to end: check the options, run a driver, and build the `Path`.

`shoot` and `integrate` run on the host, where they can raise. `_run` is the compiled part.
"""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike
from jaxtyping import PyTree

from .. import kernels
from .._base import checks
from .._base.precision import fresh, in_float64
from .._base.spelling import option
from .._base.types import Scalar
from .._hamiltonians import AbstractHamiltonian, KernelHamiltonian
from ..solvers import (
    AbstractGeometricSolver,
    GaussLegendre,
    needs_true_units,
    resolve,
    seeing_pairs,
)
from . import _dense, _diagnosis, _options
from ._events import Crossings, Event, EventFunction
from ._options import SavedTimes
from ._path import Events, Path, Status, require_room
from ._systems import State, System, posed
from .drivers import Driver, Fractions, InitialValueProblem, LoopDriver, Tangents, choose_driver

# A failed run is repeated to see where its points went. It saves only this many states, since
# saving every step might not fit in memory.
_SAVED_IN_A_RERUN = 33
_DENSE_GROWTH = 16  # of the table of steps, once it is full. Each size is compiled anew.


@in_float64("q0", "p0", "carry")
def shoot(
    H: AbstractHamiltonian,
    q0: PyTree[ArrayLike],
    p0: PyTree[ArrayLike],
    *,
    t0: ArrayLike = 0.0,
    t1: ArrayLike = 1.0,
    steps: int | None = None,
    solver: str | diffrax.AbstractSolver | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    save: SavedTimes = "steps",
    carry: ArrayLike | None = None,
    event: Event | Sequence[Event] | None = None,
    dense: bool = False,
    adjoint: str | diffrax.AbstractAdjoint | None = None,
    throw: bool = True,
    max_step: float | None = None,
    max_steps: int | None = None,
) -> Path:
    """Integrate Hamilton's equations, q̇ = ∂H/∂p and ṗ = −∂H/∂q, from (q0, p0) at t0 to t1.

    The call works under `jit`, `vmap` and `grad`, in the floating type of `q0` and `p0`. Outside
    them, lists and float64 arrays are computed in float64 however JAX is set.

    Args:
        H: A `KernelHamiltonian` or a `Hamiltonian`.
        q0: The initial positions, of shape (N, d) for a kernel. A `Hamiltonian` takes any array or
            pytree of arrays.
        p0: The initial momenta, of the same shape and structure.
        t0: The start time.
        t1: The end time. If it is before `t0`, the flow runs backward.
        steps: The number of equal steps, or None for adaptive steps.
        solver: A diffrax solver, or the name of a solver. The default is RK4 at equal steps. At
            adaptive steps it is "gauss16" for a `Hamiltonian`, and for a kernel Dopri8, or Tsit5 in
            float32. Under a constraint it is RATTLE.
        rtol: The relative error allowed in an adaptive step. The default is `atol` if that is
            given, and otherwise 1e-9, or 1e-5 in float32. For "gauss12" and above, it is 1e-15, or
            5e-7 in float32.
        atol: The absolute error allowed in an adaptive step. For a `Hamiltonian` the default is
            `rtol` times the largest entry of q, or of p, so that their units do not matter. For a
            kernel it is in units of the kernel's width and of the largest initial momentum, and
            equals `rtol` by default.
        save: When to save the state. "steps" saves after each equal step, or at 33 equally spaced
            times if the steps are adaptive. "end" saves only the start and the end. A whole number
            is a count of equally spaced times. A list or NumPy array gives the times, to which `t0`
            and `t1` are added.
        carry: Further points, of shape (M, d), which the kernel's velocity field moves. They do not
            act on the particles.
        event: An `Event`, whose crossings go to `path.events`; or a list of them, whose crossings
            go to `path.events[0]` and so on. The first terminal event to happen ends the path.
        dense: Whether to keep every step, so that `path.at` can give the state at any time.
        adjoint: How to differentiate: "checkpoint" (the default), "continuous", "forward",
            "reversible", or one of diffrax's adjoints. The default allows both forward and
            reverse mode.
        throw: Whether a failure raises an error, and a drift in H of over 1% gives a warning. Under
            `jit` and `vmap` neither is possible. There, as with False, a path that has failed holds
            NaN and its `ok` is False.
        max_step: The longest adaptive step. For a `Hamiltonian` the default is 1/32 of the
            interval, and less in free flight, so that a step does not pass over a narrow force.
        max_steps: The most adaptive steps to try, rejected steps included. The default is ten
            million for a `Hamiltonian`, and 100,000 for a kernel. With `dense` under `jit` or
            `vmap` it is 4,096, or fewer for a large state, since room is set aside for each.

    Returns:
        A `Path` with the state and H at each saved time.

    Raises:
        ValueError: If the input is invalid.
        SolveError: If the flow blows up or runs out of steps, or an implicit step diverges.

    Examples:
        Two particles head for each other. They slow down as they near, and never meet.

        >>> H = hf.KernelHamiltonian(hf.kernels.Gaussian(width=1.0))
        >>> path = hf.shoot(H, [[-1.0], [1.0]], [[2.0], [-2.0]])
        >>> print(path.q[-1].ravel().round(2))
        [-0.09  0.09]
        >>> bool(path.drift < 1e-6)  # H is conserved
        True
    """
    path = integrate(
        *posed(H, q0, p0, t0),
        t0=t0,
        t1=t1,
        steps=steps,
        solver=solver,
        rtol=rtol,
        atol=atol,
        save=save,
        carry=carry,
        event=event,
        dense=dense,
        adjoint=adjoint,
        throw=throw,
        max_step=max_step,
        max_steps=max_steps,
    )
    if throw and checks.concrete(path.ok) is not None:
        what = "geodesic" if isinstance(H, KernelHamiltonian) else "flow"
        _diagnosis.warn_of_drift(path, steps, what)
    return path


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
    save: SavedTimes = "steps",
    carry: ArrayLike | None = None,
    event: Event | Sequence[Event] | None = None,
    dense: bool = False,
    adjoint: str | diffrax.AbstractAdjoint | None = None,
    throw: bool = True,
    max_step: float | None = None,
    max_steps: int | None = None,
    tangents: Tangents | None = None,
) -> Path:
    """Integrate any `System`, with the options and the errors of `shoot`.

    The system's own time is 0 at `t0`. `tangents` are for `follow_tangents`.
    """
    start = system.checked_start(q0, p0, carry)
    dtype = start[0].dtype
    interval = _options.choose_interval(system, t0, t1, dtype)
    events = _options.choose_events(event)
    steps = None if steps is None else checks.count("steps", steps)
    given = None if solver is None else resolve(solver)
    solver = _options.choose_solver(given, steps, system.setting, dtype)
    if not system.is_hamiltonian and isinstance(solver, AbstractGeometricSolver):
        raise ValueError(
            "A symplectic solver needs a Hamiltonian that does not change with time. "
            "Use a Runge–Kutta solver, such as 'rk4' or 'dopri8'."
        )
    adjoint = _options.choose_adjoint(adjoint, solver)
    for each in events:
        if not each.terminal:
            require_room(start, each.most, f"Keeping {each.most:,} crossings", "Lower `most`.")
    if (count := _options.saved_count(save, steps)) is not None:
        remedy = f"Give {option('save', 'end')} or a list of times, or take fewer steps."
        what = "steps" if isinstance(save, str) else "times"
        require_room(start, count, f"Saving {count - (what == 'steps'):,} {what}", remedy)
    fractions, times = _options.choose_times(save, t0, t1, steps, dtype)
    tolerances = _options.choose_tolerances(solver, rtol, atol, max_step, steps, dtype)
    features = {"An event": events, "Dense output": dense, "A tangent": tangents is not None}
    spreads_saves = steps is None and count is not None and count > 2
    schedule = _Schedule(interval, fractions, times, spreads_saves, bool(dense))

    def run(most: int) -> Path:
        if dense:
            what = f"Dense output of {steps or most:,} steps"
            require_room(start, steps or most, what, "Give a list of times as `save` instead.")
        driver = choose_driver(
            system,
            seeing_pairs(_options.with_tolerance(solver, tolerances)),
            adjoint,
            fractions,
            steps=steps,
            max_steps=most,
            tolerances=tolerances,
            inside_steps=next((name for name, is_used in features.items() if is_used), None),
        )
        inputs = fresh((system, driver, start, schedule, events, tangents))
        return _run(*_diagnosis.with_failed_gradients_explained(inputs, adjoint))

    limit = _options.choose_max_steps(max_steps, system)
    most = _dense.default_rows(start) if dense and max_steps is None else limit
    system.warn_before_run()
    path = run(most)
    while most < limit and checks.concrete(path._outcome.status) == Status.OUT_OF_STEPS:
        path = run(most := min(_DENSE_GROWTH * most, limit))
    crossings = path.events
    assert isinstance(crossings, tuple)
    if event is None or isinstance(event, Event):
        path = dataclasses.replace(path, events=crossings[0] if crossings else None)

    # Under `jit` and `vmap` the result is not known yet, so `ok` is None and nothing can be raised.
    ok = checks.concrete(path.ok) if throw else None
    if ok and steps and type(given) is GaussLegendre and given.newton is None:
        _diagnosis.warn_if_stiff(system, start, interval.length, steps, given.stages)
    if ok is None or ok:
        for each, found in zip(events, crossings, strict=True) if throw else ():
            _diagnosis.warn_of_lost_crossings(found, each.most)
        return path

    # The run has failed. Blame the input if it is at fault, then the system, and else the steps.
    outcome = checks.untraced(path._outcome)
    assert outcome is not None
    _diagnosis.refuse_faulty_input(system, outcome.status, start)
    first, last, length = (float(np.asarray(checks.concrete(t))) for t in interval)

    def rerun(system: System, start: State) -> Path:
        options = _options.ShotOptions(t1=length, steps=steps, solver=solver, max_steps=max_steps)
        if length and steps is not None and steps >= _SAVED_IN_A_RERUN:
            options["save"] = np.linspace(0, length, _SAVED_IN_A_RERUN)
        options["carry"], options["throw"] = start[2], False
        return integrate(system, start[0], start[1], **options)

    system.diagnose(start, rerun)
    raise _diagnosis.solve_error(system, solver, start, outcome, (first, last), steps)


class _Schedule(NamedTuple):
    """The times of a shot.

    Attributes:
        interval: Its start, its end and its length.
        fractions: The saved times, as fractions of the interval.
        times: The saved times as the user listed them, if so. The path reports these exactly.
        spreads_saves: As in `InitialValueProblem`, and so is `is_dense`.
    """

    interval: _options.Interval
    fractions: Fractions
    times: np.ndarray | None
    spreads_saves: bool
    is_dense: bool


@eqx.filter_jit
@jax.default_matmul_precision("highest")  # a GPU would otherwise drop digits, in a user's H too
def _run(
    system: System,
    driver: Driver,
    start: State,
    schedule: _Schedule,
    events: tuple[Event, ...],
    tangents: Tangents | None,
) -> Path:
    """Run the driver, check its result and build the path, which is NaN from where it failed."""
    q0, p0, z0 = start
    system, interval = checks.cast(system, q0.dtype), schedule.interval
    coordinates = system.setting.coordinates
    frame = system.frame(q0, p0)
    # Integrating about the points' centre keeps their digits when they are far from the origin.
    origin = None if needs_true_units(driver.solver) else frame.origin
    y0 = start if origin is None else (q0 - origin, p0, None if z0 is None else z0 - origin)

    def restored(states: State) -> State:
        """Undo the centring, so that a point which has not moved is exactly where it was."""
        if origin is None:
            return states
        q, z = jax.tree.map(
            lambda x, centred, given: given[None] + (x - centred[None]),
            (states[0], states[2]),
            (y0[0], y0[2]),
            (q0, z0),
        )
        return q, states[1], z

    watched = tuple(EventFunction(each, coordinates, interval.start, origin) for each in events)
    recorded = watched, schedule.spreads_saves, schedule.is_dense, tangents
    problem = InitialValueProblem(system, y0, interval.length, schedule.fractions, frame, *recorded)
    found = driver.run(problem)
    fractions, planned = (jnp.asarray(x, q0.dtype) for x in (found.fractions, schedule.fractions))
    elapsed = interval.length * fractions
    outcome = _diagnosis.with_hidden_faults(
        found.outcome, system, driver.solver, frame, y0, found.states, elapsed
    )

    valid = (outcome.status == Status.OK) | (planned < outcome.reached) | (planned == 0)
    q, p, z = jax.tree.map(lambda x: checks.nan_unless(valid, x), found.states)
    (hamiltonian, alpha), velocities = lax.map(
        lambda saved: (system.observe(*saved), system.saved_velocity(*lax.stop_gradient(saved))),
        (elapsed, q, p),
    )
    outcome = _diagnosis.with_overflow(outcome, planned, hamiltonian)
    drift_unit = system.drift_unit(*lax.stop_gradient((elapsed, q, p, hamiltonian)))
    if kernels.domains(system):
        # The last step can end outside a box, where no field is evaluated. Only H shows that, and
        # it costs a sum which compiled code can otherwise leave out.
        valid = jnp.isfinite(hamiltonian) | (planned == 0)
        q, p, z = jax.tree.map(lambda x: checks.nan_unless(valid, x), (q, p, z))

    # Report the end and any listed times exactly, unless a terminal event has moved them.
    t = interval.start + elapsed
    given = t if schedule.times is None else jnp.asarray(schedule.times, q0.dtype).at[0].set(t[0])
    t = jnp.where(fractions == planned, given.at[-1].set(interval.end), t)
    is_ok = outcome.status == Status.OK

    def for_the_user(crossings: Crossings) -> Events:
        where, states, count, may_have_missed = crossings
        is_found = (jnp.arange(len(where)) < count) & (is_ok | (where <= outcome.reached))
        when, (at_q, at_p, at_z) = jax.tree.map(
            lambda x: jnp.where(checks.along(is_found, x), x, jnp.nan),
            (interval.start + interval.length * where, restored(states)),
        )
        at_q, at_p = coordinates.tree(at_q), coordinates.tree(at_p)
        return Events(when, at_q, at_p, at_z, count, may_have_missed)

    def state_at(time: Scalar) -> tuple[PyTree[Array], PyTree[Array]]:
        assert isinstance(driver, LoopDriver) and found.steps is not None
        fraction = (time - interval.start) / jnp.where(interval.length == 0, 1, interval.length)
        y = driver.state_within(problem, found.steps, fraction)
        q, p, _ = restored(jax.tree.map(lambda x: x[None], y))
        is_valid = is_ok | (fraction < outcome.reached)
        return tuple(coordinates.tree(checks.nan_unless(is_valid, x[0])) for x in (q, p))  # type: ignore[return-value]

    dense = None
    if found.steps is not None:
        began = lax.stop_gradient(interval.start + interval.length * found.steps[0])
        ends = lax.stop_gradient(t[jnp.array([0, -1])])
        began = jnp.where(found.steps[0] < fractions[-1], began, ends[1]).at[0].set(ends[0])
        dense = _dense.DenseOutput(state_at, jnp.append(began, ends[1]))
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
        events=tuple(map(for_the_user, found.crossings)),
        _dense=dense,
        _velocities=None if velocities is None else coordinates.tree(velocities),
        _growth=jax.tree.map(lambda x: checks.nan_unless(valid, x), found.growth),
        _work=coordinates.work(p),
    )
