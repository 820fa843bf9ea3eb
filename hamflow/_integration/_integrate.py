"""`integrate`: from a system and its start to a `Path`."""

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from .. import _checks, kernels
from .._spelling import option
from .._types import Scalar
from ..solvers import AbstractGeometricSolver, assumes_separable, resolve
from . import _explanation, _faults, _options
from ._driver import Driver, Fractions
from ._path import Path, Status, require_room
from ._system import State, System

MAX_STEPS = 100_000

_SAVED_IN_A_RERUN = 33


def integrate(
    system: System,
    q0: ArrayLike,
    p0: ArrayLike,
    *,
    t1: ArrayLike = 1.0,
    steps: int | None = None,
    solver: str | diffrax.AbstractSolver | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    save: _options.SavedTimes = "steps",
    carry: ArrayLike | None = None,
    adjoint: str | diffrax.AbstractAdjoint | None = None,
    throw: bool = True,
    max_steps: int = MAX_STEPS,
) -> Path:
    """Solve any system from t = 0. The options and the errors are those of `shoot`."""
    start = system.checked_start(q0, p0, carry)
    dtype = start[0].dtype
    end = _checks.scalar("t1", t1, dtype)
    steps = None if steps is None else _checks.count("steps", steps)
    if solver is not None and not system.is_hamiltonian:
        _refuse_geometric(resolve(solver))
    solver = _options.choose_solver(solver, steps, system.is_separable, dtype)
    adjoint = _options.choose_adjoint(adjoint, solver)
    if steps is not None and isinstance(save, str) and save == "steps":
        remedy = f"Give {option('save', 'end')} or a list of times, or take fewer steps."
        require_room(start, steps + 1, f"Saving {steps:,} steps", remedy)
    fractions, times = _options.choose_times(save, end, steps)
    driver = _options.choose_driver(
        solver,
        adjoint,
        fractions,
        steps=steps,
        max_steps=_checks.count("max_steps", max_steps),
        tolerances=_options.choose_tolerances(rtol, atol, steps, dtype),
    )
    system.warn_before_run()
    path = _compiled(system, driver, start, end, fractions, times)
    ok = _checks.concrete(path.ok) if throw else None
    if ok is None or ok:
        return path

    outcome = _checks.untraced(path._outcome)
    assert outcome is not None
    _explanation.refuse_faulty_input(outcome.status, start)
    time = float(np.asarray(_checks.concrete(end)))

    def rerun(system: System, start: State) -> Path:
        options = _options.ShotOptions(t1=time, steps=steps, solver=solver, max_steps=max_steps)
        if time and steps is not None and steps >= _SAVED_IN_A_RERUN:
            options["save"] = np.linspace(0, time, _SAVED_IN_A_RERUN)
        options["carry"], options["throw"] = start[2], False
        return integrate(system, start[0], start[1], **options)

    system.diagnose(start, rerun)
    raise _explanation.failure(system, start, outcome, time, steps)


def _refuse_geometric(solver: diffrax.AbstractSolver) -> None:
    if isinstance(solver, AbstractGeometricSolver):
        raise ValueError(
            "A symplectic solver needs a Hamiltonian that does not change with time. "
            "Use a Runge–Kutta solver, such as 'rk4' or 'dopri8'."
        )


@eqx.filter_jit
def _compiled(
    system: System,
    driver: Driver,
    start: State,
    t1: Scalar,
    fractions: Fractions,
    times: np.ndarray | None,
) -> Path:
    q0, p0, z0 = start
    system = _checks.cast(system, q0.dtype)
    frame = system.frame(q0, p0)
    # Integrating about the points' centre keeps their digits when they are far from the origin.
    origin = frame.origin
    y0 = start if origin is None else (q0 - origin, p0, None if z0 is None else z0 - origin)
    states, outcome = driver.run(system, y0, t1, fractions, frame)
    is_lost = _faults.has_underflowed(frame, y0[0], states[0][-1])
    outcome = _faults.refused_if(is_lost, Status.UNDERFLOW, outcome)
    if assumes_separable(driver.solver):
        is_coupled = _faults.is_coupled(system, states, t1 / outcome.steps)
        outcome = _faults.refused_if(is_coupled, Status.NOT_SEPARABLE, outcome)

    fractions = jnp.asarray(fractions, q0.dtype)
    t = t1 * fractions if times is None else jnp.asarray(times, q0.dtype).at[-1].set(t1)
    valid = (outcome.status == Status.OK) | (fractions < outcome.reached) | (fractions == 0)
    q, p, z = jax.tree.map(lambda x: _checks.nan_unless(valid, x), states)
    hamiltonian, alpha = lax.map(lambda saved: system.observe(*saved), (t, q, p))
    outcome = _faults.unless_overflowed(outcome, fractions, hamiltonian)
    drift_unit = lax.stop_gradient(system.drift_unit(*lax.stop_gradient((q, p, hamiltonian))))
    if kernels.domains(system):
        # The last step can end outside a box, where no field is evaluated. Only H shows that, and
        # it costs a sum which compiled code can otherwise leave out.
        valid = jnp.isfinite(hamiltonian) | (fractions == 0)
        q, p, z = jax.tree.map(lambda x: _checks.nan_unless(valid, x), (q, p, z))
    if origin is not None:  # in such a way that a point which has not moved is exactly where it was
        q, z = jax.tree.map(
            lambda x, centred, given: given[None] + (x - centred[None]),
            (q, z),
            (y0[0], y0[2]),
            (q0, z0),
        )
    return Path(t, q, p, hamiltonian, z, alpha, outcome.status == Status.OK, outcome, drift_unit)
