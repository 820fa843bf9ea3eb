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

    H is then Σ |p_i|²/2m_i − G Σ_(i<j) m_i m_j/|q_i − q_j|. A study checks that it is.

    Attributes:
        masses: One for each row of q.
        G: The constant of gravity.
        centre: A mass that is fixed at the origin, for a single body to orbit.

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
        long_step: The size of its steps. By default a study finds one that suits the problem.
        reference: A published (q, p) at t1, where there is no exact solution.
        reference_error: How far off that may be in any coordinate.
        solvers: Solvers that are made for it, by names that a study then knows.
        gravity: Its masses, if H is that of bodies under gravity.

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
