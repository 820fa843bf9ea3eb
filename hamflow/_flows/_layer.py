"""A residual network of L layers, as a flow."""

from collections.abc import Callable
from typing import TypeVar, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike
from jaxtyping import Float, PRNGKeyArray

from .. import kernels
from .._base import checks
from .._base.errors import SolveError
from .._base.memory import require_memory
from .._base.saved import saved_as
from .._base.spelling import option
from .._base.types import PerPoint, Points, Scalar, Vectors
from .._data.shapes import PointsLike
from .._hamiltonians import KernelHamiltonian, momentum_scale
from .._integration import Path, folds, path_of_layers
from . import _newton
from ._base import call_or_raise, call_within_boxes, pointwise, rebuilt
from ._weighted import AbstractWeightedFlow, Dim, Weights, weights_of

LayerMap = Callable[[Points], Points]
"""The map of one layer."""

Record = TypeVar("Record")

# Up to this depth the scans are unrolled, so that XLA can drop the gradient with respect to the
# first layer's inputs, which nothing needs.
_UNROLLED = 4
_WEIGHT_COPIES = 4  # that even the simplest search holds: the best, a trial, a gradient and a step
_OVERFLOW = "The layers overflowed. Add layers, or use smaller weights or points."


def saved_coefficients(flow: AbstractWeightedFlow) -> Array | None:
    """Beside α, coefficients act only through the nugget, so they are dropped if that is zero."""
    return None if flow.alpha is not None and not np.any(flow.H.nugget) else flow.coefficients


def require_room_to_fit(H: KernelHamiltonian, points: Points, layers: int) -> None:
    """Refuse a fit that memory cannot hold. A gradient keeps the points at every layer."""
    features = kernels.feature_count(H.kernel, points)
    weights = points.size if features is None else points.shape[-1] * features
    require_memory(
        layers * (points.size + _WEIGHT_COPIES * weights) * points.dtype.itemsize,
        f"Fitting {layers:,} layers to {len(points):,} points",
        f"Lower {option('layers')}, or use fewer points.",
    )


@final
class Mechanics(eqx.Module):
    """A network seen as a discrete Hamiltonian system, as `LayerFlow.mechanics` finds it.

    Attributes:
        flow: The network with its momenta filled in, for `to_geodesic` and `shoot`.
        momenta: p^s = −(1/ν) ∂loss/∂q^{s+1} for each layer s, or N times that in the mean field.
        energies: ‖v_s‖² for each layer. Their mean is E, and at a minimum they differ by O(1/L).
        stationarity: ‖v − v(p)‖ / ‖v‖ in the kernel's norm, where v holds the layers' fields and
            v(p) the fields that the momenta generate. It is 0 exactly if the network obeys the
            discrete Hamiltonian system.
    """

    flow: "LayerFlow" = eqx.field(repr=False)
    momenta: Float[Array, "layers points *point"]
    energies: Float[Array, " layers"]
    stationarity: Scalar


@final
@saved_as(
    "LayerFlow",
    *["H", "points", "layers", "alpha", "coefficients", "momenta"],
    rebuild=lambda **fields: rebuilt(LayerFlow, **fields),
    overrides={"coefficients": saved_coefficients},
)
class LayerFlow(AbstractWeightedFlow):
    """The network q^{s+1} = q^s + v_s(q^s)/L, fitted by its weights: mechanical regression.

    For a kernel with features φ, the field of layer s is v_s(x) = α_s φ(x), and E = Σ‖α_s‖²/L. For
    any other kernel Γ it is v_s(x) = Σ_j Γ(x, q^s_j) c^s_j, with free coefficients c. A nugget adds
    the slack nugget·c^s_i to the velocity of point i alone.

    Args:
        H: A `KernelHamiltonian`. With `mean_field`, coefficients and momenta are N times as large.
        points: The points whose images a loss sees.
        dim: The dimension of the points, or an image's (H, W, C), to give in the place of `points`.
            The flow is then only its weights, and can be a layer in a model of your own. The kernel
            must have features.
        layers: The number of layers, L.
        alpha: The weights α, of the shape (L, d, features). They give velocities, so a layer's own
            weights are α/L. The default is zero.
        coefficients: The coefficients c, of the shape (L, N, d). The default is zero.
        momenta: p^s = −(1/ν) ∂loss/∂q^{s+1}, of the shape (L, N, d), which `fit` fills in.

    Examples:
        >>> H = hf.KernelHamiltonian(hf.kernels.Activation("tanh"))
        >>> network = hf.LayerFlow(H, [[-1.0], [1.0]], layers=4)
        >>> result = hf.fit(network, hf.losses.Landmarks([[0.0], [3.0]]), nu=1e-4)
        >>> print(result.flow([[1.0]]).round(2))
        [[3.]]
        >>> weights, biases = result.flow.weights_and_biases()
        >>> weights.shape, biases.shape
        ((4, 1, 1), (4, 1))
    """

    layers: int = eqx.field(static=True)

    def __init__(
        self,
        H: KernelHamiltonian,
        points: PointsLike | None = None,
        *,
        dim: Dim | None = None,
        layers: int = 8,
        alpha: ArrayLike | None = None,
        coefficients: ArrayLike | None = None,
        momenta: ArrayLike | None = None,
    ) -> None:
        self.layers = checks.count("layers", layers)
        self._set_fields(H, points, dim, self.layers, alpha, coefficients, momenta)
        if self.momenta is not None and self.momenta.shape != (self.layers, *self.points.shape):
            raise ValueError("momenta must have the shape (layers, N, d).")

    @classmethod
    def from_weights_and_biases(
        cls, H: KernelHamiltonian, weights: ArrayLike, biases: ArrayLike, *, dim: Dim | None = None
    ) -> "LayerFlow":
        """Make the flow whose layer s takes x to x + weights[s] a(x) + biases[s].

        a is the kernel's activation, and the arrays have the shapes that `weights_and_biases`
        returns. The flow has no points. Only a flow of images needs `dim`.

        Examples:
            >>> H = hf.KernelHamiltonian(hf.kernels.Activation("relu"))
            >>> print(hf.LayerFlow.from_weights_and_biases(H, [[[2.0]]], [[0.5]])([1.0]))
            [3.5]
        """
        W, b = checks.real_arrays(weights=weights, biases=biases)
        if b.ndim != 2:
            raise ValueError(f"biases must have the shape (layers, d), not {b.shape}.")
        blank = checks.cast(cls(H, dim=dim or b.shape[1], layers=len(b)), b.dtype)
        return blank.with_parameters([_alpha_of(blank, W, b)])

    @pointwise
    def __call__(
        self, points: PointsLike, t: ArrayLike = 1.0, *, key: PRNGKeyArray | None = None
    ) -> Points:
        """Take points through the layers up to time t. Layer s acts from (s − 1)/L to s/L."""
        return call_or_raise(_move, self, self._checked(points), self._time(t), otherwise=_OVERFLOW)

    @pointwise
    def inverse(self, points: PointsLike, t: ArrayLike = 1.0) -> Points:
        """Find the points that the layers take to the given points by time t."""
        x = call_within_boxes(_move_back, self, self._checked(points), self._time(t))
        return _newton.require_inverted(x, f"{self.layers} layers", "Add layers.")

    @pointwise
    def jacobian_determinant(self, points: PointsLike, t: ArrayLike = 1.0) -> PerPoint:
        """det Dφ at each point: the factor by which volume changes there."""
        z, end = self._checked(points), self._time(t)
        return jnp.prod(call_or_raise(_determinants, self, z, end, otherwise=_OVERFLOW), axis=0)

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
        path = call_within_boxes(_path, self, z)
        if checks.has_failed(path.q[-1] if path.carried is None else path.carried[-1]):
            raise SolveError(_OVERFLOW)
        return path

    def weights_and_biases(self) -> tuple[Array, Array]:
        """Return the plain network's W and b, with which layer s takes x to x + W[s] a(x) + b[s].

        For the kernel `Activation(a)` their shapes are (L, d, d) and (L, d). For a `REM` kernel of
        an activation, W[s] is a filter of the shape (height, width, in, out). For other kernels, a
        is the feature map φ, and b is zero.
        """
        space = kernels.feature_space(self.H.kernel)
        if space is None or self.alpha is None:
            raise ValueError(
                "This kernel has no features, so its layers have no weights. Each is a sum over "
                "the points, with flow.coefficients."
            )
        return jax.vmap(lambda a: space.layer(a / self.layers, self.points))(self.alpha)

    def mechanics(self, loss: Callable[[Points], ArrayLike], *, nu: ArrayLike) -> Mechanics:
        """Find the network's momenta and energies, and how near it is to a minimum of ν E/2 + loss.

        The network may have been trained in any way. The result has the attributes `momenta`,
        `energies` (‖v_s‖² for each layer), `stationarity` (0 at a minimum) and `flow` (this network
        with its momenta).

        Args:
            loss: One of `hf.losses`, or any function of the images of the flow's points.
            nu: ν, which is greater than zero.

        Examples:
            >>> H = hf.KernelHamiltonian(hf.kernels.Linear())
            >>> flow = hf.LayerFlow(H, [[1.0]], layers=1, alpha=[[[0.5]]])  # takes 1 to 1.5
            >>> found = flow.mechanics(hf.losses.Landmarks([[2.0]]), nu=2.0)
            >>> print(found.momenta.ravel(), found.energies, found.stationarity)
            [0.5] [0.25] 0.0
        """
        self.require_points("mechanics()")
        if not callable(loss):
            raise ValueError(f"The loss must be a function of points, not a {type(loss).__name__}.")
        end, before, energies = call_or_raise(_positions, self, otherwise=_OVERFLOW)
        slope = jax.grad(lambda q: jnp.reshape(loss(q), ()))(end)
        if checks.has_failed(slope):
            raise SolveError("The loss has no finite gradient at the end points. Smooth it there.")
        weight = checks.positive("nu", nu).astype(end.dtype)
        return _mechanics(self, before, energies, -slope / weight)

    def _positions(self, weights: Weights, q: Points) -> tuple[Points, Array, Array]:
        """The points at the end and before each layer, and each layer's ‖v‖²."""

        def layer(q: Points, weights: Weights) -> tuple[Points, tuple[Points, Scalar]]:
            velocity, power = weights.motion(self.H, q)
            return q + velocity / self.layers, (q, power)

        each: tuple[Array, Array]
        end, each = lax.scan(layer, q, weights, unroll=self.layers <= _UNROLLED)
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
        weights, own = flow._field_alone()
        before = flow._positions(weights, own)[1]
        lengths = jnp.clip(t * self.layers - jnp.arange(self.layers), 0, 1) / self.layers

        def layer(z: Points, inputs: tuple[Weights, Points, Scalar]) -> tuple[Points, Record]:
            weights, q, dt = inputs
            return act(lambda z: z + dt * weights.velocity(flow.H, q, z), z)

        inputs = weights, before, lengths.astype(z.dtype)
        return lax.scan(layer, z, inputs, reverse=reverse, unroll=self.layers <= _UNROLLED)

    def run(self) -> tuple[Points, Scalar]:
        end, _, powers = self._positions(weights_of(self), self.points)
        return end, jnp.mean(powers)

    def _least_determinants(self, z: Points) -> PerPoint:
        end = jnp.ones((), z.dtype)
        return jnp.min(call_or_raise(_determinants, self, z, end, otherwise=_OVERFLOW), axis=0)

    def _quadrature_weight(self) -> float:
        return 1 / self.layers

    def _with_end_momenta(self, searched: "LayerFlow", momenta: Vectors) -> "LayerFlow":
        def layer(p: Vectors, inputs: tuple[Weights, Points]) -> tuple[Vectors, Vectors]:
            weights, q = inputs
            pullback = jax.vjp(lambda z: weights.velocity(self.H, q, z), q)[1]
            return p + pullback(p)[0] / self.layers, p

        inputs = weights_of(self), self._positions(weights_of(self), self.points)[1]
        last = momentum_scale(self.H, self.points) * momenta
        _, each = lax.scan(layer, last, inputs, reverse=True, unroll=self.layers <= _UNROLLED)
        return self._with_fields(momenta=each)

    def check_before_fitting(self) -> None:
        require_room_to_fit(self.H, self.points, self.layers)

    def warn_after_fitting(self) -> None:
        folds.warn(np.asarray(checks.concrete(own_determinants(self))))


@eqx.filter_jit
def _positions(flow: LayerFlow) -> tuple[Points, Array, Array]:
    return flow._positions(weights_of(flow), flow.points)


@eqx.filter_jit
def _move(flow: LayerFlow, z: Points, t: Scalar) -> Points:
    return flow._each_layer(lambda step, z: (step(z), None), z, t)[0]


@eqx.filter_jit
def _move_back(flow: LayerFlow, z: Points, t: Scalar) -> Points:
    def undo(step: LayerMap, z: Points) -> tuple[Points, None]:
        def piece(z: Points) -> Points:
            return _newton.invert(lambda x: folds.linearise(step, x), z, z, flow._unit())

        return folds.in_pieces(piece, z), None

    return flow._each_layer(undo, z, t, reverse=True)[0]


@eqx.filter_jit
def _determinants(flow: LayerFlow, z: Points, t: Scalar) -> Float[Array, "layers points"]:
    return flow._each_layer(lambda step, z: (step(z), folds.determinants(step, z)), z, t)[1]


@eqx.filter_jit
def own_determinants(flow: LayerFlow) -> Float[Array, "layers points"]:
    """det(I + dt Dv) of each layer, at as many of the flow's points as take about a second."""
    z = folds.affordable(flow.points, flow.layers, flow.H.kernel)
    return _determinants(flow, z, jnp.ones((), z.dtype))


@eqx.filter_jit
def _path(flow: LayerFlow, z: Points | None) -> Path:
    end, before, powers = flow._positions(weights_of(flow), flow.points)
    if z is not None:
        last, earlier = flow._each_layer(lambda step, z: (step(z), z), z, jnp.ones((), z.dtype))
        z = jnp.concatenate([earlier, last[None]])
    q = jnp.concatenate([before, end[None]])
    return path_of_layers(q, flow.momenta, powers / 2, z, flow.alpha)


@eqx.filter_jit
def _mechanics(flow: LayerFlow, before: Array, energies: Array, last: Vectors) -> Mechanics:
    """`before` holds the points before each layer, and `last` is −(1/ν) ∂loss/∂q at the end."""
    flow = flow._with_end_momenta(flow, last)
    space = kernels.feature_space(flow.H.kernel)

    def squared_gap(layer: tuple[Weights, Points, Vectors]) -> Scalar:
        weights, q, p = layer
        alpha = None if space is None else space.project(q, p) / momentum_scale(flow.H, q)
        made = Weights(alpha, None if weights.coefficients is None else p)
        return jax.tree.map(jnp.subtract, weights, made).motion(flow.H, q)[1]

    assert flow.momenta is not None
    gap = jnp.sum(lax.map(squared_gap, (weights_of(flow), before, flow.momenta)))
    stationarity = jnp.where(gap <= 0, 0, jnp.sqrt(jnp.abs(gap / jnp.sum(energies))))
    return Mechanics(flow, flow.momenta, energies, stationarity)


def _alpha_of(blank: LayerFlow, weights: Array, biases: Array) -> Array:
    """Invert `weights_and_biases`, for a flow with the kernel and the shape of `blank`.

    That linear map only moves and scales the entries of α, so its transpose undoes it up to those
    scales, which its value at α = 1 reveals.
    """
    (zero,) = blank.parameters()
    scales, transpose = jax.vjp(lambda a: blank.with_parameters([a]).weights_and_biases(), zero + 1)
    if (weights.shape, biases.shape) != (wanted := tuple(x.shape for x in scales)):
        raise ValueError(
            f"For this kernel, weights and biases must have the shapes {wanted[0]} and "
            f"{wanted[1]}, not {weights.shape} and {biases.shape}. Stack the layers along the "
            "first axis, each with a row for each output."
        )
    is_held = jnp.all((scales[1] != 0) | (biases == 0))
    if (known := checks.concrete(is_held)) is not None and not known:
        raise ValueError(
            "This kernel has no constant feature, so its layers have no biases. Give zeros, or "
            "use hf.kernels.Activation."
        )
    return checks.nan_unless(is_held, transpose((weights, biases))[0] / transpose(scales)[0])
