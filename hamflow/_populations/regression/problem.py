"""The objective of geodesic regression, as a problem for the search."""

import collections
import concurrent.futures
import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, Self, TypeVar, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.tree_util import Partial
from jaxtyping import Float

from ... import losses
from ..._base import checks
from ..._base.types import Points, Scalar, Vectors
from ..._fitting import ROUND_OFFS, Evaluation, FitProblem, Sloped, on_the_host, unflatten
from ..._flows import (
    GeodesicFlow,
    HostedFlow,
    Level,
    Metric,
    SteppedGeodesic,
    can_be_stepped,
    has_control_points,
    start_of,
)
from ..._hamiltonians import value_of
from ..._integration import ParticleSystem, extrapolated, integrate
from .stepped import SteppedTrend

Result = TypeVar("Result")

# An accurate shot starts from so many steps in a unit of time, and cuts them into ever more parts.
_COARSEST = 5
_PARTS = (1, 2, 3, 4, 6, 8, 11, 16)


class Unknowns(NamedTuple):
    """What a regression chooses.

    Attributes:
        offset: What takes the starting shape to the base, which is the shape at time 0: momenta
            if it moves by a flow, and otherwise a displacement of each point.
        momenta: The geodesic's momenta at time 0.
    """

    offset: Vectors
    momenta: Vectors


@final
class TrendProblem(FitProblem):
    """J = ν H + Σ_k loss_k(the shape at t_k), plus the price of any flow to the base.

    Attributes:
        start: The starting shape and its control points, as a flow at rest. Its `steps` are those
            for a time of 1.
        unknowns: The parameters.
        each_loss: The subjects' losses.
        nu: The price of the geodesic's energy.
        offset_nu: The price of the flow to the base, which could otherwise slide and crush a mesh
            for nothing.
        pace: 1; or 0 to fit a constant shape with the same compiled code.
        times: The subjects' times, rescaled to a span of 1 that holds 0.
        by_flow: Whether the base is a deformation of the starting shape, and not free points.
        has_own_steps: Whether the user has given `steps`, which then define the trend.
        is_exact: Whether shots are adaptive, whatever the `steps`.
    """

    start: GeodesicFlow
    unknowns: Unknowns
    each_loss: Sequence[losses.AbstractLoss]
    nu: Scalar
    offset_nu: Scalar
    pace: Scalar
    times: tuple[float, ...] = eqx.field(static=True)
    by_flow: bool = eqx.field(static=True)
    has_own_steps: bool = eqx.field(static=True)
    is_exact: bool = eqx.field(static=True, default=True)

    def parameters(self) -> Unknowns:
        return self.unknowns

    def with_parameters(self, parameters: Unknowns) -> Self:
        return dataclasses.replace(self, unknowns=parameters)

    def evaluate(self) -> Evaluation:
        """Its `end` holds the shape at each subject's time."""
        ends, energy, cost = self._run()

        def measure(loss: losses.AbstractLoss, end: Points) -> tuple[Scalar, Scalar]:
            value = losses.value_of(loss, end)
            return value, jnp.abs(value) + losses.cancellation(loss, end)

        measured = _for_each(measure, self.each_loss, ends)
        values, sizes = map(jnp.concatenate, zip(*measured, strict=True))
        misfit, noise = (
            jnp.sum(values),
            ROUND_OFFS * jnp.finfo(ends.dtype).eps * (cost + jnp.sum(sizes)),
        )
        return Evaluation(cost + misfit, energy, misfit, noise, ends)

    def evaluator(self) -> Callable[[np.ndarray], Sloped]:
        if (shoot := self._on_the_host()) is None or self.is_exact:
            return super().evaluator()
        each, steps = list(map(losses.evaluator_of, self.each_loss)), self.start.steps
        like, pace = self.unknowns, float(self.pace)

        @np.errstate(all="ignore")  # a trial step may well blow up
        def evaluate(x: np.ndarray) -> Sloped:
            trend = shoot(unflatten(x, like), steps=steps)  # type: ignore[arg-type]
            found, in_ends = self._judged(trend, trend.ends, each)
            in_offset, in_momenta = trend.gradient(
                in_ends, float(self.nu) / 2, float(self.offset_nu) / 2
            )
            gradient = np.concatenate([in_offset.ravel(), pace * in_momenta.ravel()])
            return Sloped(found.objective, found.noise, found.end, gradient)

        return evaluate

    @np.errstate(all="ignore")
    def measured(self) -> Evaluation:
        if (shoot := self._on_the_host()) is None:
            return super().measured()
        unknowns = jax.tree.map(np.asarray, self.unknowns)
        trends: list[SteppedTrend] = []

        def ends_of(parts: int) -> np.ndarray:
            trends[:] = [shoot(unknowns, steps=self.start.steps or _COARSEST, parts=parts)]
            return trends[0].ends

        geodesic = HostedFlow(self.start, may_round=False).geodesic
        assert geodesic is not None
        ends = extrapolated(ends_of, _PARTS, geodesic.accuracy) if self.is_exact else ends_of(1)
        if ends is None:
            return super().measured()
        return self._judged(trends[0], ends, list(map(losses.evaluator_of, self.each_loss)))[0]

    def compile_ahead(self) -> concurrent.futures.Future[object] | None:
        return super().compile_ahead() if self._on_the_host() is None else None

    def _on_the_host(self) -> Callable[..., SteppedTrend] | None:
        """What shoots unknowns by steps from the host, unless the user's steps rule it out."""
        flow, most = self.start, len(self.times) + (self.start.steps or _COARSEST * _PARTS[-1])
        rest = start_of(flow)
        if self.has_own_steps or not can_be_stepped(flow.H, rest, most):
            return None
        rest, pace = jax.tree.map(np.asarray, rest), float(self.pace)
        geodesic = SteppedGeodesic(flow.H, rest, may_round=False)
        return lambda unknowns, **steps: SteppedTrend(
            geodesic,
            rest,
            unknowns.offset,
            pace * unknowns.momenta,
            self.times,
            by_flow=self.by_flow,
            **steps,
        )

    def _judged(
        self, trend: SteppedTrend, ends: np.ndarray, each: Sequence[losses.Evaluator]
    ) -> tuple[Evaluation, np.ndarray]:
        """J and its parts, and the gradient of the losses in the shapes."""
        values, sizes, slopes = zip(
            *(loss(end) for loss, end in zip(each, ends, strict=True)), strict=True
        )
        cost = (float(self.nu) * trend.energy + float(self.offset_nu) * trend.offset_energy) / 2
        found = on_the_host(cost, trend.energy, sum(values), sum(sizes), ends, ends.dtype)
        return found, np.array(slopes)

    def preconditioner(self) -> Metric:
        """The losses bend J along the offset once for each subject, and along the momenta by t²."""
        kernel_metric = self.start.metric(jnp.ones_like(self.nu))
        curvatures = np.array([len(self.times), np.sum(np.square(self.times))], self.nu.dtype)
        if self.is_least_squares and self.nu < 2 * curvatures[1]:
            # The Hessian of landmarks is about ν K + 2 Σt² K², and its second term then leads.
            kernel_metric = Partial(_twice, kernel_metric)
        of_offset = kernel_metric if self.by_flow else Partial(jnp.asarray)
        return Partial(_by_block, of_offset, kernel_metric, curvatures)

    def levels(self) -> list[Level[Self]]:
        def stepped(flow: GeodesicFlow) -> Self:
            return dataclasses.replace(self, start=flow, is_exact=False)

        return [level.mapped(stepped) for level in self.start.levels()]

    def exact(self) -> Self:
        return self if self.is_exact else dataclasses.replace(self, is_exact=True)

    def random_change(self, rng: np.random.Generator) -> Unknowns:
        return self.at_rest()._replace(momenta=self.start.random_change(rng))

    @property
    def is_least_squares(self) -> bool:
        return losses.is_sum_of_squares(self.each_loss[0])

    def residuals(self) -> Float[Array, " residuals"]:
        found = _for_each(losses.residuals_of, self.each_loss, self._run()[0])
        return jnp.concatenate([group.ravel() for group in found])

    def regulariser(self) -> Scalar:
        return self._run()[2]

    def remedy(self) -> str:
        return losses.remedy_for(self.each_loss[0])

    def _run(self) -> tuple[Float[Array, "subjects n d"], Scalar, Scalar]:
        """The shape at each subject's time, the geodesic's E, and all of J but the losses."""
        start, (offset, momenta) = self.start, self.unknowns
        if self.by_flow:
            (base,), offset_energy = self._shoot(start.points, offset, np.ones(1))
        else:
            base, offset_energy = start.points + offset, jnp.zeros_like(self.nu)
        times, order = np.unique(self.times, return_inverse=True)
        before, _ = self._shoot(base, self.pace * momenta, times[times < 0][::-1])
        after, energy = self._shoot(base, self.pace * momenta, times[times > 0])
        now = base[None][: int(0 in times)]
        ends = jnp.concatenate([before[::-1], now, after])[order]
        return ends, energy, (self.nu * energy + self.offset_nu * offset_energy) / 2

    def _shoot(
        self, points: Points, momenta: Vectors, times: Float[np.ndarray, " times"]
    ) -> tuple[Float[Array, "times n d"], Scalar]:
        """Where the points are at times that lead away from 0, or NaN if that fails; and E."""
        flow = self.start.exact() if self.is_exact else self.start
        q, carry = (flow.control_points, points) if has_control_points(flow) else (points, None)
        energy = 2 * value_of(flow.H, q, momenta)
        if not len(times):
            return points[None][:0], energy
        last = float(times[-1])
        path = integrate(
            ParticleSystem(flow.H),
            q,
            momenta,
            t1=last,
            steps=None if flow.steps is None else math.ceil(flow.steps * abs(last)),
            solver=flow.solver,
            save=times,
            carry=carry,
            throw=False,
        )
        track = path.q if path.carried is None else path.carried
        return checks.nan_unless(path.ok, track[1:]), energy


def _for_each(
    function: Callable[[losses.AbstractLoss, Points], Result],
    each: Sequence[losses.AbstractLoss],
    ends: Array,
) -> list[Result]:
    """Apply a function to each subject's loss and shape, in one loop for each group of like losses.

    The built-in terms pad their targets to one size, and so make a single group.
    """
    groups = collections.defaultdict(list)
    for subject, loss in enumerate(each):
        arrays, structure = jax.tree.flatten(loss)
        groups[structure, *map(np.shape, arrays)].append(subject)
    stacks = (
        (jax.tree.map(lambda *x: jnp.stack(x), *(each[k] for k in own)), ends[np.array(own)])
        for own in groups.values()
    )
    return [lax.map(lambda pair: function(*pair), stack) for stack in stacks]


def _twice(metric: Metric, gradient: Vectors) -> Vectors:
    return metric(metric(gradient))


def _by_block(
    of_offset: Metric, of_momenta: Metric, curvatures: Array, gradient: Unknowns
) -> Unknowns:
    return Unknowns(
        of_offset(gradient.offset) / curvatures[0], of_momenta(gradient.momenta) / curvatures[1]
    )
