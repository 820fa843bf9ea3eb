"""How one method is measured on one problem: ever finer short runs, and then one long run."""

import abc
import math
import time
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, TypeVar

import jax
import numpy as np

from ..._base import checks, compiled_code
from ..._base.spelling import option
from ..._integration import State
from .._definitions import first_line
from .._types import Row
from ._benchmark import TIGHTEST_TOL, Benchmark

_Result = TypeVar("_Result")

ENERGY_LOST = 0.1
"""The relative error at which the energy counts as lost."""

SAMPLE_COUNT = 397
"""The samples of a long run. It is a prime, so that they do not keep to one phase of an orbit."""

STEP_COUNTS = sorted({round(2 ** (k / 3)) for k in range(3, 85)})
"""The numbers of equal steps to t1 that are tried: three to each doubling."""

# The default step of a long run fits at least this often into t1, and into the orbit's shortest
# time scale.
_STEPS_TO_T1 = 200
_STEPS_IN_A_TIMESCALE = 4
_MOST_STEPS = 2**53  # Steps are counted in float64, which is exact up to here.
_ROUND_OFF = 3e-12  # Relative errors below this are too near round-off to show the order.
# Only this fraction of a failed run's time is charged to the budget, so that an implicit solver
# gets past the long steps at which it diverges.
_FAILED_SHARE = 0.1
_MEASURES = [
    *["order", "measured_order", "symplectic_defect", "reversibility", "energy_error"],
    *["energy_growth", "invariant_error", "long_time", "compile_seconds", "reference_error"],
    *["status", "defect_step", "long_step", "long_tol"],
]


class LongRun(NamedTuple):
    """The end time, the equal step and the tolerance of a long run. Times have the sign of t1."""

    time: float
    step: float
    tol: float


class EnergySample(NamedTuple):
    """The errors in the energy and in the other invariants at one time of a long run."""

    t: float
    energy_error: float
    invariant_error: float


def plan_long_run(
    bench: Benchmark, length: float | None, step: float | None, tol: float
) -> LongRun:
    """Settle the long run. What is None is the problem's own, or else suits its fastest motion."""
    problem = bench.problem
    length = (problem.long_time or 20 * bench.t1) if length is None else length
    length = _magnitude("long_time", length)
    if step is None:
        step = problem.long_step
    if step is None:
        step = min(abs(bench.t1), length) / _STEPS_TO_T1
        stable = 1 / max(*bench.rates, math.ulp(0.0) ** 0.5)
        if (resolved := min(bench.orbit.timescales[1] / _STEPS_IN_A_TIMESCALE, stable)) < step:
            step = float(f"{resolved:.2g}")
    step = _magnitude("long_step", step)
    if not 1 <= length / step <= _MOST_STEPS:
        raise ValueError(
            f"The long run of {problem.name}, to t = {length:g}, would have {length / step:.2g} "
            f"steps of {step:g}. Change {option('long_step')} or {option('long_time')}."
        )
    return LongRun(math.copysign(length, bench.t1), math.copysign(step, bench.t1), tol)


def _magnitude(name: str, value: float) -> float:
    size = abs(float(checks.scalar(name, value, float)))
    if size == 0:
        raise ValueError(f"{option(name)} is 0. Give a positive number, or leave it out.")
    return size


def within_budget(
    bench: Benchmark,
    advance: Callable[[float, float], tuple[float, State]],
    marks: Iterable[float],
    piece: float,
    budget: float,
) -> Iterator[EnergySample]:
    """Carry out a long run, and yield a sample at each mark until `budget` seconds are spent.

    The marks are in any unit, such as steps or time. `advance(a, b)` continues the run from a to b
    in that unit, and returns the time and the state. It is asked for at most `piece` at once, so
    that the budget is checked often. A last sample is taken where the run stops early.
    """
    here = 0.0
    for mark in marks:
        while here < mark:
            start, there = time.perf_counter(), min(mark, here + piece)
            t, y = advance(here, there)
            here, budget = there, budget - (time.perf_counter() - start)
            sample = EnergySample(t, *bench.errors(t, y))
            is_over = budget < 0 or not math.isfinite(sample.energy_error)
            if here == mark or is_over:
                yield sample
            if is_over:
                return


def _summarise_long_run(
    bench: Benchmark, samples: Iterable[EnergySample], end: float
) -> tuple[Row, Row]:
    """Return the summary's entries for a run that should reach `end`, and its curve of errors.

    `energy_growth` is the largest error in the last tenth of the run over that in the first tenth.
    """
    taken = list(samples)
    good = [sample for sample in taken if math.isfinite(sample.energy_error)]
    reached = good[-1].t if good else 0.0
    faults = []
    if len(good) < len(taken):
        faults.append(f"failed: the long run stops at t = {reached:.6g}")
    if lost := [sample.t for sample in good if sample.energy_error > ENERGY_LOST]:
        faults.append(f"energy lost: off by over {ENERGY_LOST:.0%} at t = {lost[0]:.6g}")
    if len(good) == len(taken) and not math.isclose(reached, end, rel_tol=1e-12):
        faults.append(
            f"cut short: the long run ends at t = {reached:.6g} of {end:.6g}. "
            f"Raise {option('seconds')}"
        )
    found: Row = {"status": "; ".join(faults) or "ok"}
    if not good:
        return found, {}
    t, errors, others = (list(column) for column in zip(*good, strict=True))
    found |= {"long_time": reached, "energy_error": max(errors)}
    if tenth := round(len(errors) / 10):
        found["energy_growth"] = max(errors[-tenth:]) / max(*errors[:tenth], math.ulp(1.0))
    if bench.problem.invariants and np.isfinite(others).all():
        found["invariant_error"] = max(others)
    return found, {"t": t, "error": errors}


class Unsuited(Exception):
    """A method does not apply to a problem. The message gives the reason."""


class ShortRun(NamedTuple):
    """One run to t1. `fault` is its status, if the method knows that it did not get there."""

    y: State
    energy_error: float
    seconds: float
    steps: int
    evaluations: int | None
    tol: float | None = None
    fault: str | None = None


class Method(abc.ABC):
    """A solver, or another library's integrator, that has been set up for one benchmark.

    Attributes:
        bench: The benchmark.
        facts: The entries that the method itself adds to its row of the summary, such as `order`.
    """

    def __init__(self, bench: Benchmark) -> None:
        self.bench = bench
        self.facts: Row = {}

    @abc.abstractmethod
    def runs(self, budget: float) -> Iterator[ShortRun]:
        """Yield ever finer runs to t1. The caller stops them after about `budget` seconds."""

    @abc.abstractmethod
    def long_run(
        self, plan: LongRun, steps: float, budget: float
    ) -> tuple[Iterable[EnergySample], float]:
        """Return the samples of the long run, and the time that the run should reach.

        The run may take `budget` seconds, which is enough for about `steps` steps.
        """

    def in_equal_steps(
        self, advance: Callable[[float, int], State], plan: LongRun, steps: float, budget: float
    ) -> tuple[Iterable[EnergySample], float]:
        """Return `long_run`, given a function that takes `count` of the plan's steps from t."""
        h, total = plan.step, round(plan.time / plan.step)
        self.facts["long_step"] = abs(h)

        def between(done: float, until: float) -> tuple[float, State]:
            return until * h, advance(done * h, round(until - done))

        marks = np.linspace(0, total, SAMPLE_COUNT + 1).round().tolist()
        piece = max(math.ceil(steps / 10), 1)
        return within_budget(self.bench, between, marks, piece, budget), total * h

    def compile(self, run: Callable[[], _Result]) -> _Result:
        """Make a first call that compiles, and record its time as `compile_seconds`."""
        start = time.perf_counter()
        result = jax.block_until_ready(run())
        seconds = time.perf_counter() - start
        self.facts["compile_seconds"] = max(seconds, self.facts.get("compile_seconds", 0))
        return result


def timed(
    run: Callable[[], _Result], reset: Callable[[], object] = lambda: None
) -> tuple[_Result, float]:
    """Return the result of `run` and its best time. `reset` is called, untimed, before each try.

    It tries up to three times within 100 ms, and up to ten times within 10 ms.
    """
    times: list[float] = []
    while len(times) < 10 and sum(times) < (0.1 if len(times) < 3 else 0.01):
        reset()
        start = time.perf_counter()
        result = run()
        times.append(time.perf_counter() - start)
    return result, min(times)


@compiled_code.kept()
def measure(
    bench: Benchmark, make: Callable[[], Method], plan: LongRun, budget: float
) -> tuple[list[Row], Row, Row]:
    """Measure the method that `make` builds. Return its `rows`, `summary` and `energy`."""
    summary: Row = dict.fromkeys(_MEASURES) | {"reference_error": bench.reference_error}
    rows: list[Row] = []
    energy: Row = {}
    method = None
    try:
        method = make()
        for run in _until_done(method, rows, budget):
            rows.append(_row(bench, run))
        if rows[0]["tol"] is None:
            summary["measured_order"] = _measured_order(bench, rows)
        pace = min((r["seconds"] / r["steps"] for r in rows if r["seconds"]), default=1e-3)
        found, energy = _summarise_long_run(bench, *method.long_run(plan, budget / pace, budget))
        summary |= found
        if not any(row["status"] == "ok" for row in rows):
            others = [] if found["status"] == "ok" else [found["status"]]
            last = rows[-1]
            why = f"{last['status']}, even in the finest run to t1, of {last['steps']} steps"
            if last["status"].startswith("cut short"):
                why = last["status"]
            elif last["status"].startswith("energy lost") and rows[0]["tol"] is None:
                why = (  # Finer steps would have kept the energy.
                    f"cut short: the time ran out at {last['steps']} steps to t1, which are too "
                    f"few for this solver. Raise {option('seconds')}"
                )
            summary["status"] = "; ".join([why, *others])
    except Unsuited as reason:
        summary["status"] = f"skipped: {reason}"
    except Exception as error:  # a user's solver can fail in any way, and the others go on
        summary["status"] = f"failed: {first_line(error)}"
    blank = dict.fromkeys(["steps", "tol", "evaluations", "seconds", "error"])
    rows = rows or [blank | {"status": summary["status"]}]
    return rows, summary | (method.facts if method else {}), energy


def _row(bench: Benchmark, run: ShortRun) -> Row:
    error = bench.distance(run.y, bench.end)
    status = run.fault or "failed: a step diverged or the state blew up"
    if good := run.fault is None and math.isfinite(error):
        status = (
            "ok"
            if run.energy_error <= ENERGY_LOST
            else f"energy lost: off by over {ENERGY_LOST:.0%}"
        )
    return {
        "steps": run.steps,
        "tol": run.tol,
        "evaluations": run.evaluations if good else None,
        "seconds": run.seconds if good else None,
        "error": error if good else None,
        "status": status,
    }


def _until_done(method: Method, rows: list[Row], budget: float) -> Iterator[ShortRun]:
    """Yield the method's runs until their error reaches round-off or the budget is spent.

    The caller appends each run's row to `rows` before it asks for the next run.
    """
    bench = method.bench
    for run in method.runs(budget):
        yield run
        errors = [row["error"] for row in rows if row["status"] == "ok"]
        # The error has settled if it is down at the noise, and three finer runs gained little.
        settled = len(errors) > 3 and _noise_level(bench) > errors[-1] > errors[-4] / 1.5
        is_exact = bool(errors) and errors[-1] < TIGHTEST_TOL * bench.size
        is_out_of_steps = run.fault is not None and run.fault.startswith("cut short")
        budget -= run.seconds * (_FAILED_SHARE if rows[-1]["error"] is None else 1)
        if settled or is_exact or is_out_of_steps or budget < 0:
            return


def _noise_level(bench: Benchmark) -> float:
    """Return the error under which round-off, or the reference's own error, may dominate."""
    return max(_ROUND_OFF * bench.size, 30 * bench.reference_error)


def _measured_order(bench: Benchmark, rows: list[Row]) -> float | None:
    """Return the log-log slope of the error over the five finest runs clear of the noise."""
    low, high = _noise_level(bench), 0.05 * bench.size
    usable = [r for r in rows if r["status"] == "ok" and low < r["error"] < high][-5:]
    if len(usable) < 3 or usable[-1]["error"] > usable[0]["error"] / 1.5:  # not yet converging
        return None
    steps, errors = np.log([[r["steps"], r["error"]] for r in usable]).T
    return float(-np.polyfit(steps, errors, 1)[0])
