"""`hamflow study`: run one, print its tables, and write its files."""

import argparse
import sys
from pathlib import Path

from .. import _output
from .._findings import Findings, GrowingTable, Row
from .._output import PICTURES, say
from ..runs import folder as _folder
from . import study_integrators, study_limits, study_sensitivity

# The tables that each study writes. A table that the user gives to a study may have such a name.
_TABLES = {
    "depth": ["rows.csv"],
    "mean-field": ["rows.csv"],
    "integrators": ["runs.csv", "summary.csv"],
    "sensitivity": ["shot.csv", "model.csv"],
}


def run(args: argparse.Namespace) -> None:
    _output.check_destination(args.out, "--out")
    _output.check_destination(args.plot, "--plot", suffixes=PICTURES)
    with _folder.claimed(args.out, "study") as folder:
        if folder is not None:
            folder.check(args.out / name for name in ["study.json", *_TABLES[args.study]])
        findings = _measure(args, folder)
        if args.json:
            _output.print_json(_output.with_version(findings.report))
        else:
            findings.show()
        if folder is not None:
            _write_tables(folder, findings)
        if args.plot or args.out:
            names = [f"{args.study}{suffix}" for suffix in findings.pictures]
            with _folder.last_step(folder) as staged:
                figure = findings.draw(_output.new_figure())
                for picture in [args.plot] if args.plot else [args.out / name for name in names]:
                    _output.save_figure(figure, staged(picture))
    written = " and ".join(str(path) for path in (args.out, args.plot) if path)
    say(f"wrote {written}" if written else "give --out DIR for the tables and the diagrams")


def _measure(args: argparse.Namespace, folder: _folder.Folder | None) -> Findings:
    if args.study == "integrators":
        return study_integrators.measure(args)
    if args.study == "sensitivity":
        return study_sensitivity.measure(args)
    rows: list[Row] = []
    table = GrowingTable(sys.stdout)  # even while what a user's file prints goes elsewhere

    def keep(row: Row) -> None:
        """Print and save a row at once, so that a run that is cut short has not lost it."""
        rows.append(row)
        if not args.json:
            table.print(study_limits.worth_printing(row, args))
        if folder is not None:
            with folder.step() as staged:
                _write_table(staged(folder.path / "rows.csv"), rows)

    return (study_limits.depth if args.study == "depth" else study_limits.mean_field)(args, keep)


def _write_table(path: Path, table: list[Row]) -> None:
    _output.write_csv(path, list(table[0]), ([row[key] for key in table[0]] for row in table))


def _write_tables(folder: _folder.Folder, findings: Findings) -> None:
    with folder.step() as staged:
        out = staged(folder.path)
        for name, table in findings.tables.items():
            _write_table(out / f"{name}.csv", table)
        for name, text in findings.texts.items():
            _output.write_text(out / name, text)
        _output.write_json(
            out / "study.json", _output.with_version(findings.report | findings.only_saved)
        )
