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


def rows_of_shared(labels: Sequence[str], wanted: Sequence[str]) -> list[int | None] | None:
    """The row of each wanted label, or None for one that is absent, where only some are shared.

    A label that is repeated, as along a curve of semilandmarks, is paired in order. The result is
    None if the rows already agree, or if only counters disagree: a counter records when a point was
    placed, and so does not name it.
    """
    moved = displaced(labels, wanted)
    if len(labels) != len(wanted) or all(_COUNTER.fullmatch(label) for label in moved):
        return None
    rows, wanted_rows = _rows(labels), _rows(wanted)
    paired = {
        place: row
        for label, places in wanted_rows.items()
        if label and len(rows.get(label, [])) == len(places)
        for place, row in zip(places, rows[label], strict=True)
    }
    return [paired.get(place) for place in range(len(wanted))]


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
