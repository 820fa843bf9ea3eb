"""`hamflow study`: run one, print its tables, and write its files."""

import argparse
import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

from .._progress import bar
from . import _inputs, _output, _runtime
from ._output import PICTURES, say

Rows = list[dict[str, Any]]


@dataclasses.dataclass
class Findings:
    report: dict[str, Any]
    tables: dict[str, Rows]
    show: Callable[[], None]
    draw: Callable[[Any], Any]
    only_saved: dict[str, Any] = dataclasses.field(default_factory=dict)


def run(args: argparse.Namespace) -> None:
    from . import _study_integrators, _study_limits, _study_sensitivity

    _output.check_destination(args.out, "--out")
    _output.check_destination(args.plot, "--plot", suffixes=PICTURES)
    findings = {
        "integrators": _study_integrators.measure,
        "depth": _study_limits.depth,
        "mean-field": _study_limits.mean_field,
        "sensitivity": _study_sensitivity.measure,
    }[args.study](args)
    if args.json:
        _output.print_json(findings.report)
    else:
        findings.show()
    if args.out is not None:
        for name, table in findings.tables.items():
            rows = ([row[key] for key in table[0]] for row in table)
            _output.write_csv(args.out / f"{name}.csv", list(table[0]), rows)
        _output.write_json(args.out / "study.json", findings.report | findings.only_saved)
    if picture := args.plot or (args.out and args.out / f"{args.study}.png"):
        _output.save_figure(findings.draw(_output.new_figure()), picture)
    written = " and ".join(str(path) for path in (args.out, args.plot) if path)
    say(f"wrote {written}" if written else "give --out DIR for the tables and the diagrams")


@contextlib.contextmanager
def progress(unit: str) -> Iterator[Callable[[int, int], None]]:
    """A bar, and the callback by which a study moves it."""
    with bar("measuring", total=None, unit=unit) as shown:

        def show(done: int, total: int) -> None:
            shown.total = total
            shown.update(done - shown.n)

        yield show


def own_problem(args: argparse.Namespace) -> Any:
    """Start JAX, and give the problem that POINTS and MOMENTA make, if they were given."""
    if (args.points is None) != (args.momenta is None):
        raise ValueError("Give both POINTS and MOMENTA, or neither.")
    if args.points is None and (args.width, args.nugget, args.kernel) != (None, 0, "gaussian"):
        raise ValueError("--width, --kernel and --nugget need POINTS and MOMENTA.")
    own = _inputs.read_state(args) if args.points else None
    _runtime.start()
    if own is None:
        return None
    from ..problems import Problem

    H, t1 = _runtime.hamiltonian(args, args.width), 1.0 if args.time is None else args.time
    return Problem(H, own[0].points, own[1].points, t1=t1, name=own[0].name)


def print_rows(rows: Rows) -> None:
    _output.print_table(list(rows[0]), (list(row.values()) for row in rows), digits=5)


def given(args: argparse.Namespace, *names: str) -> dict[str, Any]:
    """Those of the options that were given, so that the rest keep the study's defaults."""
    return {name: getattr(args, name) for name in names if getattr(args, name) is not None}
