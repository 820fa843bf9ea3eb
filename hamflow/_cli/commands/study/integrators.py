"""`hamflow study integrators`: compare solvers on problems, and name the cheapest."""

import argparse
import contextlib
import os
import sys
from typing import TYPE_CHECKING

from ... import bars, inputs, output
from ...arguments import Commands, add_shot, command, finite, given, positive
from .findings import Findings, Row

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def add_parser(studies: Commands) -> argparse.ArgumentParser:
    parser = command(studies, "integrators", "compare solvers, and name the cheapest")
    add_shot(parser, optional=True)
    add = parser.add_argument
    add(
        "--problem",
        action="append",
        metavar="NAME,...",
        help="FILE.py:NAME for your own, or any of kepler, outer-solar-system, pleiades, "
        "figure-eight, pendulum, double-pendulum, driven-pendulum, henon-heiles, "
        "henon-heiles-chaotic, fput, toda, charged-particle, peakons, linear, head-on, landmarks "
        "and tanh-mean-field (default: landmarks,kepler)",
    )
    add(
        "--solver",
        action="append",
        metavar="NAME,...",
        help="such as rk4,gauss8,tsit5-adaptive, or FILE.py:NAME for your own "
        "(default: thirteen of all kinds, and the problem's own)",
    )
    add(
        "--accuracy",
        type=positive,
        default=1e-8,
        metavar="E",
        help="the error to reach (default: 1e-8)",
    )
    add("--seconds", type=positive, default=1.0, metavar="S", help="for each test (default: 1)")
    add("--time", type=finite, metavar="T", help="the end time for POINTS (default: 1)")
    add(
        "--long-time",
        type=positive,
        metavar="T",
        help="the long run's end (default: the problem's)",
    )
    add("--long-step", type=positive, metavar="H", help="its step (default: to suit the problem)")
    add("--long-tol", type=positive, metavar="E", help="its tolerance, if adaptive (default: 1e-9)")
    add("--peers", action="store_true", help="also SciPy, heyoka and REBOUND (extra: peers)")
    return parser


def measure(args: argparse.Namespace) -> Findings:
    if args.points is None and args.time is not None:
        raise ValueError("--time needs POINTS and MOMENTA.")
    own = inputs.own_problem(args)
    from .... import studies

    options = given(args, "seconds", "long_time", "long_step", "long_tol", "peers")
    if problems := [*_names(args.problem), *([] if own is None else [own])]:
        options["problems"] = problems
    if solvers := _names(args.solver):
        options["solvers"] = solvers
    # Whatever a user's FILE.py prints must not get among the results.
    with bars.for_study("solver") as show, contextlib.redirect_stdout(sys.stderr):
        try:
            study = studies.integrators(**options, callback=show)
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
    gradients: Row = {"gradients": study.gradients} if study.gradients else {}
    record = {"settings": study.settings | {"accuracy": args.accuracy}, "versions": study.versions}

    def draw(figure: "Figure") -> "Figure":
        from .... import plot

        return plot.integrators(study, figure=figure)

    return Findings(
        report={"rows": study.rows, "summary": study.summary, "cheapest": cheapest}
        | gradients
        | record,
        tables={"runs": study.rows, "summary": study.summary, **gradients},
        show=lambda: _print(study.summary, study.gradients, cheapest, study.settings),
        draw=draw,
        only_saved={"energy": study.energy},
        texts={"summary.tex": study.latex()},
        pictures=(".png", ".pdf"),
    )


def _names(typed: list[str] | None) -> list[str]:
    """Split each text into names at its commas, unless they are in the path of an existing file."""
    lists = [[text] if _is_a_file(text) else text.split(",") for text in typed or []]
    return [name.strip() for names in lists for name in names]


def _is_a_file(text: str) -> bool:
    file, _, name = text.rpartition(":")
    return "," not in name and os.path.isfile(file)


def _print(summary: list[Row], gradients: list[Row], cheapest: list[Row], settings: Row) -> None:
    columns = {
        "solver": "solver",
        "order": "order",
        "measured": "measured_order",
        "symplectic": "symplectic",
        "symmetric": "symmetric",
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
        output.print_table(list(columns), rows, digits=3)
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
            how = (
                f"at a tolerance of {row['tol']:.2g}" if row["tol"] else f"in {row['steps']} steps"
            )
            how += f" ({1e3 * row['seconds']:.3g} ms)"
            print(f"Fastest peer to {best['accuracy']:g}: {row['solver']} {how}")
        if own := [row for row in gradients if row["problem"] == best["problem"]]:
            print(f"A gradient to {best['accuracy']:g}: {_gradient_times(own, best['accuracy'])}")
        print()


def _gradient_times(rows: list[Row], accuracy: float) -> str:
    """Each library's least time for a gradient of this relative accuracy."""
    times = []
    for library in dict.fromkeys(row["library"] for row in rows):
        done = [row for row in rows if row["library"] == library and row["status"] == "ok"]
        seconds = [row["seconds"] for row in done if row["error"] <= accuracy]
        times.append(f"{library} {f'{1e3 * min(seconds):.3g} ms' if seconds else 'not reached'}")
    return ", ".join(times)


def _advice(row: Row | None) -> str:
    """The flags with which `hamflow shoot` repeats a run, and what that run cost."""
    if row is None:
        return "none was shown to get there. Loosen --accuracy, or raise --seconds."
    setting = f"--steps {row['steps']}" if row["tol"] is None else f"--tol {row['tol']:.2g}"
    work = "" if row["evaluations"] is None else f", {row['evaluations']} evaluations"
    solver = row["solver"].removesuffix("-adaptive")
    return f"--solver {solver} {setting} ({1e3 * row['seconds']:.3g} ms{work})"
