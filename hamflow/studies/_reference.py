"""Solutions by SciPy, which share no solver with what is measured."""

from typing import NamedTuple

import numpy as np
import scipy.integrate
from jaxtyping import Float

from ._equations import Equations, Vector

_ROUGH = 1e-6  # at which DOP853 takes steps of about a radian
_MOST_EVALUATIONS = 10**6
_KEPT = 32  # states, at the least


class Orbit(NamedTuple):
    """A solution, as far as it got.

    Attributes:
        t: Some times, from the first to the last.
        y: The states then.
        steps: The sizes of all its steps.
        sizes: For each entry of a state, a size under which errors count as absolute.
    """

    t: Float[np.ndarray, " times"]
    y: Float[np.ndarray, "times state"]
    steps: Float[np.ndarray, " steps"]
    sizes: Vector

    def sample(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """So many times, with their states."""
        some = np.linspace(0, len(self.t) - 1, count).round().astype(int)
        return self.t[some], self.y[some]

    @property
    def timescales(self) -> tuple[float, float]:
        """The steps at the start and where they are shortest, or ∞ if nothing has limited them."""
        steps = self.steps[:-1]  # the last is cut to fit, and the first few grow from a guess
        settled = np.flatnonzero(steps[1:] < 3 * steps[:-1])
        if not len(settled):
            return np.inf, np.inf
        steps = steps[settled[0] :]
        # Where the force jumps, steps shrink to nothing.
        return float(steps[0]), float(max(steps.min(), steps.mean() / 1000))


def follow(equations: Equations, t1: float, tol: float, sizes: Vector) -> Orbit:
    """By DOP853."""
    kept, stride, steps = [(0.0, equations.y0)], 1, []
    if np.isfinite(equations.field(0.0, equations.y0)).all():
        solver = dop853(equations, 0.0, equations.y0, t1, tol, tol * sizes)
        while solver.status == "running" and solver.nfev < _MOST_EVALUATIONS:
            if solver.step() is not None:
                break
            steps.append(solver.step_size)
            if len(steps) % stride == 0:
                kept.append((solver.t, solver.y))
            if len(kept) > 2 * _KEPT:
                kept, stride = kept[::2], 2 * stride
        kept.append((solver.t, solver.y))
    t, y = map(np.array, zip(*kept, strict=True))
    return Orbit(t, y, np.array(steps), sizes)


def survey(equations: Equations, t1: float, units: Vector | None) -> Orbit:
    """A rough solution. Without `units` it finds the sizes of q and of p."""
    if units is not None:
        return follow(equations, t1, _ROUGH, units)

    def sizes(y: np.ndarray) -> Vector:
        largest = np.abs(y * equations.is_coordinate).reshape(len(y), 2, -1).max(axis=(0, 2))
        each = np.where(largest > 0, largest / 10, 1).repeat(y.shape[1] // 2)
        return np.where(equations.is_coordinate, each, np.inf)

    # The start alone may hide them, as it does at rest.
    first = follow(equations, t1, _ROUGH, sizes(equations.y0[None]))
    return follow(equations, t1, _ROUGH, sizes(first.y)) if first.t[-1] == t1 else first


def dop853(
    equations: Equations,
    t0: float,
    y0: Vector,
    t1: float,
    rtol: float,
    atol: Vector,
    first_step: float | None = None,
) -> scipy.integrate.DOP853:
    def field(t: float, y: Vector) -> Vector:
        return np.asarray(equations.field(float(t), y))

    return scipy.integrate.DOP853(field, t0, y0, t1, rtol=rtol, atol=atol, first_step=first_step)
