"""`integrators`: choose the problems and solvers that the user names, and measure each pair."""

import dataclasses
import functools
import os
import platform
import re
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import diffrax
import jax

from ..._base import checks
from ..._base.environment import versions
from ..._base.errors import HamflowWarning
from ..._base.memory import host_memory
from ..._base.resources import usable_cores
from ..._base.spelling import option
from ..._hamiltonians import Hamiltonian
from ...problems import Problem
from ...problems import resolve as resolve_problem
from ...solvers import VariableSteps, has_foreign_step, is_symmetric, is_symplectic, resolve
from .._definitions import Definitions, names_a_file, split
from .._types import Callback, Row
from . import _latex, _peers
from ._benchmark import Benchmark
from ._gradients import measure_gradients
from ._methods import AdaptiveSteps, DefectGauge, FixedSteps
from ._trials import LongRun, Method, Unsuited, measure, plan_long_run

_DEFAULT_PROBLEMS = ("landmarks", "kepler")
_DEFAULT_SOLVERS = (
    *("ralston", "rk4", "tsit5", "dopri8", "dopri8-adaptive", "gauss16-adaptive"),
    *("symplectic-euler", "stormer-verlet", "verlet8", "gauss4", "gauss8", "projection6", "tao6"),
)
_FOR_CONSTRAINTS = ("rattle", "rattle4", "rattle6", "rattle8")

Solver = str | diffrax.AbstractSolver
Solvers = Solver | Sequence[Solver] | Mapping[str, Solver]
_ADAPTIVE = "-adaptive"
_NO_DEFECT = 1e-11  # which leaves room for round-off, and for an iteration that stops near it


class _SolverChoice(NamedTuple):
    """A solver that the user asked for. It is None if its name belongs to another problem."""

    solver: diffrax.AbstractSolver | None
    adaptive: bool


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class IntegratorStudy:
    """The result of `integrators`: four tables, and a record of how they were made.

    Each table is a list of dicts with the key `problem`, and in the first three `solver`. A
    `status` is "ok", or starts with "failed", "energy lost", "cut short" or "skipped".

    Attributes:
        rows: A row for each run to `t1`, with `steps`, `tol` (for adaptive steps), `evaluations`,
            `seconds`, `error` and `status`.
        summary: A row for each solver on each problem, with `symplectic`, `symmetric`, `order`,
            `measured_order`, `symplectic_defect`, `reversibility`, `energy_error`, `energy_growth`,
            `invariant_error`, `long_time`, `compile_seconds`, `reference_error`, `status`,
            `defect_step`, `long_step`, `long_tol` and `peer`. An entry that was not measured is
            None.
        energy: A row for each long run, with the lists `t` and `error`: the relative error in the
            energy at those times.
        gradients: With `peers`, a row for each gradient through a shot that was timed, with
            `library`, `tol`, `seconds`, `error` and `status`.
        settings: The options of the study, and the values that it chose for each problem.
        versions: The versions of the libraries, and a description of the hardware.
    """

    rows: list[Row]
    summary: list[Row]
    energy: list[Row]
    gradients: list[Row] = dataclasses.field(default_factory=list)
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
        """Return the row of least cost whose error is at most `accuracy`, or None if none is.

        Args:
            accuracy: The largest error allowed. No row qualifies if this is below the error of the
                reference solution, since it could not be confirmed.
            problem: The problem's name, which is needed if the study has several problems.
            cost: The column to minimise: "seconds" or "evaluations".
            symplectic: Whether to consider only symplectic solvers.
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
            and row["peer"] == peers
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
        """Return the summary as a LaTeX `tabular`, with the versions and settings in comments."""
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
    """Measure the accuracy, the cost and the conservation of solvers on problems, in float64.

    Each solver makes ever finer runs to the problem's `t1`, and then one long run that follows the
    energy. A solver that fails does not stop the study, and its rows say why in their `status`.

    A run's error is the largest error in any coordinate of q and p at `t1`. For a kernel, it is in
    units of the width and of the largest initial momentum. It is measured against the problem's
    exact solution or its reference, or else against SciPy's DOP853 at its tightest tolerance.

    Args:
        problems: Names from `hf.problems`, or `hf.problems.Problem(H, q0, p0)` for your own.
            "FILE.py:NAME" runs that file, and takes from it a problem or a function that returns a
            problem.
        solvers: Names, diffrax solvers or "FILE.py:NAME", as a list or as a dict by label. They
            take equal steps unless a name or a solver's label ends in "-adaptive", as
            "tsit5-adaptive" does. The default also includes each problem's own solvers, and is
            RATTLE and its compositions under a constraint.
        seconds: About how long each solver may spend on each problem to refine its steps. It has
            the same time again for its long run. Compiling is not counted.
        long_time: The end time of the long run. The default is each problem's own.
        long_step: The size of the long run's equal steps. The default is the problem's own, or else
            a step that resolves its fastest motion up to `t1`.
        long_tol: The tolerance of the long run, for adaptive solvers and other libraries.
        peers: Whether to measure SciPy, heyoka and REBOUND too, and to time a gradient beside
            heyoka and plain diffrax. This needs the extra `peers`.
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
        chosen = [_load_problem(problem, files) for problem in given]
        all_choices = [
            _choose_solvers(_solvers_for(each, solvers), each, chosen, files) for each in chosen
        ]
        if not chosen or not all(all_choices) or len({each.name for each in chosen}) < len(chosen):
            raise ValueError(
                "Give one or more solvers, and one or more problems of distinct names."
            )
        others = _peers.PEERS if peers else {}
        if taken := others.keys() & all_choices[0].keys():
            raise ValueError(f"A peer has the label {taken.pop()!r}. Give your solver another.")
        total = sum(len(choices) + len(others) for choices in all_choices)

        # Whatever is wrong with a problem shows before any solver runs.
        prepared = [
            (bench, plan_long_run(bench, long_time, long_step, long_tol), DefectGauge(bench))
            for bench in map(Benchmark, chosen)
        ]
        for (bench, plan, defects), choices in zip(prepared, all_choices, strict=True):
            study.settings["problems"][bench.problem.name] = _settings(bench, plan, choices)
            makers = {k: functools.partial(_method, bench, v, defects) for k, v in choices.items()}
            makers |= {label: functools.partial(peer, bench) for label, peer in others.items()}
            for label, make in makers.items():
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore", HamflowWarning)  # `Benchmark` has warned once
                    rows, summary, energy = measure(bench, make, plan, budget)
                key: Row = {"problem": bench.problem.name, "solver": label}
                solver = choices[label].solver if label in choices else None
                kind = _verdicts(solver, summary)
                study.rows.extend(key | row for row in rows)
                study.summary.append(key | kind | summary | {"peer": label in others})
                if energy:
                    study.energy.append(key | energy)
                if callback is not None:
                    callback(len(study.summary), total)
            if peers:
                named: Row = {"problem": bench.problem.name}
                study.gradients.extend(named | row for row in measure_gradients(bench, budget))
    return study


def _verdicts(solver: diffrax.AbstractSolver | None, summary: Row) -> Row:
    """Whether a solver is symplectic and symmetric.

    That is known of the libraries' solvers and of any given by coefficients. A solver whose step is
    the user's own code is judged by its measured defects, if it has them.
    """
    if solver is None:
        return {"symplectic": False, "symmetric": False}
    known = {"symplectic": is_symplectic(solver), "symmetric": is_symmetric(solver)}
    defects = {"symplectic": summary["symplectic_defect"], "symmetric": summary["reversibility"]}
    if not has_foreign_step(solver):
        return known
    return {key: known[key] if d is None else d < _NO_DEFECT for key, d in defects.items()}


def _solvers_for(problem: Problem, given: Solvers) -> Solvers:
    if given is not _DEFAULT_SOLVERS:
        return given
    is_constrained = isinstance(problem.H, Hamiltonian) and problem.H.constraint is not None
    usual = _FOR_CONSTRAINTS if is_constrained else _DEFAULT_SOLVERS
    return {name: name for name in (*usual, *problem.solvers)}


def _method(bench: Benchmark, choice: _SolverChoice, defects: DefectGauge) -> Method:
    if choice.solver is None:
        raise Unsuited("it is made for another problem")
    if choice.adaptive:
        return AdaptiveSteps(bench, choice.solver)
    return FixedSteps(bench, choice.solver, defects)


def _settings(bench: Benchmark, plan: LongRun, choices: dict[str, _SolverChoice]) -> Row:
    return {
        "t1": bench.t1,
        "reference": bench.reference,
        "long_time": plan.time,
        "long_step": abs(plan.step),
        "long_tol": plan.tol,
        "solvers": {
            label: " ".join(repr(solver).split())
            for label, (solver, _) in choices.items()
            if solver is not None
        },
    }


def _load_problem(given: str | Problem, files: Definitions) -> Problem:
    """Return the problem that a name or FILE.py:NAME stands for, or the problem itself."""
    if not (isinstance(given, str) and names_a_file(given)):
        return resolve_problem(given)
    problem = files.load(given, Problem, "an hf.problems.Problem")
    is_unnamed = problem.name == Problem.name
    return dataclasses.replace(problem, name=split(given)[1]) if is_unnamed else problem


def _choose_solvers(
    solvers: Solvers, problem: Problem, problems: Sequence[Problem], files: Definitions
) -> dict[str, _SolverChoice]:
    """Return the solvers for one of the study's `problems`, each under a distinct label."""

    def choice(label: str, given: Solver) -> _SolverChoice:
        adaptive = isinstance(given, diffrax.AbstractAdaptiveSolver) and label.endswith(_ADAPTIVE)
        if isinstance(given, str):
            if (
                adaptive := given.lower().endswith(_ADAPTIVE)
                and _own_solver(problem, given) is None
            ):
                given = given[: -len(_ADAPTIVE)]
            if (own := _own_solver(problem, given)) is not None:
                given = own
            elif names_a_file(given):
                given = files.load(given, diffrax.AbstractSolver, "a diffrax solver")  # type: ignore[type-abstract]
        try:
            solver = resolve(given)
        except ValueError as error:
            if isinstance(given, str) and any(_own_solver(p, given) is not None for p in problems):
                return _SolverChoice(None, adaptive)
            own_names = (
                f" {problem.name} adds {', '.join(problem.solvers)}." if problem.solvers else ""
            )
            raise ValueError(f"{error}{own_names}") from None
        return _SolverChoice(solver, adaptive or isinstance(solver, VariableSteps))

    return {label: choice(label, solver) for label, solver in _labelled(solvers).items()}


def _own_solver(problem: Problem, name: str) -> diffrax.AbstractSolver | None:
    """Return the solver of this name that was made for the problem, if there is one."""
    known = {key.lower().replace("_", "-"): solver for key, solver in problem.solvers.items()}
    return known.get(name.lower().replace("_", "-"))


def _labelled(solvers: Solvers) -> Mapping[str, Solver]:
    """Label the solvers, and number any labels that would be repeated."""
    if isinstance(solvers, Mapping):
        return solvers
    is_list = isinstance(solvers, Sequence) and not isinstance(solvers, str)
    listed: list[Solver] = list(solvers) if is_list else [solvers]  # type: ignore[arg-type, list-item]
    names = [_label(solver) for solver in listed]
    return {
        name if names.count(name) == 1 else f"{name} {names[:i].count(name) + 1}": solver
        for i, (name, solver) in enumerate(zip(names, listed, strict=True))
    }


def _label(solver: Solver) -> str:
    if not isinstance(solver, str):
        return type(solver).__name__
    return split(solver)[1] if names_a_file(solver) else solver.lower()


def machine() -> dict[str, str]:
    """Return the libraries' versions, and the part of the hardware that this process may use."""
    try:
        found = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text("utf-8"), re.M)
    except (OSError, ValueError):
        found = None
    return versions() | {
        "processor": found[1] if found else platform.processor() or platform.machine(),
        "cores": str(usable_cores()),
        "memory": f"{host_memory() / 2**30:.0f} GiB",
    }
