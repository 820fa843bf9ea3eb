"""Newton's method for a few dense landmarks, damped as in Levenberg–Marquardt.

It differs from that method in three ways, which make it several times as fast near a minimum but
less sure far from one. It has the whole Hessian, it keeps a Hessian for as long as that serves, and
where a step fails it follows the valley instead of shortening the step.
"""

import functools
import itertools
from collections.abc import Iterator

import numpy as np

from . import _lbfgs
from ._levenberg_marquardt import DampedHessian, gain_of, next_damping
from ._objective import HostMetric, Objective, SearchPoint

STALE = 0.25
"""A Hessian is used again until it misjudges the fall in J along a step by this share."""

SPENT = 1e-2
"""The share of the tolerance that a full step may still promise when the search ends."""

_POOR_GAIN = 0.25  # of the fall in J that was foreseen, below which a step is not taken
_FOLLOWING = 8  # iterations along a curved valley, which cost about as much as one Hessian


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
        gain = gain_of(objective, model, point, trial)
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
        if model.promised(point.gradient.ravel()) <= SPENT * objective.tol * abs(point.value):
            return
        if abs(gain - 1) > STALE:
            model = None


def _in_its_shape(function: HostMetric, array: np.ndarray) -> np.ndarray:
    return function(array.ravel()).reshape(array.shape)
