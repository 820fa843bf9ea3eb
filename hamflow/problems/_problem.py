"""What a test problem is, and the invariants that many share."""

import dataclasses
from collections.abc import Callable, Mapping

import diffrax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, PyTree
from numpy.typing import ArrayLike

from .._hamiltonians import AbstractHamiltonian

PhasePoint = tuple[np.ndarray, np.ndarray]
_Invariant = Callable[[Array, Array], Float[Array, "..."]]


@dataclasses.dataclass(frozen=True, eq=False)
class Gravity:
    """Declares that a problem is one of point masses, so that N-body codes can run it too.

    The problem's H must be Σ |p_i|²/2m_i − G Σ_(i<j) m_i m_j/|q_i − q_j|. A study checks this.

    Attributes:
        masses: The mass m_i for each row of q.
        G: The constant of gravity.
        centre: The mass of a centre that is fixed at the origin, for a single body to orbit. It is
            0 if there is no such centre.

    Examples:
        >>> hf.problems.kepler().gravity.centre
        1.0
    """

    masses: ArrayLike
    _: dataclasses.KW_ONLY
    G: float = 1.0
    centre: float = 0.0

    def __post_init__(self) -> None:
        numbers = np.append(np.asarray(self.masses, float), self.G)
        if not (np.isfinite(numbers) & (numbers > 0)).all() or not 0 <= self.centre < np.inf:
            raise ValueError("The masses and G must be positive, and the centre's not negative.")
        if self.centre and np.size(self.masses) != 1:
            raise ValueError("A centre takes one body. For more, make it a row of q with a mass.")


@dataclasses.dataclass(frozen=True, eq=False)
class Problem:
    """A Hamiltonian with an initial state, and what is known about its solution.

    `hf.studies` measures solvers on problems. To integrate one yourself, call `hf.shoot(problem.H,
    problem.q0, problem.p0, t1=problem.t1)`.

    Attributes:
        H: The Hamiltonian.
        q0: The initial positions.
        p0: The initial momenta.
        t1: The end time of a short run, at which errors are measured.
        name: The problem's name in tables.
        exact: A function that returns the exact (q, p) at a time as NumPy arrays, if one is known.
        invariants: Functions of (q, p) that the flow conserves besides H, by name.
        long_time: The end time of a long run, which follows the energy. The default is 20·t1.
        long_step: The step size of the long run. By default a study chooses it from the motion.
        reference: A published (q, p) at `t1`, for a problem that has no exact solution.
        reference_error: The largest error that `reference` may have in any coordinate.
        solvers: Solvers that are made for this problem, by names that a study then accepts.
        gravity: The bodies' masses, if H is that of point masses under gravity.

    Examples:
        >>> H = hf.Hamiltonian(lambda q, p: (q @ q + p @ p) / 2, separable=True)
        >>> spring = hf.problems.Problem(H, np.ones(1), np.zeros(1), t1=np.pi, name="spring")
        >>> float(spring.H(spring.q0, spring.p0))
        0.5
    """

    H: AbstractHamiltonian
    q0: PyTree[ArrayLike]
    p0: PyTree[ArrayLike]
    _: dataclasses.KW_ONLY
    t1: float = 1.0
    name: str = "custom"
    exact: Callable[[float], PhasePoint] | None = None
    invariants: Mapping[str, _Invariant] = dataclasses.field(default_factory=dict)
    long_time: float | None = None
    long_step: float | None = None
    reference: PhasePoint | None = None
    reference_error: float = 0.0
    solvers: Mapping[str, diffrax.AbstractSolver] = dataclasses.field(default_factory=dict)
    gravity: Gravity | None = None


def angular_momentum(q: Array, p: Array) -> Float[Array, "d d"]:
    q, p = jnp.atleast_2d(q), jnp.atleast_2d(p)
    return q.T @ p - p.T @ q


def momentum(q: Float[Array, "n d"], p: Float[Array, "n d"]) -> Float[Array, " d"]:
    return jnp.sum(p, axis=0)
