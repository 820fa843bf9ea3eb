"""The hinge loss, through its dual."""

from typing import NamedTuple, final

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from .. import kernels
from .._base import checks
from ..kernels import AbstractKernel
from . import _box_qp
from ._head import DesignMatrix, Head
from ._head_loss import AbstractMeanLoss, at_optimum


class _HingeData(NamedTuple):
    design: DesignMatrix
    signs: Array  # Y, with a column for each class
    scale: Array  # 2Nλ
    nugget: Array
    weights: Array


def _solve(data: _HingeData) -> Array:
    """The dual variables u in [0, 1] of `_box_qp`, with a column for each class."""
    design, y, *rest = data
    return lax.map(lambda signs: _box_qp.solve(design, signs, *rest), y.T).T


def _dual(data: _HingeData, shares: Array) -> Array:
    design, y, scale, nugget, weights = data
    u = weights[:, None] * shares
    signed = u * y
    return jnp.sum(u - signed * (design.times(signed) + nugget * signed) / (2 * scale)) / len(y)


@final
class Hinge(AbstractMeanLoss):
    """A support vector machine: min over f of (1/N) Σ max(0, 1 − y_i f(q_i)) + λ‖f‖².

    There is no intercept. Points beyond the margin do not enter the gradient at all, so only the
    support vectors get any momentum.

    Args:
        targets: The sign y, −1 or 1, of each point. With the shape (N, classes), each column sets
            one class against the rest, and the columns' losses add.
        kernel: The head's kernel K, which must be scalar.
        ridge: λ, which is greater than zero.
        nugget: ρ, which is added to the diagonal of K.
        weights: A weight for each point, to make the mean a weighted mean.

    Examples:
        >>> x = [[-2.0], [-1.0], [1.0], [2.0]]
        >>> head = hf.losses.Hinge([-1, -1, 1, 1], hf.kernels.Linear()).head(x)
        >>> print(head(x).round(3))  # the two inner points lie on the margin
        [-2. -1.  1.  2.]
    """

    def __init__(
        self,
        targets: ArrayLike,
        kernel: AbstractKernel,
        *,
        ridge: ArrayLike = 0.01,
        nugget: ArrayLike = 0.0,
        weights: ArrayLike | None = None,
    ) -> None:
        self._set_fields(targets, kernel, nugget, weights)
        self.ridge = checks.positive("ridge", ridge)
        known = checks.concrete(self.targets)
        if known is None:
            self.targets = checks.nan_unless(jnp.abs(self.targets) == 1, self.targets)
        elif not np.all(np.abs(known) == 1):
            raise ValueError("The hinge's targets must be −1 or 1. For 0 and 1, give 2 * y - 1.")

    def _data(self, q: Array) -> _HingeData:
        if not kernels.is_scalar(self.kernel, kernels.shaped_for(self.kernel, q)):
            raise ValueError("Hinge needs a scalar kernel, since each class has one score.")
        q, y = self._inputs(q)
        weights = jnp.ones(len(y), y.dtype) if self.weights is None else self.weights
        design = DesignMatrix.at(self.kernel, q)
        return _HingeData(design, y, 2 * len(y) * self.ridge, self.nugget, weights)

    def _costs(self, scores: Array, targets: Array) -> Array:
        return jnp.sum(jnp.maximum(0, 1 - targets * scores), axis=1)

    def _value(self, q: Array) -> Array:
        return at_optimum(_dual, _solve, self._data(q))

    def _cancellation(self, q: Array) -> float:
        return 16.0

    def _fit(self, q: Array) -> Head:
        data, q = self._data(q), kernels.shaped_for(self.kernel, q)
        c = _solve(data) * data.weights[:, None] * data.signs / data.scale
        return Head(self.kernel, q, c.reshape(self.targets.shape), self._alpha(q, c), None)
