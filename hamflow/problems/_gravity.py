"""Bodies under gravity."""

import dataclasses

import equinox as eqx
import jax.numpy as jnp
import numpy as np
import scipy.optimize
from jax import Array

from .._hamiltonians import Hamiltonian
from ..solvers import Composition, VariableSteps, WisdomHolman
from . import _published as data
from ._problem import Gravity, PhasePoint, Problem, angular_momentum, momentum


def _kepler(q: Array, p: Array) -> Array:
    return jnp.sum(p * p) / 2 - 1 / jnp.sqrt(jnp.sum(q * q))


def _time_to_fall(q: Array, p: Array) -> Array:
    radius = jnp.sqrt(jnp.sum(q * q))
    return radius * jnp.sqrt(radius)


def kepler(*, eccentricity: float = 0.6) -> Problem:
    """Return Kepler's problem, H = |p|²/2 − 1/|q|, which is separable and has an exact solution.

    The orbit has the period 2π, and starts at its nearest point to the centre.

    Args:
        eccentricity: The orbit's eccentricity, from 0 up to but not including 1.
    """
    e = eccentricity
    if not 0 <= e < 1:
        raise ValueError(f"eccentricity must be at least 0 and under 1, not {e!r}.")

    def exact(t: float) -> PhasePoint:
        mean = t % (2 * np.pi)
        anomaly = scipy.optimize.brentq(lambda a: a - e * np.sin(a) - mean, -1, 8, xtol=1e-16)
        cos, sin, minor = np.cos(anomaly), np.sin(anomaly), np.sqrt(1 - e * e)
        return np.array([cos - e, minor * sin]), np.array([-sin, minor * cos]) / (1 - e * cos)

    return Problem(
        Hamiltonian(_kepler, separable=True),
        np.array([1 - e, 0.0]),
        np.array([0.0, np.sqrt((1 + e) / (1 - e))]),
        t1=5.0,  # not a whole period, over which first-order errors cancel
        name="kepler",
        exact=exact,
        invariants={"angular momentum": angular_momentum},
        long_time=200 * 2 * np.pi,
        solvers={"verlet8-variable": VariableSteps("verlet8", _time_to_fall)},
        gravity=Gravity([1.0], centre=1.0),
    )


class _Bodies(eqx.Module):
    """H = Σ |p_i|²/2m_i − G Σ_(i<j) m_i m_j/|q_i − q_j|."""

    masses: np.ndarray
    G: float

    def __call__(self, q: Array, p: Array) -> Array:
        m, (i, j) = self.masses.astype(q.dtype), np.triu_indices(len(q), 1)
        return jnp.sum(p * p / (2 * m[:, None])) - jnp.sum(self.G * m[i] * m[j] / _distances(q))

    def timescale(self, q: Array, p: Array) -> Array:
        """Return 1/√(Σ ω_ij²), where ω_ij is the rate of a circular orbit of the pair i, j."""
        m, (i, j) = self.masses.astype(q.dtype), np.triu_indices(len(q), 1)
        return 1 / jnp.sqrt(jnp.sum(self.G * (m[i] + m[j]) / _distances(q) ** 3))


def _distances(q: Array) -> Array:
    """Return the distance of each pair of rows."""
    i, j = np.triu_indices(len(q), 1)
    return jnp.sqrt(jnp.sum((q[i] - q[j]) ** 2, axis=1))


def _n_body_problem(
    masses: np.ndarray, G: float, q0: np.ndarray, v0: np.ndarray, t1: float, name: str
) -> Problem:
    bodies = _Bodies(masses, G)
    return Problem(
        Hamiltonian(bodies, separable=True),
        q0.copy(),
        masses[:, None] * v0,
        t1=t1,
        name=name,
        invariants={"momentum": momentum, "angular momentum": angular_momentum},
        solvers={"verlet8-variable": VariableSteps("verlet8", bodies.timescale)},
        gravity=Gravity(masses, G=G),
    )


def outer_solar_system() -> Problem:
    """Return the Sun, Jupiter, Saturn, Uranus, Neptune and Pluto, over 200,000 days.

    The units are solar masses, astronomical units and days. The initial state is from Hairer,
    Lubich and Wanner's Geometric Numerical Integration. H is separable.
    """
    masses, G = data.SOLAR_MASSES.copy(), data.SOLAR_G
    problem = _n_body_problem(masses, G, data.SOLAR_Q0, data.SOLAR_V0, 2e5, "outer-solar-system")
    planets = WisdomHolman(masses, G=G)
    composed = {f"wisdom-holman{n}": Composition(planets, order=n) for n in (4, 6, 8)}
    return dataclasses.replace(
        problem,
        reference=(data.SOLAR_Q1.copy(), masses[:, None] * data.SOLAR_V1),
        reference_error=1e-10,
        long_time=1e6,
        solvers={"wisdom-holman": planets, **composed},
    )


def pleiades() -> Problem:
    """Return the Pleiades problem: seven stars of masses 1 to 7 in a plane.

    The stars have close encounters, which call for adaptive steps. H is separable, and the state at
    t = 3 is published.
    """
    masses = np.arange(1.0, 8.0)
    return dataclasses.replace(
        _n_body_problem(masses, 1.0, data.PLEIADES_Q0, data.PLEIADES_V0, 3.0, "pleiades"),
        reference=(data.PLEIADES_Q1.copy(), masses[:, None] * data.PLEIADES_V1),
        reference_error=1e-13,
        long_time=3.0,  # later the cluster breaks up into tight pairs
    )


def figure_eight() -> Problem:
    """Return three equal masses that chase each other along a figure of eight, for one period.

    H is separable.
    """
    q0 = np.array([[-1.0, 0.0], [1.0, 0.0], [0.0, 0.0]])
    v0 = np.outer([1, 1, -2], data.EIGHT_VELOCITY)
    problem = _n_body_problem(np.ones(3), 1.0, q0, v0, data.EIGHT_PERIOD, "figure-eight")
    return dataclasses.replace(problem, long_time=200 * data.EIGHT_PERIOD)
