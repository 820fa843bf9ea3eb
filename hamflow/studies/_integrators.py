"""Which integrator to use: the study's table, and the loop over problems and solvers."""

import dataclasses
import functools
import os
import warnings
from collections.abc import Sequence

import jax

from .._base import checks
from .._base.errors import HamflowWarning
from .._base.spelling import option
from .._hamiltonians import Hamiltonian
from ..problems import Problem
from ..solvers import is_symplectic
from . import _latex, _long_run, _peers
from ._defects import Defects
from ._definitions import Definitions
from ._entrants import Entrant, Solvers, entrants, problem_of
from ._machine import machine
from ._methods import AdaptiveSteps, FixedSteps
from ._posed import Posed
from ._trials import Method, Unsuited, measure
from ._types import Callback, Row

_DEFAULT_PROBLEMS = ("landmarks", "kepler")
_DEFAULT_SOLVERS = (
    *("ralston", "rk4", "tsit5", "dopri8", "dopri8-adaptive"),
    *("symplectic-euler", "stormer-verlet", "verlet8", "gauss4", "gauss8", "projection6", "tao6"),
)
_FOR_CONSTRAINTS = ("rattle", "rattle4", "rattle6", "rattle8")


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class IntegratorStudy:
    """Three tables, each a list of dicts with the keys `problem` and `solver`, and their record.

    A `status` is "ok", or starts with "failed", "energy lost", "cut short" or "skipped".

    Attributes:
        rows: One for each run: `steps`, `tol` (if adaptive), `evaluations`, `seconds`, `error` and
            `status`.
        summary: One for each solver: `symplectic`, `order`, `measured_order`, `symplectic_defect`,
            `reversibility`, `energy_error`, `energy_growth`, `invariant_error`, `long_time`,
            `compile_seconds`, `reference_error`, `status`, `defect_step`, `long_step`, `long_tol`
            and `peer`. What was not measured is None.
        energy: One for each solver's long run: lists `t` and `error`.
        settings: The options, and what was chosen for each problem.
        versions: Those of the libraries, and the hardware.
    """

    rows: list[Row]
    summary: list[Row]
    energy: list[Row]
    settings: Row = dataclasses.field(default_factory=dict)
    versions: dict[str, str] = dataclasses.field(default_factory=dict)

    def cheapest(
        self,
        accuracy: float,
        *,
        problem: str | None = None,
        cost: str = "seconds",
        symplectic: bool = False,
        peers: bool = False,
    ) -> Row | None:
        """The row of least cost whose error is at most `accuracy`, or None if there is none.

        Args:
            accuracy: The error wanted. One below the reference's own cannot be confirmed.
            problem: The problem's name, if the study has several.
            cost: "seconds" or "evaluations".
            symplectic: Whether to consider symplectic solvers alone.
            peers: Whether to consider the other libraries instead of the solvers.
        """
        names = list(dict.fromkeys(row["problem"] for row in self.summary))
        if problem not in names and (problem is not None or len(names) > 1):
            raise ValueError(f"Give problem= as one of {', '.join(names)}.")
        if cost not in ("seconds", "evaluations"):
            raise ValueError(f"cost must be 'seconds' or 'evaluations', not {cost!r}.")
        allowed = {
            (row["problem"], row["solver"])
            for row in self.summary
            if row["problem"] == (problem or names[0])
            and row.get("peer", False) == peers
            and row["reference_error"] <= checks.not_negative("accuracy", accuracy)
            and (row["symplectic"] or not symplectic)
        }
        enough = [
            row
            for row in self.rows
            if (row["problem"], row["solver"]) in allowed
            and row["status"] == "ok"
            and row["error"] <= accuracy
            and row[cost] is not None
        ]
        return min(enough, key=lambda row: row[cost], default=None)

    def latex(self) -> str:
        """The summary as a `tabular`, under comments that hold the versions and the settings."""
        return _latex.table(self.summary, self.versions | self.settings)


def integrators(
    problems: str | Problem | Sequence[str | Problem] = _DEFAULT_PROBLEMS,
    *,
    solvers: Solvers = _DEFAULT_SOLVERS,
    seconds: float = 1.0,
    long_time: float | None = None,
    long_step: float | None = None,
    long_tol: float = 1e-9,
    peers: bool = False,
    callback: Callback | None = None,
) -> IntegratorStudy:
    """Measure solvers on problems, in float64. A solver that fails is a marked row.

    Errors are the largest in any coordinate of q and p at `t1`; for a kernel, in units of its width
    and of the largest initial momentum. They are taken from the problem's exact solution or its
    reference, or else from SciPy's DOP853 at its tightest tolerance.

    Args:
        problems: Names from `hf.problems`, or `hf.problems.Problem(H, q0, p0)` for your own.
            "FILE.py:NAME" runs that file, and takes a problem or a function that returns one.
        solvers: Names, diffrax solvers or "FILE.py:NAME", or a dict of them by label. They take
            fixed steps unless a name or a solver's label ends in "-adaptive", as "tsit5-adaptive"
            does. The default has each problem's own solvers too, and RATTLE under a constraint.
        seconds: About how long each solver may run on each problem, to refine its steps and again
            for its long run. Compiling is extra.
        long_time: The end of the long run, in the place of each problem's own.
        long_step: The size of its fixed steps. The default is the problem's own, or else one that
            resolves its fastest motion up to `t1`.
        long_tol: Its tolerance, for adaptive solvers and peers.
        peers: Whether to measure SciPy, heyoka and REBOUND too. That needs the extra `peers`.
        callback: Called with the number of solvers done and their total, over all problems.

    Examples:
        >>> study = hf.studies.integrators("pendulum", solvers=["stormer-verlet"])
        >>> study.summary[0]["symplectic_defect"] < 1e-12
        True
        >>> figure = hf.plot.integrators(study)
    """
    budget = checks.not_negative("seconds", seconds)
    if not 1e-15 <= (long_tol := checks.not_negative("long_tol", long_tol)) < 1:
        raise ValueError(f"{option('long_tol')} must be from 1e-15 to under 1, not {long_tol:g}.")
    study = IntegratorStudy(
        rows=[],
        summary=[],
        energy=[],
        settings={"seconds": budget, "peers": bool(peers), "precision": "float64"},
        versions=machine() | (_peers.installed() if peers else {}),
    )
    study.settings.update(xla_flags=os.environ.get("XLA_FLAGS", ""), problems={})
    with jax.enable_x64(True):
        files = Definitions()
        given = [problems] if isinstance(problems, str | Problem) else problems
        chosen = [problem_of(problem, files) for problem in given]
        fields = [entrants(_solvers_for(each, solvers), each, chosen, files) for each in chosen]
        if not chosen or not all(fields) or len({each.name for each in chosen}) < len(chosen):
            raise ValueError(
                "Give one or more solvers, and one or more problems of distinct names."
            )
        others = _peers.PEERS if peers else {}
        if taken := others.keys() & fields[0].keys():
            raise ValueError(f"A peer has the label {taken.pop()!r}. Give your solver another.")
        total = sum(len(field) + len(others) for field in fields)

        # Whatever is wrong with a problem shows before any solver runs.
        prepared = [
            (posed, _long_run.plan(posed, long_time, long_step, long_tol), Defects(posed))
            for posed in map(Posed, chosen)
        ]
        for (posed, plan, defects), field in zip(prepared, fields, strict=True):
            study.settings["problems"][posed.problem.name] = _settings(posed, plan, field)
            makers = {k: functools.partial(_method, posed, v, defects) for k, v in field.items()}
            makers |= {label: functools.partial(peer, posed) for label, peer in others.items()}
            for label, make in makers.items():
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore", HamflowWarning)  # `Posed` has given them once
                    rows, summary, energy = measure(posed, make, plan, budget)
                key: Row = {"problem": posed.problem.name, "solver": label}
                solver = field[label].solver if label in field else None
                kind = {"symplectic": solver is not None and is_symplectic(solver)}
                study.rows.extend(key | row for row in rows)
                study.summary.append(key | kind | summary | {"peer": label in others})
                if energy:
                    study.energy.append(key | energy)
                if callback is not None:
                    callback(len(study.summary), total)
    return study


def _solvers_for(problem: Problem, given: Solvers) -> Solvers:
    if given is not _DEFAULT_SOLVERS:
        return given
    is_constrained = isinstance(problem.H, Hamiltonian) and problem.H.constraint is not None
    usual = _FOR_CONSTRAINTS if is_constrained else _DEFAULT_SOLVERS
    return {name: name for name in (*usual, *problem.solvers)}


def _method(posed: Posed, entrant: Entrant, defects: Defects) -> Method:
    if entrant.solver is None:
        raise Unsuited("it is made for another problem")
    if entrant.adaptive:
        return AdaptiveSteps(posed, entrant.solver)
    return FixedSteps(posed, entrant.solver, defects)


def _settings(posed: Posed, plan: _long_run.LongRun, field: dict[str, Entrant]) -> Row:
    return {
        "t1": posed.t1,
        "reference": posed.reference,
        "long_time": plan.time,
        "long_step": abs(plan.step),
        "long_tol": plan.tol,
        "solvers": {
            label: " ".join(repr(solver).split())
            for label, (solver, _) in field.items()
            if solver is not None
        },
    }
