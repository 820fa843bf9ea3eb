"""Other libraries as methods to measure: SciPy's DOP853, heyoka, and three of REBOUND's."""

import abc
import functools
import importlib.metadata
import importlib.util
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Float

from ..._integration import State
from ._benchmark import TIGHTEST_TOL, Benchmark, Vector, dop853
from ._trials import (
    SAMPLE_COUNT,
    STEP_COUNTS,
    EnergySample,
    LongRun,
    Method,
    ShortRun,
    Unsuited,
    timed,
    within_budget,
)

if TYPE_CHECKING:
    import rebound

_OPTIONAL = "heyoka", "rebound"
_INSTALL = 'pip install ".[peers]"'
_MOST_STEPS = 10**6  # The limit of one call, which ends a run that stalls.
# For a state with more entries, heyoka's fastest code takes too long to compile, and its compact
# mode is used.
_WRITTEN_OUT = 48
# REBOUND's splittings suit a system whose heaviest body has this many times the mass of the rest.
_DOMINANCE = 10


def installed() -> dict[str, str]:
    """Return the versions of heyoka and REBOUND. Raise `ModuleNotFoundError` if both are absent."""
    found = [name for name in _OPTIONAL if importlib.util.find_spec(name)]
    if not found:
        raise ModuleNotFoundError(
            f"The peers need heyoka and REBOUND. In hamflow's folder, run: {_INSTALL}",
            name=_OPTIONAL[0],
        )
    return {name: importlib.metadata.version(name) for name in found}


def _require(bench: Benchmark, package: str) -> None:
    """Raise `Unsuited` if the package is missing, or cannot take the problem."""
    if importlib.util.find_spec(package) is None:
        raise Unsuited(f"{package} is not installed. Run: {_INSTALL}")
    if bench.equations.is_constrained:
        raise Unsuited("it takes no constraint")
    if package == "rebound" and bench.problem.gravity is None:
        raise Unsuited("it takes only point masses, which a Problem declares by gravity=")


class _Peer(Method):
    """An integrator that holds its own state, and chooses its steps by a tolerance."""

    tolerances: Sequence[float]

    def __init__(self, bench: Benchmark, package: str) -> None:
        super().__init__(bench)
        _require(bench, package)
        self.steps = 0
        self.evaluations: int | None = None
        self.has_failed = False

    @abc.abstractmethod
    def _reset(self, tol: float) -> None:
        """Go back to the initial state, and set the tolerance."""

    @abc.abstractmethod
    def _advance(self, t: float) -> None:
        """Integrate on to the time t, and count the steps. Only this method is timed."""

    @abc.abstractmethod
    def _vector(self) -> Vector:
        """Return the present state."""

    def _state(self) -> State:
        return self.bench.equations.state(self._vector() * (np.nan if self.has_failed else 1))

    def runs(self, budget: float) -> Iterator[ShortRun]:
        t1 = self.bench.t1
        for tol in self.tolerances:
            _, seconds = timed(lambda: self._advance(t1), functools.partial(self._reset, tol))
            y = self._state()
            yield ShortRun(
                y, self.bench.errors(t1, y)[0], seconds, self.steps, self.evaluations, tol
            )

    def long_run(
        self, plan: LongRun, steps: float, budget: float
    ) -> tuple[Iterable[EnergySample], float]:
        self.facts["long_tol"] = plan.tol
        self._reset(plan.tol)
        sign = 1 if plan.time > 0 else -1

        def advance(_: float, until: float) -> tuple[float, State]:
            self._advance(sign * until)
            return sign * until, self._state()

        marks = np.linspace(0, abs(plan.time), SAMPLE_COUNT + 1).tolist()
        return within_budget(self.bench, advance, marks, abs(self.bench.t1), budget), plan.time


class _SciPy(_Peer):
    """SciPy's DOP853, which calls from Python the field that JAX has compiled."""

    tolerances = tuple(float(f"1e-{k}") for k in range(2, 14))

    def __init__(self, bench: Benchmark) -> None:
        super().__init__(bench, "scipy")
        self.facts["order"] = 8

    def _reset(self, tol: float) -> None:
        self._t, self._y, self._tol = 0.0, self.bench.equations.y0, max(tol, TIGHTEST_TOL)
        self._step: float | None = None
        self.steps, self.evaluations, self.has_failed = 0, 0, False

    def _advance(self, t: float) -> None:
        first = self._step and min(self._step, abs(t - self._t))
        atol = self._tol * self.bench.units
        solver = dop853(self.bench.equations, self._t, self._y, t, self._tol, atol, first)
        while solver.status == "running" and solver.nfev < _MOST_STEPS:
            self._step = solver.h_abs
            solver.step()
            self.steps += 1
        self._t, self._y, self.evaluations = t, solver.y, solver.nfev
        self.has_failed = solver.status != "finished"

    def _vector(self) -> Vector:
        return self._y


class Heyoka(_Peer):
    """heyoka's Taylor method. It compiles again for each tolerance, which sets its order."""

    tolerances = (1e-3, 1e-6, 1e-9, 1e-12, 1e-15)

    def __init__(self, bench: Benchmark) -> None:
        super().__init__(bench, "heyoka")
        import heyoka

        from ._symbolic import symbolic_equations

        self._bodies = None
        gravity = bench.problem.gravity
        if gravity is not None and not gravity.centre:  # heyoka's own N-body model is its fastest
            self._bodies = _PointMasses(bench)
            masses = self._bodies.masses.tolist()
            equations = heyoka.model.nbody(len(masses), masses=masses, Gconst=float(gravity.G))
            self._y0 = self._bodies.start.ravel()
        else:
            equations = self.compile(lambda: symbolic_equations(bench))
            self._y0 = bench.equations.y0
        self._equations, compact = equations, bench.equations.y0.size > _WRITTEN_OUT
        make = functools.partial(heyoka.taylor_adaptive, equations, self._y0, compact_mode=compact)
        self._compiled = functools.cache(lambda tol: self.compile(lambda: make(tol=tol)))
        self._success = heyoka.taylor_outcome.time_limit

    def _reset(self, tol: float) -> None:
        self._integrator = self._compiled(tol)
        self._integrator.time, self._integrator.state[:] = 0.0, self._y0

    def _advance(self, t: float) -> None:
        outcome, _, _, self.steps, *_ = self._integrator.propagate_until(t, max_steps=_MOST_STEPS)
        self.has_failed = outcome != self._success

    def _vector(self) -> Vector:
        return self._as_vector(self._integrator.state.copy())

    def _as_vector(self, y: np.ndarray) -> Vector:
        return y if self._bodies is None else self._bodies.vector(y.reshape(-1, 6))

    def compile_jacobian(self, tol: float) -> Callable[[], Float[np.ndarray, "q q"]]:
        """Return a function that integrates the derivatives of q at t1 with respect to q at 0."""
        import heyoka

        size, count = len(self._y0), self.bench.start[0].size
        positions = self._as_vector(np.arange(size))[:count].astype(int)
        varied = heyoka.var_ode_sys(self._equations, [self._equations[k][0] for k in positions])
        is_compact = size * (count + 1) > _WRITTEN_OUT
        integrator = heyoka.taylor_adaptive(varied, self._y0, tol=tol, compact_mode=is_compact)
        start = integrator.state.copy()

        def run() -> np.ndarray:
            integrator.time, integrator.state[:] = 0.0, start
            outcome, *_ = integrator.propagate_until(self.bench.t1, max_steps=_MOST_STEPS)
            jacobian = integrator.state[size:].reshape(size, count)[positions]
            return jacobian if outcome == self._success else np.nan * jacobian

        return run


class _IAS15(_Peer):
    """REBOUND's IAS15. The tolerance is its ε, whose default of 1e-9 already gives round-off."""

    tolerances = tuple(float(f"1e-{k}") for k in range(11))

    def __init__(self, bench: Benchmark) -> None:
        super().__init__(bench, "rebound")
        self._bodies = _PointMasses(bench)
        self.facts["order"] = 15

    def _reset(self, tol: float) -> None:
        self._simulation = simulation = self._bodies.simulation("ias15")
        simulation.integrator.epsilon, t1 = tol, self.bench.t1
        simulation.dt = np.sign(t1) * min(abs(t1) / 100, self.bench.orbit.timescales[0] / 4)

    def _advance(self, t: float) -> None:
        with warnings.catch_warnings():  # at a loose ε its iteration stalls, as the error shows
            warnings.filterwarnings("ignore", ".*predictor corrector")
            self._simulation.integrate(t)
        self.steps = self._simulation.steps_done

    def _vector(self) -> Vector:
        return self._bodies.vector_of(self._simulation)


class _Splitting(Method):
    """One of REBOUND's splittings for planets, at equal steps, with these settings."""

    def __init__(self, integrator: str, settings: dict[str, str | int], bench: Benchmark) -> None:
        super().__init__(bench)
        _require(bench, "rebound")
        self._integrator, self._settings, self._bodies = integrator, settings, _PointMasses(bench)
        *others, heaviest = np.sort(self._bodies.masses)
        if heaviest < _DOMINANCE * sum(others):
            raise Unsuited("it needs one body that far outweighs the rest")
        self.facts["symplectic"] = True

    def _reset(self, step: float) -> None:
        self._simulation = simulation = self._bodies.simulation(self._integrator)
        simulation.dt = step
        # Without its safe mode, REBOUND merges the ends of neighbouring steps, which is faster.
        for name, value in (self._settings | {"safe_mode": 0}).items():
            setattr(simulation.integrator, name, value)

    def _advance(self, steps: int) -> None:
        with warnings.catch_warnings():  # it warns of steps that are too long, as the error shows
            warnings.filterwarnings("ignore", module="rebound")
            self._simulation.steps(steps)
            self._simulation.synchronize()

    def _state(self) -> State:
        return self.bench.equations.state(self._bodies.vector_of(self._simulation))

    def runs(self, budget: float) -> Iterator[ShortRun]:
        t1 = self.bench.t1
        for steps in STEP_COUNTS:
            reset = functools.partial(self._reset, t1 / steps)
            _, seconds = timed(functools.partial(self._advance, steps), reset)
            y = self._state()
            yield ShortRun(y, self.bench.errors(t1, y)[0], seconds, steps, None)

    def long_run(
        self, plan: LongRun, steps: float, budget: float
    ) -> tuple[Iterable[EnergySample], float]:
        self._reset(plan.step)

        def advance(_: float, count: int) -> State:
            self._advance(count)
            return self._state()

        return self.in_equal_steps(advance, plan, steps, budget)


PEERS: dict[str, Callable[[Benchmark], Method]] = {
    "SciPy DOP853": _SciPy,
    "heyoka": Heyoka,
    "REBOUND IAS15": _IAS15,
    # The most accurate form of each, by Rein, Tamayo and Brown (2019): SABA(10, 6, 4) and WHCKL.
    "REBOUND SABA": functools.partial(_Splitting, "saba", {"type": "10_6_4"}),
    "REBOUND WHFast": functools.partial(_Splitting, "whfast", {"kernel": "LAZY", "corrector": 17}),
}


class _PointMasses:
    """The bodies that a problem declares, as N-body codes take them.

    The constructor checks that their accelerations are those of the problem's H.

    Attributes:
        G: The constant of gravity.
        masses: The bodies' masses. A fixed centre comes first, and the body that orbits it is then
            given no mass, so that the centre stays still.
        start: A row (x, y, z, vx, vy, vz) for each body.
    """

    def __init__(self, bench: Benchmark) -> None:
        gravity, equations = bench.problem.gravity, bench.equations
        assert gravity is not None
        self.G, self._inertia = float(gravity.G), np.reshape(gravity.masses, (-1, 1)).astype(float)
        count = len(self._inertia)
        self._dim, spare = divmod(equations.y0.size, 2 * count)
        if spare or self._dim > 3 or not equations.is_coordinate.all():
            raise ValueError("gravity= needs a mass for each row of q, in up to three dimensions")
        self.masses = np.array([gravity.centre, 0.0]) if gravity.centre else self._inertia.ravel()
        self.start = self._rows(equations.y0)
        offsets = self.start[:, :3] - self.start[np.argmax(self.masses), :3]
        self._order = np.argsort(np.linalg.norm(offsets, axis=1))
        for t, y in zip(*bench.orbit.sample(3), strict=True):
            found, declared = self._rows(np.asarray(equations.field(t, y))), self._rates(y)
            for part in slice(0, 3), slice(3, 6):
                gap = np.abs(found - declared)[:, part].max()
                if not gap <= 1e-9 * np.abs(declared[:, part]).max():
                    raise ValueError("gravity= does not describe this H. Correct or remove it")

    def vector(self, rows: Float[np.ndarray, "bodies 6"]) -> Vector:
        """Turn rows of positions and velocities back into the problem's flat (q, p)."""
        rows = rows[-len(self._inertia) :]
        return np.concatenate(
            [rows[:, : self._dim], self._inertia * rows[:, 3 : 3 + self._dim]], axis=None
        )

    def simulation(self, integrator: str) -> "rebound.Simulation":
        """Return REBOUND's simulation of the start.

        Its splittings need the heaviest body first, and then the others from the inside out.
        """
        import rebound

        simulation = rebound.Simulation()
        simulation.G, simulation.integrator = self.G, integrator
        for k in self._order:
            x, y, z, vx, vy, vz = self.start[k]
            simulation.add(m=self.masses[k], x=x, y=y, z=z, vx=vx, vy=vy, vz=vz)
        return simulation

    def vector_of(self, simulation: "rebound.Simulation") -> Vector:
        """Return the present state of a `simulation`."""
        rows = np.array([[*body.xyz, *body.vxyz] for body in simulation.particles])
        return self.vector(rows[np.argsort(self._order)])

    def _rows(self, y: Vector) -> Float[np.ndarray, "bodies 6"]:
        q, p = y.reshape(2, -1, self._dim)
        rows = np.zeros((len(self.masses), 6))
        rows[-len(q) :, : self._dim], rows[-len(q) :, 3 : 3 + self._dim] = q, p / self._inertia
        return rows

    def _rates(self, y: Vector) -> Float[np.ndarray, "bodies 6"]:
        x, v = np.split(self._rows(y), 2, axis=1)
        gaps = x[None] - x[:, None]
        cubes = (np.sum(gaps**2, axis=2) + np.eye(len(x))) ** 1.5
        return np.hstack([v, self.G * np.einsum("ij,ijk->ik", self.masses / cubes, gaps)])
