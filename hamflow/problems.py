"""Test problems for integrators, with exact solutions or invariants.

Examples:
    >>> orbit = hf.problems.kepler(eccentricity=0.5)
    >>> q, p = orbit.exact(np.pi)  # half a period on, at its farthest point
    >>> round(float(np.linalg.norm(q)), 6)
    1.5
"""

# Besides `__all__`, the other parts of hamflow may use `NAMES` and `resolve`: problems by name.
import dataclasses
import functools
from collections.abc import Callable, Mapping

import jax.numpy as jnp
import numpy as np
import scipy.integrate
import scipy.linalg
import scipy.optimize
import scipy.special
from jax import Array
from jaxtyping import Float
from numpy.typing import ArrayLike

from . import _checks, kernels
from ._hamiltonians import AbstractHamiltonian, Hamiltonian, KernelHamiltonian

__all__ = [
    "Problem",
    "double_pendulum",
    "head_on",
    "henon_heiles",
    "kepler",
    "landmarks",
    "linear",
    "peakons",
    "pendulum",
    "tanh_mean_field",
]

_State = tuple[np.ndarray, np.ndarray]
_Invariant = Callable[[Array, Array], Float[Array, "..."]]


@dataclasses.dataclass(frozen=True, eq=False)
class Problem:
    """A Hamiltonian with an initial state: `hf.shoot(problem.H, problem.q0, problem.p0)`.

    Attributes:
        H: The Hamiltonian.
        q0: The initial positions.
        p0: The initial momenta.
        t1: The end of a short run, at which errors are measured.
        name: Its name in tables.
        exact: The solution (q, p) at one time, in NumPy, if it is known.
        invariants: Functions of (q, p) that the flow keeps, besides H.
        long_time: The end of a long run. The default is 20·t1.

    Examples:
        >>> H = hf.Hamiltonian(lambda q, p: (q @ q + p @ p) / 2, separable=True)
        >>> spring = hf.problems.Problem(H, np.ones(1), np.zeros(1), t1=np.pi, name="spring")
        >>> float(spring.H(spring.q0, spring.p0))
        0.5
    """

    H: AbstractHamiltonian
    q0: ArrayLike
    p0: ArrayLike
    _: dataclasses.KW_ONLY
    t1: float = 1.0
    name: str = "custom"
    exact: Callable[[float], _State] | None = None
    invariants: Mapping[str, _Invariant] = dataclasses.field(default_factory=dict)
    long_time: float | None = None


def _angular_momentum(q: Array, p: Array) -> Float[Array, "d d"]:
    q, p = jnp.atleast_2d(q), jnp.atleast_2d(p)
    return q.T @ p - p.T @ q


def _momentum(q: Float[Array, "n d"], p: Float[Array, "n d"]) -> Float[Array, " d"]:
    return jnp.sum(p, axis=0)


def _kepler(q: Array, p: Array) -> Array:
    return jnp.sum(p * p) / 2 - 1 / jnp.sqrt(jnp.sum(q * q))


def kepler(*, eccentricity: float = 0.6) -> Problem:
    """H = |p|²/2 − 1/|q|: an orbit of period 2π, from its nearest point. It is separable."""
    e = eccentricity
    if not 0 <= e < 1:
        raise ValueError(f"eccentricity must be at least 0 and under 1, not {e!r}.")

    def exact(t: float) -> _State:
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
        invariants={"angular momentum": _angular_momentum},
        long_time=200 * 2 * np.pi,
    )


def _pendulum(q: Array, p: Array) -> Array:
    return jnp.sum(p * p / 2 + 1 - jnp.cos(q))


def pendulum(*, amplitude: float = 2.0) -> Problem:
    """H = p²/2 + 1 − cos q, from the bottom of its swing. It is separable."""
    if not 0 < amplitude < np.pi:
        raise ValueError(f"amplitude must be between 0 and π, not {amplitude!r}.")
    k = np.sin(amplitude / 2)

    def exact(t: float) -> _State:
        sn, cn, _, _ = scipy.special.ellipj(t, k * k)
        return np.array([2 * np.arcsin(k * sn)]), np.array([2 * k * cn])

    H = Hamiltonian(_pendulum, separable=True)
    return Problem(H, *exact(0.0), t1=10.0, name="pendulum", exact=exact, long_time=1000.0)


def _double_pendulum(q: Array, p: Array) -> Array:
    bend = q[0] - q[1]
    kinetic = p[0] ** 2 + 2 * p[1] ** 2 - 2 * p[0] * p[1] * jnp.cos(bend)
    return kinetic / (2 + 2 * jnp.sin(bend) ** 2) + 3 - 2 * jnp.cos(q[0]) - jnp.cos(q[1])


def double_pendulum() -> Problem:
    """Two unit masses on unit rods under unit gravity. It is chaotic and not separable."""
    H, q0 = Hamiltonian(_double_pendulum), np.array([1.5, 2.0])
    return Problem(H, q0, np.zeros(2), t1=5.0, name="double-pendulum", long_time=500.0)


def _henon_heiles(q: Array, p: Array) -> Array:
    return jnp.sum(p * p + q * q) / 2 + q[0] ** 2 * q[1] - q[1] ** 3 / 3


def henon_heiles(*, chaotic: bool = False) -> Problem:
    """H = (|p|² + |q|²)/2 + q₁²q₂ − q₂³/3 at H = 1/8, or if `chaotic` at 1/6. It is separable."""
    H, p0 = Hamiltonian(_henon_heiles, separable=True), np.array([0.4, 0.3])
    if chaotic:
        q0, p0 = np.array([0, -0.1]), np.array([np.sqrt(1 / 3 - 0.01 - 0.002 / 3), 0])
        return Problem(H, q0, p0, t1=10.0, name="henon-heiles-chaotic", long_time=2000.0)
    return Problem(H, np.zeros(2), p0, t1=10.0, name="henon-heiles", long_time=1000.0)


def peakons() -> Problem:
    """A fast Camassa–Holm peakon catches up with a slow one: Matérn 1/2 on a line."""
    q, p = np.array([-1.0, 1.0]), np.array([2.0, 0.5])
    slow, fast = np.sort(np.roots([1, -p.sum(), p.prod() * (1 - np.exp(q[0] - q[1]))]))
    share = (p[0] * np.exp(q[0]) + (p[1] - slow) * np.exp(q[1])) / (fast - slow)

    def exact(t: float) -> _State:
        a, b = share * np.exp(fast * t), (np.exp(q[1]) - share) * np.exp(slow * t)
        behind = (fast - slow) ** 2 * a * b / (slow**2 * a + fast**2 * b)
        ahead = fast * slow * (a + b) / (slow * a + fast * b)
        return np.log([[behind], [a + b]]), np.array([[fast + slow - ahead], [ahead]])

    H = KernelHamiltonian(kernels.Matern(1.0, smoothness=0.5))
    invariants = {"momentum": _momentum}
    return Problem(
        H, q[:, None], p[:, None], t1=2.0, name="peakons", exact=exact, invariants=invariants
    )


def _cloud(points: int, dim: int, seed: int) -> Float[np.ndarray, "2 points dim"]:
    """Two clouds of standard normal points."""
    shape = 2, _checks.count("points", points), _checks.count("dim", dim)
    return np.random.default_rng(_checks.count("seed", seed, least=0)).normal(size=shape)


def linear(*, points: int = 4, dim: int = 3, seed: int = 0) -> Problem:
    """The linear kernel, whose flow is a product of two matrix exponentials."""
    q, p = _cloud(points, dim, seed)
    p = p / np.linalg.norm(p.T @ q, 2)
    A = p.T @ q

    def exact(t: float) -> _State:
        flow = scipy.linalg.expm(t * (A - A.T)) @ scipy.linalg.expm(t * A.T)
        return q @ flow.T, p @ np.linalg.inv(flow)

    H, invariants = KernelHamiltonian(kernels.Linear()), {"p·q": lambda q, p: p @ q.T}
    return Problem(
        H, q, p, t1=2.0, name="linear", exact=exact, invariants=invariants, long_time=6.0
    )


def head_on() -> Problem:
    """Two Gaussian particles that approach for ever, as their momenta grow without bound."""

    def one_minus_kernel(gap: float) -> float:
        return -np.expm1(-(gap**2) / 2)

    energy = one_minus_kernel(2.0)

    def time_to(log_gap: float) -> float:
        def dt_du(u: float) -> float:  # for u = log gap
            return np.exp(u) / (2 * np.sqrt(energy * one_minus_kernel(np.exp(u))))

        return scipy.integrate.quad(dt_du, log_gap, np.log(2.0), epsabs=0, epsrel=1e-13)[0]

    def exact(t: float) -> _State:
        bracket = -2 * abs(t), np.log(3 + 2 * abs(t))
        gap = np.exp(scipy.optimize.brentq(lambda u: time_to(u) - t, *bracket, xtol=1e-15))
        sides = np.array([[-1.0], [1.0]])
        return sides * gap / 2, -sides * np.sqrt(energy / one_minus_kernel(gap))

    q0 = np.array([[-1.0], [1.0]])
    return Problem(
        KernelHamiltonian(kernels.Gaussian(1.0)),
        q0,
        -q0,
        t1=2.0,
        name="head-on",
        exact=exact,
        invariants={"momentum": _momentum},
        long_time=6.0,
    )


def landmarks(*, points: int = 16, dim: int = 2, seed: int = 0) -> Problem:
    """A cloud with about one point to a cube of the Gaussian's width; they move about as far."""
    q, p = _cloud(points, dim, seed)
    return Problem(
        KernelHamiltonian(kernels.Gaussian(1.0)),
        points ** (1 / dim) * scipy.special.ndtr(q),
        p / 2,
        name="landmarks",
        invariants={"momentum": _momentum, "angular momentum": _angular_momentum},
        long_time=8.0,  # later, close pairs have momenta so large that H is lost in round-off
    )


def tanh_mean_field(*, points: int = 64, dim: int = 2, seed: int = 0) -> Problem:
    """Samples of the mean field of a tanh ResNet, with momenta that turn and stretch them."""
    q, noise = _cloud(points, dim, seed)
    p = 2 * np.roll(q, 1, axis=1) * (-1.0) ** np.arange(dim) + noise
    H = KernelHamiltonian(kernels.Activation("tanh"), mean_field=True)
    return Problem(H, q, p, name="tanh-mean-field", long_time=10.0)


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
