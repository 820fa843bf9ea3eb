"""Run an optimiser, judge its convergence, and check its result against an accurate shot."""

import collections
import math
from collections.abc import Callable, Iterator
from typing import Any

import jax.numpy as jnp
import numpy as np

from .._errors import SolveError
from .._flows import AbstractFlow
from . import _walls
from ._objective import Objective, OutOfEvaluations, Parts, Point, on_host
from ._result import FitResult, Status

Optimizer = Callable[[Objective, Point], Iterator[Point]]

_WINDOW = 10  # iterations over which progress is measured
_FIRST_CHECK = 64  # evaluations after which the steps are first checked; then at twice as many
_ROUGH = 0.03  # error in the objective that is borne while the search goes on

_DRAFT = -1  # the level of a flow's draft, which is checked sooner and more strictly
_FIRST_DRAFT_CHECK = 8
_DRAFT_ERROR = 1e-3


class Search:
    """One start, followed through finer and finer steps until they are accurate."""

    def __init__(self, flow: Any, objective: Objective, iterate: Optimizer, tol: float) -> None:
        self.flow, self.objective, self.iterate, self.tol = flow, objective, iterate, tol
        self.draft = flow._draft()
        self.first_level = self.level = 0 if self.draft is None else _DRAFT
        self.failures_borne = objective.failures + 2
        first_check = _FIRST_DRAFT_CHECK if self.level == _DRAFT else _FIRST_CHECK
        self.next_check = len(objective.history) + first_check
        self.kept: Point | None = None  # the best point of the last level that had one
        self.checked: tuple[Point, Parts] | None = None
        self.at_rest = math.nan  # J at zero parameters
        reference = flow._reference(self._approximation())
        objective.compile_ahead(flow._exact() if reference is None else reference.flow)

    def run(self, x: np.ndarray) -> FitResult[Any]:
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
            self._check_walls(x if point is None else point.x)
        if point is None:
            raise SolveError(
                "The objective or its gradient is not finite at the start. "
                + self.objective.loss._remedy()
            )
        return self._result(point, status)

    def _check_walls(self, x: np.ndarray) -> None:
        parameters = jnp.asarray(x, self.objective.dtype)
        flows = self.objective.flow._with(parameters), self.flow._with(parameters)
        _walls.check(flows[0], self.objective.loss, flows[1])

    def _best(self) -> Point | None:
        best = self.objective.best
        return best if best is not None and best.value < math.inf else self.kept

    def _descend_and_refine(self, x: np.ndarray) -> Status:
        status: Status = "stalled"
        while (approximation := self._approximation()) is not None:
            self.objective.search_with(approximation)
            point = self.objective(x)
            if self.level == self.first_level:
                rest = on_host(self.flow._at_rest())
                self.origin = point if np.array_equal(x, rest) else self.objective.uncounted(rest)
                self.at_rest, self.last_accurate = self.origin.value, point
                if not self.origin.gradient.any() and point.value < math.inf:
                    self.origin = point
            if point.value == math.inf:
                self._check_walls(x)
            if point.value == math.inf and not x.any():
                break
            if point.value < math.inf:
                status, point = self._descend(point)
                self.kept = self.objective.best = point
                if status != "inaccurate" and self._may_stay(point, self.tol**0.5):
                    return status
                status, x = "inaccurate", point.x
            if self.level == _DRAFT:
                x = self._leave_draft(point)
            self.level += 1
        return status

    def _leave_draft(self, point: Point) -> np.ndarray:
        """Where to go on from. The draft's latest gain may be owed to its own error alone."""
        self.next_check = len(self.objective.history) + _FIRST_CHECK
        earlier = self.last_accurate
        if point is not earlier and not self._accurate_parts(point).objective < earlier.value:
            self.kept = point = earlier
        return point.x

    def _approximation(self) -> AbstractFlow | None:
        return self.draft if self.level == _DRAFT else self.flow._approximation(self.level)

    def _may_stay(self, point: Point, fraction: float) -> bool:
        """Whether this level is accurate enough here."""
        allowed = min(fraction, _DRAFT_ERROR) if self.level == _DRAFT else fraction
        if accurate := self._is_accurate(point, allowed):
            self.last_accurate = point
        return accurate

    def _descend(self, point: Point) -> tuple[Status, Point]:
        """Run the optimiser at one discretisation."""
        if all(
            8 * abs(each.value) <= each.noise for each in (point, self.origin)
        ):  # a match already
            return "converged", point
        recent = collections.deque([point.value], maxlen=_WINDOW + 1)
        can_refine = self.flow._approximation(self.level + 1) is not None
        for point in self.iterate(self.objective, point):  # noqa: B020
            recent.append(point.value)
            if self.objective.failures > self.failures_borne:
                self.failures_borne = 2 * self.objective.failures
                self._check_walls(point.x)
            settled = max(recent) - min(recent) <= self._slack(point, self.tol)
            if len(recent) > _WINDOW and settled and self._is_flat(point):
                return "converged", self._last_unless_worse(point)
            if can_refine and len(self.objective.history) >= self.next_check:
                self.next_check += len(self.objective.history) * (3 if self.level == _DRAFT else 1)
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

    def _accurate_parts(self, point: Point) -> Parts:
        if self.checked is None or self.checked[0] is not point:
            self.checked = point, self._shoot_accurately(point)
        return self.checked[1]

    def _shoot_accurately(self, point: Point) -> Parts:
        reference = self.flow._reference(self.objective.flow)
        if reference is not None and point.end is not None:
            found = self.objective.parts_of(reference.flow, point.x)
            if np.abs(on_host(found.end) - on_host(point.end)).max() <= reference.gap:
                return found
        return self.objective.parts_of(self.flow._exact(), point.x)

    def _is_accurate(self, point: Point, fraction: float) -> bool:
        error = abs(float(self._accurate_parts(point).objective) - point.value)
        return error <= self._slack(point, fraction)

    def _result(self, point: Point, status: Status) -> FitResult[Any]:
        if status == "max_evaluations" and not self._is_accurate(point, _ROUGH):
            status = "inaccurate"
        exact = self.flow._exact() is self.flow
        found = (
            self._accurate_parts(point) if exact else self.objective.parts_of(self.flow, point.x)
        )
        if not math.isfinite(found.objective):
            raise SolveError(
                "The fitted parameters make the true flow blow up, though coarse steps passed over "
                "it. Use a larger nu, a wider or smoother kernel, or a nugget."
            )
        flow = self.flow._with(jnp.asarray(point.x, self.objective.dtype))
        return FitResult(
            flow=flow._settled(self.level, self.objective.loss._value, self.objective.nu),
            points=found.end,
            objective=float(found.objective),
            energy=float(found.energy),
            loss=float(found.loss),
            status=status,
            history=np.array(self.objective.history),
            _loss=self.objective.loss,
            _objective_at_rest=self.at_rest,
        )
