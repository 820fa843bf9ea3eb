"""The measurements of one solver on one problem."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import scipy.integrate
from jax import Array
from jax.flatten_util import ravel_pytree
from jaxtyping import Float

from .. import _checks
from .._errors import SolveError
from .._hamiltonians import AbstractHamiltonian, value_of
from .._integration import Repeater, State, choose_solver, shoot, steps_tried, system_of
from ..problems import Problem
from ..solvers import SolverState, is_symplectic
from ._types import Row

_Result = TypeVar("_Result")
_PhasePoint = Sequence[Array | np.ndarray | None]  # (q, p), or a `State`

_FLOOR = 1e-13  # the error at which refining stops
_ROUND_OFF = 1e-11  # below which errors say nothing of the order
_STEP_COUNTS = sorted({round(2 ** (k / 3)) for k in range(3, 64)})
_LARGE_STEPS = (4, 8, 16, 32, 64, 128, 256)  # t1 over these is tried for one large step
_STEPS_TO_T1 = 200  # in the long run
_SAMPLES = 397  # of the long run; a prime, so that they do not keep to one phase of an orbit
_TANGENTS = 8
_MEASURES = [
    *["measured_order", "symplectic_defect", "reversibility", "energy_error", "energy_growth"],
    *["invariant_error", "long_time", "compile_seconds"],
]


def _timed(run: Callable[[], _Result]) -> tuple[_Result, float]:
    """The result, and the best time of as many as ten runs in 10 ms."""
    times: list[float] = []
    while len(times) < 10 and sum(times) < 0.01:
        start = time.perf_counter()
        result = jax.block_until_ready(run())
        times.append(time.perf_counter() - start)
    return result, min(times)


class Trials:
    """One problem with its reference solution, on which solvers run for `budget` seconds each."""

    def __init__(self, problem: Problem, budget: float) -> None:
        if not isinstance(problem.H, AbstractHamiltonian):
            raise ValueError("A problem's H must be a Hamiltonian or a KernelHamiltonian.")
        self.problem, self.budget = problem, budget
        self.H = _checks.cast(problem.H, float)
        q, p = _checks.cast(_checks.real_arrays(q0=problem.q0, p0=problem.p0), float)
        self.system = system_of(self.H)
        self.system.checked_start(q, p, None)
        self.system.warn_before_run()
        self.t1 = float(_checks.scalar("t1", problem.t1, float))
        if self.t1 == 0:
            raise ValueError("t1 is 0, which leaves nothing to integrate.")
        self.start: State = q, p, None
        length, momentum, _ = self.system.frame(q, p)
        self.units = float(length), float(momentum)
        self.conserved = jax.jit(
            lambda q, p: (value_of(self.H, q, p), [f(q, p) for f in problem.invariants.values()])
        )
        if problem.exact is None:
            self.end = self._by_scipy(3e-14)
            self.reference_error = self._distance(self._by_scipy(3e-13), self.end)
        else:
            self.end, self.reference_error = problem.exact(self.t1), 0.0

    def _by_scipy(self, tol: float) -> _PhasePoint:
        """The state at t1, by DOP853."""
        y0, unravel = ravel_pytree(self.start)
        field = jax.jit(lambda y: ravel_pytree(self.system.field(jnp.zeros(()), unravel(y)))[0])
        reached, status = 0.0, None
        if np.isfinite(field(y0)).all():
            atol = tol * np.repeat(self.units, y0.size // 2)
            solver = scipy.integrate.DOP853(
                lambda _, y: np.asarray(field(y)), 0, y0, self.t1, rtol=tol, atol=atol
            )
            while solver.status == "running" and solver.nfev < 10**6:
                solver.step()
            reached, status = solver.t, solver.status
        if status != "finished":
            raise SolveError(
                f"The reference solution of {self.problem.name} stops at t = {reached:.6g} of "
                f"{self.t1:.6g}: the flow blows up or is stiff. Use smaller momenta or less time."
            )
        return unravel(solver.y)

    def _distance(self, a: _PhasePoint, b: _PhasePoint) -> float:
        """The largest difference in any coordinate of q or p, each in its own unit."""
        gaps = [np.abs(np.asarray(a[k]) - np.asarray(b[k])).max() / self.units[k] for k in (0, 1)]
        return float(np.max(gaps))

    def measure(
        self, solver: diffrax.AbstractSolver, *, adaptive: bool
    ) -> tuple[list[Row], Row, Row]:
        """The runs, their summary, and the energy along a long run."""
        summary: Row = {"symplectic": is_symplectic(solver), "order": None}
        summary |= dict.fromkeys(_MEASURES) | {"reference_error": self.reference_error}
        rows: list[Row] = []
        energy: Row = {}
        try:
            solver = choose_solver(solver, None if adaptive else 1, self.system.setting, float)
            summary["order"] = solver.order(diffrax.ODETerm(lambda t, y, args: y))
            if adaptive:
                rows = self._until_done(self._adaptive_runs(solver, summary))
            else:
                repeater = Repeater(self.system, solver)
                rows = self._until_done(self._fixed_runs(repeater, summary))
                summary["measured_order"] = _order(rows, max(_ROUND_OFF, 30 * self.reference_error))
                summary |= self._one_large_step(repeater)
                energy = self._long_run(repeater, summary)
            succeeded = any(row["status"] == "ok" for row in rows)
            summary.setdefault("status", "ok" if succeeded else rows[-1]["status"])
        except Exception as error:  # a user's solver can fail in any way, and the others go on
            summary["status"] = "failed: " + (str(error).strip() or repr(error)).splitlines()[0]
            rows = rows or [self._row(None) | {"status": summary["status"]}]
        return rows, summary, energy

    def _row(
        self,
        y: _PhasePoint | None,
        *,
        steps: int | None = None,
        tol: float | None = None,
        evaluations: int | None = None,
        seconds: float | None = None,
    ) -> Row:
        """The record of a run that ended at y."""
        error = math.nan if y is None else self._distance(y, self.end)
        good = math.isfinite(error)
        return {
            "steps": steps,
            "tol": tol,
            "evaluations": evaluations if good else None,
            "seconds": seconds if good else None,
            "error": error if good else None,
            "status": "ok" if good else "failed: a step diverged or the state blew up",
        }

    def _until_done(self, runs: Iterator[Row]) -> list[Row]:
        """Take ever finer runs, until their error reaches round-off or the time is up."""
        rows: list[Row] = []
        for row in runs:
            if not rows:
                deadline = time.perf_counter() + self.budget
            rows.append(row)
            errors = [r["error"] for r in rows if r["status"] == "ok"]
            settled = len(errors) > 3 and _ROUND_OFF > errors[-1] > errors[-4] / 1.5
            if settled or (errors and errors[-1] < _FLOOR) or time.perf_counter() > deadline:
                break
        return rows

    def _compile(self, run: Callable[[], object], summary: Row) -> None:
        start = time.perf_counter()
        jax.block_until_ready(run())
        summary["compile_seconds"] = time.perf_counter() - start

    def _fixed_runs(self, repeater: Repeater, summary: Row) -> Iterator[Row]:
        fresh = repeater.start(self.start)

        def runner(steps: int) -> Callable[[], tuple[State, SolverState | None]]:
            h, n = jax.device_put((self.t1 / steps, steps))
            return lambda: repeater.advance(self.start, fresh, h, n)

        self._compile(runner(1), summary)
        for steps in _STEP_COUNTS:
            (y, memory), seconds = _timed(runner(steps))
            yield self._row(
                y, steps=steps, evaluations=repeater.evaluations(memory, steps), seconds=seconds
            )

    def _adaptive_runs(self, solver: diffrax.AbstractSolver, summary: Row) -> Iterator[Row]:
        @jax.jit
        def solve(q: Array, p: Array, tol: float) -> tuple[_PhasePoint, Array]:
            path = shoot(self.H, q, p, t1=self.t1, solver=solver, rtol=tol, save="end")
            return (path.q[-1], path.p[-1]), steps_tried(path)

        def runner(tol: float) -> Callable[[], tuple[_PhasePoint, Array]]:
            on_device = jax.device_put(tol)
            return lambda: solve(*self.start[:2], on_device)

        tableau = solver.tableau if isinstance(solver, diffrax.AbstractERK) else None
        self._compile(runner(1e-2), summary)
        for tol in (10.0 ** -np.arange(2, 14.5, 0.5)).tolist():
            (y, steps), seconds = _timed(runner(tol))
            evaluations = None
            if isinstance(tableau, diffrax.ButcherTableau):
                evaluations = int(steps) * (tableau.num_stages - tableau.fsal) + tableau.fsal
            yield self._row(y, steps=int(steps), tol=tol, evaluations=evaluations, seconds=seconds)

    def _one_large_step(self, repeater: Repeater) -> Row:
        """|MᵀJM − J| on some tangents, and the way back, for a step that just keeps H to 10%."""
        fresh = repeater.start(self.start)
        energy = float(self.conserved(*self.start[:2])[0])
        for steps in _LARGE_STEPS:
            h = self.t1 / steps
            there = repeater.advance(self.start, fresh, h, 1)[0]
            back = repeater.advance(there, fresh, -h, 1)[0]
            if (
                abs(self.conserved(*there[:2])[0] - energy) <= 0.1 * abs(energy)
                and np.isfinite(back[0]).all()
            ):
                break
        y0, unravel = ravel_pytree(self.start)
        basis = np.linalg.qr(np.random.default_rng(0).normal(size=(y0.size, _TANGENTS)))[0].T
        units = np.repeat(self.units, y0.size // 2)

        @jax.jit
        def push(y: Array, tangent: Array) -> Array:
            def step(y: Array) -> Array:
                return ravel_pytree(repeater.advance(unravel(y), fresh, h, 1)[0])[0]

            return jax.jvp(step, (y,), (tangent,))[1]

        pushed = np.array([push(y0, units * tangent) for tangent in basis]) / units
        found = {
            "symplectic_defect": np.max(np.abs(_symplectic_form(pushed) - _symplectic_form(basis))),
            "reversibility": self._distance(back, self.start),
        }
        return {name: float(value) for name, value in found.items() if np.isfinite(value)}

    def _long_run(self, repeater: Repeater, summary: Row) -> Row:
        """The relative error in H along a long run. Its statistics go into `summary`."""
        long_time = self.problem.long_time or 20 * self.t1
        steps = max(round(_STEPS_TO_T1 * long_time / self.t1 / _SAMPLES), 1)
        h = self.t1 / _STEPS_TO_T1
        y, memory = self.start, repeater.start(self.start)
        first, invariants = jax.device_get(self.conserved(*y[:2]))
        errors: list[float] = []
        invariant_error = 0.0
        deadline = time.perf_counter() + self.budget
        while len(errors) < _SAMPLES and time.perf_counter() < deadline:
            y, memory = repeater.advance(y, memory, h, steps)
            energy, now = jax.device_get(self.conserved(*y[:2]))
            if not np.isfinite(energy):
                summary["status"] = (
                    f"failed: the long run stops at t = {len(errors) * steps * h:.6g}"
                )
                break
            errors.append(float(abs(energy - first) / (abs(first) or 1.0)))
            invariant_error = max(
                [
                    invariant_error,
                    *(np.max(np.abs(a - b)) for a, b in zip(now, invariants, strict=True)),
                ]
            )
        if not errors:
            return {}
        tenth = math.ceil(len(errors) / 10)
        summary["long_time"] = len(errors) * steps * h
        summary["energy_error"] = max(errors)
        summary["energy_growth"] = max(errors[-tenth:]) / max(
            *errors[:tenth], float(jnp.finfo(float).eps)
        )
        summary["invariant_error"] = float(invariant_error) if invariants else None
        return {"t": (steps * h * np.arange(1, len(errors) + 1)).tolist(), "error": errors}


def _symplectic_form(tangents: Float[np.ndarray, "m state"]) -> Float[np.ndarray, "m m"]:
    """dq ∧ dp on each pair of rows."""
    q, p = np.split(tangents, 2, axis=1)
    return q @ p.T - p @ q.T


def _order(rows: list[Row], floor: float) -> float | None:
    """The slope of the error over the five finest runs that are clear of round-off."""
    usable = [r for r in rows if r["status"] == "ok" and floor < r["error"] < 0.1][-5:]
    if len(usable) < 3:
        return None
    steps, errors = np.log([[r["steps"], r["error"]] for r in usable]).T
    return float(-np.polyfit(steps, errors, 1)[0])
