"""A problem as solvers take it, with the reference and the units that their errors have."""

import contextlib
import math
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import PyTree

from .._base import checks
from .._base.errors import SolveError, is_out_of_memory
from .._hamiltonians import AbstractHamiltonian
from .._integration import State, posed, require_on_constraint
from ..problems import Problem
from ._equations import Equations, Vector
from ._reference import Orbit, follow, survey

_REFERENCE_TOL = 3e-14  # about the least that SciPy takes


class Posed:
    """A problem that has been checked and solved once.

    Attributes:
        problem: As it was given.
        equations: Its system, on vectors.
        start: The state at t = 0.
        t1: The end of the short runs.
        orbit: A rough solution up to then.
        units: Of the error in each entry of a vector. The entries for time have ∞.
        size: The largest coordinate in those units, which sets the level of round-off.
        end: The reference at t1.
        reference: Where that is from.
        reference_error: How far off it may be.
    """

    def __init__(self, problem: Problem) -> None:
        if not isinstance(problem.H, AbstractHamiltonian):
            raise ValueError("A problem's H must be a Hamiltonian or a KernelHamiltonian.")
        self.problem = problem
        self.t1 = float(checks.scalar("t1", problem.t1, float))
        if self.t1 == 0:
            raise ValueError("t1 is 0, which leaves nothing to integrate.")
        with self._blaming("H or the start"):
            system, q, p = checks.cast(posed(problem.H, problem.q0, problem.p0), float)
            self.start: State = checks.cast(system.checked_start(q, p, None), float)
            self.system, self.equations = system, Equations(system, self.start)
            self.equations.field(0.0, self.equations.y0)
        system.warn_before_run()
        require_on_constraint(system, self.start)
        self._observe = jax.jit(self._energy_and_invariants)
        with self._blaming("invariants"):
            self._energy, self._invariants = jax.device_get(self._observe(0.0, self.start))

        length, momentum, _ = system.frame(*self.start[:2])
        units = np.repeat([float(length), float(momentum)], self.start[0].size)
        self.units = np.where(self.equations.is_coordinate, units, np.inf)
        self.orbit = survey(self.equations, self.t1, None if system.is_users_own else units)
        self.size = float(np.max(np.abs(self.orbit.y) / self.units)) or 1.0
        self.end, self.reference, self.reference_error = self._reference()
        self._energy_unit = self._unit_of_energy(self.orbit)

    def distance(self, y: State, other: Vector) -> float:
        """The largest difference in any coordinate of q or p, each in its own unit."""
        with np.errstate(invalid="ignore"):
            return float(np.max(np.abs(self.equations.vector(y) - other) / self.units))

    def errors(self, t: float, y: State) -> tuple[float, float]:
        """The relative error in the energy, and the largest error in any other invariant."""
        energy, invariants = jax.device_get(self._observe(float(t), y))
        with np.errstate(invalid="ignore"):
            gaps = [np.abs(a - b).max() for a, b in zip(invariants, self._invariants, strict=True)]
        return abs(float(energy) - float(self._energy)) / self._energy_unit, float(max([0, *gaps]))

    def state_of(self, q: PyTree[ArrayLike], p: PyTree[ArrayLike]) -> State:
        """The solvers' form of a state in the user's."""
        coordinates = self.system.setting.coordinates
        if coordinates.is_plain:
            return np.asarray(q, float), np.asarray(p, float), None  # type: ignore[return-value]
        q, p = (
            coordinates.structure.unflatten(
                np.asarray(leaf, float) for leaf in coordinates.structure.flatten_up_to(tree)
            )
            for tree in (q, p)
        )
        return coordinates.flat(q), coordinates.flat(p), None

    def _energy_and_invariants(self, t: Array, y: State) -> tuple[Array, list[Array]]:
        q, p = map(self.system.setting.coordinates.tree, y[:2])
        return self.system.energy(t, y), [f(q, p) for f in self.problem.invariants.values()]

    def _reference(self) -> tuple[Vector, str, float]:
        problem = self.problem
        if problem.exact is not None:
            with self._blaming("exact solution"):
                return self._given(*problem.exact(self.t1)), "exact", 0.0
        if problem.reference is not None:
            error = checks.not_negative("reference_error", problem.reference_error)
            with self._blaming("reference"):
                return self._given(*problem.reference), "given", error / float(self.units.min())
        orbits = [self.orbit]
        for tol in _REFERENCE_TOL, 10 * _REFERENCE_TOL:
            if orbits[-1].t[-1] == self.t1:
                orbits.append(follow(self.equations, self.t1, tol, self.orbit.sizes))
        if orbits[-1].t[-1] != self.t1:
            raise SolveError(
                f"The reference solution of {problem.name} stops at t = {orbits[-1].t[-1]:.5g} of "
                f"{self.t1:.6g}: the flow blows up or is stiff. Use smaller momenta or less time."
            )
        end, rougher = orbits[1].y[-1], self.equations.state(orbits[2].y[-1])
        return end, "DOP853", self.distance(rougher, end)

    def _given(self, q: PyTree[ArrayLike], p: PyTree[ArrayLike]) -> Vector:
        """A state at t1 that the problem supplies, with a warning if it seems to be wrong."""
        y = self.equations.vector(self.state_of(q, p))
        if y.shape != self.equations.y0.shape or not np.isfinite(y).all():
            raise TypeError("it must be a finite (q, p) with the shapes of (q0, p0)")
        if self.orbit.t[-1] == self.t1:
            gap = self.distance(self.equations.state(self.orbit.y[-1]), y)
            if gap > 0.1 * self.size:
                checks.warn(
                    f"The solution that {self.problem.name} gives for t1 = {self.t1:g} is "
                    f"{gap:.2g} from a rough numerical one. Unless the flow is chaotic, correct "
                    "or remove its `exact` or `reference`."
                )
        return y

    def _unit_of_energy(self, orbit: Orbit) -> float:
        """As for `Path.drift`: |H| at the start, unless that is 0 by chance."""

        @jax.jit
        def unit(t: Array, y: Array) -> Array:
            q, p, _ = jax.vmap(self.equations.state)(y)
            H = jax.lax.map(lambda x: self.system.observe(*x).hamiltonian, (t, q, p))
            return self.system.drift_unit(t, q, p, H)

        found = float(unit(*map(jnp.asarray, orbit.sample(9))))
        return found if 0 < found < math.inf else abs(float(self._energy)) or 1.0

    @contextlib.contextmanager
    def _blaming(self, part: str) -> Iterator[None]:
        """Report a fault in the user's own code as bad input."""
        try:
            yield
        except Exception as error:
            if isinstance(error, SolveError) or is_out_of_memory(error):
                raise
            cause = f"{type(error).__name__}: {first_line(error)}"
            raise ValueError(
                f"The {part} of {self.problem.name} cannot be evaluated. Correct it: {cause}"
            ) from error


def first_line(error: BaseException) -> str:
    return (str(error).strip() or repr(error)).splitlines()[0]
