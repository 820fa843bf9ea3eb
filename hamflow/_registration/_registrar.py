"""Carry out a plan: fit each target from coarse to fine, and assess what was found."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from .. import _checks
from .._fitting import FitResult, fit_quietly, objective_at_rest
from .._flows import SURVEY_TIMES, GeodesicFlow, aligned, compile_survey, survey, with_alignment
from .._shapes import Shape
from . import _advice
from ._kernels import named_hamiltonian
from ._plan import STAGE_EVALUATIONS, Plan
from ._result import Registration
from ._specimens import present, refill
from ._summing import Points
from ._targets import Target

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
        options, dtype = plan.options, plan.options.dtype
        self.plan = plan
        self.nu = self._default_nu(plan.loss_width) if options.nu is None else options.nu
        self._stages = [(scale, self._default_nu(scale)) for scale in plan.coarse_stages]
        H = named_hamiltonian(
            options.kernel,
            plan.width,
            coarse_width=plan.coarse_width,
            tol=plan.flow_sums.tol,
            nugget=options.nugget,
        )
        control_points = plan.control_points
        self.flow = GeodesicFlow(
            H,
            plan.term.points.astype(dtype),
            control_points=None if control_points is None else control_points.astype(dtype),
            steps=options.steps,
            solver=options.solver,
        )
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
        return _advice.on_exact_flow(self.plan)

    def fit(
        self, target: Target, callback: Callable[[int, float], object] | None = None
    ) -> FitResult[GeodesicFlow]:
        """Fit the target in the source's frame, stage by stage, with one history for all stages.

        `callback` is as in `fit`, and counts the evaluations of all stages.
        """
        plan, options = self.plan, self.plan.options
        padded = plan.term.padded(target.aligned, plan.targets)
        loss_at = functools.partial(
            plan.term.loss, padded, tol=plan.loss_sums.tol, dtype=options.dtype
        )
        flow, earlier, interrupted = self.flow, np.zeros(0), False

        def report(evaluations: int, objective: float) -> None:
            if callback is not None:
                callback(len(earlier) + evaluations, objective)

        tol = options.tol or (None if plan.term.is_matched else _ROUGH_TOL)
        search = functools.partial(
            fit_quietly, optimizer=options.optimizer, tol=tol, callback=report
        )
        for scale, nu in self._stages:
            rough = search(flow, loss_at(scale), nu=nu, max_evaluations=STAGE_EVALUATIONS)
            flow, earlier = rough.flow, np.r_[earlier, rough.history]
            if interrupted := rough.status == "interrupted":
                break
        # After an interrupt, one evaluation gives the final objective at the best point so far.
        fitted = search(
            flow,
            loss_at(plan.loss_width),
            nu=self.nu,
            max_evaluations=1 if interrupted else options.max_evaluations - len(earlier),
            restarts=0 if interrupted else options.restarts,
            seed=options.seed,
        )
        status = "interrupted" if interrupted else fitted.status
        return dataclasses.replace(fitted, status=status, history=np.r_[earlier, fitted.history])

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
        result = Registration(
            flow=flow,
            points=points,
            objective=fitted.objective,
            energy=fitted.energy,
            loss=fitted.loss,
            status=fitted.status,
            history=fitted.history,
            source=term.source,
            target=target.given,
            residual=residual,
            min_jacobian=found.least_jacobian,
            initial_objective=objective_at_rest(fitted),
            settings=self.settings,
            options=self.options,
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
        plan = self.plan
        return plan.term.default_nu(plan.width, scale, plan.loss_sums.tol, plan.options.dtype)

    def _or_no_points(self, points: Points | None) -> Points:
        return self.plan.term.points[:0] if points is None else points
