"""A residual network of any block, and the continuous flow that it tends to with depth."""

from collections.abc import Callable, Sequence
from typing import final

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
from .._integration import Frame, Observation, State, System, choose_adjoint, folds, integrate
from . import _kernel_metric
from ._base import AbstractDeformation, Metric, call_or_raise, momenta_at_minimum, pointwise
from ._residual import AbstractResidualNetwork, Imbalance, Mechanics, Theta, durations
from ._stacking import Block, stacked

Penalty = Callable[[Block], ArrayLike]
"""R(θ): the price of one layer's weights, as a function of its block."""

_LEAST_STEP_SIZE = 0.1  # for an array that starts at zero, as a bias does
_UNFOLLOWED = "The solver could not follow the blocks' flow. Use smaller weights or points."


def _half_the_squares(block: Block) -> Scalar:
    return _squared_norm(eqx.filter(block, eqx.is_inexact_array)) / 2


def _squared_norm(tree: PyTree[Array]) -> Scalar:
    return jnp.sum(jnp.stack([jnp.sum(x**2) for x in jax.tree.leaves(tree)]))


@final
class BlockFlow(AbstractResidualNetwork):
    """The network q^{s+1} = q^s + block_s(q^s)/L, for any block.

    A fit minimises ν E/2 + loss, where E = 2 Σ R(θ_s)/L, and θ_s are the floating-point arrays of
    block s. The flow takes one sample, as Equinox's layers do, or a batch of them.

    Args:
        blocks: L Equinox modules of one structure. Each takes one sample, and returns an array of
            the sample's shape.
        points: The samples whose images a loss sees. `with_points` can give them later.
        penalty: R, as a function of one block. The default is half the sum of the squares of θ.

    Attributes:
        weights: The θ_s, as one block whose arrays have a first axis over the layers.
        layers: The number of layers, L.
        momenta: p^s = −(1/ν) ∂loss/∂q^{s+1} for each layer, once a fit has filled them in.

    Examples:
        >>> import equinox as eqx, jax
        >>> keys = jax.random.split(jax.random.key(0), 4)
        >>> blocks = [eqx.nn.MLP(1, 1, 4, 1, jax.nn.tanh, key=key) for key in keys]
        >>> flow = hf.BlockFlow(blocks, [[-1.0], [1.0]])
        >>> result = hf.fit(flow, hf.losses.Landmarks([[0.0], [2.0]]), nu=1e-3)
        >>> print(result.flow([1.0]).round(1))
        [2.]
    """

    weights: PyTree[Array]
    points: Points
    momenta: Array | None
    layers: int = eqx.field(static=True)
    _fixed: PyTree[Array]  # the blocks' other arrays, such as indices, stacked likewise
    _common: PyTree  # all that is no array
    _price: Penalty

    def __init__(
        self,
        blocks: Sequence[Block],
        points: PointsLike | None = None,
        *,
        penalty: Penalty | None = None,
    ) -> None:
        arrays, self._common = stacked(blocks)
        self.weights, self._fixed = eqx.partition(arrays, eqx.is_inexact_array)
        self.layers, self.momenta = len(blocks), None
        self._price = _checked_penalty(penalty, blocks[0]) or _half_the_squares
        # Until it has points, the flow does not know the shape of a sample.
        self.points = jnp.zeros(0, jnp.result_type(*jax.tree.leaves(self.weights)))
        if points is not None:
            given = self.with_points(points)
            self.weights, self.points = given.weights, given.points

    @property
    def blocks(self) -> list[Block]:
        """The block of each layer."""
        return [self._block(_taken(self._theta(), s)) for s in range(self.layers)]

    @property
    def energy(self) -> Scalar:
        """The energy E = 2 Σ R(θ_s)/L."""
        return jnp.mean(jax.vmap(self._power)(self._theta()))

    def with_points(self, points: PointsLike) -> "BlockFlow":
        """Return the same network with new samples, whose images a loss then sees."""
        unshaped = self._with_fields(points=jnp.zeros(0, self.points.dtype), momenta=None)
        if not len(z := unshaped._checked(points)):
            raise ValueError("points has no samples. Give at least one.")
        return checks.cast(unshaped, z.dtype).starting_from(z)

    def mechanics(
        self, loss: Callable[[Points], ArrayLike], *, nu: ArrayLike, penalty: Penalty | None = None
    ) -> Mechanics["BlockFlow", Array]:
        """Find the network's momenta and energies, and how near it is to a minimum of ν E/2 + loss.

        The network may have been trained in any way. The result has the attributes `momenta`,
        `energies` (2R for each layer), `hamiltonians` (Pontryagin's, for each layer),
        `stationarity` (0 at a minimum) and `flow` (this network with its momenta).

        Args:
            loss: One of `hf.losses`, or any function of the images of the flow's points.
            nu: ν, which is greater than zero.
            penalty: R, in the place of the flow's own.
        """
        price = _checked_penalty(penalty, self._block(_taken(self._theta(), 0))) or self._price
        return self._with_fields(_price=price)._mechanics(loss, nu)

    def continuous(
        self, *, adjoint: str | diffrax.AbstractAdjoint | None = None
    ) -> "ContinuousBlockFlow":
        """Return the limit of `refined` for ever more layers: the flow q̇ = f(θ(t), q).

        θ(t) is θ_s for as long as layer s acts.

        Args:
            adjoint: How to differentiate the solve. The choices are those of `shoot`, such as
                "continuous" for the adjoint equation.
        """
        choose_adjoint(adjoint, diffrax.Tsit5())
        named = checks.Name(adjoint) if isinstance(adjoint, str) else adjoint
        return ContinuousBlockFlow(self._with_fields(momenta=None), named)

    # One layer.

    def _theta(self) -> Theta:
        return self.weights, self._fixed

    def _block(self, theta: Theta) -> Block:
        return eqx.combine(*theta, self._common)

    def _power(self, theta: Theta) -> Scalar:
        return 2 * jnp.reshape(self._price(self._block(theta)), ()).astype(self.points.dtype)

    def _velocity(self, theta: Theta, q: Points | None, z: Points) -> Vectors:
        return jax.vmap(self._block(theta))(z).astype(z.dtype)

    def _motion(self, theta: Theta, q: Points) -> tuple[Vectors, Scalar]:
        return self._velocity(theta, q, q), self._power(theta)

    def _field_arguments(self) -> tuple[Theta, None]:
        return self._theta(), None

    def _imbalance(self, theta: Theta, q: Points, p: Vectors) -> Imbalance:
        weights, fixed = theta
        pull = jax.grad(lambda w: jnp.sum(p * self._velocity((w, fixed), q, q)))(weights)
        price = jax.grad(lambda w: self._power((w, fixed)) / 2)(weights)
        return Imbalance(
            _squared_norm(jax.tree.map(jnp.subtract, pull, price)), _squared_norm(price)
        )

    def _cost_of_a_velocity(self) -> int:
        """A convolution uses each weight at each pixel, so a coordinate can cost all of them."""
        return sum(x.size for x in jax.tree.leaves(self.weights)) // self.layers

    def _with_layers(self, indices: np.ndarray) -> "BlockFlow":
        weights, fixed = _taken(self._theta(), indices)
        return self._with_fields(weights=weights, _fixed=fixed, layers=len(indices), momenta=None)

    # Samples.

    def _unit(self) -> Scalar:
        size = jnp.max(jnp.abs(self.points), initial=0)
        return jnp.where(size > 0, size, 1)

    def is_one_point(self, z: Array) -> bool:
        if self.points.ndim > 1:
            return super().is_one_point(z)
        return z.ndim == 1 or bool(self._fault(z.shape[1:]) and not self._fault(z.shape))

    def _checked(self, points: PointsLike) -> Points:
        z = self._as_array(points)
        if z.ndim < 2:
            raise ValueError(
                f"points must have a first axis over the samples, not the shape {z.shape}. Use "
                "reshape(-1, 1) for points on a line."
            )
        if (self.points.ndim == 1 or z.shape[1:] != self.points.shape[1:]) and (
            fault := self._fault(z.shape[1:])
        ):
            raise ValueError(fault)
        return z

    def _fault(self, shape: tuple[int, ...]) -> str | None:
        """Why the blocks cannot take a sample of this shape, or None if they can."""

        def first_layer(theta: Theta, x: Array) -> Array:
            return self._block(_taken(theta, 0))(x)

        sample = jax.ShapeDtypeStruct(shape, self.points.dtype)
        try:
            found = jax.eval_shape(first_layer, self._theta(), sample)
        except Exception as error:  # since the block is the user's code
            reason = str(error).partition("\n")[0].rstrip(".")
            return (
                f"The block fails on a sample of the shape {shape}: {reason}. Give the samples "
                "along a first axis, to a block that takes one of them and needs no key or state."
            )
        is_array = isinstance(found, jax.ShapeDtypeStruct)
        if is_array and found.shape == shape:
            return None
        gives = f"the shape {found.shape}" if is_array else f"a {type(found).__name__}"
        return (
            f"The block takes a sample of the shape {shape} to {gives}, so its output cannot be "
            "added to its input. Make it keep the shape, as by padding a convolution, and change "
            "the shape outside the flow."
        )

    # For optimisers.

    def parameters(self) -> PyTree[Array]:
        return self.weights

    def with_parameters(self, parameters: PyTree[Array]) -> "BlockFlow":
        return self._with_fields(weights=parameters, momenta=None)

    def without_points(self) -> "BlockFlow":
        return self._with_fields(points=self.points[:0], momenta=None)

    def _reason_for_points(self) -> None:
        return None

    def metric(self, nu: Array) -> Metric:
        scaling = _kernel_metric.for_weights(jnp.where(nu > 0, nu, 1) / self.layers)
        return jax.tree_util.Partial(jax.tree.map, scaling)

    def at_rest(self) -> PyTree[Array]:
        """Half the weights. At zero, a block with a hidden layer has no gradient to compare."""
        return jax.tree.map(lambda x: x / 2, self.weights)

    def step_sizes(self) -> PyTree[Array]:
        return jax.tree.map(lambda x: jnp.sqrt(jnp.mean(x**2) + _LEAST_STEP_SIZE**2), self.weights)

    def random_change(self, rng: np.random.Generator) -> PyTree[Array]:
        def noise(x: Array, size: Scalar) -> Array:
            return size * jnp.asarray(rng.normal(size=x.shape), x.dtype)

        return jax.tree.map(noise, self.weights, self.step_sizes())

    def at_minimum(
        self, searched: "BlockFlow", loss: Callable[[Points], Scalar], nu: Array
    ) -> "BlockFlow":
        return self._with_fields(momenta=momenta_at_minimum(searched, loss, nu)) if nu > 0 else self


@final
class ContinuousBlockFlow(AbstractDeformation):
    """The flow q̇ = f(θ(t), q) of a `BlockFlow`'s blocks, as `BlockFlow.continuous` returns it.

    diffrax integrates each layer's stretch of time by adaptive steps. `hf.fit` can fit the flow.

    Attributes:
        network: The `BlockFlow` that holds θ(t), the penalty and the points.
        adjoint: How the solve is differentiated, as in `shoot`.

    Examples:
        >>> import equinox as eqx, jax
        >>> block = eqx.nn.Linear(1, 1, use_bias=False, key=jax.random.key(0))
        >>> flow = hf.BlockFlow([block]).continuous()  # q̇ = w q
        >>> np.allclose(flow([1.0]), np.exp(block.weight))
        True
    """

    network: BlockFlow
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

    def _followed(
        self,
        points: PointsLike,
        t: ArrayLike,
        *,
        backward: bool = False,
        with_volumes: bool = False,
    ) -> tuple[Points, PerPoint]:
        z = self._checked(points)
        end = checks.fraction("t", t, z.dtype)
        return call_or_raise(_solve, self, z, end, backward, with_volumes, otherwise=_UNFOLLOWED)

    def _least_determinants(self, z: Points) -> PerPoint:
        return self.jacobian_determinant(z)

    def is_one_point(self, z: Array) -> bool:
        return self.network.is_one_point(z)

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


def _taken(theta: Theta, index: int | np.ndarray) -> Theta:
    return jax.tree.map(lambda x: x[index], theta)


def _checked_penalty(penalty: Penalty | None, block: Block) -> Penalty | None:
    if penalty is None:
        return None
    checks.require_arguments("penalty", penalty, ("block",))
    if eqx.filter_eval_shape(lambda x: jnp.asarray(penalty(x)), block).size != 1:
        raise ValueError("The penalty must give one number for a block. Sum its terms.")
    return penalty
