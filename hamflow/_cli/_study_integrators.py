"""`hamflow study integrators`."""

import argparse
import functools
from typing import TYPE_CHECKING

from . import _bars, _inputs, _output
from ._findings import Findings, Row

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def measure(args: argparse.Namespace) -> Findings:
    if args.points is None and args.time is not None:
        raise ValueError("--time needs POINTS and MOMENTA.")
    own = _inputs.own_problem(args)
    from .. import studies

    measured = functools.partial(studies.integrators, seconds=args.seconds)
    if problems := [*_names(args.problem), *([] if own is None else [own])]:
        measured = functools.partial(measured, problems=problems)
    if solvers := _names(args.solver):
        measured = functools.partial(measured, solvers=solvers)
    with _bars.for_study("solver") as show:
        study = measured(callback=show)

    cheapest = [
        {
            "problem": problem,
            "accuracy": args.accuracy,
            "by_time": study.cheapest(args.accuracy, problem=problem),
            "by_evaluations": study.cheapest(args.accuracy, problem=problem, cost="evaluations"),
            "symplectic_by_time": study.cheapest(args.accuracy, problem=problem, symplectic=True),
        }
        for problem in dict.fromkeys(row["problem"] for row in study.summary)
    ]

    def draw(figure: "Figure") -> "Figure":
        from .. import plot

        return plot.integrators(study, figure=figure)

    return Findings(
        {"rows": study.rows, "summary": study.summary, "cheapest": cheapest},
        {"runs": study.rows, "summary": study.summary},
        lambda: _print(study.summary, cheapest),
        draw,
        {"energy": study.energy},
    )


def _names(given: list[str] | None) -> list[str]:
    return [name.strip() for names in given or [] for name in names.split(",")]


def _print(summary: list[Row], cheapest: list[Row]) -> None:
    columns = {
        "solver": "solver",
        "order": "order",
        "measured": "measured_order",
        "defect": "symplectic_defect",
        "way back": "reversibility",
        "energy error": "energy_error",
        "growth": "energy_growth",
        "to t": "long_time",
        "status": "status",
    }
    for best in cheapest:
        print(f"{best['problem']}:")
        rows = [
            [row[key] for key in columns.values()]
            for row in summary
            if row["problem"] == best["problem"]
        ]
        _output.print_table(list(columns), rows, digits=3)
        for key, words in [
            ("by_time", "Fastest"),
            ("symplectic_by_time", "Fastest symplectic"),
            ("by_evaluations", "Fewest evaluations"),
        ]:
            print(f"{words} to {best['accuracy']:g}: {_advice(best[key])}")
        print()


def _advice(row: Row | None) -> str:
    if row is None:
        return "none was shown to get there. Loosen --accuracy, or raise --seconds."
    setting = f"--steps {row['steps']}" if row["tol"] is None else f"--tol {row['tol']:.2g}"
    work = "" if row["evaluations"] is None else f", {row['evaluations']} evaluations"
    solver = row["solver"].removesuffix("-adaptive")
    return f"--solver {solver} {setting} ({1e3 * row['seconds']:.3g} ms{work})"
