"""Carry out a plan: fit each target from coarse to fine, and assess what was found."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from .. import _checks
from .._fitting import FitResult, fit_quietly, objective_at_rest, rescaled
from .._flows import (
    SURVEY_TIMES,
    Fittable,
    GeodesicFlow,
    aligned,
    compile_survey,
    survey,
    with_alignment,
)
from .._shapes import Shape
from .._spelling import option
from . import _advice
from ._kernels import named_hamiltonian
from ._plan import STAGE_EVALUATIONS, Plan
from ._result import Registration
from ._second_start import SECOND_BUDGET, SECOND_ORDER, SecondStart, improved
from ._specimens import present, refill
from ._summing import Points
from ._targets import Target
from ._units import Units

_ROUGH_TOL = 1e-3  # without correspondence, the last digits only slide points along the shape


class Assessment(NamedTuple):
    """A registration, and what else the shot that checked it for folds has found."""

    result: Registration
    extra: Points
    """Where the flow takes the extra points."""
    frames: Float[np.ndarray, "times n d"] | None
    """The source's points that are not missing, at `times`."""
    times: Float[np.ndarray, " times"]


class Registrar:
    """Registers a plan's source to its targets, which all share one compilation.

    JAX must be set to the precision of the plan's options. Making it chooses ν, and warns of
    control points that cannot reach the source.

    Attributes:
        plan: What it carries out.
        nu: ν, as given or as chosen.
        flow: The flow from which each fit starts, which moves nothing.
    """

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.flow = _at_rest(plan, 1.0)
        # The search, and these private attributes, count in units that suit the floating type.
        self._units = units = Units.of(plan.term)
        self._term = dataclasses.replace(plan.term, source=units.reduced(plan.term.source))
        self._flow = _at_rest(plan, units.length)
        self._loss_width = None if plan.loss_width is None else plan.loss_width / units.length
        scales = [scale / units.length for scale in plan.coarse_stages]
        self._stages = [(scale, self._default_nu(scale)) for scale in scales]
        given = plan.options.nu
        self.nu = self._default_nu(self._loss_width) * units.nu if given is None else given
        if advice := _advice.on_control_points(plan):
            _checks.warn(advice)

    @property
    def settings(self) -> dict[str, object]:
        """What is used, for a report."""
        plan, options = self.plan, self.plan.options
        return {
            "source": plan.term.source.name,
            "loss": plan.term.name,
            "kernel": options.kernel,
            "width": plan.width,
            "coarse_width": plan.coarse_width,
            "loss_width": plan.loss_width,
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
            "loss": plan.term.name,
            "width": plan.width,
            "coarse_width": plan.coarse_width,
            "loss_width": plan.loss_width,
            "coarse_stages": list(plan.coarse_stages) if plan.term.has_stages else None,
            "nu": self.nu,
            "control_spacing": plan.control_spacing,
            "kernel_tol": self._kernel_tol,
            "align": plan.options.align,
        }
        used = {name: value for name, value in chosen.items() if value is not None}
        return used | plan.options.given()

    @property
    def note(self) -> str | None:
        """What may surprise the user about the plan, though nothing is wrong with it."""
        notes = self.plan.notes_on(self.plan.prepared)
        return " ".join(filter(None, [_advice.on_exact_flow(self.plan), *notes])) or None

    def fit(
        self, target: Target, callback: Callable[[int, float], object] | None = None
    ) -> FitResult[GeodesicFlow]:
        """Fit the target in the source's frame, stage by stage, with one history for all stages.

        `callback` is as in `fit`, and counts the evaluations of all stages.
        """
        plan, options, units = self.plan, self.plan.options, self._units
        padded = units.reduced(plan.term.padded(target.aligned, plan.targets))
        loss_at = functools.partial(
            self._term.loss, padded, tol=plan.loss_sums.tol, dtype=options.dtype
        )
        flow, earlier, interrupted = self._flow, np.zeros(0), False

        def report(evaluations: int, objective: float) -> None:
            if callback is not None:
                callback(len(earlier) + evaluations, objective * units.loss)

        tol = options.tol or (None if plan.term.is_matched else _ROUGH_TOL)
        optimizer = "lbfgs" if options.optimizer is None else options.optimizer
        search = functools.partial(fit_quietly, optimizer=optimizer, tol=tol, callback=report)
        for scale, nu in self._stages:
            rough = search(flow, loss_at(scale), nu=nu, max_evaluations=STAGE_EVALUATIONS)
            flow, earlier = rough.flow, np.r_[earlier, rough.history]
            if interrupted := rough.status == "interrupted":
                break
        # After an interrupt, one evaluation gives the final objective at the best point so far.
        last_search = functools.partial(
            search,
            flow,
            loss_at(self._loss_width),
            nu=self.nu / units.nu,
            max_evaluations=1 if interrupted else options.budget - len(earlier),
            restarts=0 if interrupted else options.restarts,
            seed=options.seed,
        )
        fitted = last_search()
        earlier = np.r_[earlier, fitted.history]
        status = "interrupted" if interrupted else fitted.status
        fitted = dataclasses.replace(fitted, status=status, history=earlier)
        if plan.affords_second_order:
            budget = SECOND_BUDGET * options.budget
            again = functools.partial(last_search, optimizer=SECOND_ORDER, max_evaluations=budget)
            fitted = improved(fitted, again)
        flow = Fittable(self.flow).with_parameters(fitted.flow.momenta * units.length).flow
        return rescaled(fitted, flow, units.length, units.loss)

    def note_on(self, target: Target, fitted: FitResult[GeodesicFlow]) -> str | None:
        """What was chosen during this fit, and so is not among the `options`."""
        if not isinstance(fitted, SecondStart):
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
        fitted: FitResult[GeodesicFlow],
        *,
        extra: Points | None = None,
        frames: bool = False,
    ) -> Assessment:
        """Take a fit to the target's own frame, and warn if it is unconverged, folded or poor.

        The shot that looks for folds also carries any `extra` points, and keeps `frames` if asked.
        """
        term, flow, points = self.plan.term, fitted.flow, fitted.points
        residual = term.gap(Shape(refill(points, present(term.source))), target.aligned)
        if target.alignment is not None:
            flow = with_alignment(flow, target.alignment)
            points = aligned(flow, points)
        found = survey(flow, np.asarray(points), self._or_no_points(extra), frames=frames)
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
            source=term.source,
            target=target.given,
            residual=residual,
            min_jacobian=found.least_jacobian,
            initial_objective=objective_at_rest(fitted),
            notes=tuple(notes),
            settings=self.settings | chosen,
            options=self.options | chosen,
        )
        if not result.converged:
            _checks.warn(f"{target.label}: {result.message}")
        if advice := _advice.on_result(result, term, target.aligned):
            _checks.warn(f"{target.label}: {advice}")
        return Assessment(result, found.extra, found.frames, SURVEY_TIMES)

    @property
    def _kernel_tol(self) -> float | None:
        given = self.plan.options.kernel_tol
        return (self.plan.flow_sums.tol or self.plan.loss_sums.tol) if given is None else given

    def _default_nu(self, scale: float | None) -> float:
        plan, width = self.plan, self.plan.width / self._units.length
        return self._term.default_nu(width, scale, plan.loss_sums.tol, plan.options.dtype)

    def _or_no_points(self, points: Points | None) -> Points:
        return self.plan.term.points[:0] if points is None else points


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
