"""Text tables in plain, long and wide form."""

import dataclasses
import functools

import numpy as np
from jaxtyping import Float

from ..._errors import some
from ..._shapes import Origin, Shape, first_bad_point, origin_of
from ..._spelling import option
from .._format import Format
from .._names import distinct, one_line, plain_cell, safe_cell
from .._numbers import format_rows, is_number, to_floats
from .._source import Source
from .._space import flip, space_note
from . import deformetrica, header
from .columns import find_layout
from .grid import Grid, cut, find_decimal
from .specimens import Labels, group_rows, key_columns, name_column

_DELIMITERS = {".csv": ",", ".tsv": "\t", ".txt": " "}
_SUMMARIES = ("total", "totals", "grand total", "sum", "average")


@dataclasses.dataclass(frozen=True)
class _Form:
    """What the shapes of one table share."""

    names: tuple[str, ...] | None
    columns: tuple[int, ...]
    dim: int
    specimen: int | None
    delimiter: str
    decimal: str = "."

    @property
    def wide(self) -> bool:
        return len(self.columns) > self.dim


@dataclasses.dataclass(frozen=True, kw_only=True)
class _TableOrigin(Origin):
    """A table's form, and this shape's number of points and its cells in the other columns."""

    form: _Form
    size: int
    labels: Labels


def read(source: Source) -> list[Shape]:
    """One shape for a plain table; one for each specimen of a long or a wide one."""
    if subjects := deformetrica.read(source):
        return subjects
    grid = cut(source)

    @functools.cache
    def convert(columns: tuple[int, ...]) -> tuple[Float[np.ndarray, "rows columns"], str]:
        cells = [row[column] for row in grid.rows for column in columns]
        decimal = find_decimal(source, cells, grid.lines, grid.delimiter)
        hint = f" If its column is not a coordinate, name those, as in {option('columns', [1, 2])}."
        values = to_floats(
            cells, lambda i, why: source.error(why + hint, grid.lines[i // len(columns)]), decimal
        )
        return values.reshape(len(grid.rows), -1), decimal

    columns, dim = find_layout(source, grid, lambda chosen: convert(tuple(chosen))[0])
    values, decimal = convert(tuple(columns))
    if bad := first_bad_point(values.reshape(-1, dim)):
        raise source.error(bad[1], grid.lines[bad[0] * dim // len(columns)])
    others = sorted(set(range(len(grid.rows[0]))) - set(columns))
    labels: Labels = {c: [plain_cell(row[c]) for row in grid.rows] for c in others}
    if grid.empty_lines and not any(map(any, labels.values())):
        source.warn(
            "a row of empty cells is skipped. If it is a missing landmark, write NaN in it.",
            grid.empty_lines[0],
        )

    if any(cells[-1].lower().rstrip(":") in _SUMMARIES for cells in labels.values()):
        source.warn("this row is read as data. If it sums up the rest, remove it.", grid.lines[-1])

    wide = len(columns) > dim
    specimen, landmark, groups = _find_specimens(source, grid, labels, wide)
    names = tuple(grid.names) if grid.names else None
    form = _Form(names, tuple(columns), dim, specimen, grid.delimiter, decimal)
    ras = names is not None and dim == 3 and header.is_ras([names[c] for c in columns])
    notes = _notes(form) + ((space_note(ras),) if ras else ())
    if names and not wide and source.options.columns is None:
        _warn_of_unused_numbers(source, form, labels, groups[0][1])
    values = np.vstack([flip(values, ras), np.full(len(columns), np.nan)])  # row -1 is missing
    somewhere = {place: row for _, rows in groups for place, row in enumerate(rows) if row >= 0}
    shapes = []
    for name, rows in groups:
        points = values[rows].reshape(-1, dim)
        own: Labels = {c: [v[r] if r >= 0 else "" for r in rows] for c, v in labels.items()}
        if landmark is not None:  # an absent landmark has the label that other specimens give it
            known = (row if row >= 0 else somewhere[place] for place, row in enumerate(rows))
            own[landmark] = [labels[landmark][row] for row in known]
        origin = _TableOrigin(
            suffix=source.suffix, notes=notes, ras=ras, form=form, size=len(points), labels=own
        )
        shapes.append(origin.shape(points, name=name or source.name))
    return shapes


def _find_specimens(
    source: Source, grid: Grid, labels: Labels, wide: bool
) -> tuple[int | None, int | None, list[tuple[str, list[int]]]]:
    """The columns that name specimens and landmarks, and each specimen's name and rows."""
    rows = range(len(grid.rows))
    if wide:
        column = name_column(grid.names, labels)
        names = [f"{source.name}_{row}" for row in rows] if column is None else labels[column]
        return column, None, [(names[row], [row]) for row in rows]
    column, landmark = key_columns(source, grid.names, labels)
    if column is None:
        return None, None, [(source.name, list(rows))]
    landmarks = None if landmark is None else labels[landmark]
    return column, landmark, list(group_rows(source, labels[column], landmarks, grid.lines).items())


def _notes(form: _Form) -> tuple[str, ...]:
    """What to tell the user of how the table was read."""
    names = [form.names[c] if form.names else str(c) for c in form.columns]
    notes = [f"coordinates are the columns {some(names)}"]
    if form.wide:
        notes.append("wide form: each row is a shape")
    elif form.names and form.specimen is not None:
        notes.append(f"long form: the column {form.names[form.specimen]} names the shapes")
    if form.decimal == ",":
        notes.append("numbers have decimal commas")
    return tuple(notes)


def _warn_of_unused_numbers(source: Source, form: _Form, labels: Labels, rows: list[int]) -> None:
    """Point out columns that vary from point to point, as a further coordinate would."""
    names = form.names or ()
    unused = []
    for column, cells in labels.items():
        own = [cells[row] for row in rows if row >= 0]
        known = header.role(names[column]) in header.LABELS
        if not known and len(set(own)) > 1 and all(map(is_number, own)):
            counted = own == [str(i + (own[0] == "1")) for i in range(len(own))]
            unused += [] if counted else [names[column]]
    if unused:
        used = option("columns", [names[c] for c in form.columns])
        source.warn(f"the numbers in {some(unused)} are not read. Confirm or change this: {used}.")


def write(shapes: list[Shape], suffix: str) -> str:
    """The form that the shapes came in, if it can hold them; else plain for one, long for many."""
    dim = shapes[0].points.shape[1]
    if any(shape.points.shape[1] != dim for shape in shapes):
        raise ValueError("The shapes differ in dimension. Write each to a file of its own.")
    origins = _shared_origins(shapes)
    if origins:
        form, labels = origins[0].form, [origin.labels for origin in origins]
        if origins[0].suffix != suffix:
            form = dataclasses.replace(form, delimiter=_DELIMITERS[suffix], decimal=".")
        return _format(shapes, form, labels, origins[0].ras)
    if suffix == ".txt" and deformetrica.suits(shapes):
        return deformetrica.write(shapes)
    if suffix == ".txt" and len(shapes) == 1:
        return format_rows(shapes[0].points)
    axes = tuple("xyz"[:dim]) if dim <= 3 else tuple(f"x{i + 1}" for i in range(dim))
    if len(shapes) == 1:
        return _format(shapes, _Form(axes, tuple(range(dim)), dim, None, _DELIMITERS[suffix]), [{}])
    names = ("specimen", "landmark", *axes)
    form = _Form(names, tuple(range(2, dim + 2)), dim, 0, _DELIMITERS[suffix])
    return _format(shapes, form, [{1: list(map(str, range(len(s.points))))} for s in shapes])


def _shared_origins(shapes: list[Shape]) -> list[_TableOrigin]:
    """The shapes' origins, if they are of one form that still fits them."""
    origins = [origin for origin in map(origin_of, shapes) if isinstance(origin, _TableOrigin)]
    if len(origins) < len(shapes):
        return []
    form = origins[0].form
    fit = all(
        origin.form == form and shape.points.shape == (origin.size, form.dim)
        for shape, origin in zip(shapes, origins, strict=True)
    )
    return origins if fit and (len(shapes) == 1 or form.wide or form.specimen is not None) else []


def _format(shapes: list[Shape], form: _Form, labels: list[Labels], ras: bool = False) -> str:
    """The text of a table in this form. `labels` has each shape's other columns."""

    def quote(cell: str) -> str:
        special = form.delimiter in cell or '"' in cell or cell.startswith(("#", "%", "//"))
        blank = not cell and form.delimiter == " "
        return '"' + cell.replace('"', '""') + '"' if special or blank else cell

    lines = [form.delimiter.join(quote(safe_cell(n)) for n in form.names)] if form.names else []
    names = distinct(one_line(shape.name).strip() or "shape" for shape in shapes)
    for shape, name, own in zip(shapes, names, labels, strict=True):
        values = flip(shape.points, ras).reshape(-1, len(form.columns))
        table = {column: [quote(safe_cell(c)) for c in cells] for column, cells in own.items()}
        if form.specimen is not None:
            table[form.specimen] = [quote(safe_cell(name))] * len(values)
        for column, numbers in zip(form.columns, values.T.tolist(), strict=True):
            table[column] = list(map(repr, numbers))
            if form.decimal == ",":
                table[column] = [quote(cell.replace(".", ",")) for cell in table[column]]
        lines += map(form.delimiter.join, zip(*(table[c] for c in sorted(table)), strict=True))
    return "\n".join(lines) + "\n"


FORMAT = Format(suffixes=tuple(_DELIMITERS), read=read, write_shapes=write)
