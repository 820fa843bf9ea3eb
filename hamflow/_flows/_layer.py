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
from ._base import explained, finite, pointwise, rebuilt
from ._mechanics import Mechanics, mechanics_of
from ._plain_weights import alpha_of
from ._weighted import AbstractWeightedFlow, Dim, Weights, weights_of

Step = Callable[[Points], Points]
"""The map of one layer."""

Record = TypeVar("Record")

_UNROLLED = 4  # layers up to which there is no loop, so that the first needs no way back
_OVERFLOW = "The layers overflowed. Add layers, or use smaller weights or points."
_COPIES = (
    4  # of the weights, which the plainest search holds: the best, a trial, a gradient, a step
)


def saved_coefficients(flow: AbstractWeightedFlow) -> Array | None:
    """Beside α they act only through the nugget, which may since have been set to zero."""
    return None if flow.alpha is not None and not np.any(flow.H.nugget) else flow.coefficients


def require_room_to_fit(H: KernelHamiltonian, points: Points, layers: int) -> None:
    """Refuse a fit of more layers than memory holds. A gradient needs the points at each."""
    features = kernels.feature_count(H.kernel, points)
    weights = points.size if features is None else points.shape[-1] * features
    require_memory(
        layers * (points.size + _COPIES * weights) * points.dtype.itemsize,
        f"Fitting {layers:,} layers to {len(points):,} points",
        f"Lower {option('layers')}, or use fewer points.",
    )


@final
@saved_as(
    "LayerFlow",
    *["H", "points", "layers", "alpha", "coefficients", "momenta"],
    rebuild=lambda **fields: rebuilt(LayerFlow, **fields),
    overrides={"coefficients": saved_coefficients},
)
class LayerFlow(AbstractWeightedFlow):
    """The network q^{s+1} = q^s + v_s(q^s)/L, fitted by its weights: mechanical regression.

    For a kernel with features, v_s(x) = α_s φ(x) and E = Σ‖α_s‖²/L. For any other,
    v_s(x) = Σ_j Γ(x, q^s_j) c^s_j. A nugget adds the slack nugget·c^s_i to point i alone.

    Args:
        H: A `KernelHamiltonian`. With `mean_field`, coefficients and momenta are N times as large.
        points: The points whose images a loss sees.
        dim: Their dimension, or an image's (H, W, C), in their place. The flow is then only its
            weights, as a layer in a model of your own is. The kernel must have features.
        layers: L.
        alpha: (L, d, features), in the scale of velocities. The default is zero.
        coefficients: (L, N, d). The default is zero.
        momenta: p^s = −(1/ν) ∂loss/∂q^{s+1} for each layer, (L, N, d), which `fit` fills in.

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
        """The flow, without points, whose layer s takes x to x + weights[s] a(x) + biases[s].

        The shapes are those of `weights_and_biases`. Only images need `dim`.

        Examples:
            >>> H = hf.KernelHamiltonian(hf.kernels.Activation("relu"))
            >>> print(hf.LayerFlow.from_weights_and_biases(H, [[[2.0]]], [[0.5]])([1.0]))
            [3.5]
        """
        W, b = checks.real_arrays(weights=weights, biases=biases)
        if b.ndim != 2:
            raise ValueError(f"biases must have the shape (layers, d), not {b.shape}.")
        blank = checks.cast(cls(H, dim=dim or b.shape[1], layers=len(b)), b.dtype)
        return blank.with_parameters([alpha_of(blank, cls.weights_and_biases, W, b)])

    @pointwise
    def __call__(
        self, points: PointsLike, t: ArrayLike = 1.0, *, key: PRNGKeyArray | None = None
    ) -> Points:
        """Where the layers take any points by time t. Layer s acts from (s − 1)/L to s/L."""
        return finite(_move, self, self._checked(points), self._time(t), otherwise=_OVERFLOW)

    @pointwise
    def inverse(self, points: PointsLike, t: ArrayLike = 1.0) -> Points:
        """The points that the layers take to these by time t."""
        x = explained(_move_back, self, self._checked(points), self._time(t))
        return _newton.require_inverted(x, f"{self.layers} layers", "Add layers.")

    @pointwise
    def jacobian_determinant(self, points: PointsLike, t: ArrayLike = 1.0) -> PerPoint:
        """det Dφ at each point: the factor by which volume changes there."""
        z, end = self._checked(points), self._time(t)
        return jnp.prod(finite(_determinants, self, z, end, otherwise=_OVERFLOW), axis=0)

    def shoot(self, *, carry: PointsLike | None = None) -> Path:
        """The points after each layer, as `shoot_layers` gives them. `p` is None until fitted."""
        if carry is None:
            self.require_points("shoot() without `carry`")
        z = None if carry is None else self._checked(carry)
        require_memory(
            (self.layers + 1) * (self.points.nbytes + (0 if z is None else z.nbytes)),
            f"Keeping the points after each of {self.layers:,} layers",
            "Call the flow on the points instead, which gives their end alone.",
        )
        path = explained(_path, self, z)
        if checks.has_failed(path.q[-1] if path.carried is None else path.carried[-1]):
            raise SolveError(_OVERFLOW)
        return path

    def weights_and_biases(self) -> tuple[Array, Array]:
        """W and b such that layer s takes x to x + W[s] a(x) + b[s].

        For `Activation(a)` the shapes are (L, d, d) and (L, d). For `REM` with one, W[s] is a
        filter of the shape (height, width, in, out). For other kernels a is φ, and b is zero.
        """
        space = kernels.feature_space(self.H.kernel)
        if space is None or self.alpha is None:
            raise ValueError(
                "This kernel has no features, so its layers have no weights. Each is a sum over "
                "the points, with flow.coefficients."
            )
        return jax.vmap(lambda a: space.layer(a / self.layers, self.points))(self.alpha)

    def mechanics(self, loss: Callable[[Points], ArrayLike], *, nu: ArrayLike) -> Mechanics:
        """The network as a Hamiltonian system, however it was trained, under ν E/2 + loss.

        Args:
            loss: One of `hf.losses`, or any function of the images of the flow's points.
            nu: ν, greater than zero.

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
        end, before, energies = finite(_positions, self, otherwise=_OVERFLOW)
        slope = jax.grad(lambda q: jnp.reshape(loss(q), ()))(end)
        if checks.has_failed(slope):
            raise SolveError("The loss has no finite gradient at the end points. Smooth it there.")
        price = checks.positive("nu", nu).astype(end.dtype)
        return mechanics_of(self, before, energies, -slope / price)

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
        act: Callable[[Step, Points], tuple[Points, Record]],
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
        return jnp.min(finite(_determinants, self, z, end, otherwise=_OVERFLOW), axis=0)

    def _energy_share(self) -> float:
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
    def undo(step: Step, z: Points) -> tuple[Points, None]:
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
