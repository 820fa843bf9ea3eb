"""The loss for points that correspond one to one."""

from typing import final

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from .._base import checks
from .._base.labelled import in_order_of
from .._base.types import PerPoint, Points
from .._data.shapes import PointsLike, as_points
from ._base import AbstractSquaresLoss, require_shape


@final
class Landmarks(AbstractSquaresLoss):
    """The squared distance between corresponding points: Σ_i weight_i |q_i − y_i|².

    Args:
        target: The points y, as an (N, d) array or a shape. A row of NaN is a missing landmark, and
            has the weight 0.
        weights: A weight for each landmark, which is zero or more. The default is 1.

    Examples:
        >>> loss = hf.losses.Landmarks([[3.0, 4.0], [np.nan, np.nan]])
        >>> print(loss([[0.0, 0.0], [7.0, 7.0]]))
        25.0
    """

    target: Points
    weights: PerPoint

    def __init__(self, target: PointsLike, *, weights: ArrayLike | None = None) -> None:
        (y,) = checks.real_arrays(target=as_points(target), missing_rows=True)
        checks.require_points("target", y, images=True)
        (w,) = checks.real_arrays(
            weights=np.ones(len(y), y.dtype) if weights is None else in_order_of(weights, target)
        )
        if w.shape != (len(y),):
            raise ValueError(f"weights must have the shape ({len(y)},), not {w.shape}.")
        self.target, self.weights = _without_missing(y, w)
        known = checks.concrete(self.weights)
        if known is not None and np.isnan(known).any():
            raise ValueError("weights must be zero or more.")
        if known is not None and not known.any():
            raise ValueError("Every landmark is missing or has weight 0, so nothing is to match.")

    def _differences(self, q: Array) -> Array:
        remedy = "For points that do not correspond, use PointCloud or Varifold."
        require_shape(self, q, self.target.shape, remedy)
        return q - self.target

    def _value(self, q: Array) -> Array:
        return jnp.sum(checks.along(self.weights, q) * self._differences(q) ** 2)

    def _residuals(self, q: Array) -> Array:
        return (checks.along(jnp.sqrt(self.weights), q) * self._differences(q)).ravel()

    def _cancellation(self, q: Array) -> Array:
        errors = jnp.abs(self._differences(q)) + jnp.finfo(q.dtype).eps * jnp.abs(q)
        return 2 * jnp.sum(checks.along(self.weights, q) * errors * jnp.abs(q))


@jax.jit  # as one program, since each of its operations would be compiled for every size
def _without_missing(target: Array, weights: PerPoint) -> tuple[Array, PerPoint]:
    """The target and the weights, with 0 for a missing landmark. A negative weight is NaN."""
    missing = jnp.isnan(target).reshape(len(target), -1).all(axis=1)
    weights = jnp.where(missing, 0, jnp.where(weights < 0, jnp.nan, weights))
    return jnp.where(checks.along(missing, target), 0, target), weights.astype(target.dtype)
