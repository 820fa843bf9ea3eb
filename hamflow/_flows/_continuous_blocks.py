"""The continuous flow that a network of blocks tends to, as its layers are split ever finer."""

from typing import TYPE_CHECKING, final

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike
from jaxtyping import PRNGKeyArray, PyTree

from .._base import checks
from .._base.types import PerPoint, Points, Scalar, Vectors
from .._data.shapes import PointsLike
from .._integration import Frame, Observation, State, System, folds, integrate
from ._base import AbstractDeformation, Metric, call_or_raise, pointwise
from ._residual import Theta, durations
from ._stacking import Block

if TYPE_CHECKING:
    from ._block import BlockFlow

_UNFOLLOWED = "The solver could not follow the blocks' flow. Use smaller weights or points."


@final
class ContinuousBlockFlow(AbstractDeformation):
    """The flow q̇ = f(θ(t), q) of a `BlockFlow`'s blocks, as `BlockFlow.continuous` returns it.

    diffrax integrates each layer's stretch of time by adaptive steps. `hf.fit` can fit the flow.

    Attributes:
        network: The `BlockFlow` that holds θ(t), the penalty and the points.
        adjoint: How the solve is differentiated, as in `shoot`.
    """

    network: "BlockFlow"
    adjoint: str | diffrax.AbstractAdjoint | None

    @property
    def points(self) -> Points:
        """The samples whose images a loss sees."""
        return self.network.points

    @property
    def energy(self) -> Scalar:
        """The energy E = 2 ∫ R(θ(t)) dt."""
        return self.network.energy

    @pointwise
    def __call__(
        self, points: PointsLike, t: ArrayLike = 1.0, *, key: PRNGKeyArray | None = None
    ) -> Points:
        """Move a batch of samples, or a single sample, from time 0 to a time t of at most 1."""
        return self._followed(points, t)[0]

    @pointwise
    def inverse(self, points: PointsLike, t: ArrayLike = 1.0) -> Points:
        """Find the samples that the flow takes to the given samples by time t."""
        return self._followed(points, t, backward=True)[0]

    @pointwise
    def jacobian_determinant(self, points: PointsLike, t: ArrayLike = 1.0) -> PerPoint:
        """det Dφ at each sample, by Liouville's formula."""
        return jnp.exp(self._followed(points, t, with_volumes=True)[1])

    def with_points(self, points: PointsLike) -> "ContinuousBlockFlow":
        """Return the same flow with new samples, whose images a loss then sees."""
        return self._with_fields(network=self.network.with_points(points))

    def _followed(self, points: PointsLike, t: ArrayLike, **how: bool) -> tuple[Points, PerPoint]:
        z = self._checked(points)
        end = checks.fraction("t", t, z.dtype)
        return call_or_raise(lambda *x: _solve(*x, **how), self, z, end, otherwise=_UNFOLLOWED)

    def _least_determinants(self, z: Points) -> PerPoint:
        return self.jacobian_determinant(z)

    def _is_one_point(self, z: Array) -> bool:
        return self.network._is_one_point(z)

    def _checked(self, points: PointsLike) -> Points:
        return self.network._checked(points)

    def _unit(self) -> Scalar:
        return self.network._unit()

    def run(self) -> tuple[Points, Scalar]:
        return _solve(self, self.points, jnp.ones((), self.points.dtype))[0], self.energy

    def parameters(self) -> PyTree[Array]:
        return self.network.parameters()

    def with_parameters(self, parameters: PyTree[Array]) -> "ContinuousBlockFlow":
        return self._with_fields(network=self.network.with_parameters(parameters))

    def starting_from(self, points: Points) -> "ContinuousBlockFlow":
        return self._with_fields(network=self.network.starting_from(points))

    def _reason_for_points(self) -> None:
        return None

    def metric(self, nu: Array) -> Metric:
        return self.network.metric(nu)

    def at_rest(self) -> PyTree[Array]:
        return self.network.at_rest()

    def step_sizes(self) -> PyTree[Array]:
        return self.network.step_sizes()

    def random_change(self, rng: np.random.Generator) -> PyTree[Array]:
        return self.network.random_change(rng)


@final
class _OneBlock(System):
    """The field of one block, times the time for which it acts, so that a run lasts from 0 to 1.

    The state's momenta hold log det Dφ at each sample, which stays 0 unless `has_volumes`.
    """

    block: Block
    duration: Scalar
    unit: Scalar
    has_volumes: bool = eqx.field(static=True)

    def field(self, t: Scalar, y: State) -> State:
        def velocity(z: Points) -> Vectors:
            return self.duration * jax.vmap(self.block)(z).astype(z.dtype)

        if not self.has_volumes:
            return velocity(y[0]), jnp.zeros_like(y[1]), None
        v, jacobians = folds.linearise(velocity, y[0])
        return v, jnp.trace(jacobians, axis1=1, axis2=2), None

    def observe(self, t: Scalar, q: Array, p: Array) -> Observation:
        return Observation(jnp.zeros((), q.dtype))

    def frame(self, q: Array, p: Array) -> Frame:
        return Frame(length=self.unit)


@eqx.filter_jit
def _solve(
    flow: ContinuousBlockFlow,
    z: Points,
    t: Scalar,
    *,
    backward: bool = False,
    with_volumes: bool = False,
) -> tuple[Points, PerPoint]:
    """The samples after the time t, and log det Dφ if that is asked for. A failure gives NaN."""
    network, start = checks.cast(flow.network, z.dtype), (z, jnp.zeros(len(z), z.dtype))
    unit = lax.stop_gradient(network.starting_from(z)._unit())

    def layer(
        y: tuple[Points, PerPoint], inputs: tuple[Theta, Scalar]
    ) -> tuple[tuple[Points, PerPoint], None]:
        system = _OneBlock(network._block(inputs[0]), inputs[1], unit, with_volumes)
        path = integrate(system, *y, save="end", throw=False, adjoint=flow.adjoint)
        return (path.q[-1], path.p[-1]), None

    steps = (-1 if backward else 1) * durations(network.layers, t).astype(z.dtype)
    inputs = network._theta(), steps
    return lax.scan(layer, start, inputs, reverse=backward)[0] if len(z) else start
