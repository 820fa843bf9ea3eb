"""The measurements of one method on one problem."""

import abc
import math
import time
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, TypeVar

import jax
import numpy as np

from .._base import compiled_code
from .._integration import State
from ._long_run import LOST, LongRun, Sample, judge
from ._posed import Posed, first_line
from ._types import Row

_Result = TypeVar("_Result")

_FLOOR = 3e-14  # the error at which refining stops, relative to the state
_ROUND_OFF = 3e-12  # below which errors say nothing of the order
_FAILED_SHARE = 0.1  # of a failed run's time counts, so that an implicit solver gets past those
_MEASURES = [
    *["order", "measured_order", "symplectic_defect", "reversibility", "energy_error"],
    *["energy_growth", "invariant_error", "long_time", "compile_seconds", "reference_error"],
    *["status", "defect_step", "long_step", "long_tol"],
]


class Unsuited(Exception):
    """A method does not apply to a problem, for the reason given."""


class Run(NamedTuple):
    """One run to t1. `fault` is its status, if the method knows that it did not get there."""

    y: State
    energy_error: float
    seconds: float
    steps: int
    evaluations: int | None
    tol: float | None = None
    fault: str | None = None


class Method(abc.ABC):
    """A solver that is set up for one problem.

    Attributes:
        facts: Its entries in the summary so far.
    """

    def __init__(self, posed: Posed) -> None:
        self.posed = posed
        self.facts: Row = {}

    @abc.abstractmethod
    def runs(self) -> Iterator[Run]:
        """Ever finer runs to t1."""

    @abc.abstractmethod
    def long_run(
        self, plan: LongRun, steps: float, budget: float
    ) -> tuple[Iterable[Sample], float]:
        """Its samples, and the time that it should reach. About `steps` fit in the budget."""

    def compile(self, run: Callable[[], _Result]) -> _Result:
        """Call something for the first time, and keep that time apart."""
        start = time.perf_counter()
        result = jax.block_until_ready(run())
        seconds = time.perf_counter() - start
        self.facts["compile_seconds"] = max(seconds, self.facts.get("compile_seconds", 0))
        return result


def timed(
    run: Callable[[], _Result], reset: Callable[[], object] = lambda: None
) -> tuple[_Result, float]:
    """The result, and the best time of as many as ten runs in 10 ms, or of three in 100 ms."""
    times: list[float] = []
    while len(times) < 10 and sum(times) < (0.1 if len(times) < 3 else 0.01):
        reset()
        start = time.perf_counter()
        result = run()
        times.append(time.perf_counter() - start)
    return result, min(times)


@compiled_code.kept()
def measure(
    posed: Posed, make: Callable[[], Method], plan: LongRun, budget: float
) -> tuple[list[Row], Row, Row]:
    """The runs, their summary, and the energy along a long run."""
    summary: Row = dict.fromkeys(_MEASURES) | {"reference_error": posed.reference_error}
    rows: list[Row] = []
    energy: Row = {}
    method = None
    try:
        method = make()
        for run in _until_done(method, rows, budget):
            rows.append(_row(posed, run))
        if rows[0]["tol"] is None:
            summary["measured_order"] = _order(posed, rows)
        pace = min((r["seconds"] / r["steps"] for r in rows if r["seconds"]), default=1e-3)
        found, energy = judge(posed, *method.long_run(plan, budget / pace, budget))
        summary |= found
        if not any(row["status"] == "ok" for row in rows):
            others = [] if found["status"] == "ok" else [found["status"]]
            summary["status"] = "; ".join([_why_none(rows), *others])
    except Unsuited as reason:
        summary["status"] = f"skipped: {reason}"
    except Exception as error:  # a user's solver can fail in any way, and the others go on
        summary["status"] = f"failed: {first_line(error)}"
    blank = dict.fromkeys(["steps", "tol", "evaluations", "seconds", "error"])
    rows = rows or [blank | {"status": summary["status"]}]
    return rows, summary | (method.facts if method else {}), energy


def _row(posed: Posed, run: Run) -> Row:
    error = posed.distance(run.y, posed.end)
    status = run.fault or "failed: a step diverged or the state blew up"
    if good := run.fault is None and math.isfinite(error):
        status = "ok" if run.energy_error <= LOST else f"energy lost: off by over {LOST:.0%}"
    return {
        "steps": run.steps,
        "tol": run.tol,
        "evaluations": run.evaluations if good else None,
        "seconds": run.seconds if good else None,
        "error": error if good else None,
        "status": status,
    }


def _why_none(rows: list[Row]) -> str:
    last = rows[-1]
    return f"{last['status']}, even in the finest run to t1, of {last['steps']} steps"


def _until_done(method: Method, rows: list[Row], budget: float) -> Iterator[Run]:
    """Its runs, until the error in `rows` reaches round-off or the time is up."""
    posed = method.posed
    for run in method.runs():
        yield run
        errors = [row["error"] for row in rows if row["status"] == "ok"]
        settled = len(errors) > 3 and _noise(posed) > errors[-1] > errors[-4] / 1.5
        is_exact = bool(errors) and errors[-1] < _FLOOR * posed.size
        is_out_of_steps = run.fault is not None and run.fault.startswith("cut short")
        budget -= run.seconds * (_FAILED_SHARE if rows[-1]["error"] is None else 1)
        if settled or is_exact or is_out_of_steps or budget < 0:
            return


def _noise(posed: Posed) -> float:
    return max(_ROUND_OFF * posed.size, 30 * posed.reference_error)


def _order(posed: Posed, rows: list[Row]) -> float | None:
    """The slope of the error over the five finest runs that are clear of round-off."""
    low, high = _noise(posed), 0.05 * posed.size
    usable = [r for r in rows if r["status"] == "ok" and low < r["error"] < high][-5:]
    if len(usable) < 3 or usable[-1]["error"] > usable[0]["error"] / 1.5:  # not yet converging
        return None
    steps, errors = np.log([[r["steps"], r["error"]] for r in usable]).T
    return float(-np.polyfit(steps, errors, 1)[0])
