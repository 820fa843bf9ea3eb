"""Diffrax solvers under study, at fixed steps or at adaptive ones."""

import functools
import math
from collections.abc import Iterable, Iterator

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._integration import (
    Path,
    Repeater,
    State,
    choose_solver,
    energy_errors,
    integrate,
    steps_tried,
)
from ..solvers import contradicts
from ._defects import Defects
from ._long_run import SAMPLES, LongRun, Sample, within_budget
from ._posed import Posed
from ._trials import Method, Run, timed

_STEP_COUNTS = sorted({round(2 ** (k / 3)) for k in range(3, 85)})
_TOLERANCES = [float(f"{10 ** (-k / 2):.2g}") for k in range(4, 29)]
_MOST_STEPS = 10**6  # of an adaptive run to t1


def _suited(
    posed: Posed, solver: diffrax.AbstractSolver, steps: int | None
) -> tuple[diffrax.AbstractSolver, int | None]:
    """The solver as `shoot` would use it, and its order."""
    solver = choose_solver(solver, steps, posed.system.setting, float)
    rate = posed.equations.state(posed.equations.field(0.0, posed.equations.y0))
    if contradicts(solver, jnp.zeros(()), posed.start, rate):
        raise ValueError("the solver was made for another system. Check its masses and constants")
    return solver, solver.order(diffrax.ODETerm(lambda t, y, args: y))


class FixedSteps(Method):
    def __init__(self, posed: Posed, solver: diffrax.AbstractSolver, defects: Defects) -> None:
        super().__init__(posed)
        solver, self.facts["order"] = _suited(posed, solver, 1)
        self._repeater = Repeater(posed.system, solver)
        self._fresh = self._repeater.start(posed.start)
        self.compile(lambda: self._repeater.advance(*self._arguments(1)))
        self.facts |= defects.measure(self._repeater)

    def _arguments(self, steps: int) -> tuple[object, ...]:
        return jax.device_put((self.posed.start, self._fresh, self.posed.t1 / steps, steps, 0.0))

    def runs(self) -> Iterator[Run]:
        def run(*arguments: object) -> tuple[State, object]:
            return jax.block_until_ready(self._repeater.advance(*arguments))

        least = 0
        for steps in _STEP_COUNTS:
            if steps < least:
                continue
            (y, memory), seconds = timed(functools.partial(run, *self._arguments(steps)))
            evaluations = self._repeater.evaluations(memory, steps)  # type: ignore[arg-type]
            energy_error = self.posed.errors(self.posed.t1, y)[0]
            yield Run(y, energy_error, seconds, steps, evaluations)
            least = 0 if math.isfinite(energy_error) else 2 * steps  # a step that diverges is slow

    def long_run(
        self, plan: LongRun, steps: float, budget: float
    ) -> tuple[Iterable[Sample], float]:
        h, total = plan.step, round(plan.time / plan.step)
        self.facts["long_step"] = abs(h)
        y, memory = self.posed.start, self._fresh

        def advance(done: float, until: float) -> tuple[float, State]:
            nonlocal y, memory
            y, memory = self._repeater.advance(y, memory, h, round(until - done), done * h)
            return until * h, jax.block_until_ready(y)

        marks = np.linspace(0, total, SAMPLES + 1).round().tolist()
        piece = max(math.ceil(steps / 10), 1)
        return within_budget(self.posed, advance, marks, piece, budget), total * h


class AdaptiveSteps(Method):
    def __init__(self, posed: Posed, solver: diffrax.AbstractSolver) -> None:
        super().__init__(posed)
        self._solver, self.facts["order"] = _suited(posed, solver, None)

    def _shoot(self, y: State, tol: float, t1: float, save: str | np.ndarray, most: int) -> Path:
        return integrate(
            self.posed.system,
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
        return self.posed.state_of(*jax.tree.map(lambda x: x[k], (path.q, path.p)))

    def runs(self) -> Iterator[Run]:
        posed = self.posed
        solve = jax.jit(lambda y, tol: self._shoot(y, tol, posed.t1, "end", _MOST_STEPS))

        def run(y: State, tol: Array) -> Path:
            return jax.block_until_ready(solve(y, tol))

        tableau = self._solver.tableau if isinstance(self._solver, diffrax.AbstractERK) else None
        self.compile(lambda: run(*jax.device_put((posed.start, _TOLERANCES[0]))))
        for tol in _TOLERANCES:
            path, seconds = timed(functools.partial(run, *jax.device_put((posed.start, tol))))
            path = jax.device_get(path)
            steps, evaluations, fault = int(steps_tried(path)), None, None
            if isinstance(tableau, diffrax.ButcherTableau):
                evaluations = steps * (tableau.num_stages - tableau.fsal) + tableau.fsal
            if not path.ok and steps >= _MOST_STEPS:
                fault = f"cut short: {_MOST_STEPS:,} steps did not reach t1"
            energy_error = abs(float(np.asarray(energy_errors(path))[-1]))
            yield Run(self._state(path, -1), energy_error, seconds, steps, evaluations, tol, fault)

    def long_run(
        self, plan: LongRun, steps: float, budget: float
    ) -> tuple[Iterable[Sample], float]:
        """In one piece, since a fresh start would spoil the symmetry of `VariableSteps`."""
        self.facts["long_tol"] = plan.tol
        most = 2 ** math.ceil(math.log2(min(max(steps, 1), 2**30)))
        times = np.linspace(0, plan.time, SAMPLES + 1)
        path = jax.device_get(self._shoot(self.posed.start, plan.tol, plan.time, times, most))
        samples = [
            Sample(t, *self.posed.errors(t, self._state(path, k)))
            for k, t in enumerate(times.tolist())
        ][1:]
        if self.posed.system.setting.coordinates.time_dependent:  # the states lack the work done
            errors = np.abs(energy_errors(path)).tolist()[1:]
            samples = [s._replace(energy_error=e) for s, e in zip(samples, errors, strict=True)]
        if steps_tried(path) >= most:
            samples = [sample for sample in samples if math.isfinite(sample.energy_error)]
        return samples, plan.time
