"""The map between two blocks of a chain."""

from typing import Any, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from .. import _checks
from ..kernels._base import AbstractKernel, require_kernel
from . import _kernel_metric
from ._base import AbstractFlow, Metric


@final
class FeatureMap(AbstractFlow):
    """f(x) = α φ(x), which may change the dimension, at a cost of ridge·‖α‖² in a fit.

    With `REM` it is a convolution that changes the channels, and keeps the pixels of the stride.
    Any other kernel takes images flattened.

    Args:
        kernel: A kernel with features.
        points: Its inputs.
        outputs: The dimension, or the number of channels, that it maps to.
        ridge: λ.
        key: For a random α whose outputs are of size 1. At zero, no gradient would pass the map.
        alpha: (outputs, features), in the place of `outputs` and `key`.
    """

    kernel: AbstractKernel
    points: Array
    alpha: Array
    ridge: Array

    def __init__(
        self,
        kernel: AbstractKernel,
        points: Any,
        *,
        outputs: int | None = None,
        ridge: ArrayLike = 0.01,
        key: Array | None = None,
        alpha: ArrayLike | None = None,
    ) -> None:
        require_kernel("FeatureMap", kernel)
        x, a = _checks.real_arrays(points=getattr(points, "points", points), alpha=alpha)
        self.kernel, self.points = _checks.cast(kernel, x.dtype), x
        self.ridge = _checks.positive("ridge", ridge, or_zero=True).astype(x.dtype)
        kernel._require_points("points", kernel._as_points(x))
        features = self.kernel._feature_count(kernel._as_points(x))
        if features is None:
            raise ValueError(
                "FeatureMap needs a kernel with features, such as Activation, RandomFeatures or "
                "RandomFourier."
            )
        if (a is None) == (key is None):
            raise ValueError("Give outputs and a key for a random start, or else alpha.")
        if a is None:
            shape = _checks.count("outputs", outputs), features
            a = _normalised(self.kernel, x, jax.random.normal(_checks.key(key), shape, jnp.float32))
        if a.ndim != 2 or a.shape != (outputs or len(a), features) or not a.size:
            raise ValueError(f"alpha must have the shape (outputs, {features}), not {a.shape}.")
        self.alpha = a

    def __call__(self, points: Any) -> Array:
        """The map at any points."""
        return _outputs(self.kernel, self._checked(points), self.alpha)

    def weights_and_biases(self) -> tuple[Array, Array]:
        """W and b such that the map is W a(x) + b, as for one layer of a `LayerFlow`."""
        return self.kernel._layer(self.alpha, self.kernel._as_points(self.points))

    def _parameters(self) -> Array:
        return self.alpha

    def _with(self, parameters: Array) -> "FeatureMap":
        return self._replace(alpha=parameters)

    def _run(self) -> tuple[Array, Array]:
        return _outputs(self.kernel, self.points, self.alpha), jnp.zeros((), self.alpha.dtype)

    def _penalty(self) -> Array:
        return self.ridge * jnp.sum(self.alpha**2)

    def _at_rest(self) -> Array:
        return self.alpha

    def _metric(self, nu: Array) -> Metric:
        price = jnp.where(self.ridge > 0, 2 * self.ridge, jnp.where(nu > 0, nu, 1))
        return _kernel_metric.for_weights(price)

    def _random_change(self, rng: np.random.Generator) -> Array:
        return _normalised(self.kernel, self.points, jnp.asarray(rng.normal(size=self.alpha.shape)))


@eqx.filter_jit
def _outputs(kernel: AbstractKernel, x: Array, alpha: Array) -> Array:
    kernel, alpha = _checks.cast((kernel, alpha), x.dtype)
    return kernel._velocity(alpha, kernel._as_points(x), pooled=True)


def _normalised(kernel: AbstractKernel, x: Array, alpha: Array) -> Array:
    size = jnp.sqrt(jnp.mean(_outputs(kernel, x[:: -(-len(x) // 256)], alpha) ** 2))
    return alpha.astype(x.dtype) / jnp.where(size > 0, size, 1)
