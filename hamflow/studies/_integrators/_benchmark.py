"""A problem made ready for measuring: its equations, its units of error and its reference.

The reference solutions come from SciPy, so they share no solver with the methods being measured.
"""

import contextlib
import math
from collections.abc import Iterator
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import scipy.integrate
from jax import Array
from jax.flatten_util import ravel_pytree
from jax.typing import ArrayLike
from jaxtyping import Float, PyTree

from ..._base import checks
from ..._base.errors import SolveError, is_out_of_memory
from ..._hamiltonians import AbstractHamiltonian
from ..._integration import (
    State,
    System,
    constraint_normals,
    fastest_rate,
    posed,
    require_on_constraint,
)
from ...problems import Problem
from .._definitions import first_line

Vector = Float[np.ndarray, " state"]
"""A state as one flat array: all of q, and then all of p."""

_ROUGH_TOL = 1e-6  # At this tolerance DOP853 takes steps of about a radian of the motion.
_MOST_EVALUATIONS = 10**6  # A reference that needs more has met a singularity or stiffness.
_KEPT_STATES = 32  # A long orbit is thinned to between this many states and twice as many.
TIGHTEST_TOL = 3e-14
"""About the least tolerance that SciPy takes, which is 100 eps."""


class Equations:
    """A system's equations for a state that is one flat vector, as SciPy takes them.

    Attributes:
        system: The system that they come from.
        y0: The initial state.
        is_coordinate: For each entry of a state, whether it is a true coordinate. An H that depends
            on time adds an entry to q and to p which is not.
        is_constrained: Whether the system has a constraint.
        field: The compiled function dy/dt of (t, y), with the force of any constraint.
    """

    def __init__(self, system: System, start: State) -> None:
        self.system, self._shape = system, start[0].shape
        self.y0 = self.vector(start)
        is_coordinate = np.ones((2, start[0].size), bool)
        is_coordinate[:, -1] = not system.setting.coordinates.time_dependent
        self.is_coordinate = is_coordinate.ravel()
        self.is_constrained = system.setting.constraint is not None
        self.field = jax.jit(self._rate)

    def vector(self, y: State) -> Vector:
        return np.concatenate([np.ravel(np.asarray(y[0])), np.ravel(np.asarray(y[1]))])

    def state(self, y: Array | Vector) -> State:
        q, p = y.reshape(2, *self._shape)
        return q, p, None  # type: ignore[return-value]

    def free_field(self, t: Array | float, y: Array) -> Array:
        """Return dy/dt by Hamilton's equations alone, without the constraint's force."""
        return ravel_pytree(self.system.field(jnp.asarray(t, y.dtype), self.state(y)))[0]

    def normals(self) -> Float[np.ndarray, "violations state"]:
        """Return the gradients of the constraint c(q) and of its rate at the start, as rows."""
        jacobian = eqx.filter_jit(constraint_normals)(self.system, self.state(self.y0))
        return np.asarray(jacobian).reshape(-1, self.y0.size)

    def _rate(self, t: Array, y: Array) -> Array:
        return ravel_pytree(self.system.rate(jnp.asarray(t, y.dtype), self.state(y)))[0]


class Orbit(NamedTuple):
    """A solution by SciPy, as far as it got.

    Attributes:
        t: Some of its times, including the first and the last.
        y: The states at those times.
        steps: The sizes of all its steps.
        sizes: For each entry of a state, the size under which its errors counted as absolute.
    """

    t: Float[np.ndarray, " times"]
    y: Float[np.ndarray, "times state"]
    steps: Float[np.ndarray, " steps"]
    sizes: Vector

    def sample(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return `count` of the kept times, evenly spread, and the states at them."""
        some = np.linspace(0, len(self.t) - 1, count).round().astype(int)
        return self.t[some], self.y[some]

    @property
    def timescales(self) -> tuple[float, float]:
        """The step size at the start and the shortest one, or ∞ if nothing limited the steps."""
        steps = self.steps[:-1]  # the last step is cut to fit, and the first few grow from a guess
        settled = np.flatnonzero(steps[1:] < 3 * steps[:-1])
        if not len(settled):
            return np.inf, np.inf
        steps = steps[settled[0] :]
        # Where the force jumps, steps shrink to nothing, hence the floor on the shortest.
        return float(steps[0]), float(max(steps.min(), steps.mean() / 1000))


def _solve_orbit(equations: Equations, t1: float, tol: float, sizes: Vector) -> Orbit:
    """Solve from 0 to t1 by DOP853, with the absolute tolerances tol·sizes."""
    kept, stride, steps = [(0.0, equations.y0)], 1, []
    if np.isfinite(equations.field(0.0, equations.y0)).all():
        solver = dop853(equations, 0.0, equations.y0, t1, tol, tol * sizes)
        while solver.status == "running" and solver.nfev < _MOST_EVALUATIONS:
            if solver.step() is not None:
                break
            steps.append(solver.step_size)
            if len(steps) % stride == 0:
                kept.append((solver.t, solver.y))
            if len(kept) > 2 * _KEPT_STATES:
                kept, stride = kept[::2], 2 * stride
        kept.append((solver.t, solver.y))
    t, y = map(np.array, zip(*kept, strict=True))
    return Orbit(t, y, np.array(steps), sizes)


def _rough_orbit(equations: Equations, t1: float, units: Vector | None) -> Orbit:
    """Return a rough solution. Without `units`, the sizes of q and of p come from the motion."""
    if units is not None:
        return _solve_orbit(equations, t1, _ROUGH_TOL, units)

    def sizes(y: np.ndarray) -> Vector:
        largest = np.abs(y * equations.is_coordinate).reshape(len(y), 2, -1).max(axis=(0, 2))
        each = np.where(largest > 0, largest / 10, 1).repeat(y.shape[1] // 2)
        return np.where(equations.is_coordinate, each, np.inf)

    # The start alone may hide the sizes, as it does at rest. So a first solution finds them.
    first = _solve_orbit(equations, t1, _ROUGH_TOL, sizes(equations.y0[None]))
    return _solve_orbit(equations, t1, _ROUGH_TOL, sizes(first.y)) if first.t[-1] == t1 else first


def dop853(
    equations: Equations,
    t0: float,
    y0: Vector,
    t1: float,
    rtol: float,
    atol: Vector,
    first_step: float | None = None,
) -> scipy.integrate.DOP853:
    """Return SciPy's DOP853 stepper for the equations, ready to step from (t0, y0) to t1."""

    def field(t: float, y: Vector) -> Vector:
        return np.asarray(equations.field(float(t), y))

    return scipy.integrate.DOP853(field, t0, y0, t1, rtol=rtol, atol=atol, first_step=first_step)


class Benchmark:
    """A problem that has been checked and solved once, so that methods can be measured on it.

    Attributes:
        problem: The problem as it was given.
        system: Its equations, as solvers take them.
        equations: The same equations on flat vectors.
        start: The state at t = 0.
        t1: The end time of the short runs.
        orbit: A rough solution up to `t1`.
        units: The unit of the error in each entry of a vector. It is ∞ for the entries that an H
            which depends on time adds, so that they do not count.
        size: The orbit's largest coordinate in those units, which sets the level of round-off.
        end: The reference solution at `t1`.
        rates: The fastest rate of any small motion, at the start and at four later times. The orbit
            need not excite that motion, but a step that is too long for it is unstable.
        reference: Where `end` comes from: "exact", "given" or "DOP853".
        reference_error: An estimate of the error of `end`.
    """

    def __init__(self, problem: Problem) -> None:
        if not isinstance(problem.H, AbstractHamiltonian):
            raise ValueError("A problem's H must be a Hamiltonian or a KernelHamiltonian.")
        self.problem = problem
        self.t1 = float(checks.scalar("t1", problem.t1, float))
        if self.t1 == 0:
            raise ValueError("t1 is 0, which leaves nothing to integrate.")
        with self._as_bad_input("H or the start"):
            system, q, p = checks.cast(posed(problem.H, problem.q0, problem.p0), float)
            self.start: State = checks.cast(system.checked_start(q, p, None), float)
            self.system, self.equations = system, Equations(system, self.start)
            self.equations.field(0.0, self.equations.y0)
        system.warn_before_run()
        require_on_constraint(system, self.start)
        self._observe = jax.jit(self._energy_and_invariants)
        with self._as_bad_input("invariants"):
            self._energy, self._invariants = jax.device_get(self._observe(0.0, self.start))

        length, momentum, _ = system.frame(*self.start[:2])
        units = np.repeat([float(length), float(momentum)], self.start[0].size)
        self.units = np.where(self.equations.is_coordinate, units, np.inf)
        self.orbit = _rough_orbit(self.equations, self.t1, None if system.is_users_own else units)
        self.size = float(np.max(np.abs(self.orbit.y) / self.units)) or 1.0
        self.end, self.reference, self.reference_error = self._reference()
        states = map(self.equations.state, self.orbit.sample(5)[1])
        self.rates = [fastest_rate(system, y) for y in states]
        self._energy_unit = self._unit_of_energy(self.orbit)

    def distance(self, y: State, other: Vector) -> float:
        """Return the largest difference in any coordinate of q or p, each in its own unit."""
        with np.errstate(invalid="ignore"):
            return float(np.max(np.abs(self.equations.vector(y) - other) / self.units))

    def errors(self, t: float, y: State) -> tuple[float, float]:
        """Return the relative error in the energy, and the largest error in other invariants."""
        energy, invariants = jax.device_get(self._observe(float(t), y))
        with np.errstate(invalid="ignore"):
            gaps = [np.abs(a - b).max() for a, b in zip(invariants, self._invariants, strict=True)]
        return abs(float(energy) - float(self._energy)) / self._energy_unit, float(max([0, *gaps]))

    def state_of(self, q: PyTree[ArrayLike], p: PyTree[ArrayLike]) -> State:
        """Turn q and p in the user's structure into a state as solvers hold it."""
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
        """Return `end`, `reference` and `reference_error`.

        The error of a numerical reference is its distance from one with ten times the tolerance.
        """
        problem = self.problem
        if problem.exact is not None:
            with self._as_bad_input("exact solution"):
                return self._given(*problem.exact(self.t1)), "exact", 0.0
        if problem.reference is not None:
            error = checks.not_negative("reference_error", problem.reference_error)
            with self._as_bad_input("reference"):
                return self._given(*problem.reference), "given", error / float(self.units.min())
        orbits = [self.orbit]
        for tol in TIGHTEST_TOL, 10 * TIGHTEST_TOL:
            if orbits[-1].t[-1] == self.t1:
                orbits.append(_solve_orbit(self.equations, self.t1, tol, self.orbit.sizes))
        if orbits[-1].t[-1] != self.t1:
            raise SolveError(
                f"The reference solution of {problem.name} stops at t = {orbits[-1].t[-1]:.5g} of "
                f"{self.t1:.6g}: the flow blows up or is stiff. Use smaller momenta or less time."
            )
        end, rougher = orbits[1].y[-1], self.equations.state(orbits[2].y[-1])
        return end, "DOP853", self.distance(rougher, end)

    def _given(self, q: PyTree[ArrayLike], p: PyTree[ArrayLike]) -> Vector:
        """Check a state at t1 that the problem supplies, and warn if it seems to be wrong."""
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
        """Return the unit that `Path.drift` would use: |H| at the start, unless that cancels."""

        @jax.jit
        def unit(t: Array, y: Array) -> Array:
            q, p, _ = jax.vmap(self.equations.state)(y)
            H = jax.lax.map(lambda x: self.system.observe(*x).hamiltonian, (t, q, p))
            return self.system.drift_unit(t, q, p, H)

        found = float(unit(*map(jnp.asarray, orbit.sample(9))))
        return found if 0 < found < math.inf else abs(float(self._energy)) or 1.0

    @contextlib.contextmanager
    def _as_bad_input(self, part: str) -> Iterator[None]:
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
