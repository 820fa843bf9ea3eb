"""Levenberg–Marquardt for sums of squares, damped in the flow's metric."""

from collections.abc import Iterator
from typing import NamedTuple, Self

import jax
import numpy as np
from numpy.typing import ArrayLike

from ._objective import Objective, SearchPoint
from ._problem import FitProblem

# Each iteration takes a tangent solve for every parameter, and a dense eigendecomposition.
_MOST_PARAMETERS = 3000
_MOST_ENTRIES = 2**26  # of the Jacobian: 512 MiB in float64

_FIRST_DAMPING = 1e-2  # of the largest curvature, for a start that is far from the minimum
_LEAST_DAMPING = 1e-14  # likewise, which is about its round-off
_EASING = 0.1  # the most by which a step that goes as foreseen multiplies the damping
_STIFFENING = 4.0  # by which a step that raises J multiplies it
_REJECTIONS = 12  # in a row, by when the damping has grown by 2⁷⁸ and the step has vanished


def check(problem: FitProblem) -> None:
    """Refuse a problem that is no sum of squares, or too large."""
    if not problem.is_least_squares:
        raise ValueError(
            "Levenberg–Marquardt needs a sum of squares, such as the landmark loss. "
            "Use the default optimizer, 'lbfgs'."
        )
    residuals = problem.residual_count()
    count = sum(x.size for x in jax.tree.leaves(problem.parameters()))
    if count > _MOST_PARAMETERS or count * residuals > _MOST_ENTRIES:
        raise ValueError(
            f"Levenberg–Marquardt would need a Jacobian of {residuals} by {count}, with a "
            "tangent solve for each column. Use the default optimizer, 'lbfgs', at this size."
        )


class DampedHessian(NamedTuple):
    """A Hessian by its eigenvalues and eigenvectors relative to a metric, with a damping.

    Gradients are flat. All arrays may have a leading axis for several problems.
    """

    values: np.ndarray
    vectors: np.ndarray
    damping: np.ndarray

    @classmethod
    def of(cls, hessian: np.ndarray, root: np.ndarray) -> Self:
        """For the metric whose inverse is root·rootᵀ, and with the least damping."""
        values, vectors = np.linalg.eigh(root.T @ hessian @ root)
        # Where J curves downwards, a step by the size of that curvature still goes downhill.
        values = np.abs(values)
        return cls(values, root @ vectors, _LEAST_DAMPING * values.max(axis=-1))

    def damped(self, damping: ArrayLike, objective: ArrayLike, gradient: np.ndarray) -> Self:
        """With this damping; or where it is NaN, with a first guess from J and its gradient."""
        largest, steepness = self.values.max(axis=-1), np.sum(self._slopes(gradient) ** 2, axis=-1)
        # Near a minimum, the steepest descent gains only a small share of J.
        first = _FIRST_DAMPING * np.minimum(largest, steepness / np.where(objective, objective, 1))
        damping = np.where(np.isnan(damping), first, damping)
        return self._replace(damping=np.maximum(damping, _LEAST_DAMPING * largest))

    def solve(self, gradient: np.ndarray) -> np.ndarray:
        """The step, with its sign reversed."""
        shares = self._slopes(gradient) / (self.values + self.damping[..., None])
        return (self.vectors @ shares[..., None])[..., 0]

    def foreseen(self, gradient: np.ndarray) -> np.ndarray:
        """How far J would fall along the step, if J were quadratic."""
        damped = self.values + self.damping[..., None]
        return np.sum(
            self._slopes(gradient) ** 2 / damped * (1 - self.values / damped / 2), axis=-1
        )

    def promised(self, gradient: np.ndarray) -> np.ndarray:
        """How far J would fall along a step without damping."""
        return self._replace(damping=_LEAST_DAMPING * self.values.max(axis=-1)).foreseen(gradient)

    def _slopes(self, gradient: np.ndarray) -> np.ndarray:
        return (gradient[..., None, :] @ self.vectors)[..., 0, :]


def next_damping(damping: np.ndarray, gain: ArrayLike) -> np.ndarray:
    """Nielsen's rule, after a step that has gained this share of the fall that was foreseen."""
    eased = np.maximum(_EASING, 1 - (2 * np.clip(gain, 0, 1) - 1) ** 3)
    return damping * np.where(np.greater(gain, 0), eased, _STIFFENING)


def gain_of(
    objective: Objective, model: DampedHessian, point: SearchPoint, trial: SearchPoint
) -> float:
    """The fall in J along the model's step, as a share of the fall that it foresaw."""
    if abs(point.value - trial.value) <= point.noise:  # only the gradients can tell
        return float(objective.steepness(trial) < objective.steepness(point))
    return (point.value - trial.value) / float(model.foreseen(point.gradient.ravel()))


def iterate(objective: Objective, point: SearchPoint) -> Iterator[SearchPoint]:
    """Yield each new point, until no step lowers the objective."""
    root, damping = np.linalg.cholesky(objective.preconditioner_matrix()), None
    while point.gradient.any():
        hessian = objective.problem.gauss_newton(point.x.astype(objective.dtype))
        model, gradient = DampedHessian.of(hessian, root), point.gradient.ravel()
        damping = _FIRST_DAMPING * model.values.max() if damping is None else damping
        for rejections in range(_REJECTIONS):
            model = model.damped(damping, point.value, gradient)
            trial = objective(point.x - model.solve(gradient).reshape(point.x.shape))
            if (gain := gain_of(objective, model, point, trial)) > 0:
                break
            damping = model.damping * 2 ** (rejections + 1)
        else:
            return
        point, damping = trial, next_damping(model.damping, gain)
        yield point
