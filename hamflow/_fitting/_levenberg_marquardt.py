"""Levenberg–Marquardt for sums of squares, damped in the flow's metric."""

import functools
import itertools
from collections.abc import Iterator
from typing import NamedTuple, Self

import jax
import numpy as np
from numpy.typing import ArrayLike

from . import _lbfgs
from ._objective import HostMetric, Objective, SearchPoint
from ._problem import FitProblem

# Each iteration takes a tangent solve for every parameter, and a dense eigendecomposition.
_MOST_PARAMETERS = 3000
_MOST_ENTRIES = 2**26  # of the Jacobian: 512 MiB in float64

_FIRST_DAMPING = 1e-2  # of the largest curvature, for a start that is far from the minimum
_LEAST_DAMPING = 1e-14  # likewise, which is about its round-off
_EASING = 0.1  # the most by which a step that goes as foreseen multiplies the damping
_STIFFENING = 4.0  # by which a step that raises J multiplies it
_POOR_GAIN = 0.25  # of the fall in J that was foreseen, below which a step is not taken
STALE = 0.25  # of that fall: a Hessian is used again until it misjudges a step by so much
_FOLLOWING = 8  # iterations along a curved valley, which cost about as much as one Hessian
SPENT = 1e-2  # of the tolerance: the share of J that a full step may still promise at the end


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

    def is_spent(self, gradient: np.ndarray, tolerated: ArrayLike) -> np.ndarray:
        """Whether even a full step would lower J by much less than this."""
        undamped = self._replace(damping=_LEAST_DAMPING * self.values.max(axis=-1))
        return undamped.foreseen(gradient) <= SPENT * np.asarray(tolerated)

    def _slopes(self, gradient: np.ndarray) -> np.ndarray:
        return (gradient[..., None, :] @ self.vectors)[..., 0, :]


def next_damping(damping: np.ndarray, gain: ArrayLike) -> np.ndarray:
    """Nielsen's rule, after a step that has gained this share of the fall that was foreseen."""
    eased = np.maximum(_EASING, 1 - (2 * np.clip(gain, 0, 1) - 1) ** 3)
    return damping * np.where(np.greater(gain, 0), eased, _STIFFENING)


def iterate(objective: Objective, point: SearchPoint) -> Iterator[SearchPoint]:
    """Yield each new point, until no step lowers the objective by enough to matter.

    Large momenta bend J's valleys, so that a straight step soon climbs their sides. More damping
    would only crawl along. So where a step fails, L-BFGS follows the valley for a while, with the
    damped Hessian for its preconditioner.
    """
    root = np.linalg.cholesky(objective.preconditioner_matrix())
    damping, model = np.array(np.nan), None
    while point.gradient.any():
        is_fresh = model is None
        if model is None:
            hessian = objective.problem.hessian(point.x.astype(objective.dtype))
            if not np.isfinite(hessian).all():
                return
            model = DampedHessian.of(hessian, root)
        model = model.damped(damping, point.value, point.gradient.ravel())
        solve = functools.partial(_in_its_shape, model.solve)
        trial, damping = objective(point.x - solve(point.gradient)), model.damping
        if abs(point.value - trial.value) <= point.noise:  # only the gradients can tell
            gain = float(objective.steepness(trial) < objective.steepness(point))
        else:
            gain = (point.value - trial.value) / float(model.foreseen(point.gradient.ravel()))
        if gain > _POOR_GAIN:
            point, damping = trial, next_damping(damping, gain)
        elif is_fresh:
            along = _lbfgs.descend(objective, point, solve, [], scale=1.0)
            if not (followed := list(itertools.islice(along, _FOLLOWING))):
                return
            point = followed[-1]
        else:
            model = None
            continue
        yield point
        if model.is_spent(point.gradient.ravel(), objective.tol * abs(point.value)):
            return
        if abs(gain - 1) > STALE:
            model = None


def _in_its_shape(function: HostMetric, array: np.ndarray) -> np.ndarray:
    return function(array.ravel()).reshape(array.shape)
