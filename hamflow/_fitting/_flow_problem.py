"""The problem of `fit`: one flow, and a loss at its end points."""

import concurrent.futures
import dataclasses
import functools
from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, PyTree

from .. import kernels, losses
from .._base import checks
from .._base.recent import RecentlyCompiled
from .._base.types import Points, Scalar
from .._flows import (
    SEARCH_STEPS,
    AbstractFlow,
    GeodesicFlow,
    HostedFlow,
    Level,
    Metric,
    has_control_points,
    with_steps,
)
from .._sums.tiling import is_spread
from ._problem import ROUND_OFFS, Evaluation, FitProblem, Sloped, compiled_evaluate, on_the_host

Flow = TypeVar("Flow", bound=AbstractFlow)

_MOST_AT_ONCE = 1000  # coordinates, whose tangents then take some hundreds of megabytes
_AT_THE_EDGE = 0.1  # widths: if a point is this near the edge of a box, the box stops the fit
_ADVISED_MARGIN = 2.0  # widths of room around the points, in the box that the error suggests


class Draft(NamedTuple):
    """A few equal steps that stand in for a geodesic, while J is off by no more than this share."""

    solver: str
    steps: int
    error: float


@final
class FlowProblem(FitProblem, Generic[Flow]):
    """J = ν E/2 + loss(end points), with one ν or one for each flow of a chain.

    A geodesic and its loss are evaluated apart, from the host, so that neither is compiled again
    when the other changes. With `may_round` its steps may be in float32, as `HostedFlow` explains.
    Any `drafts` take the place of the geodesic's own.
    """

    flow: Flow
    loss: losses.AbstractLoss
    nu: Array
    may_round: bool = eqx.field(static=True, default=False)
    drafts: tuple[Draft, ...] | None = eqx.field(static=True, default=None)

    def parameters(self) -> PyTree[Array]:
        return self.flow.parameters()

    def with_parameters(self, parameters: PyTree[Array]) -> "FlowProblem[Flow]":
        return self._with_flow(self.flow.with_parameters(parameters))

    def evaluate(self) -> Evaluation:
        return self.evaluation_of(*self.flow.run())

    def evaluation_of(self, end: Points, energy: Array) -> Evaluation:
        """J and its parts, from the end points and the energy that the flow's `run` gives."""
        cost, misfit = self._cost(energy), losses.value_of(self.loss, end)
        size = cost + jnp.abs(misfit) + losses.cancellation(self.loss, end)
        noise = ROUND_OFFS * jnp.finfo(end.dtype).eps * size
        return Evaluation(cost + misfit, jnp.sum(energy), misfit, noise, end)

    def evaluator(self) -> Callable[[np.ndarray], Sloped]:
        hosted = self._hosted()
        if hosted is None or hosted.geodesic is None or hosted.flow.steps is None:
            return super().evaluator()
        loss, nu, dtype = (
            losses.evaluator_of(self.loss, may_round=hosted.is_rounded),
            float(self.nu),
            hosted.geodesic.dtype,
        )

        @np.errstate(all="ignore")  # a trial step may well blow up
        def evaluate(momenta: np.ndarray) -> Sloped:
            end, energy, gradient = hosted.run(momenta)
            misfit, size, in_end = loss(end)
            found = on_the_host(nu * energy / 2, energy, misfit, size, end, dtype)
            return Sloped(found.objective, found.noise, end, gradient(in_end, nu / 2))

        return evaluate

    @np.errstate(all="ignore")
    def measured(self) -> Evaluation:
        if (hosted := self._hosted()) is None:
            return super().measured()
        end, energy = hosted.end()
        misfit, size, _ = losses.evaluator_of(self.loss, may_round=hosted.is_rounded)(end)
        return on_the_host(float(self.nu) * energy / 2, energy, misfit, size, end, end.dtype)

    def compile_ahead(self) -> concurrent.futures.Future[object] | None:
        return super().compile_ahead() if self._hosted() is None else None

    @property
    def is_rounded(self) -> bool:
        """Whether it is evaluated in float32 although its flow is in float64."""
        hosted = self._hosted()
        return hosted is not None and hosted.is_rounded

    def _hosted(self) -> HostedFlow | None:
        """The flow for the host, unless a kernel's box or several devices need one program."""
        if not isinstance(self.flow, GeodesicFlow) or kernels.domains(self) or is_spread(self):
            return None
        return HostedFlow(self.flow, may_round=self.may_round)

    def preconditioner(self) -> Metric:
        return self.flow.metric(self.nu)

    def levels(self) -> list[Level["FlowProblem[Flow]"]]:
        flow: AbstractFlow = self.flow
        levels = flow.levels()
        if self.drafts is not None and isinstance(flow, GeodesicFlow) and len(levels) > 1:
            levels = [Level(with_steps(flow, n)) for n in SEARCH_STEPS if n > self.drafts[-1].steps]
            for solver, steps, error in reversed(self.drafts):
                finer = levels[0].approximation
                levels.insert(0, Level(with_steps(flow, steps, solver), error, finer))
        return [level.mapped(self._with_flow) for level in levels]  # type: ignore[arg-type]

    def exact(self) -> "FlowProblem[Flow]":
        return self._with_flow(self.flow.exact())

    def at_rest(self) -> PyTree[Array]:
        return self.flow.at_rest()

    def random_change(self, rng: np.random.Generator) -> PyTree[Array]:
        return self.flow.random_change(rng)

    @property
    def is_least_squares(self) -> bool:
        return losses.is_sum_of_squares(self.loss)

    def hessian(self, x: np.ndarray) -> np.ndarray:
        """For momenta on the points, this is exact at a minimum, though the residuals be large.

        Let A = ∂q(1)/∂p(0) and B = ∂p(1)/∂p(0). Then ∇J = Aᵀr for r = ν p(1) + ∂loss/∂q(1), and so
        the Hessian is Aᵀ(ν B + ∂²loss·A) wherever r = 0. Gauss and Newton have ν K for ν AᵀB, and
        so miss the curvature of the space of shapes. That slows them to a crawl on dense outlines,
        whose momenta are large.
        """
        hosted = self._hosted()
        if (
            hosted is None
            or hosted.geodesic is None
            or has_control_points(hosted.flow)
            or hosted.flow.steps is None
            or x.size > _MOST_AT_ONCE
        ):
            return super().hessian(x)
        track = hosted.shot_of(x)
        places, momenta = track.responses()
        turned = places if hosted.alignment is None else places @ hosted.alignment[:-1, :-1].T
        slopes = np.asarray(
            _residual_changes(self.loss, hosted.aligned(track.points()), turned.astype(x.dtype))
        )
        bending = places.reshape(x.size, -1) @ momenta.reshape(x.size, -1).T
        return float(self.nu) * (bending + bending.T) / 2 + 2 * slopes @ slopes.T

    def residual_count(self) -> int:
        if not isinstance(self.flow, GeodesicFlow):
            return super().residual_count()
        return _residuals_at.lower(self.loss, self.flow.points).out_info.size  # type: ignore[attr-defined]

    def residuals(self) -> Float[Array, " residuals"]:
        return losses.residuals_of(self.loss, self.flow.run()[0])

    def regulariser(self) -> Scalar:
        return self._cost(self.flow.run()[1])

    def diagnose(self, searched: "FlowProblem[Flow]") -> None:
        """Raise an error if the fit is pressing points against the edge of a kernel's box."""
        known = checks.untraced(searched) if kernels.domains(searched) else None
        if known is None:
            return
        sightings = kernels.watch(compiled_evaluate, known)
        in_flow = len(kernels.domains(self.flow))
        for where, seen in [("", sightings[:in_flow]), (", in the loss,", sightings[in_flow:])]:
            if any(sighting.clearance < _AT_THE_EDGE for sighting in seen):
                what = f"The fit needs to take points outside{where}"
                error = kernels.bounds_error(what, seen, _ADVISED_MARGIN)
                error.flow = self.flow
                raise error

    def remedy(self) -> str:
        return losses.remedy_for(self.loss)

    def fitted_flow(self, searched: "FlowProblem[Flow]", end: Points) -> Flow:
        """The flow with the momenta that its weights have at a minimum.

        `searched` is the level at which the search ended, and `end` holds that level's end points.
        """
        loss = jax.tree_util.Partial(losses.value_of, self.loss)
        if any(map(callable, jax.tree.leaves(self.loss))):
            # The flow's compiled code is cached for ever, and would keep each of the user's
            # functions alive. Only the gradient matters, so a linear loss stands in.
            loss = jax.tree_util.Partial(jnp.vdot, _slope(self.loss, end))
        return self.flow.at_minimum(searched.flow, loss, self.nu)

    def _with_flow(self, flow: Flow) -> "FlowProblem[Flow]":
        return self if flow is self.flow else dataclasses.replace(self, flow=flow)

    def _cost(self, energy: Array) -> Scalar:
        return jnp.sum(self.nu * energy) / 2 + self.flow.penalty()


_residuals_at = RecentlyCompiled(losses.residuals_of)


@RecentlyCompiled
def _residual_changes(loss: losses.AbstractLoss, end: Points, changes: Array) -> Array:
    """How the residuals change along each of a batch of changes of the end points."""
    return jax.vmap(jax.linearize(functools.partial(losses.residuals_of, loss), end)[1])(changes)


@RecentlyCompiled
def _slope(loss: losses.AbstractLoss, end: Points) -> Points:
    return jax.grad(losses.value_of, 1)(loss, end)
