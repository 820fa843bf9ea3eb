"""`hamflow study`: run one, print its tables, and write its files."""

import argparse

from . import _folder, _output, _study_integrators, _study_limits, _study_sensitivity
from ._findings import Findings
from ._output import PICTURES, say


def run(args: argparse.Namespace) -> None:
    _output.check_destination(args.out, "--out")
    _output.check_destination(args.plot, "--plot", suffixes=PICTURES)
    measure = {
        "integrators": _study_integrators.measure,
        "depth": _study_limits.depth,
        "mean-field": _study_limits.mean_field,
        "sensitivity": _study_sensitivity.measure,
    }[args.study]
    with _folder.claimed(args.out, "study") as folder:
        findings = measure(args)
        if args.json:
            _output.print_json(findings.report)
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


def _write_tables(folder: _folder.Folder, findings: Findings) -> None:
    with folder.step() as staged:
        out = staged(folder.path)
        for name, table in findings.tables.items():
            rows = ([row[key] for key in table[0]] for row in table)
            _output.write_csv(out / f"{name}.csv", list(table[0]), rows)
        for name, text in findings.texts.items():
            _output.write_text(out / name, text)
        _output.write_json(out / "study.json", findings.report | findings.only_saved)
