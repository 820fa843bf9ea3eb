"""Particles that interact through a kernel."""

import numpy as np
import scipy.integrate
import scipy.linalg
import scipy.optimize
import scipy.special
from jaxtyping import Float

from .. import kernels
from .._base import checks
from .._hamiltonians import KernelHamiltonian
from ._problem import PhasePoint, Problem, angular_momentum, momentum


def peakons() -> Problem:
    """Return two Camassa–Holm peakons, of which the faster catches up with the slower.

    They are particles on a line with the Matérn kernel of smoothness ½, and have an exact solution.
    """
    q, p = np.array([-1.0, 1.0]), np.array([2.0, 0.5])
    slow, fast = np.sort(np.roots([1, -p.sum(), p.prod() * (1 - np.exp(q[0] - q[1]))]))
    share = (p[0] * np.exp(q[0]) + (p[1] - slow) * np.exp(q[1])) / (fast - slow)

    def exact(t: float) -> PhasePoint:
        a, b = share * np.exp(fast * t), (np.exp(q[1]) - share) * np.exp(slow * t)
        behind = (fast - slow) ** 2 * a * b / (slow**2 * a + fast**2 * b)
        ahead = fast * slow * (a + b) / (slow * a + fast * b)
        return np.log([[behind], [a + b]]), np.array([[fast + slow - ahead], [ahead]])

    H = KernelHamiltonian(kernels.Matern(1.0, smoothness=0.5))
    invariants = {"momentum": momentum}
    return Problem(
        H, q[:, None], p[:, None], t1=2.0, name="peakons", exact=exact, invariants=invariants
    )


def _cloud(points: int, dim: int, seed: int) -> Float[np.ndarray, "2 points dim"]:
    """Return two clouds of standard normal points, stacked."""
    shape = 2, checks.count("points", points), checks.count("dim", dim)
    return np.random.default_rng(checks.count("seed", seed, least=0)).normal(size=shape)


def linear(*, points: int = 4, dim: int = 3, seed: int = 0) -> Problem:
    """Return random particles with the linear kernel, whose exact flow is known.

    That flow is a product of two matrix exponentials.

    Args:
        points: The number of particles.
        dim: Their dimension.
        seed: The seed from which the positions and momenta are drawn.
    """
    q, p = _cloud(points, dim, seed)
    p = p / np.linalg.norm(p.T @ q, 2)
    A = p.T @ q

    def exact(t: float) -> PhasePoint:
        flow = scipy.linalg.expm(t * (A - A.T)) @ scipy.linalg.expm(t * A.T)
        return q @ flow.T, p @ np.linalg.inv(flow)

    H, invariants = KernelHamiltonian(kernels.Linear()), {"p·q": lambda q, p: p @ q.T}
    return Problem(
        H, q, p, t1=2.0, name="linear", exact=exact, invariants=invariants, long_time=6.0
    )


def head_on() -> Problem:
    """Return two particles with a Gaussian kernel that head for each other on a line.

    They approach for ever while their momenta grow without bound. The exact solution is known.
    """

    def one_minus_kernel(gap: float) -> float:
        return -np.expm1(-(gap**2) / 2)

    energy = one_minus_kernel(2.0)

    def time_to(log_gap: float) -> float:
        def dt_du(u: float) -> float:  # for u = log gap
            return np.exp(u) / (2 * np.sqrt(energy * one_minus_kernel(np.exp(u))))

        return scipy.integrate.quad(dt_du, log_gap, np.log(2.0), epsabs=0, epsrel=1e-13)[0]

    def exact(t: float) -> PhasePoint:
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
        invariants={"momentum": momentum},
        long_time=6.0,
    )


def landmarks(*, points: int = 16, dim: int = 2, seed: int = 0) -> Problem:
    """Return a random cloud of particles with a Gaussian kernel, as in landmark registration.

    The particles are about one width of the kernel apart, and move about as far.

    Args:
        points: The number of particles.
        dim: Their dimension.
        seed: The seed from which the positions and momenta are drawn.
    """
    q, p = _cloud(points, dim, seed)
    return Problem(
        KernelHamiltonian(kernels.Gaussian(1.0)),
        points ** (1 / dim) * scipy.special.ndtr(q),
        p / 2,
        name="landmarks",
        invariants={"momentum": momentum, "angular momentum": angular_momentum},
        long_time=8.0,  # later, close pairs have momenta so large that H is lost in round-off
    )


def tanh_mean_field(*, points: int = 64, dim: int = 2, seed: int = 0) -> Problem:
    """Return samples of the mean field of a tanh residual network.

    The positions are standard normal, and the momenta turn and stretch the cloud.

    Args:
        points: The number of samples.
        dim: Their dimension.
        seed: The seed from which the samples are drawn.
    """
    q, noise = _cloud(points, dim, seed)
    p = 2 * np.roll(q, 1, axis=1) * (-1.0) ** np.arange(dim) + noise
    H = KernelHamiltonian(kernels.Activation("tanh"), mean_field=True)
    return Problem(H, q, p, name="tanh-mean-field", long_time=10.0)
