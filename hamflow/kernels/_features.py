"""Kernels φ(x)·φ(y) with finitely many features φ, whose sums take O(N) time."""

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
    """The base class of kernels k(x, y) = φ(x)·φ(y), whose sums over N points take O(N) time.

    To make such a kernel, subclass this class and write `features`.

    Examples:
        >>> class Squares(hf.kernels.AbstractFeatureKernel):
        ...     def features(self, x):
        ...         return x**2
        >>> print(Squares().apply([[2.0]], [[3.0]], [[1.0]]))
        [[36.]]
    """

    @abc.abstractmethod
    def features(self, x: Array) -> Array:
        """Compute the vector of features φ(x) for one point of the shape (d,)."""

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
    """The space that comes from mapping a kernel's `features` over the points."""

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
    """The features (a(x), 1). The weights of the constant feature are a layer's biases."""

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
    """The features a(Wx + b) of all points, by one matrix product.

    Mapping `features` with `vmap` would put the points in columns, which costs a copy.
    """

    kernel: "RandomFeatures"

    def matrix(self, x: Points) -> Array:
        _require_dimension(self.kernel.weights, x.shape[1:])
        inputs = matmul(x, self.kernel.weights.T) + self.kernel.biases[None]
        return _activate_rows(self.kernel.activation, inputs).astype(x.dtype)


def _activation(activation: str | Function) -> str | Function:
    """Turn a known activation into its name, which can be saved. Keep any other as a function."""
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
    """Draw standard normal numbers that are the same in float32 and in float64."""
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
    """The linear kernel k(x, y) = x·y, whose flows are linear maps.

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
    """The kernel of a residual network, with the features φ(x) = (a(x), 1).

    Its velocity fields are the layers W a(x) + b. The activation a is "tanh", "sigmoid", "relu",
    "softplus" or any function of one point. Only the named activations can be saved.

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
    """The kernel of a random hidden layer, with the features φ(x) = a(Wx + b).

    The entries of W are drawn from scale·N(0, 1)/√dim, and those of b from bias_scale·N(0, 1),
    with the random `key`. `dim` is the points' dimension, `features` is the number of hidden units,
    and the `activation` a is given as for `Activation`.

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
        bias_scale: ArrayLike = 0.1,
        key: PRNGKeyArray,
    ) -> None:
        shape = _weights_shape(checks.count("features", features), dim)
        first, second = jax.random.split(checks.key(key))
        self.weights = checks.positive("scale", scale) * normal(first, shape) / math.sqrt(dim)
        self.biases = checks.positive("bias_scale", bias_scale, or_zero=True) * normal(
            second, shape[:1]
        )
        self.activation = _activation(activation)

    def features(self, x: Array) -> Array:
        _require_dimension(self.weights, x.shape)
        return _activate(self.activation, matmul(self.weights, x) + self.biases)

    def _feature_space(self) -> AbstractTiledFeatures:
        return _HiddenLayer(self)


@final
@saved_as("RandomFourier", "frequencies", "width", rebuild=_rebuild_fourier)
class RandomFourier(AbstractFeatureKernel):
    """Random Fourier features, which approximate the Gaussian kernel in any dimension.

    With the random `key`, n = features/2 frequencies ω_k are drawn from N(0, I) in `dim`
    dimensions. For the width w, the features are φ(x) = (cos ω_k·x/w, sin ω_k·x/w)/√n. The kernel
    is exactly 1 at x = y, and its difference from `Gaussian(width=w)` falls like 1/√n.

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
    """The shape of random weights. Refuse it unless they and their random bits fit in memory."""
    dim = checks.count("dim", dim)
    nbytes = 2 * rows * dim * jax.dtypes.canonicalize_dtype(float).itemsize
    require_memory(
        nbytes, f"Drawing {rows:,} × {dim:,} weights", f"Use fewer {option('features')}."
    )
    return rows, dim
