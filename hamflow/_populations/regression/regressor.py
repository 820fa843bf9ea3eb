"""Carry out a regression: plan it, fit from coarse to fine, and assess what was found."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from ..._base import checks
from ..._base.spelling import option
from ..._base.types import Points, Vectors
from ..._data.shapes import Image
from ..._data.specimens import Item, parts_of, present
from ..._fitting import Minimum, Objective, Status, choose_optimizer, minimise
from ..._flows import GeodesicFlow, has_control_points, survey, with_space
from ..._imaging.placement import shared_space
from ..._registration.nodes import images_of
from ..._registration.options import Options
from ..._registration.plan import STAGE_EVALUATIONS
from ..._registration.registrar import Registrar, Stage
from ..._registration.terms import choose_term
from ..atlas.cohort import gather, mean_points
from .problem import TrendProblem, Unknowns, stack
from .times import Clock, Times, checked_times
from .trend import PerSubject, Subject, Trend, advanced, shaped_like

Callback = Callable[[int, float], object]

_CRUSHED = 1e-3  # of the volume
_ROUNDING = 16  # units in the last place, within which landmarks do not differ
_TOL = 1e-4  # J is mostly the subjects' scatter, so its later digits say nothing of the trend


class _Constant(NamedTuple):
    """The best shape that does not change, in the search's units."""

    points: Float[np.ndarray, "n d"]
    loss: float
    has_loss: bool  # of more than round-off
    status: Status


class Regressor:
    """Fits a geodesic to subjects at given times. JAX must be set to the options' precision.

    Making it checks the input and chooses what the options leave open.

    Attributes:
        times: Each subject's.
        plan: Its source is the shape to start from.
        registrar: That of the plan, which gives the losses, their stages and the units.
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
        if any(images_of(item) for item in [*subjects, template] if item is not None):
            raise ValueError("A regression takes landmarks, curves and surfaces, and not images.")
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
        has_cells = any(part.cells is not None for part in parts_of(self.plan.term.source).values())
        self._by_flow = has_cells or not self.plan.term.is_matched

    @property
    def settings(self) -> dict[str, object]:
        """What is used, for a report."""
        clock = Clock.of(self.times)
        shared = {key: value for key, value in self.registrar.settings.items() if key != "source"}
        return shared | {"nu": self.nu, "first_time": clock.first, "time_span": clock.span}

    def fit(self, callback: Callback | None = None) -> Trend:
        """Fit the trend and then a constant shape, and warn if it is unconverged or folds.

        `callback` is as in `fit`, and counts the evaluations of all searches.
        """
        search = _Searches(self.registrar, callback)
        *coarse, last = self.registrar.stages
        options, rest = self.plan.options, self.registrar.reduced_flow
        offset = jnp.zeros_like(rest.momenta if self._by_flow else rest.points)
        unknowns = Unknowns(offset, rest.momenta)
        for stage in coarse:
            problem = self._problem(stage, stage.nu * self._leverage, unknowns)
            unknowns = search(problem, STAGE_EVALUATIONS).problem.unknowns
            if search.is_interrupted:
                break
        problem = self._problem(last, self.nu / self.registrar.units.nu, unknowns)
        best = search(problem, options.budget - len(search.history), options.restarts)
        history = np.array(search.history)
        constant = self._mean() if self.plan.term.is_matched else self._still(best.problem, search)
        trend = self._assessed(best, constant, history)
        _warn_of_faults(trend, constant)
        return trend

    def _mean(self) -> _Constant:
        """The best constant shape where points correspond."""
        registrar, plan = self.registrar, self.plan
        mean = mean_points(plan.targets)[present(plan.term.source)] / registrar.units.length
        # A template may have landmarks that no subject has, and that no loss sees.
        mean = np.where(np.isnan(mean), registrar.reduced_flow.points, mean)
        points = jnp.asarray(mean, plan.options.dtype)
        each = [registrar.loss(target, registrar.stages[-1]) for target in plan.prepared]
        loss = sum(float(one(points)) for one in each)
        rounding = len(each) * points.size * (_ROUNDING * np.spacing(np.abs(points).max())) ** 2
        return _Constant(mean, loss, loss > rounding, "converged")

    def _still(self, trend: TrendProblem, search: "_Searches") -> _Constant:
        """The best constant shape otherwise, which is searched for from the trend's base."""
        still = dataclasses.replace(trend, pace=jnp.zeros_like(trend.pace))
        best = search(still, self.plan.options.budget)
        found, status = best.evaluation, "interrupted" if search.is_interrupted else best.status
        has_loss = bool(found.loss > found.noise)
        return _Constant(np.asarray(found.end[0], float), float(found.loss), has_loss, status)

    def _problem(self, stage: Stage, nu: float, unknowns: Unknowns) -> TrendProblem:
        """In the search's units. The flow to the base has the price that a registration would."""
        registrar, dtype = self.registrar, self.plan.options.dtype
        return TrendProblem(
            start=registrar.reduced_flow,
            unknowns=unknowns,
            stacked=stack([registrar.loss(target, stage) for target in self.plan.prepared]),
            nu=jnp.asarray(nu, dtype),
            offset_nu=jnp.asarray(nu / self._leverage, dtype),
            pace=jnp.ones((), dtype),
            times=tuple(self._since_base.tolist()),
            by_flow=self._by_flow,
        )

    def _assessed(
        self,
        best: Minimum[TrendProblem],
        constant: _Constant,
        history: Float[np.ndarray, " evaluations"],
    ) -> Trend:
        """The result in the data's own units."""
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
            status="interrupted" if constant.status == "interrupted" else best.status,
            times=self.times,
            shapes=list(map(_as_subject, plan.targets)),
            fitted=fitted,
            residuals=self._residuals(fitted),
            constant_residuals=self._residuals(self._shapes_at([constant.points] * len(fitted))),
            flow=with_space(flow, shared_space(plan.term.source, *plan.targets)),
            history=history * units.loss,
            notes=tuple(plan.notes_on(plan.prepared)),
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

        offset = unknowns.offset * length
        if self._by_flow:
            base = advanced(flow_of(rest.points, offset), 1.0).points
        else:
            base = rest.points + offset
        return advanced(flow_of(base, unknowns.momenta * length), -self._base_time)

    def _shapes_at(self, ends: Sequence[Float[np.ndarray, "n d"]]) -> list[Subject]:
        """A shape under each subject's name, from points in the search's units."""
        source, length = _as_subject(self.plan.term.source), self.registrar.units.length
        return [
            shaped_like(source, end * length, target.name)
            for end, target in zip(ends, self.plan.targets, strict=True)
        ]

    def _residuals(self, shapes: Sequence[Subject]) -> PerSubject:
        return np.array(list(map(self.plan.term.gap, shapes, self.plan.targets)), float)


class _Searches:
    """Minimises problems in turn, with one history. After an interrupt, each is only evaluated."""

    def __init__(self, registrar: Registrar, callback: Callback | None) -> None:
        self._registrar, self._callback = registrar, callback
        self.history: list[float] = []
        self.is_interrupted = False

    def __call__(
        self, problem: TrendProblem, budget: int, restarts: int = 0
    ) -> Minimum[TrendProblem]:
        options = self._registrar.plan.options
        objective = Objective(problem, self._report)
        found = minimise(
            problem,
            objective,
            choose_optimizer("lbfgs" if options.optimizer is None else options.optimizer, problem),
            tol=options.tol or max(self._registrar.tol, _TOL),
            budget=1 if self.is_interrupted else budget,
            restarts=0 if self.is_interrupted else restarts,
            rng=np.random.default_rng(options.seed),
        )
        self.history += objective.history
        self.is_interrupted |= found.status == "interrupted"
        return found

    def _report(self, evaluations: int, objective: float) -> None:
        if self._callback is not None:
            self._callback(len(self.history) + evaluations, objective * self._registrar.units.loss)


def _middle(subjects: Sequence[Item], clock: Times, options: Options) -> int | None:
    """The subject to start from: of those with all objects, the nearest to the mean time.

    It is None where the points correspond and so have a mean, or where any subject may be cut.
    """
    # Rounding keeps the unit of time from deciding between two that are as near.
    distances = np.round(np.abs(clock - np.mean(clock)), 6)
    middle = min(
        range(len(subjects)),
        key=lambda k: (-len(parts_of(subjects[k])), distances[k], clock[k], subjects[k].name),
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
    if not trend.min_jacobian > _CRUSHED:
        fault = (
            "folds" if trend.folds else f"crushes a volume to {trend.min_jacobian:.1e} of itself"
        )
        checks.warn(f"The trend {fault}. Raise {option('nu')} or {option('width')}.")
