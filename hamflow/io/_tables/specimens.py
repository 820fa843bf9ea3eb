"""Sort the rows of a table into specimens."""

import unicodedata
from collections.abc import Sequence

from ..._base.errors import some
from .._numbers import is_number, quoted
from .._source import Source
from . import header

Labels = dict[int, Sequence[str]]
"""The cells of the columns that are not coordinates, by position."""


def _named(names: list[str] | None, labels: Labels, roles: Sequence[str]) -> list[int]:
    """The label columns that have one of `roles`, in the order of `roles`."""
    found = {column: header.role(names[column]) for column in labels} if names else {}
    return [column for role in roles for column in found if found[column] == role]


def name_column(names: list[str] | None, labels: Labels) -> int | None:
    """The column that names the rows of a wide table."""
    unique = [c for c, cells in labels.items() if len(set(cells)) == len(cells)]
    return next(iter(_named(names, labels, header.SPECIMEN + header.EITHER) + unique), None)


def key_columns(names: list[str] | None, labels: Labels) -> tuple[int | None, int | None]:
    """The columns of a long table that give each row's specimen and its landmark."""
    sizes = {column: len(set(cells)) for column, cells in labels.items()}
    repeats = [column for column, cells in labels.items() if sizes[column] < len(cells)]
    landmark = next(iter(_named(names, labels, header.LANDMARK)), None)
    specimen = next(iter(_named(names, labels, header.SPECIMEN)), None)

    def identify_rows(one: int, other: int) -> bool:
        return len(set(zip(labels[one], labels[other], strict=True))) == len(labels[one])

    if specimen is None:
        vague = [c for c in _named(names, labels, header.EITHER[:-1]) if c in repeats]
        if landmark in repeats:
            vague = [c for c in vague + repeats if c != landmark and identify_rows(c, landmark)]
        else:
            vague = [c for c in vague if 1 < sizes[c] <= len(labels[c]) // 2 and landmark is None]
        specimen = next(iter(vague), None)
    if specimen is not None and landmark is None:
        if specimen not in repeats:
            return None, None
        vague = _named(names, labels, header.EITHER + header.COUNTER)
        landmark = next((c for c in vague if c in repeats and identify_rows(c, specimen)), None)
    return specimen, landmark


def warn_of_repeats(source: Source, labels: Labels, landmark: int | None) -> None:
    """Point out labels that recur in a table which is read as one shape."""
    for column, cells in labels.items():
        size, is_text = len(set(cells)), not is_number(cells[0]) and all(cells)
        may_name_shapes = landmark is None and is_text and 1 < size <= len(cells) // 2
        if may_name_shapes or (column == landmark and size < len(cells)):
            source.warn(
                f"the labels in column {column} (counting from 0) repeat, but all rows are "
                "read as one shape. If there are several, name their column 'specimen'."
            )
            return


def point_name_column(
    names: list[str] | None, labels: Labels, rows: list[int], specimen: int | None
) -> int | None:
    """The column that labels the points in one specimen's `rows`. Words go before numbers."""
    named = _named(names, labels, (*header.LANDMARK, "label", "name", "id", *header.COUNTER))
    first = {c: cells[rows[0]] for c, cells in labels.items() if c != specimen}
    texts = [column for column, cell in first.items() if cell and not is_number(cell)]
    for column in [*(c for c in named if c in texts), *named, *texts]:
        cells = labels[column]
        own = {cells[row] for row in rows}
        shared = len(rows) == len(cells) or len(set(cells)) < len(cells)  # no count of all rows
        if column != specimen and len(own) == len(rows) and shared:
            return column
    return next(iter(_named(names, labels, (*header.LANDMARK, "label"))), None)


def _one_spelling(cells: Sequence[str]) -> list[str]:
    """Give the first spelling to cells that differ only in case, Unicode form or a full stop."""
    first: dict[str, str] = {}
    bare = (unicodedata.normalize("NFKC", cell).casefold().rstrip(".") for cell in cells)
    return list(map(first.setdefault, bare, cells))


def group_rows(
    source: Source,
    specimens: Sequence[str],
    landmarks: Sequence[str] | None,
    lines: list[int],
    heading: str,
) -> dict[str, list[int]]:
    """Each specimen's rows, with landmarks in one order and -1 for those that it lacks.

    `heading` is the name of the column of `landmarks`.
    """
    if landmarks:  # "Nose" is "nose", unless that would give a specimen a landmark twice
        unified = _one_spelling(specimens), _one_spelling(landmarks)
        if len(set(zip(*unified, strict=True))) == len(specimens):
            specimens, landmarks = unified
    groups: dict[str, dict[str, int]] = {}
    current = ""
    for row, specimen in enumerate(specimens):
        current = specimen or current  # merged cells name only the first row
        group = groups.setdefault(current, {})
        label = landmarks[row] if landmarks and landmarks[row] else f"\0{len(group)}"
        if label in group:
            raise source.error(
                f"specimen {quoted(current)} has landmark {quoted(label)} twice. Remove one row, "
                "give each specimen a name of its own, or add a column 'visit' that tells a "
                "subject's shapes apart.",
                lines[row],
            )
        group[label] = row
    longest = max(groups.values(), key=len)
    order = list(longest)
    in_order = all(list(group) == order[: len(group)] for group in groups.values())
    short = [quoted(name) for name, group in groups.items() if len(group) < len(order)]
    if not in_order or (short and _lack_their_last(source, short, order, heading)):
        known = dict.fromkeys(order)
        known.update(dict.fromkeys(label for group in groups.values() for label in group))
        # Labels that the specimens mostly do not share say nothing of which points correspond.
        if len(known) < len(specimens) and len(known) * len(groups) <= 4 * len(specimens):
            if len(known) > len(order) and all(label.isdigit() for label in known):
                known = dict.fromkeys(sorted(known, key=lambda label: (len(label), label)))
            if short := [quoted(name) for name, group in groups.items() if len(group) < len(known)]:
                source.warn(
                    f"some landmarks of {some(short)} have no row and are read as missing. Check "
                    "the names' spelling, or add rows of NaN."
                )
            return {name: [group.get(k, -1) for k in known] for name, group in groups.items()}
    return {name: list(group.values()) for name, group in groups.items()}


def _lack_their_last(source: Source, short: list[str], labels: list[str], heading: str) -> bool:
    """Whether the `short` specimens lack their last landmarks, rather than being smaller shapes."""
    word = header.role(heading)
    if labels[-1].startswith("\0") or word in ("vertex", "node"):
        return False
    counted = labels == [str(k + (labels[0] == "1")) for k in range(len(labels))]
    # Tables that hamflow saved count "landmark" from 0, and some hold shapes of unequal sizes.
    is_saved = heading == "landmark" and labels[0] == "0"
    if not counted or (word in ("landmark", "lm", "marker") and not is_saved):
        return True
    source.warn(
        f"the shapes {some(short)} are read with fewer points than the rest. If their last "
        f"landmarks are missing, add rows of NaN; if not, rename {quoted(heading)} to 'vertex'."
    )
    return False
