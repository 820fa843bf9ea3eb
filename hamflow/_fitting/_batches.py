"""The objective of a flow and a head of weights, as a mean that a few rows estimate."""

from typing import NamedTuple, Self, final

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Int, PyTree

from .._base.spelling import option
from .._base.types import Alpha, Points, Scalar
from .._flows import AbstractFlow, step_size
from ..losses import AbstractLoss, FreeHead
from ._model import Model
from ._recent import RecentlyCompiled

_PROBES = 16  # rows, by which the scale of the weights is judged


class Unknowns(NamedTuple):
    """The parameters of the flow, or None if there is none; and the weights of the head."""

    flow: PyTree[Array]
    head: Alpha


class Whole(NamedTuple):
    """What all the rows give.

    Attributes:
        objective: J.
        cost: ν E/2, and the ridge terms of a chain's maps.
        energy: E.
        gradient: That of J.
    """

    objective: Scalar
    cost: Scalar
    energy: Scalar
    gradient: Unknowns


@final
class BatchProblem(eqx.Module):
    """J = ν E/2 + λ‖α‖² + the mean cost of the rows.

    Attributes:
        flow: It has no points, and is None for a head alone.
        points: All the rows.
        head: The loss.
        nu: ν.
        like_end: One point of the shape that the flow gives.
    """

    flow: AbstractFlow | None
    points: Points
    head: FreeHead
    nu: Array
    like_end: Points

    @classmethod
    def of(cls, flow: AbstractFlow | None, points: Points, loss: AbstractLoss, nu: Array) -> Self:
        """Refuse a flow or a loss that needs all the rows at once."""
        end = points[:1]
        if flow is not None:
            flow.require_weights_alone(option("batch_size"))
            flow = flow.without_points()
            end = _like_end(flow, end)
        return cls(flow, points, FreeHead(loss, end, len(points)), nu, end)

    def with_flow(self, flow: AbstractFlow) -> Self:
        return BatchProblem(flow, self.points, self.head, self.nu, self.like_end)

    def start(self, head: Alpha | None = None) -> Unknowns:
        """The flow's own parameters; and these weights of the head, or else zero."""
        parameters = None if self.flow is None else self.flow.parameters()
        return Unknowns(parameters, self.head.zero(self.like_end) if head is None else head)

    def at_rest(self) -> Unknowns:
        """Where the gradient sets the scale for convergence."""
        return self.start()._replace(flow=self.flow and self.flow.at_rest())

    def step_sizes(self, x: Unknowns) -> Unknowns:
        """For each array, the change of all its entries that moves its outputs by their unit."""
        sample = self.points[:: -(-len(self.points) // _PROBES)]
        sizes = self.flow and self._flow_at(x.flow, sample).step_sizes()
        end = self._moved(x.flow, sample)[0]
        return Unknowns(sizes, self.head.unit() * step_size(self.head.loss.kernel, end))

    def estimate(self, x: Unknowns, rows: Int[Array, " batch"]) -> Scalar:
        """J, with the mean over these rows alone."""
        end, cost, _ = self._moved(x.flow, self.points[rows])
        return cost + self._ridge(x) + jnp.mean(self.head.costs(x.head, end, rows))

    def whole(
        self, x: Unknowns, rows: Int[Array, "steps batch"], counts: Bool[Array, "steps batch"]
    ) -> Whole:
        """From batches in which each row `counts` once."""

        def share(x: Unknowns, rows: Array, counts: Array) -> tuple[Scalar, tuple]:
            end, cost, energy = self._moved(x.flow, self.points[rows])
            costs = cost + self._ridge(x) + self.head.costs(x.head, end, rows)
            return jnp.sum(jnp.where(counts, costs, 0)) / len(self.points), (cost, energy)

        def add(total: Unknowns, batch: tuple[Array, Array]) -> tuple[Unknowns, tuple]:
            found, gradient = jax.value_and_grad(share, has_aux=True)(x, *batch)
            return jax.tree.map(jnp.add, total, gradient), found

        zero = jax.tree.map(jnp.zeros_like, x)
        gradient, (values, (cost, energy)) = lax.scan(add, zero, (rows, counts))
        return Whole(jnp.sum(values), cost[0], energy[0], gradient)

    def model(self, x: Unknowns) -> Model:
        """It holds no rows."""
        flow = self.flow and self.flow.with_parameters(x.flow)
        return Model(flow, self.head.head(x.head, self.like_end))

    def _ridge(self, x: Unknowns) -> Scalar:
        return self.head.loss.ridge * jnp.sum(x.head**2)

    def _flow_at(self, parameters: PyTree[Array], points: Points) -> AbstractFlow:
        assert self.flow is not None
        return self.flow.with_parameters(parameters).starting_from(points)

    def _moved(self, parameters: PyTree[Array], points: Points) -> tuple[Points, Scalar, Scalar]:
        """The ends of these points, the flow's share of J, and E."""
        if self.flow is None:
            return points, jnp.zeros((), points.dtype), jnp.zeros((), points.dtype)
        flow = self._flow_at(parameters, points)
        end, energy = flow.run()
        return end, jnp.sum(self.nu * energy) / 2 + flow.penalty(), jnp.sum(energy)


@RecentlyCompiled  # so that a stream traces its flow once
def _like_end(flow: AbstractFlow, point: Points) -> Points:
    end = eqx.filter_eval_shape(flow.starting_from(point).run)[0]
    return jnp.zeros(end.shape, end.dtype)
