"""Find the columns that tell a table's shapes apart, where no single column does.

A study of growth has one shape for each visit of each subject, so that only `subject` and `age`
together say which shape a row belongs to. Such a set of columns is called a key here.
"""

import collections
import itertools
from collections.abc import Sequence

from ..._base.errors import some
from .._numbers import quoted
from .._source import Source
from . import header
from .cells import unmerged
from .specimens import Labels

Key = tuple[int, ...]
"""Columns whose cells together name a row's shape. The subject's column comes first."""

# A column that holds a note on a few repeated rows would also tell them apart, but it would leave
# shapes with most landmarks missing. Real visits have at least this share of the subject's.
_LEAST_FILLED = 2 / 3
# Without labels to go by, pairs of rows are more likely segments or a coincidence than shapes.
_FEWEST_UNLABELLED = 3


def key_of_long_table(
    source: Source, names: Sequence[str], labels: Labels, specimen: int | None, landmark: int | None
) -> tuple[Key, int | None]:
    """The key of a long table, and the column that labels its landmarks.

    `specimen` and `landmark` are the columns that were found for those roles, if any. The key is
    empty if all the rows are one shape.
    """
    known = () if specimen is None else (specimen,)
    cells = {column: filled_down(own) for column, own in labels.items()}
    roles = {column: header.role(names[column]) for column in cells}
    free = [c for c in cells if c not in (specimen, landmark) and roles[c] not in header.PARTS]
    if landmark is not None and any(labels[landmark]):
        return _completed(known, free, cells, roles, labels[landmark]) or known, landmark

    # Here a shape's own parts, such as its left and right side, could pass for visits.
    free = [column for column in free if roles[column] not in ("side", "type", "class")]
    for column in free:
        if roles[column] in header.VISIT or not _cycles(labels[column]):
            continue
        others = [other for other in free if other != column]
        if key := _completed(known, others, cells, roles, labels[column]):
            if key != known and not any(roles[each] in header.VISIT for each in key):
                _warn_of_guess(source, names, key, column)
            return key, column
    return _by_blocks(known, free, cells, roles) or known, landmark


def key_of_wide_table(names: Sequence[str], labels: Labels, specimen: int) -> Key:
    """The key of a table with a shape in each row, where the column `specimen` may repeat."""
    cells = {column: filled_down(own) for column, own in labels.items()}
    roles = {column: header.role(names[column]) for column in cells}
    free = [c for c in cells if c != specimen and roles[c] not in header.COUNTER]
    one_landmark = [""] * len(cells[specimen])
    return _completed((specimen,), free, cells, roles, one_landmark) or (specimen,)


def filled_down(cells: Sequence[str]) -> Sequence[str]:
    """Repeat each value down through the empty cells below it, if the column's cells were merged.

    A column that repeats a value in the next row was not merged, so its gaps stay gaps.
    """
    if not cells[0] or any(above and above == cell for above, cell in itertools.pairwise(cells)):
        return cells
    return unmerged(cells)


def _rows(key: Key, cells: Labels, count: int) -> list[tuple[str, ...]]:
    """The cells that each of the `count` rows has in the key's columns."""
    return list(zip(*(cells[column] for column in key), strict=True)) or [()] * count


def _completed(
    known: Key, free: Sequence[int], cells: Labels, roles: dict[int, str], points: Sequence[str]
) -> Key | None:
    """Extend the key `known` by `free` columns until no shape has a landmark twice.

    Columns are added greedily, and those named as visits come first. The result is None if no
    choice of columns succeeds.
    """

    def distinct(key: Key) -> int:
        return len(set(zip(_rows(key, cells, len(points)), points, strict=True)))

    key = known
    while (reached := distinct(key)) < len(points):
        counts = {column: distinct((*key, column)) for column in free if column not in key}
        helpful = [
            column
            for column, count in counts.items()
            if count > reached and _leaves_whole_shapes(key, column, cells, points)
        ]
        if not helpful:
            return None
        key = (*key, max(helpful, key=lambda c: (roles[c] in header.VISIT, counts[c])))
    added = sorted(key[len(known) :], key=lambda column: (roles[column] in header.VISIT, column))
    return (*known, *added)


def _leaves_whole_shapes(key: Key, column: int, cells: Labels, points: Sequence[str]) -> bool:
    """Whether `column` divides the rows of `key` into groups that each have most landmarks."""
    groups: dict[tuple[str, ...], dict[str, set[str]]] = collections.defaultdict(dict)
    for row, cell, point in zip(_rows(key, cells, len(points)), cells[column], points, strict=True):
        groups[row].setdefault(cell, set()).add(point)
    present = possible = 0
    for parts in (list(group.values()) for group in groups.values() if len(group) > 1):
        whole = len(set().union(*parts))
        if min(map(len, parts)) == 1 < whole:
            return False
        present, possible = present + sum(map(len, parts)), possible + whole * len(parts)
    return present >= _LEAST_FILLED * possible


def _cycles(cells: Sequence[str]) -> bool:
    """Whether a column changes in every row and starts again, as the labels of landmarks do."""
    changes = all(cell and cell != above for above, cell in itertools.pairwise(cells))
    return changes and _FEWEST_UNLABELLED <= len(set(cells)) <= len(cells) / 2


def _by_blocks(known: Key, free: Sequence[int], cells: Labels, roles: dict[int, str]) -> Key | None:
    """Find the key of a table whose landmarks have no labels, from blocks of rows of equal size.

    A column may also number the parts of one shape. It is taken for visits if its name says so, or
    if the subjects have different values in it, as they would not for their parts.
    """
    visits = [column for column in free if roles[column] in header.VISIT]
    choices = [(column,) for column in visits] + [tuple(visits)] * (len(visits) > 1)
    for added in choices + [(column,) for column in free if known and column not in visits]:
        key = (*known, *added)
        sizes = collections.Counter(_rows(key, cells, 0))
        values = collections.defaultdict(set)
        for shape in sizes:
            values[shape[: len(known)]].add(shape[len(known) :])
        size, *other_sizes = set(sizes.values())
        if other_sizes or size < _FEWEST_UNLABELLED or len(sizes) == len(values):
            continue
        if added[0] in visits or len(set(map(frozenset, values.values()))) > 1:
            return key
    return None


def _warn_of_guess(source: Source, names: Sequence[str], key: Key, landmark: int) -> None:
    columns = some([quoted(names[column]) for column in key])
    source.warn(
        f"the shapes are told apart by {columns}, and their landmarks by "
        f"{quoted(names[landmark])}. To confirm this, rename that last column to 'landmark'. If "
        f"{quoted(names[key[-1]])} names the parts of one shape, rename it to 'part'."
    )
