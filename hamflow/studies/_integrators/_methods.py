"""diffrax solvers as methods to measure, and the gauge of their symplecticity and symmetry."""

import functools
import math
import time
from collections.abc import Iterable, Iterator

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg
from jax import Array
from jaxtyping import Float

from ..._base.spelling import option
from ..._integration import (
    Path,
    Repeater,
    State,
    choose_solver,
    energy_errors,
    integrate,
    steps_tried,
)
from ...solvers import contradicts
from .._types import Row
from ._benchmark import Benchmark, Vector
from ._trials import (
    ENERGY_LOST,
    SAMPLE_COUNT,
    STEP_COUNTS,
    EnergySample,
    LongRun,
    Method,
    ShortRun,
    timed,
)

_TANGENTS = 8  # The random directions on which symplecticity is tested.
# The step is halved until a solver can take it, through at most this many sizes. At smaller steps
# any method looks symplectic.
_STEP_SIZES = 4
# This many Hessian–vector products find a Hessian's diagonal exactly if it has at most as many
# rows, or if it is banded.
_PROBES = 256
# A defect's step turns the fastest small motion by at most this many radians. Beyond about 2 most
# explicit methods are unstable, and their Jacobians so large that round-off passes for a defect.
_LONGEST_TURN = 1.5
_PROBE_STEPS, _PROBE_NOISE = (
    24,
    1e-7,
)  # In so many steps, an instability lifts such noise into view.
_DEARER = 4  # Longer steps are not tried once they take this many times the evaluations in all.
_LONGEST_FIRST_RUN = 30  # seconds, beside the budget
_TOLERANCES = [float(f"{10 ** (-k / 2):.2g}") for k in range(4, 29)]  # Two to a decade.
_MOST_STEPS = 10**6  # The limit of an adaptive run to t1.


class DefectGauge:
    """Measures how far one long step of a solver is from being symplectic and symmetric.

    The step h is about as long as the time scale of the motion. Tangents are taken in the
    coordinates q_i/s_i and p_i s_i, which leave dq ∧ dp unchanged. With s_i² = h/m_i for the mass
    m_i = 1/(∂²H/∂p_i²), no choice of units changes the result. For a kernel, s² is its width over
    the largest momentum.
    """

    def __init__(self, bench: Benchmark) -> None:
        self._bench, equations = bench, bench.equations
        self._h = math.copysign(min(abs(bench.t1) / 4, bench.orbit.timescales[0]), bench.t1)
        if abs(self._h) * bench.rates[0] > _LONGEST_TURN:
            self._h = math.copysign(_LONGEST_TURN / bench.rates[0], bench.t1)
        self._scales = self._scales_by_mass() if bench.system.is_users_own else bench.units
        self._tangents = np.random.default_rng(0).normal(size=(equations.y0.size, _TANGENTS))
        self._tangents[~equations.is_coordinate] = 0
        if equations.is_constrained:
            normals = equations.normals() * self._scales * equations.is_coordinate
            lengths = np.linalg.norm(normals, axis=1, keepdims=True)
            across = scipy.linalg.orth((normals / np.where(lengths > 0, lengths, 1)).T)
            self._tangents -= across @ (across.T @ self._tangents)
        self._tangents = scipy.linalg.orth(self._tangents, rcond=1e-8).T

    def measure(self, repeater: Repeater) -> Row:
        """Return the summary's entries for one step with the Jacobian M, as far as they exist.

        `symplectic_defect` is the largest entry of |MᵀJM − J| on the tangents. `reversibility` is
        the distance from the start after a step of h and a step of −h.
        """
        bench, equations = self._bench, self._bench.equations
        fresh = repeater.start(bench.start)
        for h in self._h / 2.0 ** np.arange(_STEP_SIZES):
            there = repeater.advance(bench.start, fresh, float(h), 1, 0.0)[0]
            back = repeater.advance(there, fresh, -float(h), 1, float(h))[0]
            if (
                bench.errors(h, there)[0] <= ENERGY_LOST
                and np.isfinite(equations.vector(back)).all()
            ):
                break
        else:
            return {}

        @jax.jit
        def push(y: Array, tangent: Array) -> Array:
            def step(y: Array) -> Array:
                q, p, _ = repeater.advance(equations.state(y), fresh, float(h), 1, 0.0)[0]
                return jnp.concatenate([q.ravel(), p.ravel()])

            return jax.jvp(step, (y,), (tangent,))[1]

        found = {"defect_step": abs(h), "reversibility": self._return_gap(equations.vector(back))}
        try:
            pushed = np.array([push(equations.y0, self._scales * each) for each in self._tangents])
        except (TypeError, ValueError, NotImplementedError):  # a solver without forward mode
            pass
        else:
            pushed = np.where(equations.is_coordinate, pushed / self._scales, 0)
            defects = np.abs(_symplectic_form(pushed) - _symplectic_form(self._tangents))
            found["symplectic_defect"] = defects.max()
        return {name: float(value) for name, value in found.items() if np.isfinite(value)}

    def _return_gap(self, y: Vector) -> float:
        """Return the distance of y from the start, over the orbit's size in the same scales."""
        bench, counts = self._bench, self._bench.equations.is_coordinate
        gap = np.max(np.abs(y - bench.equations.y0) / self._scales, where=counts, initial=0)
        if not bench.system.is_users_own:
            return gap
        early = bench.orbit.y[: 1 + np.searchsorted(np.abs(bench.orbit.t), abs(self._h))]
        return gap / (np.max(np.abs(early) / self._scales, where=counts, initial=0) or 1)

    def _scales_by_mass(self) -> Vector:
        """Return the scales (s, 1/s). A coordinate without a mass takes s from its stiffness."""
        bench, size = self._bench, self._bench.start[0].size
        group = np.arange(size) % _PROBES
        probes = (group == np.arange(min(size, _PROBES))[:, None]).astype(float)

        @jax.jit
        def curvatures(t: Array, y: Array) -> tuple[Array, Array, Array]:
            _, change = jax.linearize(lambda y: bench.equations.free_field(t, y), y)
            by_p = jax.lax.map(change, np.hstack([0 * probes, probes]))
            by_q = jax.lax.map(change, np.hstack([probes, 0 * probes]))
            each = np.arange(size)
            return by_p[group, each], by_q[group, size + each], jnp.abs(by_p[:, size:]).max(axis=0)

        found = np.abs([curvatures(t, y) for t, y in zip(*bench.orbit.sample(5), strict=True)])
        mobility, stiffness, coupling = abs(self._h) * np.nan_to_num(found, posinf=0).max(axis=0)
        if bench.system.setting.separable and coupling.max() > 1e-8:
            raise ValueError(
                f"The H of {bench.problem.name} is declared separable, and is not T(p) + V(q). "
                "Leave out separable=True."
            )
        squares = np.where(mobility > 0, mobility, 1 / np.where(stiffness > 0, stiffness, 1))
        return np.concatenate([squares**0.5, squares**-0.5])


def _symplectic_form(tangents: Float[np.ndarray, "m state"]) -> Float[np.ndarray, "m m"]:
    """Return the matrix of dq ∧ dp on each pair of rows."""
    q, p = np.split(tangents, 2, axis=1)
    return q @ p.T - p @ q.T


def _checked_solver(
    bench: Benchmark, solver: diffrax.AbstractSolver, steps: int | None
) -> tuple[diffrax.AbstractSolver, int | None]:
    """Return the solver as `shoot` would adapt it to the problem, and its order."""
    solver = choose_solver(solver, steps, bench.system.setting, float)
    rate = bench.equations.state(bench.equations.field(0.0, bench.equations.y0))
    if contradicts(solver, jnp.zeros(()), bench.start, rate):
        raise ValueError("the solver was made for another system. Check its masses and constants")
    return solver, solver.order(diffrax.ODETerm(lambda t, y, args: y))


class FixedSteps(Method):
    """A solver at equal steps. All its runs share one compilation."""

    def __init__(
        self, bench: Benchmark, solver: diffrax.AbstractSolver, defects: DefectGauge
    ) -> None:
        super().__init__(bench)
        solver, self.facts["order"] = _checked_solver(bench, solver, 1)
        self._repeater = Repeater(bench.system, solver)
        self._fresh = self._repeater.start(bench.start)
        self.compile(lambda: self._repeater.advance(*self._arguments(1)))
        self.facts |= defects.measure(self._repeater)

    def _fewest_stable_steps(self, budget: float) -> tuple[int, float]:
        """Return where the ladder of steps is to start, and the seconds that such a step takes.

        A step that resolves the fastest small motion is stable. It is doubled for as long as a few
        steps from a slightly noisy start keep the energy. It is also not doubled into the range in
        which an implicit method needs Newton's, unless shorter steps would exceed the budget.
        """
        bench, equations = self.bench, self.bench.equations
        noise = np.random.default_rng(0).normal(size=equations.y0.shape) * _PROBE_NOISE
        scales = np.where(
            equations.is_coordinate & (not equations.is_constrained), bench.orbit.sizes, 0
        )
        noisy = equations.state(equations.y0 + noise * scales)
        steps = min(max(math.ceil(abs(bench.t1) * bench.rates[0]), STEP_COUNTS[0]), STEP_COUNTS[-1])
        least, pace, cheapest = steps, 0.0, math.inf
        while steps >= STEP_COUNTS[0]:
            h, y, memory, began = bench.t1 / steps, noisy, self._fresh, time.perf_counter()
            for k in range(min(steps, _PROBE_STEPS)):
                y, memory = self._repeater.advance(*jax.device_put((y, memory, h, 1, k * h)))
                work = steps * (self._repeater.evaluations(memory, k + 1) or k + 1) / (k + 1)
                is_dear = work > _DEARER * cheapest and least * pace < budget
                if is_dear or not bench.errors((k + 1) * h, y)[0] <= ENERGY_LOST:
                    return least, pace
            least, pace = steps, (time.perf_counter() - began) / (k + 1)
            if least * pace > budget:  # A single step's time is mostly Python's, so measure many.
                many = jax.device_put((bench.start, self._fresh, h, _PROBE_STEPS, 0.0))
                run = functools.partial(self._repeater.advance, *many)
                pace = timed(lambda run=run: jax.block_until_ready(run()))[1] / _PROBE_STEPS  # type: ignore[misc]
            steps, cheapest = steps // 2, min(cheapest, work)
        return least, pace

    def _arguments(self, steps: int) -> tuple[object, ...]:
        return jax.device_put((self.bench.start, self._fresh, self.bench.t1 / steps, steps, 0.0))

    def runs(self, budget: float) -> Iterator[ShortRun]:
        def run(*arguments: object) -> tuple[State, object]:
            return jax.block_until_ready(self._repeater.advance(*arguments))

        least, pace = self._fewest_stable_steps(budget)
        if least * pace > budget + _LONGEST_FIRST_RUN:
            fault = (
                f"cut short: it is stable only from about {least:,} steps to t1, which would take "
                f"{least * pace:.2g} s. Raise {option('seconds')}"
            )
            yield ShortRun(self.bench.start, math.nan, 0.0, least, None, fault=fault)
            return
        for steps in STEP_COUNTS:
            if steps < least:
                continue
            (y, memory), seconds = timed(functools.partial(run, *self._arguments(steps)))
            evaluations = self._repeater.evaluations(memory, steps)  # type: ignore[arg-type]
            energy_error = self.bench.errors(self.bench.t1, y)[0]
            yield ShortRun(y, energy_error, seconds, steps, evaluations)
            # A step that diverges is slow, so after a failure the number of steps doubles.
            least = 0 if math.isfinite(energy_error) else 2 * steps

    def long_run(
        self, plan: LongRun, steps: float, budget: float
    ) -> tuple[Iterable[EnergySample], float]:
        y, memory = self.bench.start, self._fresh

        def advance(t: float, count: int) -> State:
            nonlocal y, memory
            y, memory = self._repeater.advance(y, memory, plan.step, count, t)
            return jax.block_until_ready(y)

        return self.in_equal_steps(advance, plan, steps, budget)


class AdaptiveSteps(Method):
    """A solver at adaptive steps, run as `shoot` runs it."""

    def __init__(self, bench: Benchmark, solver: diffrax.AbstractSolver) -> None:
        super().__init__(bench)
        self._solver, self.facts["order"] = _checked_solver(bench, solver, None)

    def _shoot(self, y: State, tol: float, t1: float, save: str | np.ndarray, most: int) -> Path:
        return integrate(
            self.bench.system,
            y[0],
            y[1],
            t1=t1,
            solver=self._solver,
            rtol=tol,
            save=save,  # type: ignore[arg-type]
            throw=False,
            max_steps=most,
        )

    def _state(self, path: Path, k: int) -> State:
        return self.bench.state_of(*jax.tree.map(lambda x: x[k], (path.q, path.p)))

    def runs(self, budget: float) -> Iterator[ShortRun]:
        bench = self.bench
        solve = jax.jit(lambda y, tol: self._shoot(y, tol, bench.t1, "end", _MOST_STEPS))

        def run(y: State, tol: Array) -> Path:
            return jax.block_until_ready(solve(y, tol))

        self.compile(lambda: run(*jax.device_put((bench.start, _TOLERANCES[0]))))
        for tol in _TOLERANCES:
            path, seconds = timed(functools.partial(run, *jax.device_put((bench.start, tol))))
            path = jax.device_get(path)
            steps, count, fault = int(steps_tried(path)), path.stats.evaluations, None
            evaluations = None if count is None else int(count)
            if not path.ok and steps >= _MOST_STEPS:
                fault = f"cut short: {_MOST_STEPS:,} steps did not reach t1"
            energy_error = abs(float(np.asarray(energy_errors(path))[-1]))
            yield ShortRun(
                self._state(path, -1), energy_error, seconds, steps, evaluations, tol, fault
            )

    def long_run(
        self, plan: LongRun, steps: float, budget: float
    ) -> tuple[Iterable[EnergySample], float]:
        """Run in one piece, since a fresh start would spoil the symmetry of `VariableSteps`."""
        self.facts["long_tol"] = plan.tol
        most = 2 ** math.ceil(math.log2(min(max(steps, 1), 2**30)))
        times = np.linspace(0, plan.time, SAMPLE_COUNT + 1)
        path = jax.device_get(self._shoot(self.bench.start, plan.tol, plan.time, times, most))
        samples = [
            EnergySample(t, *self.bench.errors(t, self._state(path, k)))
            for k, t in enumerate(times.tolist())
        ][1:]
        if self.bench.system.setting.coordinates.time_dependent:  # the states lack the work done
            errors = np.abs(energy_errors(path)).tolist()[1:]
            samples = [s._replace(energy_error=e) for s, e in zip(samples, errors, strict=True)]
        if steps_tried(path) >= most:
            samples = [sample for sample in samples if math.isfinite(sample.energy_error)]
        return samples, plan.time
