"""The objective of a flow and a head, written as a mean over rows that a mini-batch estimates."""

from typing import NamedTuple, Self, final

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Int, PyTree

from .._base.recent import RecentlyCompiled
from .._base.spelling import option
from .._base.types import Alpha, Points, Scalar
from .._flows import AbstractFlow, step_size
from ..losses import AbstractLoss, FreeHead
from ._model import Model

_PROBES = 16  # rows from which the size of the features is estimated; a rough size is enough


class BatchParameters(NamedTuple):
    """The flow's parameters, or None if there is no flow, and the head's weights α."""

    flow: PyTree[Array]
    head: Alpha


class FullPass(NamedTuple):
    """The result of a pass over all the rows.

    Attributes:
        objective: J.
        cost: ν E/2, plus the ridge terms of a chain's maps.
        energy: E.
        gradient: The gradient of J.
    """

    objective: Scalar
    cost: Scalar
    energy: Scalar
    gradient: BatchParameters


@final
class BatchProblem(eqx.Module):
    """J = ν E/2 + λ‖α‖² + the mean cost of the rows, as a function of `BatchParameters`.

    Attributes:
        flow: The flow without any points, or None to fit a head alone.
        points: All the rows.
        head: The loss, with the head's weights α as free variables.
        nu: ν.
        example_end: A single point of the shape that the flow gives, from which the head is sized.
    """

    flow: AbstractFlow | None
    points: Points
    head: FreeHead
    nu: Array
    example_end: Points

    @classmethod
    def of(cls, flow: AbstractFlow | None, points: Points, loss: AbstractLoss, nu: Array) -> Self:
        """Pose the problem, or refuse a flow or a loss that needs all the rows at once."""
        end = points[:1]
        if flow is not None:
            flow.require_weights_alone(option("batch_size"))
            flow = flow.without_points()
            end = _example_end(flow, end)
        return cls(flow, points, FreeHead(loss, end, len(points)), nu, end)

    def start(self, head: Alpha | None = None) -> BatchParameters:
        """The flow's present parameters, with the given weights of the head or else zeros."""
        parameters = None if self.flow is None else self.flow.parameters()
        return BatchParameters(
            parameters, self.head.zero(self.example_end) if head is None else head
        )

    def at_rest(self) -> BatchParameters:
        """The unknowns at which the gradient sets the scale for convergence."""
        return self.start()._replace(flow=self.flow and self.flow.at_rest())

    def step_sizes(self, x: BatchParameters) -> BatchParameters:
        """For each array, the change of all its entries that moves its outputs by one unit."""
        sample = self.points[:: -(-len(self.points) // _PROBES)]
        sizes = self.flow and self.flow.with_parameters(x.flow).starting_from(sample).step_sizes()
        end = self._moved(x.flow, sample)[0]
        return BatchParameters(sizes, self.head.unit() * step_size(self.head.loss.kernel, end))

    def estimate(self, x: BatchParameters, rows: Int[Array, " batch"]) -> Scalar:
        """Estimate J, by taking the mean over the rows with these indices alone."""
        end, cost, _ = self._moved(x.flow, self.points[rows])
        return cost + self._ridge(x) + jnp.mean(self.head.costs(x.head, end, rows))

    def full_pass(
        self,
        x: BatchParameters,
        rows: Int[Array, "steps batch"],
        counts: Bool[Array, "steps batch"],
    ) -> FullPass:
        """J and its gradient on all the rows, in batches. `counts` is false where a row repeats."""

        def share(x: BatchParameters, rows: Array, counts: Array) -> tuple[Scalar, tuple]:
            end, cost, energy = self._moved(x.flow, self.points[rows])
            costs = cost + self._ridge(x) + self.head.costs(x.head, end, rows)
            return jnp.sum(jnp.where(counts, costs, 0)) / len(self.points), (cost, energy)

        def add(
            total: BatchParameters, batch: tuple[Array, Array]
        ) -> tuple[BatchParameters, tuple]:
            found, gradient = jax.value_and_grad(share, has_aux=True)(x, *batch)
            return jax.tree.map(jnp.add, total, gradient), found

        zero = jax.tree.map(jnp.zeros_like, x)
        gradient, (values, (cost, energy)) = lax.scan(add, zero, (rows, counts))
        return FullPass(jnp.sum(values), cost[0], energy[0], gradient)

    def model(self, x: BatchParameters) -> Model:
        """The flow and the head at x, as a model that holds no rows."""
        flow = self.flow and self.flow.with_parameters(x.flow)
        return Model(flow, self.head.head(x.head, self.example_end))

    def _ridge(self, x: BatchParameters) -> Scalar:
        return self.head.loss.ridge * jnp.sum(x.head**2)

    def _moved(self, parameters: PyTree[Array], points: Points) -> tuple[Points, Scalar, Scalar]:
        """The end points of these rows, the flow's share of J, and E."""
        if self.flow is None:
            return points, jnp.zeros((), points.dtype), jnp.zeros((), points.dtype)
        flow = self.flow.with_parameters(parameters).starting_from(points)
        end, energy = flow.run()
        return end, jnp.sum(self.nu * energy) / 2 + flow.penalty(), jnp.sum(energy)


@RecentlyCompiled  # so that a stream traces its flow once
def _example_end(flow: AbstractFlow, point: Points) -> Points:
    end = eqx.filter_eval_shape(flow.starting_from(point).run)[0]
    return jnp.zeros(end.shape, end.dtype)
