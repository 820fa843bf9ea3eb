"""Deformetrica's momenta: a line `subjects N d`, then a blank line and N rows for each subject."""

from ..._base.spelling import option
from ..._data.shapes import Origin, Shape, notes_of
from .._numbers import format_rows, to_count
from .._source import RECOPY, Source

_NOTE = "Deformetrica's format, with a header 'subjects N d'"


def read(source: Source) -> list[Shape]:
    """The subjects, or none if the first line is not such a header."""
    if source.options.header is False or source.options.columns is not None:
        return []
    filled = ((number, text) for number, text in enumerate(source.lines, 1) if text.strip())
    top, text = next(filled, (0, ""))
    counts = [to_count(word) or 0 for word in text.split()]
    if len(counts) != 3 or not all(counts):
        return []
    subjects, size, dim = counts
    rows = {number: text.split() for number, text in filled if not text.startswith("#")}
    lines = list(rows)
    if not rows or len(rows[lines[0]]) != dim:
        return []
    cells = [cell for row in rows.values() for cell in row]
    complete = len(rows) == subjects * size
    if dim == 3 and not source.options.header:  # the header is as wide as a point
        spaced = lines[0] > top + 1
        if all(to_count(cell.lstrip("-")) is not None for cell in cells):
            if not (complete and spaced and lines[size - 1] == lines[0] + size - 1):
                return []
        elif not spaced:
            if not complete:
                return []
            source.warn(
                "this line is read as Deformetrica's header 'subjects N d'. If it is a point, "
                f"give {option('header', False)}.",
                top,
            )
    for number, row in rows.items():
        if len(row) != dim:
            raise source.error(f"the row has {len(row)} value(s), not {dim}. {RECOPY}", number)
    if not complete:
        raise source.error(
            f"the header announces {subjects} × {size} rows but there are {len(rows)}. {RECOPY} "
            f"If this line is a point, give {option('header', False)}.",
            top,
        )
    decimal = source.options.decimal or ("," if "," in source.text else ".")
    blocks = source.points(cells, lines, dim, decimal).reshape(subjects, size, dim)
    origin = Origin(suffix=".txt.gz" if source.suffix.endswith(".gz") else ".txt", notes=(_NOTE,))
    return [
        origin.shape(block, name=f"{source.name}_{i}" if subjects > 1 else source.name)
        for i, block in enumerate(blocks)
    ]


def suits(shapes: list[Shape]) -> bool:
    """Whether the shapes have equal sizes, and are either several or were read from such a file."""
    one_size = len({shape.points.shape for shape in shapes}) == 1
    return one_size and (len(shapes) > 1 or _NOTE in notes_of(shapes[0]))


def write(shapes: list[Shape]) -> str:
    """The text for shapes that `suits` accepts."""
    size, dim = shapes[0].points.shape
    return "\n".join([f"{len(shapes)} {size} {dim}\n", *(format_rows(s.points) for s in shapes)])
