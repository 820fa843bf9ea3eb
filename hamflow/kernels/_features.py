"""Kernels φ(x)·φ(y), whose sums cost O(N)."""

import abc
import math
from collections.abc import Callable
from typing import final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike, DTypeLike
from jaxtyping import Float, PRNGKeyArray

from .._base import checks
from .._base.memory import require_memory
from .._base.saved import saved_as
from .._base.spelling import option
from .._base.types import Alpha, Points, Scalar, Vectors
from .._sums.tiling import matmul
from ._base import AbstractKernel
from ._feature_sums import AbstractTiledFeatures, TiledFeatureSums
from ._interfaces import KernelSums

Function = Callable[[Array], Array]

ACTIVATIONS: dict[str, Function] = {
    "tanh": jnp.tanh,
    "sigmoid": jax.nn.sigmoid,
    "relu": jax.nn.relu,
    "softplus": jax.nn.softplus,
}


class AbstractFeatureKernel(AbstractKernel):
    """k(x, y) = φ(x)·φ(y). To make one, subclass this and write `features`.

    Examples:
        >>> class Squares(hf.kernels.AbstractFeatureKernel):
        ...     def features(self, x):
        ...         return x**2
        >>> print(Squares().apply([[2.0]], [[3.0]], [[1.0]]))
        [[36.]]
    """

    @abc.abstractmethod
    def features(self, x: Array) -> Array:
        """φ(x) for one point of shape (d,): a vector."""

    def evaluate(self, x: Array, y: Array) -> Array:
        return matmul(self.features(x), self.features(y))

    def _sums(self) -> KernelSums:
        return TiledFeatureSums(self._feature_space())

    def _feature_space(self) -> AbstractTiledFeatures:
        return _PointwiseFeatures(self)

    def _spaces(self, x: Points) -> list[tuple[Points, Scalar | float]]:
        return []  # features lie fixed in space, and do not fade with the distance between points


@final
class _PointwiseFeatures(AbstractTiledFeatures):
    """From a kernel's `features`, point by point."""

    kernel: AbstractFeatureKernel

    def matrix(self, x: Points) -> Array:
        phi = jax.vmap(self.kernel.features)(x)
        if phi.ndim != 2:
            raise ValueError(
                f"{type(self.kernel).__name__}.features must return a vector for one point, "
                f"not the shape {phi.shape[1:]}."
            )
        return phi.astype(x.dtype)


@final
class _ActivationFeatures(AbstractTiledFeatures):
    """(a(x), 1), of which the last is a layer's bias."""

    activation: str | Function

    def matrix(self, x: Points) -> Array:
        ones = jnp.ones((len(x), 1), x.dtype)
        return jnp.concatenate([_activate_rows(self.activation, x), ones], axis=1)

    def evaluate_tile(self, alpha: Alpha, x: Points) -> Vectors:
        weights, biases = self.layer(alpha, x)
        return matmul(_activate_rows(self.activation, x), weights.T) + biases[None]

    def layer(self, alpha: Alpha, x: Points) -> tuple[Array, Array]:
        return alpha[:, :-1], alpha[:, -1]


@final
class _HiddenLayer(AbstractTiledFeatures):
    """a(Wx + b) by one product. Under `vmap` the points would be in columns, and be copied."""

    kernel: "RandomFeatures"

    def matrix(self, x: Points) -> Array:
        _require_dimension(self.kernel.weights, x.shape[1:])
        inputs = matmul(x, self.kernel.weights.T) + self.kernel.biases[None]
        return _activate_rows(self.kernel.activation, inputs).astype(x.dtype)


def _activation(activation: str | Function) -> str | Function:
    """The activation's name if it has one, so that it can be saved; or else the function."""
    for name, function in ACTIVATIONS.items():
        if activation is function or (isinstance(activation, str) and activation.lower() == name):
            return checks.Name(name)
    if not callable(activation):
        raise ValueError(
            f"Unknown activation {activation!r}. Give a function or one of "
            f"{', '.join(ACTIVATIONS)}."
        )
    return activation if isinstance(activation, eqx.Module) else jax.tree_util.Partial(activation)


def _activate(activation: str | Function, x: Array) -> Array:
    return (ACTIVATIONS[activation] if isinstance(activation, str) else activation)(x)


def _activate_rows(activation: str | Function, x: Array) -> Array:
    return jax.vmap(lambda row: _activate(activation, row))(x).astype(x.dtype)


def _require_dimension(weights: Array, point: tuple[int, ...]) -> None:
    if point != weights.shape[1:]:
        raise ValueError(
            f"The kernel was made with dim={weights.shape[1]}, but a point has the shape "
            f"{point}. Make it with the points' dimension."
        )


def normal(key: PRNGKeyArray, shape: tuple[int, ...], dtype: DTypeLike = float) -> Array:
    """Standard normal numbers that depend on the key alone, and not on the precision."""
    return jax.random.normal(key, shape, jnp.float32).astype(dtype)


def _rebuild_features(weights: np.ndarray, biases: np.ndarray, activation: str) -> "RandomFeatures":
    arrays = tuple(checks.real_arrays(weights=weights, biases=biases))
    (features,), (rows, dim) = biases.shape, weights.shape
    if rows != features:
        raise ValueError("the weights and the biases differ in number")
    blank = RandomFeatures(dim, features=features, activation=activation, key=jax.random.key(0))
    return eqx.tree_at(lambda kernel: (kernel.weights, kernel.biases), blank, arrays)


def _rebuild_fourier(frequencies: np.ndarray, width: np.ndarray) -> "RandomFourier":
    count, dim = frequencies.shape
    blank = RandomFourier(dim, features=2 * count, width=width, key=jax.random.key(0))
    (array,) = checks.real_arrays(frequencies=frequencies)
    return eqx.tree_at(lambda kernel: kernel.frequencies, blank, array)


@final
@saved_as("Linear")
class Linear(AbstractFeatureKernel):
    """x·y, whose flows are linear maps.

    Examples:
        >>> print(hf.kernels.Linear().apply([[1.0, 2.0]], [[3.0, 4.0]], [[1.0, 0.0]]))
        [[11.  0.]]
    """

    def features(self, x: Array) -> Array:
        return x

    def _length(self, q: Points) -> Scalar:
        return jnp.where(jnp.any(q != 0), jnp.max(jnp.abs(q)), 1)


@final
@saved_as("Activation", "activation")
class Activation(AbstractFeatureKernel):
    """φ(x) = (a(x), 1), the kernel of a residual network.

    The activation a is "tanh", "sigmoid", "relu", "softplus" or any function.

    Examples:
        >>> print(hf.kernels.Activation("relu").features(np.array([2.0, -3.0])))
        [2. 0. 1.]
    """

    activation: str | Function = eqx.field(converter=_activation, default="tanh")

    def features(self, x: Array) -> Array:
        return jnp.concatenate([_activate(self.activation, x), jnp.ones(1, x.dtype)])

    def _feature_space(self) -> AbstractTiledFeatures:
        return _ActivationFeatures(self.activation)


@final
@saved_as("RandomFeatures", "weights", "biases", "activation", rebuild=_rebuild_features)
class RandomFeatures(AbstractFeatureKernel):
    """φ(x) = a(Wx + b), with W ~ scale·N(0, 1)/√dim and b ~ 0.1·N(0, 1).

    Examples:
        >>> import jax
        >>> kernel = hf.kernels.RandomFeatures(2, features=64, key=jax.random.key(0))
        >>> kernel.features(np.zeros(2)).shape
        (64,)
    """

    weights: Float[Array, "features dim"]
    biases: Float[Array, " features"]
    activation: str | Function

    def __init__(
        self,
        dim: int,
        *,
        features: int = 256,
        activation: str | Function = "tanh",
        scale: ArrayLike = 1.5,
        key: PRNGKeyArray,
    ) -> None:
        shape = _weights_shape(checks.count("features", features), dim)
        first, second = jax.random.split(checks.key(key))
        self.weights = checks.positive("scale", scale) * normal(first, shape) / math.sqrt(dim)
        self.biases = 0.1 * normal(second, shape[:1])
        self.activation = _activation(activation)

    def features(self, x: Array) -> Array:
        _require_dimension(self.weights, x.shape)
        return _activate(self.activation, matmul(self.weights, x) + self.biases)

    def _feature_space(self) -> AbstractTiledFeatures:
        return _HiddenLayer(self)


@final
@saved_as("RandomFourier", "frequencies", "width", rebuild=_rebuild_fourier)
class RandomFourier(AbstractFeatureKernel):
    """φ(x) = (cos ω_k·x/w, sin ω_k·x/w)/√n for n = features/2 frequencies ω_k ~ N(0, I).

    The kernel is 1 at x = y, and tends to `Gaussian(width=w)` like n^−½.

    Examples:
        >>> import jax
        >>> kernel = hf.kernels.RandomFourier(1, features=20_000, key=jax.random.key(0))
        >>> print(kernel.apply([[1.0]], [[0.0]], [[1.0]]).round(1))  # the Gaussian gives 0.607
        [[0.6]]
    """

    frequencies: Float[Array, "frequencies dim"]
    width: Scalar

    def __init__(
        self, dim: int, *, features: int = 256, width: ArrayLike = 1.0, key: PRNGKeyArray
    ) -> None:
        if checks.count("features", features) % 2:
            raise ValueError(f"features must be even, to pair cosines with sines, not {features}.")
        self.frequencies = normal(checks.key(key), _weights_shape(features // 2, dim))
        self.width = checks.positive("width", width)

    def features(self, x: Array) -> Array:
        _require_dimension(self.frequencies, x.shape)
        phases = matmul(self.frequencies, x / self.width)
        return jnp.concatenate([jnp.cos(phases), jnp.sin(phases)]) / math.sqrt(len(phases))

    def _length(self, q: Points) -> Scalar:
        return jnp.abs(self.width)


def _weights_shape(rows: int, dim: int) -> tuple[int, int]:
    """The shape of random weights, if they fit in memory with the bits that they are made from."""
    dim = checks.count("dim", dim)
    nbytes = 2 * rows * dim * jax.dtypes.canonicalize_dtype(float).itemsize
    require_memory(
        nbytes, f"Drawing {rows:,} × {dim:,} weights", f"Use fewer {option('features')}."
    )
    return rows, dim
