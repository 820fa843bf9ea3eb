"""Kernels φ(x)·φ(y), whose sums cost O(N)."""

import abc
import functools
import math
from collections.abc import Callable
from typing import Any, final

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from .. import _checks
from .._sums import tiling
from .._sums.tiling import matmul
from ._base import AbstractKernel

Function = Callable[[Array], Array]

_ACTIVATIONS: dict[str, Function] = {
    "tanh": jnp.tanh,
    "sigmoid": jax.nn.sigmoid,
    "relu": jax.nn.relu,
    "softplus": jax.nn.softplus,
}
_ENTRIES = 2**22  # of φ that are held at one time


class AbstractFeatureKernel(AbstractKernel):
    """k(x, y) = φ(x)·φ(y). To make one, subclass this and write `features`."""

    @abc.abstractmethod
    def features(self, x: Array) -> Array:
        """φ(x) for one point of shape (d,): a vector."""

    def evaluate(self, x: Array, y: Array) -> Array:
        return matmul(self.features(x), self.features(y))

    def _rows(self, x: Array) -> int:
        shape = jax.eval_shape(self.features, jax.ShapeDtypeStruct(x.shape[1:], x.dtype)).shape
        if len(shape) != 1:
            raise ValueError(
                f"{type(self).__name__}.features must return a vector for one point, "
                f"not the shape {shape}."
            )
        return max(_ENTRIES // shape[0], 1)

    def _phi(self, x: Array) -> Array:
        return jax.vmap(self.features)(x).astype(x.dtype)

    def _matrix(self, x: Array, y: Array) -> Array:
        return matmul(self._phi(x), self._phi(y).T)

    def _alpha(self, q: Array, p: Array) -> Array:
        return tiling.sum_shared(type(self)._moments, self, q, p, self._rows(q))

    def _moments(self, q: Array, p: Array) -> Array:
        """α for one tile."""
        return matmul(p.T, self._phi(q))

    def _product(self, alpha: Array, x: Array) -> Array:
        """α φ(x) for one tile."""
        return matmul(self._phi(x), alpha.T)

    def _velocity(self, alpha: Array, x: Array, pooled: bool = False) -> Array:
        return tiling.map_shared(
            lambda f, x: f[0]._product(f[1], x), (self, alpha), x, self._rows(x)
        )

    def _apply(self, x: Array, y: Array, p: Array) -> Array:
        return self._velocity(self._alpha(y, p), x)

    def _gradient(self, q: Array, p: Array) -> tuple[Array, Array]:
        @functools.partial(jax.checkpoint, prevent_cse=False)
        def gradient(q: Array, p: Array) -> tuple[Array, Array]:
            return tiling.map_shared(
                _force_and_velocity, (self, self._alpha(q, p)), (q, p), self._rows(q)
            )

        return gradient(q, p)

    def _energy(self, q: Array, p: Array) -> Array:
        return jnp.sum(self._alpha(q, p) ** 2)

    def _pairing(self, x: Array, a: Array, y: Array, p: Array) -> Array:
        return jnp.sum(self._alpha(x, a) * self._alpha(y, p))


def _force_and_velocity(fixed: Any, rows: tuple[Array, Array]) -> tuple[Array, Array]:
    kernel, alpha = fixed
    v, pullback = jax.vjp(lambda x: kernel._product(alpha, x), rows[0])
    return pullback(rows[1])[0], v


def _activation(activation: str | Function) -> str | Function:
    """The activation's name if it has one, so that it can be saved; or else the function."""
    for name, function in _ACTIVATIONS.items():
        if activation is function or (isinstance(activation, str) and activation.lower() == name):
            return _checks.Name(name)
    if not callable(activation):
        raise ValueError(
            f"Unknown activation {activation!r}. Give a function or one of "
            f"{', '.join(_ACTIVATIONS)}."
        )
    return activation if isinstance(activation, eqx.Module) else jax.tree_util.Partial(activation)


def _activate(activation: str | Function, x: Array) -> Array:
    return (_ACTIVATIONS[activation] if isinstance(activation, str) else activation)(x)


def _project(weights: Array, x: Array) -> Array:
    if x.shape != weights.shape[1:]:
        raise ValueError(
            f"The kernel was made with dim={weights.shape[1]}, but a point has the shape "
            f"{x.shape}. Make it with the points' dimension."
        )
    return matmul(weights, x)


def _normal(key: Array, shape: tuple[int, ...]) -> Array:
    # Drawn in float32, so that a key gives the same kernel with and without x64.
    return jax.random.normal(key, shape, jnp.float32).astype(float)


@final
class Linear(AbstractFeatureKernel):
    """x·y, whose flows are linear maps."""

    def features(self, x: Array) -> Array:
        return x

    def _length(self, q: Array) -> Array:
        return jnp.where(jnp.any(q != 0), jnp.max(jnp.abs(q)), 1)


@final
class Activation(AbstractFeatureKernel):
    """φ(x) = (a(x), 1), the kernel of a residual network.

    The activation a is "tanh", "sigmoid", "relu", "softplus" or any function.
    """

    activation: str | Function = eqx.field(converter=_activation, default="tanh")

    def features(self, x: Array) -> Array:
        return jnp.concatenate([_activate(self.activation, x), jnp.ones(1, x.dtype)])

    def _product(self, alpha: Array, x: Array) -> Array:
        active = jax.vmap(lambda x: _activate(self.activation, x))(x).astype(x.dtype)
        return matmul(active, alpha[:, :-1].T) + alpha[None, :, -1]

    def _layer(self, alpha: Array, x: Array) -> tuple[Array, Array]:
        return alpha[:, :-1], alpha[:, -1]


@final
class RandomFeatures(AbstractFeatureKernel):
    """φ(x) = a(Wx + b), with W ~ scale·N(0, 1)/√dim and b ~ 0.1·N(0, 1)."""

    weights: Array
    biases: Array
    activation: str | Function

    def __init__(
        self,
        dim: int,
        *,
        features: int = 256,
        activation: str | Function = "tanh",
        scale: ArrayLike = 1.5,
        key: Array,
    ) -> None:
        shape = _checks.count("features", features), _checks.count("dim", dim)
        first, second = jax.random.split(_checks.key(key))
        self.weights = _checks.positive("scale", scale) * _normal(first, shape) / math.sqrt(dim)
        self.biases = 0.1 * _normal(second, shape[:1])
        self.activation = _activation(activation)

    def features(self, x: Array) -> Array:
        return _activate(self.activation, _project(self.weights, x) + self.biases)

    def _phi(self, x: Array) -> Array:
        # One product with the points in rows: under vmap they would be in columns, and be copied.
        jax.eval_shape(self.features, jax.ShapeDtypeStruct(x.shape[1:], x.dtype))
        inputs = matmul(x, self.weights.T) + self.biases[None]
        return jax.vmap(lambda u: _activate(self.activation, u))(inputs).astype(x.dtype)


@final
class RandomFourier(AbstractFeatureKernel):
    """φ(x) = (cos ω_k·x/w, sin ω_k·x/w)/√n for n = features/2 frequencies ω_k ~ N(0, I).

    The kernel is 1 at x = y, and tends to `Gaussian(width=w)` like n^−½.
    """

    frequencies: Array
    width: Array

    def __init__(
        self, dim: int, *, features: int = 256, width: ArrayLike = 1.0, key: Array
    ) -> None:
        if _checks.count("features", features) % 2:
            raise ValueError(f"features must be even, to pair cosines with sines, not {features}.")
        self.frequencies = _normal(_checks.key(key), (features // 2, _checks.count("dim", dim)))
        self.width = _checks.positive("width", width)

    def features(self, x: Array) -> Array:
        phases = _project(self.frequencies, x / self.width)
        return jnp.concatenate([jnp.cos(phases), jnp.sin(phases)]) / math.sqrt(len(phases))

    def _length(self, q: Array) -> Array:
        return jnp.abs(self.width)
