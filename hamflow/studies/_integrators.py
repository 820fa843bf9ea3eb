"""Which integrator to use: the study's table, and the loop over problems and solvers."""

import dataclasses
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import diffrax
import jax

from .. import _checks, problems
from .._errors import HamflowWarning
from ..problems import Problem
from ..solvers import resolve
from ._trials import Row, Trials

PROBLEMS: dict[str, Callable[[], Problem]] = {
    name.replace("_", "-"): getattr(problems, name) for name in problems.__all__ if name.islower()
} | {"henon-heiles-chaotic": lambda: problems.henon_heiles(chaotic=True)}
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
    callback: Callable[[int, int], object] | None = None,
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
    """
    budget = _checks.not_negative("seconds", seconds)
    labelled = _label(solvers)
    study = IntegratorStudy(rows=[], summary=[], energy=[])
    with jax.enable_x64(True):
        given = [problems] if isinstance(problems, str | Problem) else problems
        chosen = [find_problem(problem) for problem in given]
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
                    study.energy.extend([key | energy] if energy else [])
                    if callback is not None:
                        callback(len(study.summary), len(chosen) * len(labelled))
    return study


def find_problem(problem: Any) -> Problem:
    if isinstance(problem, Problem):
        return problem
    make = PROBLEMS.get(problem.lower().replace("_", "-")) if isinstance(problem, str) else None
    if make is None:
        raise ValueError(
            f"Unknown problem {problem!r}. Give hf.problems.Problem(H, q0, p0), or one of "
            f"{', '.join(PROBLEMS)}."
        )
    return make()


def _label(solvers: Any) -> dict[str, tuple[diffrax.AbstractSolver, bool]]:
    """Each solver, and whether it is to be adaptive, under a label of its own."""
    if not isinstance(solvers, Mapping):
        listed = solvers if isinstance(solvers, list | tuple) else [solvers]
        names = [s.lower() if isinstance(s, str) else type(s).__name__ for s in listed]
        solvers = {
            name if names.count(name) == 1 else f"{name} {names[:i].count(name) + 1}": solver
            for i, (name, solver) in enumerate(zip(names, listed, strict=True))
        }
    return {
        label: (resolve(solver.lower().removesuffix(_ADAPTIVE)), solver.lower().endswith(_ADAPTIVE))
        if isinstance(solver, str)
        else (resolve(solver), False)
        for label, solver in solvers.items()
    }
