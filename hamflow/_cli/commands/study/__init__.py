"""`hamflow study`: run one of the studies, print its tables, and write its files.

The module of each study adds its parser, calls its function in `hf.studies`, and returns
`Findings`.
"""

import argparse
import sys
from pathlib import Path

from ... import output
from ...arguments import Commands
from ...output import PICTURES, say
from ...runs.folder import Folder, claimed, last_step
from . import integrators, limits, sensitivity
from .findings import Findings, GrowingTable, Row

# The tables that each study writes. They are checked first, since an input may have such a name.
_TABLES = {
    "depth": ["rows.csv"],
    "mean-field": ["rows.csv"],
    "samples": ["rows.csv"],
    "integrators": ["runs.csv", "summary.csv"],
    "sensitivity": ["shot.csv", "model.csv"],
}


def add_parser(commands: Commands) -> None:
    summary = "measure solvers, limits and sensitivity"
    study = commands.add_parser("study", help=summary, description=f"{summary.capitalize()}.")
    studies = study.add_subparsers(dest="study", required=True, metavar="STUDY")
    for make in (
        limits.add_depth,
        limits.add_mean_field,
        limits.add_samples,
        integrators.add_parser,
        sensitivity.add_parser,
    ):
        add = make(studies).add_argument
        add("--out", type=Path, metavar="DIR", help="for the diagrams, and tables in CSV and JSON")
        add("--plot", type=Path, metavar="FILE", help="the diagrams, as .png, .pdf or .svg")


def run(args: argparse.Namespace) -> None:
    output.check_destination(args.out, "--out")
    output.check_destination(args.plot, "--plot", suffixes=PICTURES)
    with claimed(args.out, "study") as folder:
        if folder is not None:
            folder.check(args.out / name for name in ["study.json", *_TABLES[args.study]])
        findings = _measure(args, folder)
        if args.json:
            output.print_json(output.with_version(findings.report))
        else:
            findings.show()
        if folder is not None:
            _write_tables(folder, findings)
        if args.plot or args.out:
            names = [f"{args.study}{suffix}" for suffix in findings.pictures]
            with last_step(folder) as staged:
                figure = findings.draw(output.new_figure())
                for picture in [args.plot] if args.plot else [args.out / name for name in names]:
                    output.save_figure(figure, staged(picture))
    written = " and ".join(str(path) for path in (args.out, args.plot) if path)
    say(f"wrote {written}" if written else "give --out DIR for the tables and the diagrams")


def _measure(args: argparse.Namespace, folder: Folder | None) -> Findings:
    if args.study == "integrators":
        return integrators.measure(args)
    if args.study == "sensitivity":
        return sensitivity.measure(args)
    rows: list[Row] = []
    table = GrowingTable(sys.stdout)  # taken now, since a study may redirect standard output

    def keep(row: Row) -> None:
        """Print and save a row at once, so that a run that is cut short has not lost it."""
        rows.append(row)
        if not args.json:
            table.print(limits.worth_printing(row, args))
        if folder is not None:
            with folder.step() as staged:
                _write_table(staged(folder.path / "rows.csv"), rows)

    by_name = {"depth": limits.depth, "mean-field": limits.mean_field, "samples": limits.samples}
    return by_name[args.study](args, keep)


def _write_table(path: Path, table: list[Row]) -> None:
    output.write_csv(path, list(table[0]), ([row[key] for key in table[0]] for row in table))


def _write_tables(folder: Folder, findings: Findings) -> None:
    with folder.step() as staged:
        out = staged(folder.path)
        for name, table in findings.tables.items():
            _write_table(out / f"{name}.csv", table)
        for name, text in findings.texts.items():
            output.write_text(out / name, text)
        output.write_json(
            out / "study.json", output.with_version(findings.report | findings.only_saved)
        )
