"""Pendulums, lattices and other small mechanical systems."""

import equinox as eqx
import jax.numpy as jnp
import numpy as np
import scipy.linalg
import scipy.special
from jax import Array

from .._hamiltonians import Hamiltonian
from ._problem import PhasePoint, Problem


def _pendulum(q: Array, p: Array) -> Array:
    return jnp.sum(p * p / 2 + 1 - jnp.cos(q))


def pendulum(*, amplitude: float = 2.0) -> Problem:
    """Return the pendulum, H = p²/2 + 1 − cos q, which is separable and has an exact solution.

    It starts at the bottom of its swing.

    Args:
        amplitude: The largest angle that it reaches, between 0 and π.
    """
    if not 0 < amplitude < np.pi:
        raise ValueError(f"amplitude must be between 0 and π, not {amplitude!r}.")
    k = np.sin(amplitude / 2)

    def exact(t: float) -> PhasePoint:
        sn, cn, _, _ = scipy.special.ellipj(t, k * k)
        return np.array([2 * np.arcsin(k * sn)]), np.array([2 * k * cn])

    H = Hamiltonian(_pendulum, separable=True)
    return Problem(H, *exact(0.0), t1=10.0, name="pendulum", exact=exact, long_time=1000.0)


def _double_pendulum(q: Array, p: Array) -> Array:
    bend = q[0] - q[1]
    kinetic = p[0] ** 2 + 2 * p[1] ** 2 - 2 * p[0] * p[1] * jnp.cos(bend)
    return kinetic / (2 + 2 * jnp.sin(bend) ** 2) + 3 - 2 * jnp.cos(q[0]) - jnp.cos(q[1])


def double_pendulum() -> Problem:
    """Return two unit masses on unit rods under unit gravity, released from rest.

    q holds the rods' angles from the vertical. The motion is chaotic, and H is not separable.
    """
    H, q0 = Hamiltonian(_double_pendulum), np.array([1.5, 2.0])
    return Problem(H, q0, np.zeros(2), t1=5.0, name="double-pendulum", long_time=500.0)


def _henon_heiles(q: Array, p: Array) -> Array:
    return jnp.sum(p * p + q * q) / 2 + q[0] ** 2 * q[1] - q[1] ** 3 / 3


def henon_heiles(*, chaotic: bool = False) -> Problem:
    """Return Hénon and Heiles's system, H = (|p|² + |q|²)/2 + q₁²q₂ − q₂³/3, which is separable.

    Args:
        chaotic: Whether to start on a chaotic orbit with H = 1/6, and not on an orbit with H = 1/8.
    """
    H, p0 = Hamiltonian(_henon_heiles, separable=True), np.array([0.4, 0.3])
    if chaotic:
        q0, p0 = np.array([0, -0.1]), np.array([np.sqrt(1 / 3 - 0.01 - 0.002 / 3), 0])
        return Problem(H, q0, p0, t1=10.0, name="henon-heiles-chaotic", long_time=2000.0)
    return Problem(H, np.zeros(2), p0, t1=10.0, name="henon-heiles", long_time=1000.0)


def _driven_pendulum(q: Array, p: Array, t: Array) -> Array:
    return jnp.sum(p * p / 2 + 1 - jnp.cos(q) - q * jnp.cos(2 * t) / 2)


def driven_pendulum() -> Problem:
    """Return a pendulum under a periodic torque, H = p²/2 + 1 − cos q − (q/2) cos 2t.

    It starts from rest at q = 1. H is separable, and depends on time.
    """
    H = Hamiltonian(_driven_pendulum, separable=True, time_dependent=True)
    return Problem(H, np.ones(1), np.zeros(1), t1=10.0, name="driven-pendulum", long_time=1000.0)


_TRAP = np.array([-0.05, -0.05, 0.1])  # the curvatures of the electric potential


def _charged_particle(q: Array, p: Array) -> Array:
    velocity = p - jnp.stack([-q[1], q[0], 0 * q[2]]) / 2
    return jnp.sum(velocity * velocity + _TRAP.astype(q.dtype) * q * q) / 2


def charged_particle() -> Problem:
    """Return a charged particle in a Penning trap, which has an exact solution.

        H = |p − A|²/2 + (2z² − x² − y²)/40,    A = (−y, x, 0)/2

    The magnetic field is 1 along z, and because of it H is not separable.
    """
    turn = np.array([[0, 0.5, 0], [-0.5, 0, 0], [0, 0, 0]])  # −A is turn @ q
    rates = np.block([[turn, np.eye(3)], [-turn.T @ turn - np.diag(_TRAP), -turn.T]])
    q0, p0 = np.array([1.0, 0.0, 0.5]), np.array([0.0, 1.0, 0.2])

    def exact(t: float) -> PhasePoint:
        q, p = np.split(scipy.linalg.expm(t * rates) @ np.r_[q0, p0], 2)
        return q, p

    return Problem(
        Hamiltonian(_charged_particle),
        q0,
        p0,
        t1=10.0,
        name="charged-particle",
        exact=exact,
        invariants={"angular momentum": lambda q, p: q[0] * p[1] - q[1] * p[0]},
        long_time=1000.0,
    )


class _FputChain(eqx.Module):
    omega: float

    def __call__(self, q: Array, p: Array) -> Array:
        middle, stretch = q
        soft = jnp.pad(middle - stretch, (0, 1)) - jnp.pad(middle + stretch, (1, 0))
        return (jnp.sum(p * p) + self.omega**2 * jnp.sum(stretch**2)) / 2 + jnp.sum(soft**4) / 4


def fput(*, omega: float = 50.0) -> Problem:
    """Return Fermi, Pasta, Ulam and Tsingou's chain of three stiff springs and four soft ones.

    The soft springs are quartic. The two rows of q are the stiff springs' scaled positions and
    their stretches, as in section I.5 of Hairer, Lubich and Wanner. H is separable.

    Args:
        omega: The frequency of the stiff springs.
    """
    if not 0 < omega < np.inf:
        raise ValueError(f"omega must be positive and finite, not {omega!r}.")
    q0, p0 = np.array([[1, 0, 0], [1 / omega, 0, 0]]), np.array([[1.0, 0, 0], [1, 0, 0]])
    H = Hamiltonian(_FputChain(float(omega)), separable=True)
    return Problem(H, q0, p0, t1=5.0, name="fput", long_time=200.0)


def _toda(q: Array, p: Array) -> Array:
    return jnp.sum(p * p / 2 + jnp.exp(q - jnp.roll(q, -1)))


def _lax_eigenvalues(q: Array, p: Array) -> Array:
    bonds = jnp.roll(jnp.diag(jnp.exp((q - jnp.roll(q, -1)) / 2)), 1, axis=1)
    return jnp.linalg.eigvalsh((bonds + bonds.T - jnp.diag(p)) / 2)


def toda() -> Problem:
    """Return a Toda lattice of three particles in a ring, H = Σ p_k²/2 + exp(q_k − q_(k+1)).

    H is separable. The system is integrable: it conserves the eigenvalues of its Lax matrix.
    """
    return Problem(
        Hamiltonian(_toda, separable=True),
        np.array([1.0, 2.0, -1.0]),
        np.array([-1.5, 1.0, 0.5]),
        t1=10.0,
        name="toda",
        invariants={"Lax eigenvalues": _lax_eigenvalues},
        long_time=5000.0,
    )
