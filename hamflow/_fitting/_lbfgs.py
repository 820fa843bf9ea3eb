"""L-BFGS that starts each estimate of the inverse Hessian from the flow's metric.

This is plain L-BFGS in z = (K + εI)^½ p, without the square root. It runs on the host because the
libraries' versions report success, or never return, when trial steps blow up.
"""

import math
from collections.abc import Iterator

import numpy as np

from ._objective import HostMetric, Objective, SearchPoint, dot

_MEMORY = 100  # pairs (s, y): far more than usual, since they cost little and save many shots
_MEMORY_BYTES = 2**27  # which shortens the memory for large problems
_TRIALS = 40  # in a line search: enough halvings to shorten a step by twelve digits
_DECREASE, _CURVATURE = 1e-4, 0.9  # the usual constants of Wolfe's conditions for quasi-Newton


Curvatures = list[tuple[np.ndarray, np.ndarray, float]]
"""Recent steps s, the changes y of the gradient along them, and the products s·y."""


def iterate(objective: Objective, point: SearchPoint) -> Iterator[SearchPoint]:
    """Yield each new point, until no step lowers the objective."""
    pairs, scale = objective.curvatures, None
    if pairs:
        _, y, curvature = pairs[-1]
        scale = curvature / dot(y, objective.precondition(y))
    return descend(objective, point, objective.precondition, pairs, scale)


def descend(
    objective: Objective,
    point: SearchPoint,
    precondition: HostMetric,
    pairs: Curvatures,
    scale: float | None,
) -> Iterator[SearchPoint]:
    """`iterate`, from the estimate scale·`precondition` and the `pairs`, which it keeps current."""
    size = int(np.clip(_MEMORY_BYTES // (2 * point.x.nbytes), 5, _MEMORY))
    while point.gradient.any():
        if scale is None:
            # Half the step that would bring a linear objective to zero has the right units.
            scale = (abs(point.value) or 1.0) / objective.steepness(point) / 2
        new = _line_search(objective, point, _direction(precondition, point, pairs, scale))
        if new is None:
            if not pairs:
                return
            pairs.clear()
            continue
        s, y = new.x - point.x, new.gradient - point.gradient
        if (curvature := dot(s, y)) > 0 and (length := dot(y, precondition(y))) > 0:
            pairs[:] = [*pairs, (s, y, curvature)][-size:]
            scale = curvature / length
        point = new
        yield point


def _direction(
    precondition: HostMetric, point: SearchPoint, pairs: Curvatures, scale: float
) -> np.ndarray:
    """The quasi-Newton direction by the two-loop recursion, from the initial estimate scale·M⁻¹."""
    direction, shares = -point.gradient, []
    for s, y, curvature in reversed(pairs):
        shares.append(dot(s, direction) / curvature)
        direction -= shares[-1] * y
    direction = scale * precondition(direction)
    for (s, y, curvature), share in zip(pairs, reversed(shares), strict=True):
        direction += (share - dot(y, direction) / curvature) * s
    return direction


def _line_search(
    objective: Objective, start: SearchPoint, direction: np.ndarray
) -> SearchPoint | None:
    """Find a point that meets Wolfe's conditions; failing that, any lower point; or else None."""
    slope = dot(start.gradient, direction)
    if not slope < 0:
        return None
    low, low_point, low_slope = 0.0, start, slope
    high, step = math.inf, 1.0
    for _ in range(_TRIALS):
        trial = objective(start.x + step * direction)
        trial_slope = dot(trial.gradient, direction)
        rise = trial.value - start.value
        # Where values differ by round-off alone, the slopes still tell a decrease (Hager, Zhang).
        is_tie = abs(rise) <= start.noise
        has_fallen = trial_slope <= -0.8 * slope if is_tie else rise <= _DECREASE * step * slope
        if has_fallen:
            if trial_slope >= _CURVATURE * slope:
                return trial
            low, low_point, low_slope = step, trial, trial_slope
            step = 4 * step if high == math.inf else (low + high) / 2
        else:
            high = step
            step = low + (high - low) * _parabola_minimum(
                trial.value - low_point.value, low_slope * (high - low)
            )
        if np.array_equal((start.x + step * direction).astype(objective.dtype), trial.x):
            break
        if is_tie and high < 1e-2:  # shorter steps could only find round-off
            break
    return low_point if low_point.value < start.value - start.noise else None


def _parabola_minimum(rise: float, slope: float) -> float:
    """Where on [0, 1] a parabola with this rise and starting slope is least, within safe bounds."""
    return min(max(-slope / (2 * (rise - slope)), 0.1), 0.5) if rise > slope else 0.5
