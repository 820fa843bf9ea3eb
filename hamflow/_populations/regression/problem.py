"""The objective of geodesic regression, as a problem for the search."""

import collections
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
        momenta: The geodesic's momenta at time 0.
    """

    offset: Vectors
    momenta: Vectors


@final
class Stack(eqx.Module):
    """The losses of some subjects as one loss, whose arrays have a first axis for the subjects."""

    loss: losses.AbstractLoss
    subjects: tuple[int, ...] = eqx.field(static=True)

    def paired_with(self, ends: Array) -> tuple[losses.AbstractLoss, Array]:
        """The losses, and their own subjects' rows of an array that has a row for every subject."""
        return self.loss, ends[np.array(self.subjects)]


@final
class TrendProblem(FitProblem):
    """J = ν H + Σ_k loss_k(the shape at t_k), plus the price of any flow to the base.

    Attributes:
        start: The starting shape and its control points, as a flow at rest. Its `steps` are those
            for a time of 1.
        unknowns: The parameters.
        stacks: The subjects' losses, as `stack` groups them.
        nu: The price of the geodesic's energy.
        offset_nu: The price of the flow to the base, which could otherwise slide and crush a mesh
            for nothing.
        pace: 1; or 0 to fit a constant shape with the same compiled code.
        times: The subjects' times, rescaled to a span of 1 that holds 0.
        by_flow: Whether the base is a deformation of the starting shape, and not free points.
        is_exact: Whether shots are adaptive, whatever the `steps`.
    """

    start: GeodesicFlow
    unknowns: Unknowns
    stacks: Sequence[Stack]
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

        measured = [lax.map(measure, each.paired_with(ends)) for each in self.stacks]
        values, sizes = map(jnp.concatenate, zip(*measured, strict=True))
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

        return [level.mapped(stepped) for level in self.start.levels()]

    def exact(self) -> Self:
        return self if self.is_exact else dataclasses.replace(self, is_exact=True)

    def random_change(self, rng: np.random.Generator) -> Unknowns:
        return self.at_rest()._replace(momenta=self.start.random_change(rng))

    @property
    def is_least_squares(self) -> bool:
        return losses.is_sum_of_squares(self.stacks[0].loss)

    def residuals(self) -> Float[Array, " residuals"]:
        ends, residuals_of = self._run()[0], jax.vmap(losses.residuals_of)
        return jnp.concatenate([residuals_of(*s.paired_with(ends)).ravel() for s in self.stacks])

    def regulariser(self) -> Scalar:
        return self._run()[2]

    def remedy(self) -> str:
        return losses.remedy_for(self.stacks[0].loss)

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


def stack(each: Sequence[losses.AbstractLoss]) -> list[Stack]:
    """Group the subjects' losses by the shapes of their arrays, so that each group compiles once.

    The built-in terms pad their targets to one size, and so make a single group.
    """
    groups = collections.defaultdict(list)
    for subject, loss in enumerate(each):
        arrays, structure = jax.tree.flatten(loss)
        groups[structure, *map(np.shape, arrays)].append(subject)
    return [
        Stack(
            jax.tree.map(lambda *x: jnp.asarray(np.stack(x)), *(each[k] for k in own)), tuple(own)
        )
        for own in groups.values()
    ]


def _twice(metric: Metric, gradient: Vectors) -> Vectors:
    return metric(metric(gradient))


def _by_block(
    of_offset: Metric, of_momenta: Metric, curvatures: Array, gradient: Unknowns
) -> Unknowns:
    return Unknowns(
        of_offset(gradient.offset) / curvatures[0], of_momenta(gradient.momenta) / curvatures[1]
    )
