"""`hamflow study integrators`."""

import argparse
import contextlib
import functools
import os
import sys
from typing import TYPE_CHECKING

from .. import _bars, _inputs, _output
from .._arguments import given
from .._findings import Findings, Row

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def measure(args: argparse.Namespace) -> Findings:
    if args.points is None and args.time is not None:
        raise ValueError("--time needs POINTS and MOMENTA.")
    own = _inputs.own_problem(args)
    from ... import studies

    measured = functools.partial(
        studies.integrators, **given(args, "seconds", "long_time", "long_step", "long_tol")
    )
    if problems := [*_names(args.problem), *([] if own is None else [own])]:
        measured = functools.partial(measured, problems=problems)
    if solvers := _names(args.solver):
        measured = functools.partial(measured, solvers=solvers)
    # What a user's file prints must not get among the results.
    with _bars.for_study("solver") as show, contextlib.redirect_stdout(sys.stderr):
        try:
            study = measured(peers=args.peers, callback=show)
        except ModuleNotFoundError as error:
            if error.name != "heyoka":
                raise
            raise ValueError(str(error)) from None

    cheapest = [
        {
            "problem": problem,
            "accuracy": args.accuracy,
            "by_time": study.cheapest(args.accuracy, problem=problem),
            "by_evaluations": study.cheapest(args.accuracy, problem=problem, cost="evaluations"),
            "symplectic_by_time": study.cheapest(args.accuracy, problem=problem, symplectic=True),
            "peer_by_time": study.cheapest(args.accuracy, problem=problem, peers=True),
        }
        for problem in dict.fromkeys(row["problem"] for row in study.summary)
    ]

    record = {"settings": study.settings | {"accuracy": args.accuracy}, "versions": study.versions}

    def draw(figure: "Figure") -> "Figure":
        from ... import plot

        return plot.integrators(study, figure=figure)

    return Findings(
        {"rows": study.rows, "summary": study.summary, "cheapest": cheapest, **record},
        {"runs": study.rows, "summary": study.summary},
        lambda: _print(study.summary, cheapest, study.settings),
        draw,
        {"energy": study.energy},
        {"summary.tex": study.latex()},
        (".png", ".pdf"),
    )


def _names(typed: list[str] | None) -> list[str]:
    """Commas part the names, unless they are in the path of a file that exists."""
    lists = [[text] if _is_a_file(text) else text.split(",") for text in typed or []]
    return [name.strip() for names in lists for name in names]


def _is_a_file(text: str) -> bool:
    file, _, name = text.rpartition(":")
    return "," not in name and os.path.isfile(file)


def _print(summary: list[Row], cheapest: list[Row], settings: Row) -> None:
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
        chosen = settings["problems"][best["problem"]]
        print(f"{best['problem']}:")
        rows = [
            [row[key] for key in columns.values()]
            for row in summary
            if row["problem"] == best["problem"]
        ]
        _output.print_table(list(columns), rows, digits=3)
        print(
            f"The long run: to t = {chosen['long_time']:g}, at steps of {chosen['long_step']:g} "
            f"or a tolerance of {chosen['long_tol']:g}"
        )
        for key, words in [
            ("by_time", "Fastest"),
            ("symplectic_by_time", "Fastest symplectic"),
            ("by_evaluations", "Fewest evaluations"),
        ]:
            print(f"{words} to {best['accuracy']:g}: {_advice(best[key])}")
        if (row := best["peer_by_time"]) is not None:
            how = f"at a tolerance of {row['tol']:.2g} ({1e3 * row['seconds']:.3g} ms)"
            print(f"Fastest peer to {best['accuracy']:g}: {row['solver']} {how}")
        print()


def _advice(row: Row | None) -> str:
    if row is None:
        return "none was shown to get there. Loosen --accuracy, or raise --seconds."
    setting = f"--steps {row['steps']}" if row["tol"] is None else f"--tol {row['tol']:.2g}"
    work = "" if row["evaluations"] is None else f", {row['evaluations']} evaluations"
    solver = row["solver"].removesuffix("-adaptive")
    return f"--solver {solver} {setting} ({1e3 * row['seconds']:.3g} ms{work})"
