"""Ridge regression and optimal recovery, which are both multiples of tr Yᵀ(K + sI)⁻¹Y."""

import abc
from typing import final

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from .. import kernels
from .._base import checks
from .._base.spelling import option
from .._sums.tiling import matmul
from ..kernels import AbstractKernel
from ._head import DesignMatrix, Head
from ._head_loss import AbstractHeadLoss, AbstractMeanLoss, at_optimum

_Data = tuple[DesignMatrix, Array, Array]  # the kernel at the points, the targets Y and the shift s


def _solve(data: _Data) -> Array:
    """w = (FᵀF + sI)⁻¹FᵀY or c = (K + sI)⁻¹Y; NaN where round-off leaves too few digits."""
    design, y, shift = data
    matrix = design.normal(shift)
    right = y if design.features is None else matmul(y.T, design.features).T
    factor = lax.linalg.cholesky(matrix, symmetrize_input=False)
    solution = jax.scipy.linalg.cho_solve((factor, True), right)
    residual = jnp.linalg.norm(lax.stop_gradient(matmul(matrix, solution) - right))
    good = residual <= jnp.finfo(y.dtype).eps ** (1 / 3) * jnp.linalg.norm(lax.stop_gradient(right))
    return checks.nan_unless(good, solution)


def _quadratic(data: _Data, solution: Array) -> Array:
    """tr Yᵀ(K + sI)⁻¹Y, in a form that is stationary in the solution, as `at_optimum` needs."""
    design, y, shift = data
    if design.features is None:
        return jnp.sum(solution * (2 * y - design.times(solution) - shift * solution))
    return jnp.sum((matmul(design.features, solution) - y) ** 2) / shift + jnp.sum(solution**2)


class _AbstractQuadratic(AbstractHeadLoss):
    @abc.abstractmethod
    def _factor_and_shift(self) -> tuple[Array | float, Array]:
        """The factor a and the shift s for which the loss is a·tr Yᵀ(K + sI)⁻¹Y."""

    def _data(self, q: Array) -> _Data:
        q, y = self._inputs(q)
        design, shift = DesignMatrix.at(self.kernel, q), self._factor_and_shift()[1]
        if self.weights is None:
            return design, y, shift
        return design.scaled(self.weights**0.5), self.weights[:, None] ** 0.5 * y, shift

    def _value(self, q: Array) -> Array:
        return self._factor_and_shift()[0] * at_optimum(_quadratic, _solve, self._data(q))

    def _fit(self, q: Array) -> Head:
        design, y, shift = data = self._data(q)
        q, solution = kernels.shaped_for(self.kernel, q), _solve(data)
        roots = 1 if self.weights is None else self.weights[:, None] ** 0.5
        if design.features is None:
            c = (roots * solution).reshape(self.targets.shape)
            alpha = self._alpha(q, c.reshape(len(c), -1) if q.ndim == 2 else c)
        else:
            misses = y - matmul(design.features, solution)
            c, alpha = (roots * misses / shift).reshape(self.targets.shape), solution.T
        noise = shift if self.weights is None else shift / self.weights
        return Head(self.kernel, q, c, alpha, noise)


@final
class Ridge(_AbstractQuadratic, AbstractMeanLoss):
    """Kernel ridge regression at the end points: min over f of (1/N) Σ|f(q_i) − y_i|² + λ‖f‖².

    The minimum is λ tr Yᵀ(K + (Nλ + ρ)I)⁻¹Y. It costs O(N·features²) for a kernel with features,
    and O(N³) for any other kernel.

    Args:
        targets: The targets Y, of the shape (N,) or (N, outputs). Give classes as one-hot rows.
        kernel: The head's kernel K. It takes images flattened.
        ridge: λ, which is greater than zero.
        nugget: ρ, which lets each value f(q_i) be moved by a slack z_i at a cost of (λ/ρ)|z_i|².
        weights: A weight for each point, to make the mean a weighted mean.

    Examples:
        >>> loss = hf.losses.Ridge([2.0, 4.0], hf.kernels.Linear(), ridge=1e-6)
        >>> print(loss.head([[1.0], [2.0]])([[3.0]]).round(3))
        [6.]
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

    def _factor_and_shift(self) -> tuple[Array, Array]:
        return self.ridge, len(self.targets) * self.ridge + self.nugget

    def _costs(self, scores: Array, targets: Array) -> Array:
        return jnp.sum((scores - targets) ** 2, axis=1)


@final
class OptimalRecovery(_AbstractQuadratic):
    """The least ‖f‖² of any function that interpolates, f(q_i) = y_i. It is tr Yᵀ(K + ρI)⁻¹Y.

    Without a nugget, the matrix K must be invertible. So the points must be distinct, and there
    must be no more of them than the kernel has features.

    Args:
        targets: The targets Y, of the shape (N,) or (N, outputs).
        kernel: The head's kernel K. It takes images flattened.
        nugget: ρ, which is added to the diagonal of K.

    Examples:
        >>> loss = hf.losses.OptimalRecovery([3.0], hf.kernels.Gaussian(1.0))
        >>> print(loss([[0.0]]))  # the squared norm of 3·K(x, 0)
        9.0
    """

    def __init__(
        self, targets: ArrayLike, kernel: AbstractKernel, *, nugget: ArrayLike = 0.0
    ) -> None:
        self._set_fields(targets, kernel, nugget)

    def _factor_and_shift(self) -> tuple[float, Array]:
        return 1.0, self.nugget

    def _remedy(self) -> str:
        return (
            "Optimal recovery needs an invertible kernel matrix, which coincident points, a wide "
            "kernel or too few features deny it. Give it a nugget "
            f"({option('head_nugget')}), such as 1e-6."
        )
