"""`hamflow study integrators`."""

import argparse
from typing import Any

from .._progress import bar
from . import _inputs, _output, _runtime
from ._output import PICTURES, say


def run(args: argparse.Namespace) -> None:
    _output.check_destination(args.out, "--out")
    _output.check_destination(args.plot, "--plot", suffixes=PICTURES)
    if (args.points is None) != (args.momenta is None):
        raise ValueError("Give both POINTS and MOMENTA, or neither.")
    if args.points is None and (args.width, args.time, args.nugget, args.kernel) != (
        None,
        None,
        0,
        "gaussian",
    ):
        raise ValueError("--width, --kernel, --nugget and --time need POINTS and MOMENTA.")
    own = _inputs.read_state(args) if args.points else None
    _runtime.start()
    from .. import problems, studies

    chosen = _names(args.problem)
    if own is not None:
        H = _runtime.hamiltonian(args, args.width)
        t1 = 1.0 if args.time is None else args.time
        chosen.append(problems.Problem(H, own[0].points, own[1].points, t1=t1, name=own[0].name))
    options: dict[str, Any] = {"problems": chosen, "solvers": _names(args.solver)}
    with bar("measuring", total=None, unit="solver") as progress:

        def show(done: int, total: int) -> None:
            progress.total = total
            progress.update(done - progress.n)

        study = studies.integrators(
            **{k: v for k, v in options.items() if v}, seconds=args.seconds, callback=show
        )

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
    report = {"rows": study.rows, "summary": study.summary, "cheapest": cheapest}
    if args.json:
        _output.print_json(report)
    else:
        _print(study.summary, cheapest)
    if args.out is not None:
        for name, table in [("runs", study.rows), ("summary", study.summary)]:
            rows = ([row[key] for key in table[0]] for row in table)
            _output.write_csv(args.out / f"{name}.csv", list(table[0]), rows)
        _output.write_json(args.out / "study.json", report | {"energy": study.energy})
    if picture := args.plot or (args.out and args.out / "integrators.png"):
        from .. import plot

        _output.save_figure(plot.integrators(study, figure=_output.new_figure()), picture)
    written = " and ".join(str(path) for path in (args.out, args.plot) if path)
    say(f"wrote {written}" if written else "give --out DIR for the tables and the diagrams")


def _names(given: list[str] | None) -> list[Any]:
    return [name.strip() for names in given or [] for name in names.split(",")]


def _print(summary: list[dict[str, Any]], cheapest: list[dict[str, Any]]) -> None:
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


def _advice(row: dict[str, Any] | None) -> str:
    if row is None:
        return "none was shown to get there. Loosen --accuracy, or raise --seconds."
    setting = f"--steps {row['steps']}" if row["tol"] is None else f"--tol {row['tol']:.2g}"
    work = "" if row["evaluations"] is None else f", {row['evaluations']} evaluations"
    solver = row["solver"].removesuffix("-adaptive")
    return f"--solver {solver} {setting} ({1e3 * row['seconds']:.3g} ms{work})"
