"""Pair two shapes' landmarks by their labels."""

import collections
import re
from collections.abc import Sequence

_COUNTER = re.compile(r"(.*[-_])?\d+")  # as Slicer's "F-7", or a row's number


def rows_by_label(labels: Sequence[str], wanted: Sequence[str]) -> list[int] | None:
    """The row of each wanted label, if both lists hold the same distinct labels."""
    rows, wanted_rows = _rows(labels), _rows(wanted)
    if rows.keys() != wanted_rows.keys() or not len(rows) == len(labels) == len(wanted):
        return None
    return [rows[label][0] for label in wanted_rows]


def displaced(labels: Sequence[str], wanted: Sequence[str]) -> list[str]:
    """The labels that both lists have, but in other rows.

    A counter skips a number whenever a point is placed again, so counters need only keep their
    order.
    """
    rows, wanted_rows = _rows(labels), _rows(wanted)
    shared = [label for label in rows if label and label in wanted_rows]
    in_order = shared == [label for label in wanted_rows if label and label in rows]
    return [
        labels[rows[label][0]]
        for label in shared
        if rows[label] != wanted_rows[label] and not (in_order and _COUNTER.fullmatch(label))
    ]


def _rows(labels: Sequence[str]) -> dict[str, list[int]]:
    """Where each label stands, whatever its case and the spaces around it."""
    rows = collections.defaultdict(list)
    for row, label in enumerate(labels):
        rows[label.strip().casefold()].append(row)
    return dict(rows)
