"""Run an optimiser, judge its convergence, and check its result against the exact problem."""

import collections
import math
from collections.abc import Callable, Iterator
from typing import Generic, NamedTuple

import numpy as np
from jax import Array

from .._base.errors import SolveError
from . import _flat
from ._flat import Problem
from ._objective import Objective, OutOfEvaluations, Point, on_host
from ._problem import Evaluation
from ._result import Status

Optimizer = Callable[[Objective, Point], Iterator[Point]]
"""Yields each new point from a start, until no step lowers the objective."""

_WINDOW = 10  # iterations over which progress is measured
_FIRST_CHECK = 64  # evaluations after which the steps are first checked; then at twice as many
_ROUGH = 0.03  # error in the objective that is borne while the search goes on

_FIRST_DRAFT_CHECK = 8  # a draft is checked sooner, and more strictly
_DRAFT_ERROR = 1e-3


class Minimum(NamedTuple, Generic[Problem]):
    """Where a search ended.

    Attributes:
        problem: The problem as it was given, at the best parameters.
        searched: The last level that was searched, at the same.
        searched_end: Where that takes the points.
        evaluation: That of `problem`.
        status: Why the search ended.
        objective_at_rest: J at the problem's `at_rest`.
        steepness: The squared length of the last level's gradient, in the problem's metric.
    """

    problem: Problem
    searched: Problem
    searched_end: Array
    evaluation: Evaluation
    status: Status
    objective_at_rest: float
    steepness: float


def minimise(
    problem: Problem,
    objective: Objective,
    iterate: Optimizer,
    *,
    tol: float,
    budget: int,
    restarts: int,
    rng: np.random.Generator,
) -> Minimum[Problem]:
    """Search from the problem's parameters, and then from random ones. The lowest J wins.

    Each start has `budget` evaluations. A keyboard interrupt ends the search, with that status.
    """
    found: list[Minimum[Problem]] = []
    interrupted = False
    for start in range(restarts + 1):
        x = _flat.flatten(problem.parameters())
        if start:
            x = x + _flat.flatten(problem.random_change(rng))
        objective.limit = len(objective.history) + budget
        try:
            found.append(_Search(problem, objective, iterate, tol).run(on_host(x)))
        except SolveError:
            if not start:
                raise
        except KeyboardInterrupt:
            if not found:
                raise
            interrupted = True
        if interrupted := interrupted or found[-1].status == "interrupted":
            break
    best = min(found, key=lambda minimum: float(minimum.evaluation.objective))
    return best._replace(status="interrupted") if interrupted else best


class _Search(Generic[Problem]):
    """One start, followed through finer and finer levels until one is accurate."""

    def __init__(
        self, problem: Problem, objective: Objective, iterate: Optimizer, tol: float
    ) -> None:
        self.problem, self.objective, self.iterate, self.tol = problem, objective, iterate, tol
        self.levels = problem.levels()
        self.level = self.levels[0]
        self.failures_borne = objective.failures + 2
        first_check = _FIRST_DRAFT_CHECK if self.level.is_draft else _FIRST_CHECK
        self.next_check = len(objective.history) + first_check
        self.kept: Point | None = None  # the best point of the last level that had one
        self.checked: tuple[Point, Evaluation] | None = None
        self.objective_at_rest = math.nan
        reference = self.level.reference
        objective.compile_ahead(problem.exact() if reference is None else reference)

    def run(self, x: np.ndarray) -> Minimum[Problem]:
        status: Status
        try:
            status = self._descend_and_refine(x)
        except OutOfEvaluations:
            status = "max_evaluations"
        except KeyboardInterrupt:
            if self._best() is None:
                raise
            status = "interrupted"
        point = self._best()
        if status not in ("converged", "interrupted") and self.objective.failures:
            self._diagnose(x if point is None else point.x)
        if point is None:
            raise SolveError(
                f"The objective or its gradient is not finite at the start. {self.problem.remedy()}"
            )
        return self._minimum(point, status)

    def _diagnose(self, x: np.ndarray) -> None:
        _flat.at(self.problem, x).diagnose(_flat.at(self.level.approximation, x))

    def _best(self) -> Point | None:
        best = self.objective.best
        return best if best is not None and best.value < math.inf else self.kept

    def _descend_and_refine(self, x: np.ndarray) -> Status:
        status: Status = "stalled"
        for level in self.levels:
            self.level = level
            self.objective.search_with(level.approximation)
            point = self.objective(x)
            if level is self.levels[0]:
                self._set_origin(x, point)
            if point.value == math.inf:
                self._diagnose(x)
            if point.value == math.inf and not x.any():
                break
            if point.value < math.inf:
                status, point = self._descend(point)
                self.kept = self.objective.best = point
                if status != "inaccurate" and self._may_stay(point, self.tol**0.5):
                    return status
                status, x = "inaccurate", point.x
            if level.is_draft:
                x = self._leave_draft(point)
        return status

    def _set_origin(self, x: np.ndarray, start: Point) -> None:
        """Find the point whose value and gradient set the scales for convergence."""
        rest = on_host(_flat.flatten(self.problem.at_rest()))
        self.origin = start if np.array_equal(x, rest) else self.objective.uncounted(rest)
        self.objective_at_rest, self.last_accurate = self.origin.value, start
        if not self.origin.gradient.any() and start.value < math.inf:
            self.origin = start

    def _leave_draft(self, point: Point) -> np.ndarray:
        """Where to go on from. The draft's latest gain may be owed to its own error alone."""
        self.next_check = len(self.objective.history) + _FIRST_CHECK
        earlier = self.last_accurate
        if point is not earlier and not self._accurately(point).objective < earlier.value:
            self.kept = point = earlier
        return point.x

    def _may_stay(self, point: Point, fraction: float) -> bool:
        """Whether this level is accurate enough here."""
        allowed = min(fraction, max(_DRAFT_ERROR, self.tol)) if self.level.is_draft else fraction
        if accurate := self._is_accurate(point, allowed):
            self.last_accurate = point
        return accurate

    def _descend(self, point: Point) -> tuple[Status, Point]:
        """Run the optimiser at one discretisation."""
        if all(8 * abs(each.value) <= each.noise for each in (point, self.origin)):
            return "converged", point  # it is a match already
        recent = collections.deque([point.value], maxlen=_WINDOW + 1)
        can_refine = self.level is not self.levels[-1]
        for point in self.iterate(self.objective, point):  # noqa: B020
            recent.append(point.value)
            if self.objective.failures > self.failures_borne:
                self.failures_borne = 2 * self.objective.failures
                self._diagnose(point.x)
            settled = max(recent) - min(recent) <= self._slack(point, self.tol)
            if len(recent) > _WINDOW and settled and self._is_flat(point):
                return "converged", self._last_unless_worse(point)
            if can_refine and len(self.objective.history) >= self.next_check:
                self.next_check += len(self.objective.history) * (3 if self.level.is_draft else 1)
                if not self._may_stay(point, _ROUGH):
                    return "inaccurate", self._last_unless_worse(point)
        point = self._last_unless_worse(point)
        return "converged" if self._is_flat(point) else "stalled", point

    def _last_unless_worse(self, point: Point) -> Point:
        """Where values differ by round-off, the last point has the smaller gradient."""
        best = self.objective.best
        return best if best is not None and best.value < point.value - point.noise else point

    def _slack(self, point: Point, fraction: float) -> float:
        """That fraction of J, with a floor for fits whose J tends to zero."""
        start = abs(self.origin.value) if self.origin.value < math.inf else 0
        return fraction * abs(point.value) + fraction**2 * self.tol * start + point.noise

    def _is_flat(self, point: Point) -> bool:
        return self.objective.steepness(point) <= self.tol * self.objective.steepness(self.origin)

    def _accurately(self, point: Point) -> Evaluation:
        if self.checked is None or self.checked[0] is not point:
            self.checked = point, self._by_reference_or_exactly(point)
        return self.checked[1]

    def _by_reference_or_exactly(self, point: Point) -> Evaluation:
        if self.level.reference is not None and point.end is not None:
            found = self.objective.evaluate(self.level.reference, point.x)
            if np.abs(on_host(found.end) - on_host(point.end)).max() <= self.level.gap:
                return found
        return self.objective.evaluate(self.problem.exact(), point.x)

    def _is_accurate(self, point: Point, fraction: float) -> bool:
        error = abs(float(self._accurately(point).objective) - point.value)
        return error <= self._slack(point, fraction)

    def _minimum(self, point: Point, status: Status) -> Minimum[Problem]:
        if status == "max_evaluations" and not self._is_accurate(point, _ROUGH):
            status = "inaccurate"
        if self.problem.exact() is self.problem:
            found = self._accurately(point)
        else:
            found = self.objective.evaluate(self.problem, point.x)
        if not math.isfinite(found.objective):
            raise SolveError(
                "The fitted parameters make the true flow blow up, though coarse steps passed over "
                "it. Use a larger nu, a wider or smoother kernel, or a nugget."
            )
        problem = _flat.at(self.problem, point.x)
        searched = _flat.at(self.level.approximation, point.x)
        assert point.end is not None  # since its value is finite
        steepness = self.objective.steepness(point)
        return Minimum(
            problem, searched, point.end, found, status, self.objective_at_rest, steepness
        )
