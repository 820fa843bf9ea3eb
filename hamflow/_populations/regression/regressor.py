"""Carry out a regression: plan it, fit from coarse to fine, and assess what was found."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from ... import losses
from ..._base import blas, checks
from ..._base.spelling import option
from ..._base.types import Points, Vectors
from ..._data.shapes import Image
from ..._data.specimens import Item, present, shapes_of
from ..._fitting import Minimum, Objective, Status, choose_optimizer, minimise
from ..._flows import GeodesicFlow, has_control_points, survey, with_space
from ..._imaging.placement import shared_space
from ..._registration.options import Options
from ..._registration.registrar import Registrar
from ..._registration.stages import Callback, Stage, StagesRun, run_stages
from ..._registration.terms.choice import choose_term
from ..atlas.cohort import gather, mean_points
from .problem import TrendProblem, Unknowns
from .times import Clock, Times, checked_times
from .trend import PerSubject, Subject, Trend, advanced, shaped_like, warn_of_folds
from .within import refuse_images

_ROUNDING = 16  # units in the last place, within which landmarks do not differ
_TOL = 1e-4  # J is mostly the subjects' scatter, so its later digits say nothing of the trend


class _Searched(NamedTuple):
    """The result of one stage, as `run_stages` needs it."""

    best: Minimum[TrendProblem]
    status: Status
    history: Float[np.ndarray, " evaluations"]


class _Constant(NamedTuple):
    """The best shape that does not change, in the search's units."""

    points: Float[np.ndarray, "n d"]
    loss: float
    has_loss: bool  # whether the loss is more than round-off
    status: Status


class Regressor:
    """Fits a geodesic to subjects at given times. JAX must be set to the options' precision.

    Making it checks the input and chooses what the options leave open.

    Attributes:
        times: Each subject's time.
        plan: The plan, whose source is the shape to start from.
        registrar: The plan's registrar, which gives the losses, their stages and the units.
        nu: ν, as given or as chosen.
    """

    def __init__(
        self,
        subjects: Sequence[Item],
        times: ArrayLike,
        options: Options,
        template: Item | None = None,
    ) -> None:
        self.times = checked_times(times, [subject.name for subject in subjects])
        clock = Clock.of(self.times).read(self.times)
        self._base_time = float(np.mean(clock))
        refuse_images([*subjects, *([] if template is None else [template])])
        if template is None and (middle := _middle(subjects, clock, options)) is not None:
            template, self._base_time = subjects[middle], float(clock[middle])
        keep = template is not None
        cohort = gather(subjects, options, template=template, keep=keep, what="A regression")
        for error in cohort.left_out.values():
            raise error
        self.plan, self.registrar = cohort.plan, Registrar(cohort.plan)
        self._since_base = clock - self._base_time
        # The losses pull on the momenta this many times as hard as one registration's would.
        self._leverage = float(np.sum((clock - np.mean(clock)) ** 2))
        self.nu = self.registrar.nu * self._leverage if options.nu is None else options.nu
        has_cells = any(
            part.cells is not None for part in shapes_of(self.plan.term.source).values()
        )
        self._by_flow = has_cells or not self.plan.term.is_matched

    @property
    def settings(self) -> dict[str, object]:
        """What is used, for a report."""
        clock = Clock.of(self.times)
        shared = {key: value for key, value in self.registrar.settings.items() if key != "source"}
        return shared | {"nu": self.nu, "first_time": clock.first, "time_span": clock.span}

    @blas.on_one_thread()
    def fit(self, callback: Callback | None = None) -> Trend:
        """Fit the trend and then a constant shape, and warn if it is unconverged or folds.

        `callback` is as in `fit`, and counts the evaluations of all searches.
        """
        *coarse, last = self.registrar.stages
        stages = [stage._replace(nu=stage.nu * self._leverage) for stage in coarse]
        stages.append(last._replace(nu=self.nu / self.registrar.units.nu))
        rest = self.registrar.search_flow
        still = np.zeros((rest.momenta if self._by_flow else rest.points).shape, rest.points.dtype)
        start = Unknowns(jax.device_put(still), rest.momenta)

        def problem_of(before: _Searched | None, stage: Stage) -> TrendProblem:
            return self._problem(stage, start if before is None else before.best.problem.unknowns)

        found = self._run(problem_of, stages, self.plan.options, callback)
        constant = self._mean() if self.plan.term.is_matched else self._still(found, callback)
        trend = self._assessed(found, constant)
        _warn_of_faults(trend, constant)
        return trend

    def _run(
        self,
        problem_of: Callable[[_Searched | None, Stage], TrendProblem],
        stages: Sequence[Stage],
        options: Options,
        callback: Callback | None,
        counted: int = 0,
    ) -> StagesRun[_Searched]:
        """Minimise the problem of each stage, which may start from the result of the one before."""
        tol, unit = options.tol or max(self.registrar.tol, _TOL), self.registrar.units.loss

        def search(
            before: _Searched | None, stage: Stage, limit: int, restarts: int, report: Callback
        ) -> _Searched:
            problem = problem_of(before, stage)
            objective = Objective(problem, lambda count, value: report(count, value * unit))
            iterate = choose_optimizer(options.optimizer or "lbfgs", problem)
            rng = np.random.default_rng(options.seed)
            best = minimise(
                problem, objective, iterate, tol=tol, budget=limit, restarts=restarts, rng=rng
            )
            return _Searched(best, best.status, np.array(objective.history))

        return run_stages(search, stages, options, callback, counted=counted)

    def _mean(self) -> _Constant:
        """The best constant shape where points correspond."""
        registrar, plan = self.registrar, self.plan
        mean = mean_points(plan.aligned)[present(plan.term.source)] / registrar.units.length
        # A template may have landmarks that no subject has, and that no loss sees.
        mean = np.where(np.isnan(mean), registrar.search_flow.points, mean)
        points = mean.astype(plan.options.dtype)
        each = [registrar.loss(target, registrar.stages[-1]) for target in plan.targets]
        loss = sum(losses.evaluator_of(one)(points).value for one in each)
        rounding = len(each) * points.size * (_ROUNDING * np.spacing(np.abs(points).max())) ** 2
        return _Constant(mean, loss, loss > rounding, "converged")

    def _still(self, trend: StagesRun[_Searched], callback: Callback | None) -> _Constant:
        """The best constant shape where points do not correspond, searched for from the trend's."""
        problem = trend.last.best.problem
        still = dataclasses.replace(problem, pace=jnp.asarray(0, problem.pace.dtype))
        stage = self.registrar.stages[-1]._replace(limit=1 if trend.is_interrupted else None)
        options = dataclasses.replace(self.plan.options, restarts=0)
        try:
            last = self._run(lambda *_: still, [stage], options, callback, len(trend.history)).last
        except KeyboardInterrupt:  # before the first evaluation; the trend is still worth having
            base = np.asarray(trend.last.best.evaluation.end[0], float)
            return _Constant(base, math.nan, False, "interrupted")
        found = last.best.evaluation
        status = "interrupted" if trend.is_interrupted else last.status
        has_loss = bool(found.loss > found.noise)
        return _Constant(np.asarray(found.end[0], float), float(found.loss), has_loss, status)

    def _problem(self, stage: Stage, unknowns: Unknowns) -> TrendProblem:
        """The problem of one stage. The flow to the base has the price of a registration."""
        registrar, dtype = self.registrar, self.plan.options.dtype
        return TrendProblem(
            start=registrar.search_flow,
            unknowns=unknowns,
            each_loss=[registrar.loss(target, stage) for target in self.plan.targets],
            nu=jnp.asarray(stage.nu, dtype),
            offset_nu=jnp.asarray(stage.nu / self._leverage, dtype),
            pace=jnp.asarray(1, dtype),
            times=tuple(self._since_base.tolist()),
            by_flow=self._by_flow,
            has_own_steps=self.plan.options.steps is not None,
        )

    def _assessed(self, outcome: StagesRun[_Searched], constant: _Constant) -> Trend:
        """The result in the data's own units."""
        best, is_interrupted = outcome.last.best, outcome.is_interrupted
        plan, units, found = self.plan, self.registrar.units, best.evaluation
        ends = np.asarray(found.end, float)
        flow, fitted = self._from_earliest(best.problem.unknowns), self._shapes_at(list(ends))
        end = (ends[np.argmax(self.times)] * units.length).astype(plan.options.dtype)
        energy, loss = float(found.energy) * units.length**2, float(found.loss) * units.loss
        constant_loss = math.nan if constant.status == "interrupted" else constant.loss * units.loss
        return Trend(
            r2=1 - loss / constant_loss if constant.has_loss else math.nan,
            objective=self.nu * energy / 2 + loss,
            energy=energy,
            loss=loss,
            constant_loss=constant_loss,
            min_jacobian=survey(flow, end, end[:0], frames=False).least_jacobian,
            status="interrupted"
            if is_interrupted or constant.status == "interrupted"
            else best.status,
            times=self.times,
            shapes=list(map(_as_subject, plan.aligned)),
            fitted=fitted,
            residuals=self._residuals(fitted),
            constant_residuals=self._residuals(self._shapes_at([constant.points] * len(fitted))),
            flow=with_space(flow, shared_space(plan.term.source, *plan.aligned)),
            history=outcome.history * units.loss,
            notes=tuple(plan.notes_on(plan.targets)),
            settings=self.settings,
        )

    def _from_earliest(self, unknowns: Unknowns) -> GeodesicFlow:
        """The true geodesic, in the data's own units."""
        rest, length = self.registrar.flow, self.registrar.units.length

        def flow_of(points: Points, momenta: Vectors) -> GeodesicFlow:
            return GeodesicFlow(
                rest.H,
                points,
                momenta=momenta,
                control_points=rest.control_points if has_control_points(rest) else None,
                solver=rest.solver if rest.steps is None else None,
            )

        offset, momenta = (np.asarray(part) * length for part in unknowns)
        if self._by_flow:
            base = advanced(flow_of(rest.points, offset), 1.0).points
        else:
            base = np.asarray(rest.points) + offset
        return advanced(flow_of(base, momenta), -self._base_time)

    def _shapes_at(self, ends: Sequence[Float[np.ndarray, "n d"]]) -> list[Subject]:
        """A shape under each subject's name, from points in the search's units."""
        source, length = _as_subject(self.plan.term.source), self.registrar.units.length
        return [
            shaped_like(source, end * length, target.name)
            for end, target in zip(ends, self.plan.aligned, strict=True)
        ]

    def _residuals(self, shapes: Sequence[Subject]) -> PerSubject:
        return np.array(list(map(self.plan.term.residual, shapes, self.plan.aligned)), float)


def _middle(subjects: Sequence[Item], clock: Times, options: Options) -> int | None:
    """The subject to start from: of those with all objects, the nearest to the mean time.

    It is None where the points correspond and so have a mean, or where any subject may be cut.
    """
    # Rounding keeps the unit of time from deciding between two that are as near.
    distances = np.round(np.abs(clock - np.mean(clock)), 6)
    middle = min(
        range(len(subjects)),
        key=lambda k: (-len(shapes_of(subjects[k])), distances[k], clock[k], subjects[k].name),
    )
    if options.partial or choose_term(subjects[middle], subjects, options).is_matched:
        return None
    return middle


def _as_subject(item: Item) -> Subject:
    assert not isinstance(item, Image)  # which a `Regressor` refuses
    return item


def _warn_of_faults(trend: Trend, constant: _Constant) -> None:
    if not trend.converged:
        checks.warn(trend.message)
    elif math.isnan(trend.r2):
        checks.warn("The shapes do not differ, so there is nothing to explain, and R² is NaN.")
    elif constant.status != "converged":
        checks.warn(
            "The fit of a constant shape has not converged, so R² may be too high. Raise "
            f"{option('max_evaluations')}, or loosen {option('tol')}."
        )
    warn_of_folds(trend)
