"""Other libraries under study: SciPy's DOP853, heyoka's Taylor method and REBOUND's IAS15."""

import abc
import functools
import importlib.metadata
import importlib.util
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from .._integration import State
from ._equations import Vector
from ._long_run import SAMPLES, LongRun, Sample, within_budget
from ._newtonian import Newtonian
from ._posed import Posed
from ._reference import dop853
from ._trials import Method, Run, Unsuited, timed

_OPTIONAL = "heyoka", "rebound"
_INSTALL = 'pip install ".[peers]"'
_MOST_STEPS = 10**6  # in one call
_WRITTEN_OUT = 48  # entries of a state, beyond which heyoka's fastest code compiles for too long


def installed() -> dict[str, str]:
    """The versions of the optional peers. If there is neither, raise `ModuleNotFoundError`."""
    found = [name for name in _OPTIONAL if importlib.util.find_spec(name)]
    if not found:
        raise ModuleNotFoundError(
            f"The peers need heyoka and REBOUND. In hamflow's folder, run: {_INSTALL}",
            name=_OPTIONAL[0],
        )
    return {name: importlib.metadata.version(name) for name in found}


class _Peer(Method):
    """An integrator that holds its own state, and chooses its steps by a tolerance."""

    tolerances: Sequence[float]

    def __init__(self, posed: Posed, package: str) -> None:
        super().__init__(posed)
        if importlib.util.find_spec(package) is None:
            raise Unsuited(f"{package} is not installed. Run: {_INSTALL}")
        if posed.equations.is_constrained:
            raise Unsuited("it takes no constraint")
        self.steps = 0
        self.evaluations: int | None = None
        self.has_failed = False

    @abc.abstractmethod
    def _reset(self, tol: float) -> None:
        """Go back to the start."""

    @abc.abstractmethod
    def _advance(self, t: float) -> None:
        """Go on to t, and count the work. This alone is timed."""

    @abc.abstractmethod
    def _vector(self) -> Vector:
        """Where it is."""

    def _state(self) -> State:
        return self.posed.equations.state(self._vector() * (np.nan if self.has_failed else 1))

    def runs(self) -> Iterator[Run]:
        t1 = self.posed.t1
        for tol in self.tolerances:
            _, seconds = timed(lambda: self._advance(t1), functools.partial(self._reset, tol))
            y = self._state()
            yield Run(y, self.posed.errors(t1, y)[0], seconds, self.steps, self.evaluations, tol)

    def long_run(
        self, plan: LongRun, steps: float, budget: float
    ) -> tuple[Iterable[Sample], float]:
        self.facts["long_tol"] = plan.tol
        self._reset(plan.tol)
        sign = 1 if plan.time > 0 else -1

        def advance(_: float, until: float) -> tuple[float, State]:
            self._advance(sign * until)
            return sign * until, self._state()

        marks = np.linspace(0, abs(plan.time), SAMPLES + 1).tolist()
        return within_budget(self.posed, advance, marks, abs(self.posed.t1), budget), plan.time


class _SciPy(_Peer):
    """It calls the field that JAX has compiled, from Python."""

    tolerances = tuple(float(f"1e-{k}") for k in range(2, 14))

    def __init__(self, posed: Posed) -> None:
        super().__init__(posed, "scipy")
        self.facts["order"] = 8

    def _reset(self, tol: float) -> None:
        self._t, self._y, self._tol = 0.0, self.posed.equations.y0, max(tol, 3e-14)
        self._step: float | None = None
        self.steps, self.evaluations, self.has_failed = 0, 0, False

    def _advance(self, t: float) -> None:
        first = self._step and min(self._step, abs(t - self._t))
        atol = self._tol * self.posed.units
        solver = dop853(self.posed.equations, self._t, self._y, t, self._tol, atol, first)
        while solver.status == "running" and solver.nfev < _MOST_STEPS:
            self._step = solver.h_abs
            solver.step()
            self.steps += 1
        self._t, self._y, self.evaluations = t, solver.y, solver.nfev
        self.has_failed = solver.status != "finished"

    def _vector(self) -> Vector:
        return self._y


class _Heyoka(_Peer):
    """It compiles anew for each tolerance, which sets its order."""

    tolerances = (1e-3, 1e-6, 1e-9, 1e-12, 1e-15)

    def __init__(self, posed: Posed) -> None:
        super().__init__(posed, "heyoka")
        import heyoka

        from ._symbolic import symbolic_equations

        self._bodies = None
        gravity = posed.problem.gravity
        if gravity is not None and not gravity.centre:  # its own model is its fastest
            self._bodies = Newtonian(posed)
            masses = self._bodies.masses.tolist()
            equations = heyoka.model.nbody(len(masses), masses=masses, Gconst=float(gravity.G))
            self._y0 = self._bodies.start.ravel()
        else:
            equations, self._y0 = (
                self.compile(lambda: symbolic_equations(posed)),
                posed.equations.y0,
            )
        compact = posed.equations.y0.size > _WRITTEN_OUT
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
        y = self._integrator.state.copy()
        return y if self._bodies is None else self._bodies.vector(y.reshape(-1, 6))


class _Rebound(_Peer):
    """The tolerance is IAS15's ε, which at its default of 1e-9 already gives round-off."""

    tolerances = tuple(float(f"1e-{k}") for k in range(11))

    def __init__(self, posed: Posed) -> None:
        super().__init__(posed, "rebound")
        if posed.problem.gravity is None:
            raise Unsuited("it takes only point masses, which a Problem declares by gravity=")
        self._bodies = Newtonian(posed)
        self.facts["order"] = 15

    def _reset(self, tol: float) -> None:
        import rebound

        self._simulation = simulation = rebound.Simulation()
        simulation.G, simulation.integrator = self._bodies.G, "ias15"
        simulation.integrator.epsilon = tol
        simulation.dt = np.sign(self.posed.t1) * min(
            abs(self.posed.t1) / 100, self.posed.orbit.timescales[0] / 4
        )
        for mass, (x, y, z, vx, vy, vz) in zip(
            self._bodies.masses, self._bodies.start, strict=True
        ):
            simulation.add(m=mass, x=x, y=y, z=z, vx=vx, vy=vy, vz=vz)

    def _advance(self, t: float) -> None:
        with warnings.catch_warnings():  # at a loose ε its iteration stalls, as the error shows
            warnings.filterwarnings("ignore", ".*predictor corrector")
            self._simulation.integrate(t)
        self.steps = self._simulation.steps_done

    def _vector(self) -> Vector:
        return self._bodies.vector(
            np.array([[*b.xyz, *b.vxyz] for b in self._simulation.particles])
        )


PEERS: dict[str, Callable[[Posed], Method]] = {
    "SciPy DOP853": _SciPy,
    "heyoka": _Heyoka,
    "REBOUND IAS15": _Rebound,
}
