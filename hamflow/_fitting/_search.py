"""Run an optimiser, judge its convergence, and check its result against the exact problem.

An adaptive solve is dear to differentiate, so the optimiser works on a `Level`: a cheap stand-in
for the problem, with a few fixed steps. Three nested loops do the work:

- `minimise` tries each start, and keeps the lowest result.
- `_search_from` takes one start through ever finer levels, until a level proves accurate.
- `_descend` runs the optimiser on one level.

They consult `_Criteria` on convergence, `_AccuracyCheck` on whether a level is fine enough, and
`_Diagnosis` on why evaluations fail. docs/geometry/fitting.md has the rules for users.
"""

import collections
import math
from collections.abc import Callable, Iterator
from typing import Generic, NamedTuple

import jax
import numpy as np
from jax import Array

from .._base.errors import SolveError
from .._flows import Level
from ._objective import Objective, OutOfEvaluations, SearchPoint, on_host
from ._problem import Evaluation, FitProblem, Problem, flatten, with_flat_parameters
from ._result import Status

Optimizer = Callable[[Objective, SearchPoint], Iterator[SearchPoint]]
"""Yields each new point from a start, until no step lowers the objective."""

# J must stay put for this many iterations, since one short step is no sign of convergence.
_WINDOW = 10

# A check costs an accurate solve, so the first comes late and the gaps between checks then grow.
# While J is still falling, a level need only be roughly right: its end is checked strictly.
_FIRST_CHECK = 64  # evaluations
_ERROR_ON_THE_WAY = 0.03  # relative to J

# An optimiser can soon exploit the large error of a draft, so a draft is checked early.
_FIRST_DRAFT_CHECK = 8


class Minimum(NamedTuple, Generic[Problem]):
    """Where a search ended.

    Attributes:
        problem: The problem as it was given, at the best parameters.
        searched: The last level that was searched, at the same parameters.
        searched_end: The end points that the search found at those parameters.
        evaluation: J and its parts for `problem`, without the error of any level.
        status: Why the search ended.
        objective_at_rest: J at the problem's `at_rest`.
        steepness: gᵀM⁻¹g, for the last level's gradient g and the preconditioner M⁻¹.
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
    is_rough: bool = False,
) -> Minimum[Problem]:
    """Search from the problem's parameters and from `restarts` random starts. The lowest J wins.

    Each start has `budget` evaluations. A keyboard interrupt ends the search, with that status.
    If the result `is_rough`, a draft's reference may stand for the exact problem at the end too.
    """
    found: list[Minimum[Problem]] = []
    interrupted, objective.tol = False, tol
    for start in range(restarts + 1):
        x = flatten(problem.parameters())
        if start:
            x = x + flatten(problem.random_change(rng))
        objective.limit = len(objective.history) + budget
        try:
            found.append(_search_from(on_host(x), problem, objective, iterate, tol, is_rough))
        except SolveError:
            if not start:  # a random start may well blow up, and is then passed over
                raise
        except KeyboardInterrupt:
            if not found:
                raise
            interrupted = True
        if interrupted := interrupted or found[-1].status == "interrupted":
            break
    best = min(found, key=lambda minimum: float(minimum.evaluation.objective))
    return best._replace(status="interrupted") if interrupted else best


class _Criteria(NamedTuple):
    """The tolerance, with the scales of J and of its gradient that it is relative to.

    The scales are taken at the problem's `at_rest`, so that a warm start is held to the same
    standard as a cold start.
    """

    tol: float
    objective_at_rest: float = math.nan
    size: float = 0.0  # of J
    steepness: float = 0.0
    is_round_off: bool = False  # whether J is zero to round-off where the scales were taken

    @classmethod
    def measure(
        cls, x: np.ndarray, start: SearchPoint, objective: Objective, tol: float
    ) -> "_Criteria":
        """Find the scales, on the first level. `start` is the objective at the parameters x."""
        rest = on_host(flatten(objective.problem.at_rest()))
        at_rest = start if np.array_equal(x, rest) else objective.uncounted(rest)
        # A gradient of zero gives no scale. That is so at a saddle, and where J is not finite.
        origin = at_rest if at_rest.gradient.any() or start.has_failed else start
        size = 0.0 if origin.has_failed else abs(origin.value)
        return cls(tol, at_rest.value, size, objective.steepness(origin), origin.is_round_off)

    def slack(self, point: SearchPoint, fraction: float) -> float:
        """A fraction of J, with floors for round-off and for fits whose J tends to zero."""
        return fraction * abs(point.value) + fraction**2 * self.tol * self.size + point.noise

    def is_flat(self, steepness: float) -> bool:
        """Whether the gradient's length has fallen to √tol of its scale."""
        return steepness <= self.tol * self.steepness


class _AccuracyCheck:
    """Compares the levels of one search with the exact problem, and says when to do so."""

    def __init__(self, problem: FitProblem, objective: Objective, is_rough: bool) -> None:
        self._exact, self._objective, self._is_rough = problem.exact(), objective, is_rough
        self._due_at = 0  # evaluations
        self._latest: tuple[SearchPoint, FitProblem, Evaluation] | None = None
        objective.compile_ahead(self._exact)

    def start_schedule(self, level: Level[FitProblem]) -> None:
        wait = _FIRST_DRAFT_CHECK if level.is_draft else _FIRST_CHECK
        self._due_at = len(self._objective.history) + wait

    def take_turn(self, level: Level[FitProblem]) -> bool:
        """Whether a check is due. If so, the next is due at twice the count."""
        count = len(self._objective.history)
        if count < self._due_at:
            return False
        self._due_at += count
        return True

    def evaluate(self, point: SearchPoint, reference: FitProblem | None = None) -> Evaluation:
        """J at a point, by the reference or else exactly.

        The last answer is kept, since the final report asks again.
        """
        problem = self._exact if reference is None else reference
        if self._latest is None or self._latest[0] is not point or self._latest[1] is not problem:
            self._latest = point, problem, self._objective.evaluate(problem, point.x)
        return self._latest[2]

    def error(self, level: Level[FitProblem], point: SearchPoint) -> float:
        return abs(float(self.evaluate(point, level.reference).objective) - point.value)

    def passes(
        self, level: Level[FitProblem], point: SearchPoint, criteria: _Criteria, *, is_final: bool
    ) -> bool:
        """Whether the level's J is right enough to go on with, or to end with."""
        fraction = criteria.tol**0.5 if is_final else _ERROR_ON_THE_WAY
        if level.draft_error is not None:
            fraction = max(level.draft_error, criteria.tol)
            if is_final and not self._is_rough:
                fraction = min(fraction, criteria.tol**0.5)
        return self.error(level, point) <= criteria.slack(point, fraction)


class _Diagnosis:
    """Asks the problem why evaluations fail. The problem raises an error if it knows the cause."""

    def __init__(self, problem: FitProblem, objective: Objective) -> None:
        self._problem, self._objective = problem, objective
        self._failures_allowed = objective.failures + 2  # any line search may overshoot

    def run(self, level: Level[FitProblem], x: np.ndarray) -> None:
        searched = with_flat_parameters(level.approximation, x)
        with_flat_parameters(self._problem, x).diagnose(searched)

    def run_if_failing_often(self, level: Level[FitProblem], x: np.ndarray) -> None:
        """Diagnose each time that the count of failures has doubled, since it costs a solve."""
        if self._objective.failures > self._failures_allowed:
            self._failures_allowed = 2 * self._objective.failures
            self.run(level, x)


def _search_from(
    x: np.ndarray,
    problem: Problem,
    objective: Objective,
    iterate: Optimizer,
    tol: float,
    is_rough: bool,
) -> Minimum[Problem]:
    """Descend from x on each level in turn, until a descent ends where its level is accurate."""
    levels, objective.curvatures = problem.levels(), []
    accuracy = _AccuracyCheck(problem, objective, is_rough)
    diagnosis = _Diagnosis(problem, objective)
    level, criteria = levels[0], _Criteria(tol)
    status: Status = "stalled"
    point: SearchPoint | None = None  # where the latest descent ended
    try:
        for k, level in enumerate(levels):
            if k == 0 or levels[k - 1].is_draft:
                accuracy.start_schedule(level)
            objective.search_with(level.approximation)
            start = objective(x)
            if k == 0:
                criteria = _Criteria.measure(x, start, objective, tol)
            if start.has_failed:
                diagnosis.run(level, x)
                if not x.any():  # nothing moves, so finer steps cannot help
                    break
                continue
            # A search would spoil a warm start for which the draft is already too coarse.
            if (
                level.is_draft
                and x.any()
                and not accuracy.passes(level, start, criteria, is_final=False)
            ):
                point = point or start
                continue
            on_the_way = None if level is levels[-1] else accuracy
            status, point, last_checked = _descend(
                start, level, objective, iterate, criteria, on_the_way, diagnosis
            )
            if status != "inaccurate" and accuracy.passes(level, point, criteria, is_final=True):
                break
            # What a draft has gained since its last good check may be owed to its error alone.
            is_doubtful = level.is_draft and point is not last_checked
            if (
                is_doubtful
                and not accuracy.evaluate(point, level.reference).objective < last_checked.value
            ):
                point, objective.curvatures = last_checked, []
            status, x = "inaccurate", point.x
    except (OutOfEvaluations, KeyboardInterrupt) as stop:
        status = "max_evaluations" if isinstance(stop, OutOfEvaluations) else "interrupted"
        if objective.best is not None and not objective.best.has_failed:
            point = objective.best
        if point is None and status == "interrupted":
            raise

    if status not in ("converged", "interrupted") and objective.failures:
        diagnosis.run(level, x if point is None else point.x)
    if point is None:
        raise SolveError(
            f"The objective or its gradient is not finite at the start. {problem.remedy()}"
        )
    if status == "max_evaluations" and not (
        accuracy.error(level, point) <= criteria.slack(point, _ERROR_ON_THE_WAY)
    ):
        status = "inaccurate"
    assert point.end is not None  # since its value is finite
    return Minimum(
        problem=with_flat_parameters(problem, point.x),
        searched=with_flat_parameters(level.approximation, point.x),
        searched_end=point.end if isinstance(point.end, Array) else jax.device_put(point.end),
        evaluation=_final_evaluation(
            problem, level.reference if is_rough else None, point, objective, accuracy
        ),
        status=status,
        objective_at_rest=criteria.objective_at_rest,
        steepness=objective.steepness(point),
    )


def _descend(
    start: SearchPoint,
    level: Level[FitProblem],
    objective: Objective,
    iterate: Optimizer,
    criteria: _Criteria,
    accuracy: _AccuracyCheck | None,
    diagnosis: _Diagnosis,
) -> tuple[Status, SearchPoint, SearchPoint]:
    """Run the optimiser on one level, until it converges, stalls or fails a check of accuracy.

    `accuracy` is None on the finest level, which there would be no use in leaving early.

    Returns:
        The status, the final point, and the last point that passed a check, or else the start.
    """
    if start.is_round_off and criteria.is_round_off:  # the source matches its target already
        return "converged", start, start
    point = last_checked = start
    recent = collections.deque([start.value], maxlen=_WINDOW + 1)
    for point in iterate(objective, start):
        recent.append(point.value)
        diagnosis.run_if_failing_often(level, point.x)
        has_settled = max(recent) - min(recent) <= criteria.slack(point, criteria.tol)
        if len(recent) > _WINDOW and has_settled and criteria.is_flat(objective.steepness(point)):
            return "converged", _last_unless_worse(point, objective), last_checked
        if accuracy is not None and accuracy.take_turn(level):
            if not accuracy.passes(level, point, criteria, is_final=False):
                return "inaccurate", _last_unless_worse(point, objective), last_checked
            last_checked = point
    point = _last_unless_worse(point, objective)
    # If the flow can hardly change J, all that a step could gain is lost in J's round-off.
    steepness = objective.steepness(point)
    is_flat = criteria.is_flat(steepness) or steepness <= point.noise
    return "converged" if is_flat else "stalled", point, last_checked


def _last_unless_worse(last: SearchPoint, objective: Objective) -> SearchPoint:
    """Prefer the last point to the lowest if they differ by round-off: its gradient is smaller."""
    best = objective.best
    return best if best is not None and best.value < last.value - last.noise else last


def _final_evaluation(
    problem: FitProblem,
    reference: FitProblem | None,
    point: SearchPoint,
    objective: Objective,
    accuracy: _AccuracyCheck,
) -> Evaluation:
    """Evaluate the problem as the user posed it, which may have fixed steps of its own."""
    if problem.exact() is problem:
        found = accuracy.evaluate(point, reference)
    else:
        found = objective.evaluate(problem, point.x)
    if not math.isfinite(found.objective):
        raise SolveError(
            "The fitted parameters make the true flow blow up, though coarse steps passed over "
            "it. Use a larger nu, a wider or smoother kernel, or a nugget."
        )
    return found
