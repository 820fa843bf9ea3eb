"""Test problems for integrators, with exact solutions or invariants.

Examples:
    >>> orbit = hf.problems.kepler(eccentricity=0.5)
    >>> q, p = orbit.exact(np.pi)  # half a period on, at its farthest point
    >>> round(float(np.linalg.norm(q)), 6)
    1.5
"""

# Besides `__all__`, the other parts of hamflow may use `NAMES` and `resolve`: problems by name.
import functools
from collections.abc import Callable

from ._gravity import figure_eight, kepler, outer_solar_system, pleiades
from ._mechanics import (
    charged_particle,
    double_pendulum,
    driven_pendulum,
    fput,
    henon_heiles,
    pendulum,
    toda,
)
from ._particles import head_on, landmarks, linear, peakons, tanh_mean_field
from ._problem import Gravity, Problem

__all__ = [
    "Gravity",
    "Problem",
    "charged_particle",
    "double_pendulum",
    "driven_pendulum",
    "figure_eight",
    "fput",
    "head_on",
    "henon_heiles",
    "kepler",
    "landmarks",
    "linear",
    "outer_solar_system",
    "peakons",
    "pendulum",
    "pleiades",
    "tanh_mean_field",
    "toda",
]

NAMES: dict[str, Callable[[], Problem]] = {
    "double-pendulum": double_pendulum,
    "head-on": head_on,
    "henon-heiles": henon_heiles,
    "kepler": kepler,
    "landmarks": landmarks,
    "linear": linear,
    "peakons": peakons,
    "pendulum": pendulum,
    "tanh-mean-field": tanh_mean_field,
    "henon-heiles-chaotic": functools.partial(henon_heiles, chaotic=True),
    "charged-particle": charged_particle,
    "driven-pendulum": driven_pendulum,
    "figure-eight": figure_eight,
    "fput": fput,
    "outer-solar-system": outer_solar_system,
    "pleiades": pleiades,
    "toda": toda,
}


def resolve(problem: str | Problem) -> Problem:
    """Return the problem of that name, whatever its case, or the problem itself."""
    if isinstance(problem, Problem):
        return problem
    make = NAMES.get(problem.lower().replace("_", "-")) if isinstance(problem, str) else None
    if make is None:
        raise ValueError(
            f"Unknown problem {problem!r}. Give hf.problems.Problem(H, q0, p0), or one of "
            f"{', '.join(NAMES)}."
        )
    return make()


def __dir__() -> list[str]:
    return __all__
