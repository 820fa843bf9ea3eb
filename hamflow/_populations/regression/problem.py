"""The objective of geodesic regression, as a problem for the search."""

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple, Self, final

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
from ..._fitting import Evaluation, FitProblem
from ..._flows import GeodesicFlow, Level, Metric, has_control_points
from ..._hamiltonians import value_of
from ..._integration import ParticleSystem, integrate


class Unknowns(NamedTuple):
    """What a regression chooses.

    Attributes:
        offset: What takes the starting shape to the base, which is the shape at time 0: momenta
            if it moves by a flow, and otherwise a displacement of each point.
        momenta: The geodesic's, at time 0.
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
        stacked: The subjects' losses, as made by `stack`.
        nu: ν.
        offset_nu: The same for the flow to the base, which could otherwise slide and crush a mesh
            for nothing.
        pace: 1; or 0 to fit a constant shape with the same compiled code.
        times: The subjects', with a span of 1 that holds 0.
        by_flow: Whether the base is a deformation of the starting shape, and not free points.
        is_exact: Whether shots are adaptive, whatever the `steps`.
    """

    start: GeodesicFlow
    unknowns: Unknowns
    stacked: losses.AbstractLoss
    nu: Scalar
    offset_nu: Scalar
    pace: Scalar
    times: tuple[float, ...] = eqx.field(static=True)
    by_flow: bool = eqx.field(static=True)
    is_exact: bool = eqx.field(static=True, default=True)

    def parameters(self) -> Unknowns:
        return self.unknowns

    def with_parameters(self, parameters: Unknowns) -> Self:
        return dataclasses.replace(self, unknowns=parameters)

    def evaluate(self) -> Evaluation:
        """Its `end` holds the shape at each subject's time."""
        ends, energy, cost = self._run()

        def measure(pair: tuple[losses.AbstractLoss, Points]) -> tuple[Scalar, Scalar]:
            value = losses.value_of(*pair)
            return value, jnp.abs(value) + losses.cancellation(*pair)

        values, sizes = lax.map(measure, (self.stacked, ends))
        misfit, noise = jnp.sum(values), 16 * jnp.finfo(ends.dtype).eps * (cost + jnp.sum(sizes))
        return Evaluation(cost + misfit, energy, misfit, noise, ends)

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

        return [
            Level(stepped(flow), is_draft, None if reference is None else stepped(reference), gap)
            for flow, is_draft, reference, gap in self.start.levels()
        ]

    def exact(self) -> Self:
        return self if self.is_exact else dataclasses.replace(self, is_exact=True)

    def random_change(self, rng: np.random.Generator) -> Unknowns:
        return self.at_rest()._replace(momenta=self.start.random_change(rng))

    @property
    def is_least_squares(self) -> bool:
        return losses.is_sum_of_squares(self.stacked)

    def residuals(self) -> Float[Array, " residuals"]:
        return jax.vmap(losses.residuals_of)(self.stacked, self._run()[0]).ravel()

    def regulariser(self) -> Scalar:
        return self._run()[2]

    def remedy(self) -> str:
        return losses.remedy_for(self.stacked)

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


def stack(each: Sequence[losses.AbstractLoss]) -> losses.AbstractLoss:
    """Losses of one structure as one, whose arrays have a first axis for the subjects."""
    return jax.tree.map(lambda *arrays: jnp.asarray(np.stack(arrays)), *each)


def _twice(metric: Metric, gradient: Vectors) -> Vectors:
    return metric(metric(gradient))


def _by_block(
    of_offset: Metric, of_momenta: Metric, curvatures: Array, gradient: Unknowns
) -> Unknowns:
    return Unknowns(
        of_offset(gradient.offset) / curvatures[0], of_momenta(gradient.momenta) / curvatures[1]
    )
