"""Levenberg–Marquardt for sums of squares, damped in the flow's metric."""

from collections.abc import Iterator

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg
from jax import Array

from .._base.recent import RecentlyCompiled
from .._sums.tiling import matmul
from ._objective import Objective, SearchPoint
from ._problem import FitProblem, with_flat_parameters

# Each iteration takes a tangent solve for every parameter, and a dense eigendecomposition.
_MOST_PARAMETERS = 3000
_MOST_ENTRIES = 2**26  # of the Jacobian: 512 MiB in float64
_TANGENTS = 64  # columns of the Jacobian that are solved together, to bound memory
_REJECTIONS = 12  # in a row, by when the damping has grown by 2⁷⁸ and the step has vanished


def check(problem: FitProblem) -> None:
    """Refuse a problem that is no sum of squares, or too large."""
    if not problem.is_least_squares:
        raise ValueError(
            "Levenberg–Marquardt needs a sum of squares, such as the landmark loss. "
            "Use the default optimizer, 'lbfgs'."
        )
    residuals = eqx.filter_eval_shape(lambda: problem.residuals())
    count = sum(x.size for x in jax.tree.leaves(problem.parameters()))
    if count > _MOST_PARAMETERS or count * residuals.size > _MOST_ENTRIES:
        raise ValueError(
            f"Levenberg–Marquardt would need a Jacobian of {residuals.size} by {count}, with a "
            "tangent solve for each column. Use the default optimizer, 'lbfgs', at this size."
        )


@RecentlyCompiled
def _gauss_newton(x: np.ndarray | Array, problem: FitProblem) -> Array:
    """The regulariser's Hessian, plus 2JᵀJ for the Jacobian J of the residuals."""
    slope = jax.grad(lambda x: with_flat_parameters(problem, x).regulariser())

    def column(direction: Array) -> tuple[Array, Array]:
        def both(x: Array) -> tuple[Array, Array]:
            return with_flat_parameters(problem, x).residuals(), slope(x).ravel()

        return jax.jvp(both, (x,), (direction.reshape(x.shape),))[1]

    jacobian, hessian = jax.lax.map(column, jnp.eye(x.size, dtype=x.dtype), batch_size=_TANGENTS)
    return hessian + 2 * matmul(jacobian, jacobian.T)


def iterate(objective: Objective, point: SearchPoint) -> Iterator[SearchPoint]:
    """Yield each new point, until no step lowers the objective."""
    shape, size = point.x.shape, point.x.size
    # In z, with x = root z, the metric is the identity.
    axes = np.eye(size).reshape(size, *shape)
    root = np.linalg.cholesky([objective.precondition(axis).ravel() for axis in axes])
    damping = None
    while point.gradient.any():
        x = point.x.astype(objective.dtype)
        hessian = np.asarray(_gauss_newton(x, objective.problem))
        values, vectors = scipy.linalg.eigh(root.T @ hessian @ root)
        values, vectors = np.maximum(values, 0), root @ vectors
        slopes = vectors.T @ point.gradient.ravel()
        damping = damping or 1e-2 * values[-1]
        for rejections in range(_REJECTIONS):
            step = -slopes / (values + damping)
            trial = objective(point.x + (vectors @ step).reshape(shape))
            predicted = -slopes @ step - values @ step**2 / 2
            if abs(point.value - trial.value) <= point.noise:  # only the gradients can tell
                gain = float(objective.steepness(trial) < objective.steepness(point))
            else:
                gain = (point.value - trial.value) / predicted
            if gain > 0:  # Nielsen's rule for the damping
                damping *= max(0.1, 1 - (2 * min(gain, 1) - 1) ** 3)
                break
            damping *= 2 ** (rejections + 1)
        else:
            return
        damping = max(damping, 1e-14 * values[-1])
        point = trial
        yield point
