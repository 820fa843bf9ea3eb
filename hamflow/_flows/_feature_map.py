"""The map between two blocks of a chain."""

import math
from typing import final

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import PRNGKeyArray

from .. import kernels
from .._base import checks
from .._base.memory import require_memory
from .._base.saved import saved_as
from .._base.types import Alpha, Points, Scalar
from .._data.shapes import PointsLike, as_points
from ..kernels import AbstractKernel
from . import _kernel_metric
from ._base import AbstractFlow, Metric, call_within_boxes, pointwise, rebuilt, step_size

_SAMPLE = 256  # points from which the size of a random map's outputs is estimated


@final
@saved_as(
    "FeatureMap",
    *["kernel", "points", "ridge", "alpha"],
    rebuild=lambda **fields: rebuilt(FeatureMap, **fields),
)
class FeatureMap(AbstractFlow):
    """The map f(x) = α φ(x) of a kernel's features φ, which may change the dimension in a `Chain`.

    A fit charges ridge·‖α‖² for it. With a `REM` kernel it is a convolution, which changes the
    number of channels and keeps only the pixels on the stride. Any other kernel takes images
    flattened.

    Args:
        kernel: A kernel with features.
        points: The map's inputs.
        outputs: The dimension, or the number of channels, that it maps to.
        ridge: λ, the weight of ‖α‖² in a fit.
        key: A JAX key, to draw a random α whose outputs have a root mean square of 1. The map
            cannot start at zero, since no gradient would then pass through it.
        alpha: The weights, of the shape (outputs, features), in the place of `outputs` and `key`.

    Examples:
        >>> double = hf.FeatureMap(hf.kernels.Linear(), [[1.0]], alpha=[[1.0], [2.0]])
        >>> print(double([[3.0]]))
        [[3. 6.]]
    """

    kernel: AbstractKernel
    points: Points
    alpha: Alpha
    ridge: Scalar

    def __init__(
        self,
        kernel: AbstractKernel,
        points: PointsLike,
        *,
        outputs: int | None = None,
        ridge: ArrayLike = 0.01,
        key: Array | None = None,
        alpha: ArrayLike | None = None,
    ) -> None:
        kernels.require_kernel("FeatureMap", kernel)
        x, a = checks.real_arrays(points=as_points(points), alpha=alpha)
        self.kernel, self.points = checks.cast(kernel, x.dtype), x
        self.ridge = checks.positive("ridge", ridge, or_zero=True).astype(x.dtype)
        inputs = kernels.shaped_for(kernel, x)
        kernels.require_points_for(kernel, "points", inputs)
        features = _space(self.kernel).size(inputs)
        if (a is None) == (key is None):
            raise ValueError("Give outputs and a key for a random start, or else alpha.")
        if a is None:
            shape = checks.count("outputs", outputs), features
            require_memory(
                math.prod(shape) * x.dtype.itemsize,
                f"A map from {features:,} features to {outputs:,} outputs",
                "Take fewer of either.",
            )
            a = _normalised(self.kernel, x, kernels.normal(checks.key(key), shape, x.dtype))
        if a.ndim != 2 or a.shape != (outputs or len(a), features) or not a.size:
            raise ValueError(f"alpha must have the shape (outputs, {features}), not {a.shape}.")
        self.alpha = a

    @pointwise
    def __call__(self, points: PointsLike, *, key: PRNGKeyArray | None = None) -> Points:
        """Apply the map to an array of points, or to a single point."""
        return call_within_boxes(_outputs, self.kernel, self._checked(points), self.alpha)

    def weights_and_biases(self) -> tuple[Array, Array]:
        """Return W and b such that the map is W a(x) + b, as for one layer of a `LayerFlow`."""
        return _space(self.kernel).layer(self.alpha, kernels.shaped_for(self.kernel, self.points))

    def parameters(self) -> Alpha:
        return self.alpha

    def with_parameters(self, parameters: Alpha) -> "FeatureMap":
        return self._with_fields(alpha=parameters)

    def run(self) -> tuple[Points, Scalar]:
        return _outputs(self.kernel, self.points, self.alpha), jnp.zeros((), self.alpha.dtype)

    def _reason_for_points(self) -> None:
        return None

    def step_sizes(self) -> Scalar:
        size = jnp.sqrt(jnp.mean(self.run()[0] ** 2))
        return jnp.where(size > 0, size, 1) * step_size(self.kernel, self.points)

    def penalty(self) -> Scalar:
        return self.ridge * jnp.sum(self.alpha**2)

    def at_rest(self) -> Alpha:
        return self.alpha

    def metric(self, nu: Array) -> Metric:
        curvature = jnp.where(self.ridge > 0, 2 * self.ridge, jnp.where(nu > 0, nu, 1))
        return _kernel_metric.for_weights(curvature)

    def random_change(self, rng: np.random.Generator) -> Alpha:
        return _normalised(self.kernel, self.points, jnp.asarray(rng.normal(size=self.alpha.shape)))


def _space(kernel: AbstractKernel) -> kernels.FeatureSpace:
    space = kernels.feature_space(kernel)
    if space is None:
        raise ValueError(
            "FeatureMap needs a kernel with features, such as Activation, RandomFeatures or "
            "RandomFourier."
        )
    return space


@eqx.filter_jit
def _outputs(kernel: AbstractKernel, x: Points, alpha: Alpha) -> Points:
    kernel, alpha = checks.cast((kernel, alpha), x.dtype)
    return _space(kernel).evaluate(alpha, kernels.shaped_for(kernel, x), pooled=True)


def _normalised(kernel: AbstractKernel, x: Points, alpha: Alpha) -> Alpha:
    """Scale α so that the outputs at x have a root mean square of 1."""
    sample = x[:: math.ceil(len(x) / _SAMPLE)]
    size = jnp.sqrt(jnp.mean(call_within_boxes(_outputs, kernel, sample, alpha) ** 2))
    return alpha.astype(x.dtype) / jnp.where(size > 0, size, 1)
