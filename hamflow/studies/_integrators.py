"""Which integrator to use: the study's table, and the loop over problems and solvers."""

import dataclasses
import warnings
from collections.abc import Mapping, Sequence

import diffrax
import jax

from .. import _checks
from .._errors import HamflowWarning
from ..problems import Problem
from ..problems import resolve as resolve_problem
from ..solvers import resolve
from ._trials import Trials
from ._types import Callback, Row

_ADAPTIVE = "-adaptive"
_DEFAULT_PROBLEMS = ("landmarks", "kepler")
_DEFAULT_SOLVERS = (
    *("ralston", "rk4", "tsit5", "dopri8", "dopri8-adaptive"),
    *("symplectic-euler", "stormer-verlet", "verlet8", "gauss4", "gauss8", "projection6", "tao6"),
)

Solver = str | diffrax.AbstractSolver


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class IntegratorStudy:
    """Three tables, each a list of dicts with the keys `problem` and `solver`.

    Attributes:
        rows: One for each run: `steps`, `tol` (if adaptive), `evaluations`, `seconds`, `error` and
            `status`, which is "ok" or says how the run failed.
        summary: One for each solver: `symplectic`, `order`, `measured_order`, `symplectic_defect`,
            `reversibility`, `energy_error`, `energy_growth`, `invariant_error`, `long_time`,
            `compile_seconds`, `reference_error` and `status`. What was not measured is None.
        energy: One for each solver's long run: lists `t` and `error`.
    """

    rows: list[Row]
    summary: list[Row]
    energy: list[Row]

    def cheapest(
        self,
        accuracy: float,
        *,
        problem: str | None = None,
        cost: str = "seconds",
        symplectic: bool = False,
    ) -> Row | None:
        """The row of least cost whose error is at most `accuracy`, or None if there is none.

        Args:
            accuracy: The error wanted. One below the reference's own cannot be confirmed.
            problem: The problem's name, if the study has several.
            cost: "seconds" or "evaluations".
            symplectic: Whether to consider symplectic solvers alone.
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
            and row["reference_error"] <= _checks.not_negative("accuracy", accuracy)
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


def integrators(
    problems: str | Problem | Sequence[str | Problem] = _DEFAULT_PROBLEMS,
    *,
    solvers: Solver | Sequence[Solver] | Mapping[str, Solver] = _DEFAULT_SOLVERS,
    seconds: float = 1.0,
    callback: Callback | None = None,
) -> IntegratorStudy:
    """Measure solvers on problems, in float64. A solver that fails is a marked row.

    Errors are the largest in any coordinate of q and p at `t1`; for a kernel, in units of its width
    and of the largest initial momentum. They are taken from the exact solution, or else from
    SciPy's DOP853 at its tightest tolerance.

    Args:
        problems: Names from `hf.problems`, or `hf.problems.Problem(H, q0, p0)` for your own.
        solvers: Names or diffrax solvers, or a dict of them by label. They take fixed steps unless
            a name ends in "-adaptive", as "tsit5-adaptive" does.
        seconds: About how long each solver may run on each problem, to refine its steps and again
            for its long run. Compiling is extra.
        callback: Called with the number of solvers done and their total, over all problems.

    Examples:
        >>> study = hf.studies.integrators("pendulum", solvers=["stormer-verlet"])
        >>> study.summary[0]["symplectic_defect"] < 1e-12
        True
        >>> figure = hf.plot.integrators(study)
    """
    budget = _checks.not_negative("seconds", seconds)
    labelled = _label(solvers)
    study = IntegratorStudy(rows=[], summary=[], energy=[])
    with jax.enable_x64(True):
        given = [problems] if isinstance(problems, str | Problem) else problems
        chosen = [resolve_problem(problem) for problem in given]
        if not chosen or not labelled or len({problem.name for problem in chosen}) < len(chosen):
            raise ValueError(
                "Give one or more solvers, and one or more problems of distinct names."
            )
        for problem in chosen:
            trials = Trials(problem, budget)
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", HamflowWarning)  # `Trials` has given them once
                for label, (solver, adaptive) in labelled.items():
                    key = {"problem": problem.name, "solver": label}
                    rows, summary, energy = trials.measure(solver, adaptive=adaptive)
                    study.rows.extend(key | row for row in rows)
                    study.summary.append(key | summary)
                    if energy:
                        study.energy.append(key | energy)
                    if callback is not None:
                        callback(len(study.summary), len(chosen) * len(labelled))
    return study


def _label(
    solvers: Solver | Sequence[Solver] | Mapping[str, Solver],
) -> dict[str, tuple[diffrax.AbstractSolver, bool]]:
    """Each solver, and whether it is to be adaptive, under a label of its own."""
    if not isinstance(solvers, Mapping):
        listed = (
            solvers if isinstance(solvers, Sequence) and not isinstance(solvers, str) else [solvers]
        )
        names = [s.lower() if isinstance(s, str) else type(s).__name__ for s in listed]
        solvers = {
            name if names.count(name) == 1 else f"{name} {names[:i].count(name) + 1}": solver
            for i, (name, solver) in enumerate(zip(names, listed, strict=True))
        }
    return {label: _resolve(solver) for label, solver in solvers.items()}


def _resolve(solver: Solver) -> tuple[diffrax.AbstractSolver, bool]:
    if isinstance(solver, str) and solver.lower().endswith(_ADAPTIVE):
        return resolve(solver.lower().removesuffix(_ADAPTIVE)), True
    return resolve(solver), False
