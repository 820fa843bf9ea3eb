"""`hamflow predict`: apply a model that was trained on a table to the rows of another table."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ..._base.errors import some
from ...io import Records
from .. import output, runtime, tables
from ..arguments import Commands, add_dialect, command
from ..output import PICTURES, say
from .train import draw_model

if TYPE_CHECKING:
    from ..._supervised import Trained


def add_parser(commands: Commands) -> None:
    parser = command(commands, "predict", "give a trained model's predictions for a table")
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL", help="the .npz that train wrote")
    add("table", type=Path, metavar="TABLE", help="with the model's input columns, in any order")
    add("--std", action="store_true", help="add the error bound of each prediction")
    add(
        "--coverage",
        type=float,
        metavar="SHARE",
        help="add intervals for this share of new targets, such as 0.9 (needs train --keep-rows)",
    )
    add("--probabilities", action="store_true", help="add those of the classes (needs --loss log)")
    add("--out", type=Path, metavar="FILE", help="a .csv for the predictions (default: print them)")
    add("--plot", type=Path, metavar="FILE", help="a .png, .pdf or .svg")
    add_dialect(add)


def run(args: argparse.Namespace) -> None:
    output.check_destination(args.out, "--out", suffixes=[".csv"])
    output.check_destination(args.plot, "--plot", suffixes=PICTURES)
    runtime.start()
    from ..._serialization import load_plain
    from ..._supervised import Trained

    trained = load_plain(args.model)
    if not isinstance(trained, Trained):
        raise ValueError(
            f"{args.model} is not from `train` or an estimator. "
            "`hamflow apply` takes a flow; for an hf.Model's predictions, use hf.io.load."
        )
    if args.std and trained.classes is not None:
        raise ValueError("--std is for regression, and this model classifies. Leave it out.")
    table = tables.open_table(args.table, args)
    first_row = {column[0] for column in table.columns.values()}
    if args.header is None and not table.named and first_row >= set(trained.columns or [None]):
        args.header = True  # the first row has the model's names, though they look like numbers
        table = tables.open_table(args.table, args)
    x, y = _split(table, trained)
    if y is not None and trained.classes is not None:
        y = _as_known(y, trained.classes)
    if args.plot is not None and y is None and x.shape[1] > 2:
        raise ValueError("--plot needs the target's column, for a model of over two inputs.")
    report = {"predictions": trained.predict(x)}
    header = list(map(str, trained.targets or [])) or [
        f"y{k + 1}" for k in range(report["predictions"].size // len(x))
    ]
    if args.std:
        report["std"] = trained.std(x)
    if args.coverage is not None:
        report["lower"], report["upper"] = trained.interval(x, args.coverage)
    header += [f"{name}_{kind}" for kind in list(report)[1:] for name in header]
    if args.probabilities:
        report["probabilities"] = np.exp(trained.log_probabilities(x))
        header += [f"p({label})" for label in np.asarray(trained.classes)]
    columns = [column for values in report.values() for column in values.reshape(len(x), -1).T]
    rows = list(zip(*(column.tolist() for column in columns), strict=True))
    scores = {} if y is None else trained.quality(report["predictions"], y)
    for name, score in scores.items():
        say(f"{name} against the table's own targets: {score:.6g}")

    def show(*, is_saved: bool = False) -> None:
        if args.json:
            classes = {"classes": trained.classes} if args.probabilities else {}
            output.print_json(report | classes | scores)
        elif not is_saved:
            print(output.as_csv(header, rows), end="")

    if args.out is not None:
        with output.or_else(show):
            output.write_csv(args.out, header, rows)
        say(f"wrote {args.out}")
    show(is_saved=args.out is not None)
    draw_model(args, trained, x, y)


def _as_known(labels: np.ndarray, classes: np.ndarray) -> np.ndarray | None:
    """The labels as the model spells its classes, or None if any label is not one of them."""
    spellings = {str(c).casefold(): c for c in classes} | {str(c): c for c in classes}
    found = [spellings.get(str(label), spellings.get(str(label).casefold())) for label in labels]
    if unseen := {str(label) for label, c in zip(labels, found, strict=True) if c is None}:
        say(f"warning: the targets are ignored: the model has no class {some(sorted(unseen))}")
        return None
    return np.array(found)


def _split(table: Records, trained: "Trained") -> tuple[np.ndarray, np.ndarray | None]:
    """The table's inputs in the model's order, and its targets if it has all of them.

    Columns are matched by name. If the model's columns have no names and the table has just as
    many, they are taken in order.
    """
    count, wanted = len(trained.inputs.mean), list(map(str, trained.columns or []))
    named = any(isinstance(name, str) for name in trained.columns or [])
    matches = table.named and set(wanted) == set(table.names)
    if not (named or matches) and len(table.names) == count:
        if table.named:
            say("note: the model's inputs have no names, so the columns are taken in their order")
        return table.numbers(table.names), None
    if not wanted:
        raise table.error(
            f"the table has the {len(table.names)} columns {some(table.names)}, and the model was "
            f"fitted on {count} without names. Give only those, in their order."
        )
    found = [table.match(name) for name in wanted]
    targets = [table.match(str(name)) for name in trained.targets or [""]]
    others = [repr(name) for name in table.names if name not in found + targets]
    if named and not table.named:
        found = [None] * count
    if missing := [repr(name) for name, here in zip(wanted, found, strict=True) if here is None]:
        raise table.error(
            f"the model needs the column {some(missing)}, which the table lacks."
            + (f" It has {some(others)} instead." if others and table.named else "")
            + (" Add or rename it." if table.named else " Give the table a header.")
        )
    if others:
        say(f"note: these columns are not inputs of the model, and are left out: {some(others)}")
    x, present = table.numbers([name for name in found if name]), [name for name in targets if name]
    if len(present) < len(targets):
        return x, None
    try:
        return x, table.numbers(present) if trained.classes is None else table.labels(present[0])
    except ValueError:  # targets are often blank where they are still to be predicted
        return x, None
