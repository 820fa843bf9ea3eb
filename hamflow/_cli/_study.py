"""`hamflow study`: run one, print its tables, and write its files."""

import argparse

from . import _output, _study_integrators, _study_limits, _study_sensitivity
from ._output import PICTURES, say


def run(args: argparse.Namespace) -> None:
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
