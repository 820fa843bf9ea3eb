"""A residual network whose layers are fields of a kernel."""

from collections.abc import Callable
from typing import final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from .. import kernels
from .._base import checks
from .._base.memory import require_memory
from .._base.saved import saved_as
from .._base.spelling import option
from .._base.types import Points, Scalar, Vectors
from .._data.shapes import PointsLike
from .._hamiltonians import KernelHamiltonian, momentum_scale
from .._integration import folds
from ._base import rebuilt
from ._residual import AbstractResidualNetwork, Imbalance, Mechanics
from ._weighted import AbstractWeightedFlow, Dim, Weights, weights_of

_WEIGHT_COPIES = 4  # that even the simplest search holds: the best, a trial, a gradient and a step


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
@saved_as(
    "LayerFlow",
    *["H", "points", "layers", "alpha", "coefficients", "momenta"],
    rebuild=lambda **fields: rebuilt(LayerFlow, **fields),
    overrides={"coefficients": saved_coefficients},
)
class LayerFlow(AbstractWeightedFlow, AbstractResidualNetwork):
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

    def mechanics(
        self, loss: Callable[[Points], ArrayLike], *, nu: ArrayLike
    ) -> Mechanics["LayerFlow", Array]:
        """Find the network's momenta and energies, and how near it is to a minimum of ν E/2 + loss.

        The network may have been trained in any way. The result has the attributes `momenta`,
        `energies` (‖v_s‖² for each layer), `hamiltonians` (Pontryagin's, which at a minimum are
        half the energies), `stationarity` (0 at a minimum) and `flow` (this network with its
        momenta).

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
        return self._mechanics(loss, nu)

    def _theta(self) -> Weights:
        return weights_of(self)

    def _motion(self, theta: Weights, q: Points) -> tuple[Vectors, Scalar]:
        return theta.motion(self.H, q)

    def _velocity(self, theta: Weights, q: Points | None, z: Points) -> Vectors:
        assert q is not None
        return theta.velocity(self.H, q, z)

    def _field_arguments(self) -> tuple[Weights, Array]:
        weights, own = self._field_alone()
        return weights, self._positions(weights, own)[1]

    def _imbalance(self, theta: Weights, q: Points, p: Vectors) -> Imbalance:
        """In the kernel's norm, ∂R/∂θ is the field, and ∂H/∂θ what it lacks of the momenta's."""
        space = kernels.feature_space(self.H.kernel)
        alpha = None if space is None else space.project(q, p) / self._momentum_scale()
        made = Weights(alpha, None if theta.coefficients is None else p)
        gap = jax.tree.map(jnp.subtract, theta, made)
        return Imbalance(self._motion(gap, q)[1], self._motion(theta, q)[1])

    def _cost_of_a_velocity(self) -> int:
        return folds.terms_of(self.H.kernel, self.points)

    def _with_layers(self, indices: np.ndarray) -> "LayerFlow":
        weights = jax.tree.map(lambda w: w[indices], weights_of(self))
        return self._with_fields(**weights._asdict(), layers=len(indices), momenta=None)

    def _momentum_scale(self) -> float:
        return momentum_scale(self.H, self.points)

    def _alpha(self) -> Array | None:
        return self.alpha

    def _quadrature_weight(self) -> float:
        return 1 / self.layers

    def check_before_fitting(self) -> None:
        require_room_to_fit(self.H, self.points, self.layers)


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
