"""Carry out a plan: fit each target from coarse to fine, and check what was found."""

import copy
import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from jaxtyping import Float

from .._base import blas, checks
from .._base.errors import SolveError
from .._base.spelling import option
from .._data.grids import Points, transformed
from .._data.specimens import Item
from .._fitting import (
    Draft,
    FitResult,
    fit_quietly,
    fit_together,
    objective_at_rest,
    rescaled,
    times,
)
from .._flows import (
    SEARCH_STEPS,
    SURVEY_TIMES,
    Bundle,
    GeodesicFlow,
    Rows,
    compile_survey,
    survey,
    with_alignment,
    with_grids,
    with_space,
)
from .._imaging.placement import shared_space
from ..losses import AbstractLoss
from . import advice
from .control_points import grid_metric
from .named_kernels import named_hamiltonian
from .options import Options
from .plan import Plan
from .result import Registration
from .stages import COARSE_EVALUATIONS, Callback, Stage, run_stages
from .targets import Target
from .terms.base import specimen_in_units_of
from .verdict import judge

BATCH = 64
"""The most targets for `fit_together`, so that results keep coming and memory stays small."""

_WORTH_A_BATCH = 16  # targets, from which a batch saves more time than it takes to compile
# Newton's method would soon exploit the error of the usual steps, so they are checked as often as
# drafts are, and to the root of the default tolerance, which any fit must meet at its end.
_NEWTON_DRAFTS = [Draft("rk4", steps, 1e-3) for steps in SEARCH_STEPS[:-1]]
_SECOND_OPTIMIZER = "levenberg-marquardt"
_SECOND_BUDGET = 2  # times the first start's: it is the last resort, and a half turn can take 1,000


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Fitted(FitResult[GeodesicFlow]):
    """A fit to one target, in the source's frame.

    Attributes:
        stage_ends: The number of evaluations after each coarse stage.
        is_second_start: Whether Levenberg–Marquardt found it, after the first search had failed.
    """

    stage_ends: tuple[int, ...] = ()
    is_second_start: bool = False


class Assessment(NamedTuple):
    """A registration, and what else was found by the shot that checked it for folds.

    Attributes:
        result: The registration.
        extra: Where the flow takes the extra points that were asked for.
        frames: For each of the source's shapes, its points at `times`, if they were asked for.
        times: The times of the frames.
    """

    result: Registration
    extra: Points
    frames: dict[str, Float[np.ndarray, "times n d"]] | None
    times: Float[np.ndarray, " times"]


class Registrar:
    """Registers a plan's source to its targets, which all share one compilation.

    JAX must be set to the precision of the plan's options. A search counts in `units`, and so do
    `search_flow`, `stages` and `loss`. Everything else is in the data's own units.

    Attributes:
        plan: The plan that it carries out.
        nu: ν, as given or as chosen.
        tol: The relative change at which a search stops.
        flow: The flow at rest, which moves nothing.
        units: The units of a search.
        search_flow: `flow` in the units of a search.
        stages: The coarse stages, and then the last.
        is_dense: `plan.is_dense`, which holds while an atlas's template changes.
    """

    def __init__(self, plan: Plan) -> None:
        options, self.units = plan.options, plan.term.units
        self._adopt(plan)
        term = self._search_term
        self.nu = (
            term.default_nu(term.loss_width) * self.units.nu if options.nu is None else options.nu
        )
        scales = [scale / self.units.length for scale in plan.coarse_scales]
        self.stages = [Stage(s, term.default_nu(s), COARSE_EVALUATIONS, True) for s in scales]
        self.stages.append(Stage(term.loss_width, self.nu / self.units.nu))
        self.is_dense = plan.is_dense
        self.tol = options.tol or term.default_tol
        self._metric = None  # which leaves the preconditioner to the flow
        if plan.control.nodes is not None and options.kernel == "gaussian":
            widths = list(filter(None, [plan.term.width, plan.coarse_width]))
            self._metric = grid_metric(plan.control.nodes, widths, options.nugget)
        if warning := advice.on_control_points(plan):
            checks.warn(warning)

    def _adopt(self, plan: Plan) -> None:
        self.plan, self._search_term = plan, plan.term.in_units_of(self.units.length)
        self.flow, self.search_flow = _at_rest(plan, 1.0), _at_rest(plan, self.units.length)

    def moved(self, source: Item, control_points: Points | None) -> Self:
        """The registrar of a changed source, such as a template, with the same ν and code."""
        plan, changed = self.plan, copy.copy(self)
        control = plan.control._replace(points=control_points)
        changed._adopt(
            dataclasses.replace(plan, term=plan.term.with_source(source), control=control)
        )
        return changed

    def loss(self, target: Target, stage: Stage) -> AbstractLoss:
        """The loss against a target in one of `stages`."""
        padded = self.plan.term.padded(target.aligned, self.plan.aligned)
        return self._search_term.loss(specimen_in_units_of(padded, self.units.length), stage.scale)

    @blas.on_one_thread()
    def fit(
        self,
        target: Target,
        callback: Callback | None = None,
        *,
        start: Points | None = None,
        stages: Sequence[Stage] | None = None,
    ) -> Fitted:
        """Fit the target in the source's frame.

        Args:
            target: One of the plan's targets.
            callback: Is told of each evaluation, counted over all the stages.
            start: The momenta to start from. The default is rest.
            stages: The stages to take. The default is all of `self.stages`.
        """
        options, stages, flow = self.plan.options, stages or self.stages, self.starting_at(start)
        by_newton = self._is_for_newton(target)
        fitted = self._run(flow, target, stages, options, callback, by_newton=by_newton)
        if self.plan.affords_second_order and stages[-1].limit is None:
            second = dataclasses.replace(options, **self._second_options)
            again = functools.partial(self._run, flow, target, stages[-1:], second, callback)
            fitted = with_second_start(fitted, functools.partial(again, fitted.evaluations))
        return self._in_own_units(fitted)

    def _is_for_newton(self, target: Target) -> bool:
        """Newton's method is lost far from a minimum, so it needs a target that is near."""
        term = self.plan.term
        return self.is_dense and term.travel(target.aligned) <= term.width

    @blas.on_one_thread()
    def fit_together(
        self,
        targets: Sequence[Target],
        starts: Float[np.ndarray, "targets n d"] | None = None,
    ) -> list[Fitted | None]:
        """Fit many small targets in one batch. Each for which this gives None needs `fit`.

        `starts` are the momenta to start from.
        """
        if (
            len(targets) < _WORTH_A_BATCH
            or self.plan.options.restarts
            or not self.plan.is_for_bundles
        ):
            return [None] * len(targets)
        flow, nu, length = self.search_flow, self.stages[-1].nu, self.units.length
        (bundle, goals), rest = self.bundle_for(targets), np.asarray(flow.points)
        momenta = np.zeros_like(goals) if starts is None else starts.reshape(goals.shape) / length
        one, identity = jax.device_put((rest.dtype.type(1), np.eye(len(rest), dtype=rest.dtype)))
        inverse = np.asarray(flow.metric(one)(identity))
        root = np.kron(np.linalg.cholesky(inverse), np.eye(rest.shape[1]))
        found = fit_together(bundle, goals, momenta.astype(rest.dtype), root, nu=nu, tol=self.tol)

        def fitted(k: int) -> Fitted:
            own, energy, loss = (
                found.momenta[k].reshape(rest.shape),
                found.energies[k],
                found.losses[k],
            )
            result = Fitted(
                flow=flow.with_parameters(jax.device_put(own)),
                points=jax.device_put(found.ends[k].reshape(rest.shape)),
                objective=float(nu * energy / 2 + loss),
                energy=float(energy),
                loss=float(loss),
                status="converged",
                history=np.array(found.histories[k]),
                _objective_at_rest=float(np.nansum((goals[k] - rest.ravel()) ** 2)),
                _stationarity=lambda: self.evaluate(targets[k], own * length).stationarity,
            )
            return self._in_own_units(result)

        return [fitted(k) if is_found else None for k, is_found in enumerate(found.converged)]

    def bundle_for(self, targets: Sequence[Target]) -> tuple[Bundle, Rows]:
        """What shoots the source's landmarks, and each target's goals, in the units of a search."""
        points = np.asarray(self.search_flow.points)
        goals = np.array([self.plan.term.goals(target.aligned) for target in targets])
        goals = (goals.reshape(len(targets), -1) / self.units.length).astype(points.dtype)
        return Bundle(self.search_flow.H, points), goals

    def evaluate(self, target: Target, momenta: Points) -> Fitted:
        """Shoot these momenta, as a fit of one evaluation, which compiles no further code."""
        once = self.stages[-1]._replace(limit=1)
        found = self._run(self.starting_at(momenta), target, [once], self.plan.options, None)
        return self._in_own_units(found)

    def starting_at(self, momenta: Points | None) -> GeodesicFlow:
        """`search_flow` with these momenta, which are in the data's own units."""
        if momenta is None:
            return self.search_flow
        reduced = (momenta / self.units.length).astype(self.plan.options.dtype)
        return self.search_flow.with_parameters(jax.device_put(reduced))

    def _in_own_units(self, fitted: Fitted) -> Fitted:
        flow = self.flow.with_parameters(times(fitted.flow.momenta, self.units.length))
        return rescaled(fitted, flow, self.units.length, self.units.loss)

    def _run(
        self,
        start: GeodesicFlow,
        target: Target,
        stages: Sequence[Stage],
        options: Options,
        callback: Callback | None,
        counted: int = 0,
        *,
        by_newton: bool = False,
    ) -> Fitted:
        def search(
            before: FitResult[GeodesicFlow] | None,
            stage: Stage,
            limit: int,
            restarts: int,
            report: Callback,
        ) -> FitResult[GeodesicFlow]:
            return fit_quietly(
                start if before is None else before.flow,
                self.loss(target, stage),
                nu=stage.nu,
                optimizer="lbfgs" if options.optimizer is None else options.optimizer,
                max_evaluations=limit,
                tol=self.tol,
                restarts=restarts,
                seed=options.seed,
                callback=lambda count, objective: report(count, objective * self.units.loss),
                metric=self._metric,
                drafts=_NEWTON_DRAFTS if by_newton else self.plan.term.drafts(stage.is_coarse),
                by_newton=by_newton,
                is_rough=stage.is_coarse,
            )

        found = run_stages(search, stages, options, callback, counted=counted)
        status = "interrupted" if found.is_interrupted else found.last.status
        fitted = Fitted(**vars(found.last), stage_ends=found.stage_ends)
        return dataclasses.replace(fitted, status=status, history=found.history)

    @property
    def _second_options(self) -> dict[str, Any]:
        budget = _SECOND_BUDGET * self.plan.options.budget
        return {"optimizer": _SECOND_OPTIMIZER, "max_evaluations": budget}

    def compile_assessment(self, extra: Points | None = None) -> None:
        """Compile what `assess` will run for such arguments. Another thread can, during a fit."""
        with jax.enable_x64(not self.plan.options.float32):  # which each thread has for itself
            compile_survey(self.flow, self.plan.term.points[:0] if extra is None else extra)

    def assess(
        self, target: Target, fitted: Fitted, extra: Points | None = None, *, frames: bool = False
    ) -> Assessment:
        """Take a fit to the target's own frame, judge it, and warn of each doubt.

        The shot that looks for folds also carries any `extra` points, and keeps `frames` if asked.
        """
        term, flow, points = self.plan.term, fitted.flow, fitted.points
        ends = np.asarray(points, float)  # in the source's frame
        if target.alignment is not None:
            flow = with_alignment(flow, target.alignment)
            points = jax.device_put(transformed(ends, target.alignment).astype(points.dtype))
        extra = term.points[:0] if extra is None else extra
        found = survey(
            flow, np.asarray(points), extra, frames=frames, may_have_frames=not term.takes_images
        )
        # The flow learns its space only now, since the survey was compiled for a flow without one.
        flow = with_space(flow, shared_space(term.source, target.given))
        if (grids := term.image_grids(target.given)) is not None:
            flow = with_grids(flow, grids)
        notes, chosen = self.plan.notes_on([target]), {}
        method = {"optimizer": "newton"} if self._is_for_newton(target) else {}
        if fitted.is_second_start:
            chosen, name = self._second_options, option("optimizer", _SECOND_OPTIMIZER)
            first = "Newton's method" if method else "L-BFGS"
            notes.append(
                f"{target.label}: {first} did not converge, so this fit is that of {name}."
            )
        verdict = judge(term, target, ends, found.least_jacobian, found.jacobians)
        unfinished = [] if fitted.converged else [fitted.message]
        result = Registration(
            flow=flow,
            points=points,
            objective=fitted.objective,
            energy=fitted.energy,
            loss=fitted.loss,
            penalty=term.penalty(target.aligned, ends),
            status=fitted.status,
            history=fitted.history,
            source=term.source,
            target=target.given,
            residual=term.residual(term.moved_to(ends), target.aligned),
            score=verdict.score,
            doubts=unfinished + verdict.doubts,
            min_jacobian=found.least_jacobian,
            stage_ends=fitted.stage_ends,
            initial_objective=objective_at_rest(fitted),
            notes=tuple(notes),
            settings=self.settings | method | chosen,
            options=self.options | chosen,
            _stationarity=functools.partial(getattr, fitted, "stationarity"),
            _term=term,
            _jacobians=found.jacobians,
        )
        for doubt in result.doubts:
            checks.warn(f"{target.label}: {doubt}")
        path = None if found.frames is None else term.flow_points.of_shapes(found.frames)
        return Assessment(result, found.extra, path, SURVEY_TIMES)

    @property
    def settings(self) -> dict[str, object]:
        """What is used, for a report."""
        plan, options = self.plan, self.plan.options
        named = options.optimizer if isinstance(options.optimizer, str | None) else "optax"
        return {
            "source": plan.term.source.name,
            "kernel": options.kernel,
            **self._chosen,
            "coarse_stages": list(plan.coarse_scales),
            "partial": options.partial,
            "nugget": options.nugget,
            "sums": {"flow": plan.flow_sums.in_words(), "loss": plan.loss_sums.in_words()},
            "control_points": len(self.flow.control_points),
            "optimizer": named,
        }

    @property
    def options(self) -> dict[str, Any]:
        """The options that were given and those that were chosen, which together repeat the run."""
        chosen = {name: value for name, value in self._chosen.items() if value is not None}
        # A dictionary that was given may name only some objects, and the chosen one names all.
        by_object = {name: value for name, value in chosen.items() if isinstance(value, dict)}
        return chosen | self.plan.options.given() | by_object

    @property
    def _chosen(self) -> dict[str, Any]:
        """The value of each option that may have been left to the data."""
        plan, given_tol = self.plan, self.plan.options.kernel_tol
        used_tol = plan.flow_sums.tol or plan.loss_sums.tol
        return {
            "loss": None,  # which the term fills in, but which is to come first
            "width": plan.term.width,
            "coarse_width": plan.coarse_width,
            **plan.term.settings(),
            "coarse_stages": list(plan.coarse_scales) if plan.term.has_width else None,
            "nu": self.nu,
            "control_spacing": plan.control.spacing,
            "kernel_tol": used_tol if given_tol is None else given_tol,
            "align": plan.options.align,
        }


def with_second_start(first: Fitted, search: Callable[[], Fitted]) -> Fitted:
    """The first fit, unless it has not converged and a second `search` does better.

    The second search is by Levenberg–Marquardt. It goes back to the start, since the first has by
    now entered a valley that neither method soon leaves.
    """
    if first.status not in ("max_evaluations", "inaccurate"):
        return first
    try:
        second = search()
    except SolveError:
        return first  # which says that it has not converged
    except KeyboardInterrupt:
        return dataclasses.replace(first, status="interrupted")
    history = np.r_[first.history, second.history]
    if second.converged or second.objective < first.objective:
        return dataclasses.replace(second, history=history, is_second_start=True)
    status = second.status if second.status == "interrupted" else first.status
    return dataclasses.replace(first, status=status, history=history)


def _at_rest(plan: Plan, unit: float) -> GeodesicFlow:
    """The plan's flow with no momenta, and with its lengths as multiples of `unit`."""
    options, q = plan.options, plan.control.points
    H = named_hamiltonian(
        options.kernel,
        plan.term.width / unit,
        coarse_width=None if plan.coarse_width is None else plan.coarse_width / unit,
        tol=plan.flow_sums.tol,
        nugget=options.nugget,
    )
    return GeodesicFlow(
        H,
        (plan.term.points / unit).astype(options.dtype),
        momenta=np.zeros(np.shape(plan.term.points if q is None else q), options.dtype),
        control_points=None if q is None else (q / unit).astype(options.dtype),
        steps=options.steps,
        solver=options.solver,
    )
