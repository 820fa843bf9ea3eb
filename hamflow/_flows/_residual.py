"""What all residual networks share, whatever their layers are: q^{s+1} = q^s + f(θ_s, q^s)/L."""

import abc
from collections.abc import Callable
from typing import Generic, NamedTuple, Self, TypeAlias, TypeVar, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike
from jaxtyping import Float, PRNGKeyArray, PyTree

from .._base import checks
from .._base.errors import SolveError
from .._base.memory import require_memory
from .._base.types import PerPoint, Points, Scalar, Vectors
from .._data.shapes import PointsLike
from .._integration import Path, folds, path_of_layers
from . import _newton
from ._base import AbstractDeformation, AbstractFlow, call_or_raise, call_within_boxes, pointwise

LayerMap = Callable[[Points], Points]
"""The map of one layer."""

Theta: TypeAlias = PyTree[Array]
"""The weights of one layer, or those of all the layers stacked along a first axis."""

Record = TypeVar("Record")
Flow = TypeVar("Flow", bound=AbstractFlow)
PerLayer = TypeVar("PerLayer", Array, list[Array])
Network = TypeVar("Network", bound="AbstractResidualNetwork")

OVERFLOW = "The layers overflowed. Add layers, or use smaller weights or points."

# Up to this depth the scans are unrolled, so that XLA can drop the gradient with respect to the
# first layer's inputs, which nothing needs.
_UNROLLED = 4


@final
class Mechanics(eqx.Module, Generic[Flow, PerLayer]):
    """A network seen as a discrete Hamiltonian system, as the method `mechanics` finds it.

    For a `Chain`, each attribute that has an entry for each layer is a list over the chain's flows.

    Attributes:
        flow: The network with its momenta filled in.
        momenta: p^s = −(1/ν) ∂loss/∂q^{s+1} for each layer s, or N times that in the mean field.
        energies: Twice the penalty R of each layer, which is ‖v_s‖² or |θ_s|². Their mean is E.
        hamiltonians: Pontryagin's H_s = Σ_i p_i^s · f(θ_s, q_i^s) − R(θ_s) for each layer.
        stationarity: ‖∂H/∂θ‖ / ‖∂R/∂θ‖ over all the layers. It is 0 exactly if the momenta
            generate the weights, as they do at a minimum.
    """

    flow: Flow = eqx.field(repr=False)
    momenta: PerLayer
    energies: PerLayer
    hamiltonians: PerLayer
    stationarity: Scalar


class Imbalance(NamedTuple):
    """The squared norms of ∂H/∂θ and of ∂R/∂θ."""

    of_hamiltonian: Array
    of_penalty: Array

    def stationarity(self) -> Scalar:
        gap, size = jnp.sum(self.of_hamiltonian), jnp.sum(self.of_penalty)
        return jnp.where(gap <= 0, 0, jnp.sqrt(jnp.abs(gap / size)))


class AbstractResidualNetwork(AbstractDeformation):
    """L layers that each add a velocity times 1/L. A subclass says what one layer does."""

    layers: eqx.AbstractVar[int]
    momenta: eqx.AbstractVar[Array | None]

    @abc.abstractmethod
    def _theta(self) -> Theta:
        """The weights of all the layers."""

    @abc.abstractmethod
    def _motion(self, theta: Theta, q: Points) -> tuple[Vectors, Scalar]:
        """One layer's velocity of the flow's own points q, and its energy 2R."""

    @abc.abstractmethod
    def _velocity(self, theta: Theta, q: Points | None, z: Points) -> Vectors:
        """One layer's field at z, when the flow's own points are at q, if that matters."""

    @abc.abstractmethod
    def _field_arguments(self) -> tuple[Theta, Array | None]:
        """The first two arguments of `_velocity` for all the layers, with no more than it needs."""

    @abc.abstractmethod
    def _imbalance(self, theta: Theta, q: Points, p: Vectors) -> Imbalance:
        """How far one layer's weights are from those that its momenta generate."""

    @abc.abstractmethod
    def _cost_of_a_velocity(self) -> int:
        """About how many operations one coordinate of one point's velocity takes."""

    @abc.abstractmethod
    def _with_layers(self, indices: np.ndarray) -> Self:
        """The network whose layers are these of its own, with no momenta."""

    def _momentum_scale(self) -> float:
        return 1.0

    @pointwise
    def __call__(
        self, points: PointsLike, t: ArrayLike = 1.0, *, key: PRNGKeyArray | None = None
    ) -> Points:
        """Take points through the layers up to time t. Layer s acts from (s − 1)/L to s/L."""
        z = self._checked(points)
        return call_or_raise(_move, self, z, checks.fraction("t", t, z.dtype), otherwise=OVERFLOW)

    @pointwise
    def inverse(self, points: PointsLike, t: ArrayLike = 1.0) -> Points:
        """Find the points that the layers take to the given points by time t."""
        z = self._checked(points)
        x = call_within_boxes(_move_back, self, z, checks.fraction("t", t, z.dtype))
        return _newton.require_inverted(x, f"{self.layers} layers", "Add layers.")

    @pointwise
    def jacobian_determinant(self, points: PointsLike, t: ArrayLike = 1.0) -> PerPoint:
        """det Dφ at each point: the factor by which volume changes there."""
        z = self._checked(points)
        end = checks.fraction("t", t, z.dtype)
        return jnp.prod(call_or_raise(_determinants, self, z, end, otherwise=OVERFLOW), axis=0)

    def shoot(self, *, carry: PointsLike | None = None) -> Path:
        """Return the `Path` of the points after each layer, as `shoot_layers` gives it.

        The path's `p` is None until the flow is fitted. `carry` holds more points to take along.
        """
        if carry is None:
            self.require_points("shoot() without `carry`")
        z = None if carry is None else self._checked(carry)
        require_memory(
            (self.layers + 1) * (self.points.nbytes + (0 if z is None else z.nbytes)),
            f"Keeping the points after each of {self.layers:,} layers",
            "Call the flow on the points instead, which gives their end alone.",
        )
        network = self if z is None or len(self.points) else self._with_fields(points=z[:0])
        path = call_within_boxes(_path, network, z)
        if checks.has_failed(path.q[-1] if path.carried is None else path.carried[-1]):
            raise SolveError(OVERFLOW)
        return path

    def refined(self, layers: int) -> Self:
        """Return the same network with more layers, each of which takes a shorter step.

        Each new layer has the weights of the old layer that acts at its middle time. They are not
        interpolated, since neighbouring layers may order their hidden units differently.

        Examples:
            >>> flow = hf.LayerFlow(hf.KernelHamiltonian(hf.kernels.Linear()), [[1.0]], layers=1,
            ...                     alpha=[[[1.0]]])
            >>> print(flow([1.0]), flow.refined(layers=2)([1.0]))  # 1 + 1, and (1 + 1/2)²
            [2.] [2.25]
        """
        count = checks.count("layers", layers, least=self.layers)
        each = sum(x.nbytes for x in jax.tree.leaves(self._theta())) // self.layers
        require_memory(count * (each + 8), f"Making {count:,} layers", "Take fewer.")
        return self._with_layers((2 * np.arange(count) + 1) * self.layers // (2 * count))

    def _mechanics(self, loss: Callable[[Points], ArrayLike], nu: ArrayLike) -> "Mechanics":
        self.require_points("mechanics()")
        end = call_or_raise(_positions, self, otherwise=OVERFLOW)[0]
        weight = checks.positive("nu", nu).astype(end.dtype)
        return mechanics_from(self, -slope_of(loss, end) / weight)

    def _positions(self, theta: Theta, q: Points) -> tuple[Points, Array, Array]:
        """The points at the end and before each layer, and each layer's energy."""

        def layer(q: Points, theta: Theta) -> tuple[Points, tuple[Points, Scalar]]:
            velocity, power = self._motion(theta, q)
            return q + velocity / self.layers, (q, power)

        each: tuple[Array, Array]
        end, each = lax.scan(layer, q, theta, unroll=self.layers <= _UNROLLED)
        return end, *each

    def _each_layer(
        self,
        act: Callable[[LayerMap, Points], tuple[Points, Record]],
        z: Points,
        t: Scalar,
        *,
        reverse: bool = False,
    ) -> tuple[Points, Record]:
        """Scan `act(step, z)` over the layers up to time t."""
        flow = checks.cast(self, z.dtype)

        def layer(z: Points, inputs: tuple[Theta, Array | None, Scalar]) -> tuple[Points, Record]:
            theta, q, dt = inputs
            return act(lambda z: z + dt * flow._velocity(theta, q, z), z)

        inputs = *flow._field_arguments(), durations(self.layers, t).astype(z.dtype)
        return lax.scan(layer, z, inputs, reverse=reverse, unroll=self.layers <= _UNROLLED)

    def run(self) -> tuple[Points, Scalar]:
        end, _, powers = self._positions(self._theta(), self.points)
        return end, jnp.mean(powers)

    def _least_determinants(self, z: Points) -> PerPoint:
        end = jnp.ones((), z.dtype)
        return jnp.min(call_or_raise(_determinants, self, z, end, otherwise=OVERFLOW), axis=0)

    def _with_end_momenta(self, searched: Self, momenta: Vectors) -> Self:
        def layer(p: Vectors, inputs: tuple[Theta, Points]) -> tuple[Vectors, Vectors]:
            theta, q = inputs
            pullback = jax.vjp(lambda z: self._velocity(theta, q, z), q)[1]
            return p + pullback(p)[0] / self.layers, p

        inputs = self._theta(), self._positions(self._theta(), self.points)[1]
        last = self._momentum_scale() * momenta
        _, each = lax.scan(layer, last, inputs, reverse=True, unroll=self.layers <= _UNROLLED)
        return self._with_fields(momenta=each)

    def _alpha(self) -> Array | None:
        """The weights that a `Path` shows."""
        return None

    def warn_after_fitting(self) -> None:
        folds.warn(np.asarray(checks.concrete(own_determinants(self))))


def durations(layers: int, t: Scalar) -> Float[Array, " layers"]:
    """For how long each layer acts before the time t."""
    return jnp.clip(t * layers - jnp.arange(layers), 0, 1) / layers


def slope_of(loss: Callable[[Points], ArrayLike], end: Points) -> Vectors:
    """The gradient of a user's loss at the end points."""
    if not callable(loss):
        raise ValueError(f"The loss must be a function of points, not a {type(loss).__name__}.")
    slope = jax.grad(lambda q: jnp.reshape(loss(q), ()))(end)
    if checks.has_failed(slope):
        raise SolveError("The loss has no finite gradient at the end points. Smooth it there.")
    return slope


@eqx.filter_jit
def mechanics_from(flow: Network, last: Vectors) -> Mechanics[Network, Array]:
    """The mechanics of a network whose last momenta are −(1/ν) ∂loss/∂q = `last`."""
    flow = flow._with_end_momenta(flow, last)
    _, before, energies = flow._positions(flow._theta(), flow.points)

    def of_layer(inputs: tuple[Theta, Points, Vectors]) -> tuple[Scalar, Imbalance]:
        theta, q, p = inputs
        work = jnp.sum(p * flow._motion(theta, q)[0]) / flow._momentum_scale()
        return work, flow._imbalance(theta, q, p)

    assert flow.momenta is not None
    work, imbalance = lax.map(of_layer, (flow._theta(), before, flow.momenta))
    return Mechanics(flow, flow.momenta, energies, work - energies / 2, imbalance.stationarity())


@eqx.filter_jit
def own_determinants(flow: AbstractResidualNetwork) -> Float[Array, "layers points"]:
    """det(I + dt Dv) of each layer, at as many of the flow's points as take about a second."""
    z = folds.affordable(flow.points, flow.layers, flow._cost_of_a_velocity())
    return _determinants(flow, z, jnp.ones((), z.dtype))


@eqx.filter_jit
def _positions(flow: AbstractResidualNetwork) -> tuple[Points, Array, Array]:
    return flow._positions(flow._theta(), flow.points)


@eqx.filter_jit
def _move(flow: AbstractResidualNetwork, z: Points, t: Scalar) -> Points:
    return flow._each_layer(lambda step, z: (step(z), None), z, t)[0]


@eqx.filter_jit
def _move_back(flow: AbstractResidualNetwork, z: Points, t: Scalar) -> Points:
    def undo(step: LayerMap, z: Points) -> tuple[Points, None]:
        def piece(z: Points) -> Points:
            return _newton.invert(lambda x: folds.linearise(step, x), z, z, flow._unit())

        return folds.in_pieces(piece, z), None

    return flow._each_layer(undo, z, t, reverse=True)[0]


@eqx.filter_jit
def _determinants(
    flow: AbstractResidualNetwork, z: Points, t: Scalar
) -> Float[Array, "layers points"]:
    return flow._each_layer(lambda step, z: (step(z), folds.determinants(step, z)), z, t)[1]


@eqx.filter_jit
def _path(flow: AbstractResidualNetwork, z: Points | None) -> Path:
    end, before, powers = flow._positions(flow._theta(), flow.points)
    if z is not None:
        last, earlier = flow._each_layer(lambda step, z: (step(z), z), z, jnp.ones((), z.dtype))
        z = jnp.concatenate([earlier, last[None]])
    q = jnp.concatenate([before, end[None]])
    return path_of_layers(q, flow.momenta, powers / 2, z, flow._alpha())
