"""Carry out a plan: fit each target from coarse to fine, and assess what was found."""

import copy
import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from .._base import checks
from .._base.spelling import option
from .._data.shapes import grid_of, header_of
from .._data.specimens import present, refill, with_points
from .._fitting import fit_quietly, objective_at_rest, rescaled
from .._flows import (
    SURVEY_TIMES,
    GeodesicFlow,
    ImageGrids,
    Metric,
    aligned,
    compile_survey,
    survey,
    with_alignment,
    with_grids,
    with_space,
)
from .._imaging.placement import shared_space
from ..losses import AbstractLoss
from . import advice as _advice
from .named_kernels import named_hamiltonian
from .node_metric import grid_metric
from .nodes import are_nodes, as_given, images_of, with_voxels
from .plan import STAGE_EVALUATIONS, Plan
from .result import Registration
from .second_start import SECOND_BUDGET, SECOND_ORDER, Fitted, improved
from .summing import Points
from .targets import Target
from .terms import DataTerm, ObjectsTerm, lead_scan
from .units import Units

Callback = Callable[[int, float], object]


class Stage(NamedTuple):
    """The scale of the loss and ν for one search, in its units."""

    scale: float | None
    nu: float


class Assessment(NamedTuple):
    """A registration, and what else the shot that checked it for folds has found."""

    result: Registration
    extra: Points
    """Where the flow takes the extra points."""
    frames: Float[np.ndarray, "times n d"] | None
    """The points of the source's shapes that are not missing, at `times`."""
    times: Float[np.ndarray, " times"]


class Registrar:
    """Registers a plan's source to its targets, which all share one compilation.

    JAX must be set to the precision of the plan's options. Making it chooses ν, and warns of
    control points that cannot reach the source.

    Attributes:
        plan: What it carries out.
        nu: ν, as given or as chosen.
        flow: The flow from which each fit starts, which moves nothing.
        units: What the search counts in, which suits the floating type.
        reduced_flow: `flow` in those.
        stages: The coarse ones, and then the last.
        tol: The relative change at which a search stops.
    """

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.flow = _at_rest(plan, 1.0)
        self.units = units = Units.of(plan.term)
        self._term = units.reduced_term(plan.term)
        self.reduced_flow = _at_rest(plan, units.length)
        loss_width = None if plan.loss_width is None else plan.loss_width / units.length
        scales = [scale / units.length for scale in plan.coarse_stages]
        given = plan.options.nu
        self.nu = self._default_nu(loss_width) * units.nu if given is None else given
        self.stages = [Stage(scale, self._default_nu(scale)) for scale in scales]
        self.stages.append(Stage(loss_width, self.nu / units.nu))
        exact_tol = 1e-4 if plan.options.float32 else 1e-6
        rough_tol = (lead_scan(plan.term) or plan.term).tol
        self.tol = plan.options.tol or (exact_tol if plan.term.is_matched else rough_tol)
        self._metric = _metric_of(plan)
        if advice := _advice.on_control_points(plan):
            checks.warn(advice)

    @property
    def settings(self) -> dict[str, object]:
        """What is used, for a report."""
        plan, options = self.plan, self.plan.options
        return {
            "source": plan.term.source.name,
            "loss": None,  # for its place
            "kernel": options.kernel,
            "width": plan.width,
            "coarse_width": plan.coarse_width,
            **plan.term.settings(plan.loss_width),
            "partial": options.partial,
            "coarse_stages": list(plan.coarse_stages),
            "nu": self.nu,
            "nugget": options.nugget,
            "kernel_tol": self._kernel_tol,
            "sums": {"flow": plan.flow_sums.in_words(), "loss": plan.loss_sums.in_words()},
            "align": options.align,
            "control_spacing": plan.control_spacing,
            "control_points": len(self.flow.control_points),
            "optimizer": options.optimizer
            if isinstance(options.optimizer, str | None)
            else "optax",
        }

    @property
    def options(self) -> dict[str, Any]:
        """The options that were given and those that were chosen, which together repeat the run."""
        plan = self.plan
        chosen = {
            "loss": None,  # for its place
            "width": plan.width,
            "coarse_width": plan.coarse_width,
            **plan.term.settings(plan.loss_width),
            "coarse_stages": list(plan.coarse_stages) if plan.term.has_stages else None,
            "nu": self.nu,
            "control_spacing": plan.control_spacing,
            "kernel_tol": self._kernel_tol,
            "align": plan.options.align,
        }
        used = {name: value for name, value in chosen.items() if value is not None}
        by_object = {name: value for name, value in used.items() if isinstance(value, dict)}
        return used | plan.options.given() | by_object

    @property
    def note(self) -> str | None:
        """What may surprise the user about the plan, though nothing is wrong with it."""
        notes = self.plan.notes_on(self.plan.prepared)
        return " ".join(filter(None, [_advice.on_exact_flow(self.plan), *notes])) or None

    def at(self, points: Points, control_points: Points | None, voxels: np.ndarray) -> "Registrar":
        """The registrar of the same source at other points, with the same ν and compiled code.

        `voxels` are the values of its images, as `voxels_of` lists them.
        """
        term = self.plan.term
        source = with_voxels(with_points(term.source, refill(points, present(term.source))), voxels)
        moved = copy.copy(self)
        moved.plan = plan = dataclasses.replace(
            self.plan, term=dataclasses.replace(term, source=source), control_points=control_points
        )
        moved._term = self.units.reduced_term(plan.term)
        moved.flow = _at_rest(plan, 1.0)
        moved.reduced_flow = _at_rest(plan, self.units.length)
        return moved

    def loss(self, target: Target, stage: Stage) -> AbstractLoss:
        """The loss against a target in one of `stages`, in the search's `units`."""
        plan = self.plan
        padded = self.units.reduced(plan.term.padded(target.aligned, plan.targets))
        return self._term.loss(padded, stage.scale, plan.loss_sums.tol, plan.options.dtype)

    def fit(
        self, target: Target, callback: Callback | None = None, *, start: Points | None = None
    ) -> Fitted:
        """Fit the target in the source's frame, stage by stage, with one history for all stages.

        `callback` is as in `fit`, and counts the evaluations of all stages. A fit that has the
        momenta `start` goes on from them, without the coarse stages.
        """
        options = self.plan.options
        flow, earlier, interrupted = self._starting_at(start), np.zeros(0), False
        stage_ends = []

        def report(evaluations: int, objective: float) -> None:
            if callback is not None:
                callback(len(earlier) + evaluations, objective)

        search = functools.partial(self._search, target=target, callback=report)
        for stage in self.stages[:-1] if start is None else []:
            rough = search(flow, stage, max_evaluations=STAGE_EVALUATIONS)
            flow, earlier = rough.flow, np.r_[earlier, rough.history]
            stage_ends.append(len(earlier))
            if interrupted := rough.status == "interrupted":
                break
        # After an interrupt, one evaluation gives the final objective at the best point so far.
        last_search = functools.partial(
            search,
            flow,
            self.stages[-1],
            max_evaluations=1 if interrupted else options.budget - len(earlier),
            restarts=0 if interrupted else options.restarts,
        )
        fitted = last_search()
        earlier = np.r_[earlier, fitted.history]
        status = "interrupted" if interrupted else fitted.status
        fitted = dataclasses.replace(fitted, status=status, history=earlier)
        if self.plan.affords_second_order:
            budget = SECOND_BUDGET * options.budget
            again = functools.partial(last_search, optimizer=SECOND_ORDER, max_evaluations=budget)
            fitted = improved(fitted, again)
        return dataclasses.replace(self._in_own_units(fitted), stage_ends=tuple(stage_ends))

    def advance(
        self,
        target: Target,
        start: Points,
        stage: Stage,
        evaluations: int,
        callback: Callback | None = None,
    ) -> Fitted:
        """A short search in one of `stages`, from the momenta `start`."""
        flow = self._starting_at(start)
        found = self._search(flow, stage, target, callback, max_evaluations=evaluations)
        return self._in_own_units(found)

    def _starting_at(self, momenta: Points | None) -> GeodesicFlow:
        flow = self.reduced_flow
        if momenta is None:
            return flow
        reduced = jnp.asarray((momenta / self.units.length).astype(self.plan.options.dtype))
        return flow.with_parameters(reduced)

    def _search(
        self,
        flow: GeodesicFlow,
        stage: Stage,
        target: Target,
        callback: Callback | None,
        *,
        max_evaluations: int,
        restarts: int = 0,
        optimizer: str | None = None,
    ) -> Fitted:
        options = self.plan.options

        def report(evaluations: int, objective: float) -> None:
            if callback is not None:
                callback(evaluations, objective * self.units.loss)

        found = fit_quietly(
            flow,
            self.loss(target, stage),
            nu=stage.nu,
            optimizer=optimizer or ("lbfgs" if options.optimizer is None else options.optimizer),
            max_evaluations=max_evaluations,
            tol=self.tol,
            restarts=restarts,
            seed=options.seed,
            callback=report,
            metric=self._metric,
        )
        return Fitted(**vars(found))

    def _in_own_units(self, fitted: Fitted) -> Fitted:
        units = self.units
        flow = self.flow.with_parameters(fitted.flow.momenta * units.length)
        return rescaled(fitted, flow, units.length, units.loss)

    def note_on(self, target: Target, fitted: Fitted) -> str | None:
        """What was chosen during this fit, and so is not among the `options`."""
        if not fitted.is_second_start:
            return None
        return (
            f"{target.label}: L-BFGS did not converge, so this fit is that of "
            f"{option('optimizer', SECOND_ORDER)}."
        )

    def compile_assessment(self, *, extra: Points | None = None, frames: bool = False) -> None:
        """Compile what `assess` will run for such arguments. Another thread can, during a fit."""
        flow = self.flow
        with jax.enable_x64(not self.plan.options.float32):  # which each thread has for itself
            if self.plan.options.align != "none":
                flow = with_alignment(flow, np.eye(flow.points.shape[1] + 1))
            compile_survey(flow, self._or_no_points(extra), frames=frames)

    def assess(
        self,
        target: Target,
        fitted: Fitted,
        *,
        extra: Points | None = None,
        frames: bool = False,
    ) -> Assessment:
        """Take a fit to the target's own frame, and warn if it is unconverged, folded or poor.

        The shot that looks for folds also carries any `extra` points, and keeps `frames` if asked.
        """
        term, flow, points = self.plan.term, fitted.flow, fitted.points
        moved = with_points(term.source, refill(points, present(term.source)))
        residual = term.gap(moved, target.aligned)
        if target.alignment is not None:
            flow = with_alignment(flow, target.alignment)
            points = aligned(flow, points)
        found = survey(flow, np.asarray(points), self._or_no_points(extra), frames=frames)
        if lead_scan(term) is not None:  # after the survey, which was compiled without them
            flow = _with_grids(flow, term, target)
        flow = with_space(flow, shared_space(as_given(term.source), target.given))
        notes, chosen = self.plan.notes_on([target]), {}
        if note := self.note_on(target, fitted):
            notes.append(note)
            budget = SECOND_BUDGET * self.plan.options.budget
            chosen = {"optimizer": SECOND_ORDER, "max_evaluations": budget}
        result = Registration(
            flow=flow,
            points=points,
            objective=fitted.objective,
            energy=fitted.energy,
            loss=fitted.loss,
            status=fitted.status,
            history=fitted.history,
            _stationarity=functools.partial(getattr, fitted, "stationarity"),
            source=as_given(term.source),
            _moved=term.source,
            target=target.given,
            residual=residual,
            min_jacobian=found.least_jacobian,
            _jacobians=found.jacobians,
            stage_ends=fitted.stage_ends,
            initial_objective=objective_at_rest(fitted),
            notes=tuple(notes),
            settings=self.settings | chosen,
            options=self.options | chosen,
        )
        if not result.converged:
            checks.warn(f"{target.label}: {result.message}")
        if advice := _advice.on_result(result, term, target.aligned):
            checks.warn(f"{target.label}: {advice}")
        path = found.frames
        if path is not None and lead_scan(term) is not None:
            path = path[:, ~are_nodes(term.source)[present(term.source)]]
        return Assessment(result, found.extra, path, SURVEY_TIMES)

    @property
    def _kernel_tol(self) -> float | None:
        given = self.plan.options.kernel_tol
        return (self.plan.flow_sums.tol or self.plan.loss_sums.tol) if given is None else given

    def _default_nu(self, scale: float | None) -> float:
        plan, width = self.plan, self.plan.width / self.units.length
        return self._term.default_nu(width, scale, plan.loss_sums.tol, plan.options.dtype)

    def _or_no_points(self, points: Points | None) -> Points:
        return self.plan.term.points[:0] if points is None else points


def _metric_of(plan: Plan) -> Metric | None:
    """None leaves it to the flow, whose own is poor for thousands of momenta on a grid."""
    if plan.control_grid is None or plan.options.kernel != "gaussian":
        return None
    widths = list(filter(None, [plan.width, plan.coarse_width]))
    return grid_metric(plan.control_grid, widths, plan.options.nugget, plan.options.dtype)


def _with_grids(flow: GeodesicFlow, term: DataTerm, target: Target) -> GeodesicFlow:
    key = term.lead if isinstance(term, ObjectsTerm) else ""
    source, image = images_of(term.source)[key], images_of(target.given)[key]
    headers = header_of(source), header_of(image)
    grids = ImageGrids(grid_of(source), grid_of(image), source.affine is None, headers)
    return with_grids(flow, grids)


def _at_rest(plan: Plan, unit: float) -> GeodesicFlow:
    """The plan's flow with no momenta, and its lengths as multiples of `unit`."""
    options, q = plan.options, plan.control_points
    H = named_hamiltonian(
        options.kernel,
        plan.width / unit,
        coarse_width=None if plan.coarse_width is None else plan.coarse_width / unit,
        tol=plan.flow_sums.tol,
        nugget=options.nugget,
    )
    return GeodesicFlow(
        H,
        (plan.term.points / unit).astype(options.dtype),
        control_points=None if q is None else (q / unit).astype(options.dtype),
        steps=options.steps,
        solver=options.solver,
    )
