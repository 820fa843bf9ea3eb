"""Read a table for learning, and split it into inputs and targets as the arguments say."""

import argparse
import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from .._base.errors import some
from ..io import Records, read_records
from . import runtime
from .arguments import flag, given
from .output import say

if TYPE_CHECKING:
    from .._supervised import Task

STUDY_FEATURES = 64  # of the head in a study, unless --features is given
_MOST_CLASSES = 10  # a target of whole numbers with more distinct values is taken for a quantity


class Samples(NamedTuple):
    """The rows of a table, ready for learning.

    Attributes:
        x: The inputs, with a row for each sample.
        y: The labels or the numbers to predict. It is a vector if there is one target.
        columns: The names of the inputs' columns, or their positions if the table has no header.
        targets: The names or positions of the targets' columns.
        classify: Whether y holds the labels of classes.
        weights: The weight of each row, if a column gives them.
    """

    x: np.ndarray
    y: np.ndarray
    columns: list[str] | list[int]
    targets: list[str] | list[int]
    classify: bool
    weights: np.ndarray | None = None


def open_table(path: Path, args: argparse.Namespace) -> Records:
    return read_records(path, header=args.header, delimiter=args.delimiter, decimal=args.decimal)


def read(path: Path, args: argparse.Namespace, *, weigh_by: str | None = None) -> Samples:
    """Read the samples of a table, by the options of `arguments.add_table`.

    Without --inputs, every column is an input but the targets, those of --ignore, the column
    `weigh_by`, and any that is empty or labels the rows.
    """
    table = open_table(path, args)
    targets = _columns_named(table, args.target, "--target")
    if not targets:
        raise ValueError(f"Say which column to predict with --target: {some(table.names, 20)}.")
    weighing = [] if weigh_by is None else [table.find(weigh_by, "--sample-weight")]
    left_out = targets + _columns_named(table, args.ignore, "--ignore") + weighing
    columns = _columns_named(table, args.inputs, "--inputs")
    if both := [name for name in columns if name in left_out]:
        others = "--sample-weight" if both[0] in weighing else "--target or --ignore"
        raise ValueError(f"The column {both[0]!r} is in --inputs, and in {others} too.")
    if not columns:
        columns = [name for name in table.names if name not in left_out]
        for test, reason in [(table.is_empty, "is empty"), (table.is_index, "labels the rows")]:
            for name in filter(test, columns[:]):
                say(f"note: the column {name!r} {reason}, and is left out; see --inputs")
                columns.remove(name)
        for name in filter(table.counts, columns):
            say(f"warning: the input {name!r} counts the rows. If it is an index, give --ignore.")
    if not columns:
        raise ValueError(f"{path} has no column left as an input. Name some with --inputs.")
    x, classify = table.numbers(columns), _classifies(table, targets, args.task)
    y = table.labels(targets[0]) if classify else table.numbers(targets)
    if len(x) < 2:
        raise ValueError(f"{path} has one row, and nothing can be learned from it. Give more.")
    y = y[:, 0] if y.shape[1:] == (1,) else y
    weights = table.numbers(weighing)[:, 0] if weighing else None
    if table.named:
        return Samples(x, y, columns, targets, classify, weights)
    return Samples(x, y, list(map(int, columns)), list(map(int, targets)), classify, weights)


def task_for_study(args: argparse.Namespace, path: Path | None) -> "Task | None":
    """Start JAX, and pose the table at `path` as a study's task. Without a table, return None.

    The table is read first, so that a fault in it is reported without waiting for JAX.
    """
    of_head = given(args, "activation", "features", "ridge")
    of_table = [*given(args, "target", "ignore", "inputs", "task"), *of_head]
    if path is None and of_table:
        raise ValueError(
            f"{flag(of_table[0])} needs a table. Give one, or leave it out for the example."
        )
    samples = None if path is None else read(path, args)
    runtime.start()
    if samples is None:
        return None
    from .._supervised import Settings, make_task

    settings = dataclasses.replace(Settings(features=STUDY_FEATURES), **of_head)
    return make_task(samples.x, samples.y, settings, classify=samples.classify)


def _columns_named(table: Records, texts: list[str] | None, option: str) -> list[str]:
    """The columns that a repeated option names.

    Each text is the name of one column, which may have commas in it, or else a list of names.
    """
    lists = [[text] if table.match(text) else text.split(",") for text in texts or []]
    return list(
        dict.fromkeys(table.find(name.strip(), option) for names in lists for name in names)
    )


def _classifies(table: Records, targets: list[str], task: str | None) -> bool:
    """Whether the targets are classes: as --task says, or else if they are text or a few codes."""
    text = [name for name in targets if table.is_text(name)]
    if len(targets) > 1 and (text or task == "classification"):
        raise ValueError("A classifier has one target column. Train a model for each.")
    if text and task == "regression":
        raise ValueError(
            f"The target {text[0]!r} holds text, which only classification can predict."
        )
    cells = table.columns[targets[0]]
    if text and task is None and len(set(cells)) > max(len(cells) / 2, 2):
        raise ValueError(
            f"The target {text[0]!r} holds text, such as {cells[0]!r}, with {len(set(cells))} "
            f"values in {len(cells)} rows. If they are numbers, remove their units; if they are "
            "classes, give --task classification."
        )
    if task is not None or text or len(targets) > 1:
        return bool(text) or task == "classification"
    values = table.labels(targets[0])
    count = len(np.unique(values))
    classes = values.dtype.kind in "iU" and 1 < count <= min(_MOST_CLASSES, len(values) / 2)
    if classes:
        say(f"note: {targets[0]!r} is taken for {count} classes; else give --task regression")
    return classes
