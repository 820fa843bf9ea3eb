"""From what a user names to the problems of a study, and the solvers for each."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import diffrax

from ..problems import Problem
from ..problems import resolve as resolve_problem
from ..solvers import VariableSteps, resolve
from ._definitions import Definitions, names_a_file, split

_ADAPTIVE = "-adaptive"

Solver = str | diffrax.AbstractSolver
Solvers = Solver | Sequence[Solver] | Mapping[str, Solver]


class Entrant(NamedTuple):
    """`solver` is None where its name belongs to another problem."""

    solver: diffrax.AbstractSolver | None
    adaptive: bool


def problem_of(given: str | Problem, files: Definitions) -> Problem:
    if not (isinstance(given, str) and names_a_file(given)):
        return resolve_problem(given)
    problem = files.load(given, Problem, "an hf.problems.Problem")
    is_unnamed = problem.name == Problem.name
    return dataclasses.replace(problem, name=split(given)[1]) if is_unnamed else problem


def entrants(
    solvers: Solvers, problem: Problem, problems: Sequence[Problem], files: Definitions
) -> dict[str, Entrant]:
    """Each solver for one of the problems, under a label of its own."""

    def entrant(label: str, given: Solver) -> Entrant:
        adaptive = isinstance(given, diffrax.AbstractAdaptiveSolver) and label.endswith(_ADAPTIVE)
        if isinstance(given, str):
            if adaptive := given.lower().endswith(_ADAPTIVE) and _own(problem, given) is None:
                given = given[: -len(_ADAPTIVE)]
            if (own := _own(problem, given)) is not None:
                given = own
            elif names_a_file(given):
                given = files.load(given, diffrax.AbstractSolver, "a diffrax solver")  # type: ignore[type-abstract]
        try:
            solver = resolve(given)
        except ValueError as error:
            if isinstance(given, str) and any(_own(p, given) is not None for p in problems):
                return Entrant(None, adaptive)
            own_names = (
                f" {problem.name} adds {', '.join(problem.solvers)}." if problem.solvers else ""
            )
            raise ValueError(f"{error}{own_names}") from None
        return Entrant(solver, adaptive or isinstance(solver, VariableSteps))

    return {label: entrant(label, solver) for label, solver in _labelled(solvers).items()}


def _own(problem: Problem, name: str) -> diffrax.AbstractSolver | None:
    known = {key.lower().replace("_", "-"): solver for key, solver in problem.solvers.items()}
    return known.get(name.lower().replace("_", "-"))


def _labelled(solvers: Solvers) -> Mapping[str, Solver]:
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
