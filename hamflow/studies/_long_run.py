"""The long run: its length and its step, and what became of the energy."""

import math
import time
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from .._base import checks
from .._base.spelling import option
from .._integration import State
from ._posed import Posed
from ._types import Row

LOST = 0.1
"""The relative error at which the energy counts as lost."""

SAMPLES = 397
"""Of the long run. It is a prime, so that they do not keep to one phase of an orbit."""

_STEPS_TO_T1 = 200  # at the least
_STEPS_IN_A_TIMESCALE = 4
_MOST_STEPS = 2**53


class LongRun(NamedTuple):
    """What is asked for. The time and the step have the sign of t1."""

    time: float
    step: float
    tol: float


class Sample(NamedTuple):
    t: float
    energy_error: float
    invariant_error: float


def plan(posed: Posed, length: float | None, step: float | None, tol: float) -> LongRun:
    """What is not given is the problem's own, or else chosen to resolve its fastest motion."""
    problem = posed.problem
    length = (problem.long_time or 20 * posed.t1) if length is None else length
    length = _size("long_time", length)
    if step is None:
        step = problem.long_step
    if step is None:
        step = min(abs(posed.t1), length) / _STEPS_TO_T1
        if (resolved := posed.orbit.timescales[1] / _STEPS_IN_A_TIMESCALE) < step:
            step = float(f"{resolved:.2g}")
    step = _size("long_step", step)
    if not 1 <= length / step <= _MOST_STEPS:
        raise ValueError(
            f"The long run of {problem.name}, to t = {length:g}, would have {length / step:.2g} "
            f"steps of {step:g}. Change {option('long_step')} or {option('long_time')}."
        )
    return LongRun(math.copysign(length, posed.t1), math.copysign(step, posed.t1), tol)


def _size(name: str, value: float) -> float:
    size = abs(float(checks.scalar(name, value, float)))
    if size == 0:
        raise ValueError(f"{option(name)} is 0. Give a positive number, or leave it out.")
    return size


def within_budget(
    posed: Posed,
    advance: Callable[[float, float], tuple[float, State]],
    marks: Iterable[float],
    piece: float,
    budget: float,
) -> Iterator[Sample]:
    """Samples at the marks, and a last one where the time runs out.

    `advance(a, b)` goes from one mark to another, at most `piece` on, and returns t and the state.
    """
    here = 0.0
    for mark in marks:
        while here < mark:
            start, there = time.perf_counter(), min(mark, here + piece)
            t, y = advance(here, there)
            here, budget = there, budget - (time.perf_counter() - start)
            sample = Sample(t, *posed.errors(t, y))
            is_over = budget < 0 or not math.isfinite(sample.energy_error)
            if here == mark or is_over:
                yield sample
            if is_over:
                return


def judge(posed: Posed, samples: Iterable[Sample], end: float) -> tuple[Row, Row]:
    """The statistics and the status of a run that should reach `end`; and its curve."""
    taken = list(samples)
    good = [sample for sample in taken if math.isfinite(sample.energy_error)]
    reached = good[-1].t if good else 0.0
    faults = []
    if len(good) < len(taken):
        faults.append(f"failed: the long run stops at t = {reached:.6g}")
    if lost := [sample.t for sample in good if sample.energy_error > LOST]:
        faults.append(f"energy lost: off by over {LOST:.0%} at t = {lost[0]:.6g}")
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
    if posed.problem.invariants and np.isfinite(others).all():
        found["invariant_error"] = max(others)
    return found, {"t": t, "error": errors}
