"""Text tables in plain, long and wide form.

A plain table is one shape, with a row for each point. A long table has a row for each point of each
specimen, and a column that names the specimen. A wide table has a row for each specimen.
"""

import functools
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from ..._base.errors import some
from ..._base.spelling import option
from ..._data.shapes import Shape, first_bad_point
from .._format import Format
from .._names import distinct, plain_cell
from .._numbers import is_number, quoted, to_floats
from .._source import Source
from .._space import flip, space_note
from . import bigwarp, deformetrica, header
from .cells import TextTable, plain_value
from .columns import POINT_LISTS, find_layout
from .cutting import cut, find_decimal, without_summary
from .form import Form, RowExtras, TableOrigin
from .specimens import (
    Labels,
    group_rows,
    key_columns,
    name_column,
    point_name_column,
    warn_of_repeats,
)
from .visits import Key, filled_down, key_of_long_table, key_of_wide_table
from .writing import DELIMITERS, write

TABLE_SUFFIXES = (*DELIMITERS, *(f"{suffix}.gz" for suffix in DELIMITERS))

_IS_DEFINED = {"1": True, "true": True, "0": False, "false": False}


def read(source: Source) -> list[Shape]:
    """Read one shape from a plain table, or a shape for each specimen of a long or a wide table."""
    if source.suffix not in POINT_LISTS and (subjects := deformetrica.read(source)):
        return subjects
    table = without_summary(source, cut(source))
    if pair := bigwarp.read(source, table):
        return pair

    @functools.cache
    def convert(columns: tuple[int, ...]) -> tuple[Float[np.ndarray, "rows columns"], str]:
        cells = [row[column] for row in table.rows for column in columns]
        decimal = find_decimal(source, cells, table.lines, table.delimiter)
        hint = f" If its column is not a coordinate, name those, as in {option('columns', [1, 2])}."
        values = to_floats(
            cells, lambda i, why: source.error(why + hint, table.lines[i // len(columns)]), decimal
        )
        return values.reshape(len(table.rows), -1), decimal

    columns, dim = find_layout(source, table, lambda chosen: convert(tuple(chosen))[0])
    values, decimal = convert(tuple(columns))
    others = sorted(set(range(len(table.rows[0]))) - set(columns))
    labels: Labels = {c: [plain_cell(row[c]) for row in table.rows] for c in others}
    names = table.names or []
    space = header.space([names[c] for c in columns]) if names and dim == 3 else None
    defined = next((c for c in others if space and names[c].casefold() == "defined"), None)
    off = [] if defined is None else _undefined_rows(source, table, defined)
    undefined = {row: values[row].tolist() for row in off}
    values[off] = np.nan
    if bad := first_bad_point(values.reshape(-1, dim)):
        raise source.error(bad[1], table.lines[bad[0] * dim // len(columns)])
    _warn_of_empty_rows(source, table, labels)

    key, landmark, groups = _find_specimens(source, table, labels, len(columns) > dim)
    specimen = key[0] if key else None
    form = Form(
        names=tuple(names) or None,
        columns=tuple(columns),
        dim=dim,
        specimen=specimen,
        delimiter=table.delimiter,
        decimal=decimal,
        ras=space == "ras",
        defined=defined,
        header_mark=table.header_mark,
        units=tuple(table.units) if table.units else None,
        headings=tuple(map(tuple, table.headings)),
        visit=key[1:],
    )
    if names and not form.wide and source.options.columns is None:
        unused = {column: cells for column, cells in labels.items() if column != landmark}
        _warn_of_unused_numbers(source, form, unused, groups[0][1])
    if landmark is None and not form.wide:
        landmark = point_name_column(table.names, labels, groups[0][1], specimen)
    return _shapes(source, form, values, RowExtras(labels, undefined), groups, landmark)


def _shapes(
    source: Source,
    form: Form,
    values: Float[np.ndarray, "rows columns"],
    extras: RowExtras,
    groups: list[tuple[str, list[int]]],
    landmark: int | None,
) -> list[Shape]:
    """Make a shape of each group of rows. The row -1 stands for a landmark that has no row."""
    axes = tuple(form.names[c] for c in form.columns) if form.names else ()
    has_space = form.dim == 3 and header.space(axes) is not None
    unit = header.unit([form.units[c] for c in form.columns] if form.units else axes)
    notes = _notes(form) + ((space_note(form.ras),) if has_space else ())
    point_names, axes = header.points_and_axes(axes, form.dim) if form.wide else ((), axes)
    values = np.vstack([flip(values, form.ras), np.full(len(form.columns), np.nan)])  # for row -1
    somewhere = {place: row for _, rows in groups for place, row in enumerate(rows) if row >= 0}
    keys = {
        c: filled_down(v) for c, v in extras.labels.items() if c in (form.specimen, *form.visit)
    }
    shapes = []
    for name, rows in groups:
        points = values[rows].reshape(-1, form.dim)
        own: Labels = {c: [v[r] if r >= 0 else "" for r in rows] for c, v in extras.labels.items()}
        if form.visit:  # also for merged cells and absent landmarks
            own |= {c: [keys[c][max(rows)]] * len(rows) for c in keys}
        if landmark is not None:
            if -1 in rows:  # an absent landmark has the label that other specimens give it
                known = (row if row >= 0 else somewhere[place] for place, row in enumerate(rows))
                own[landmark] = [extras.labels[landmark][row] for row in known]
            point_names = tuple(own[landmark])
        places = enumerate(rows if extras.undefined else [])
        undefined = {
            place: extras.undefined[row] for place, row in places if row in extras.undefined
        }
        origin = TableOrigin(
            suffix=source.suffix,
            notes=notes,
            has_space=has_space,
            ras=form.ras,
            unit=unit,
            point_names=point_names if any(point_names) else (),
            axes=axes,
            columns=tuple(
                (form.names[c], _first_values(cells, form.decimal))
                for c, cells in own.items()
                if form.names
            ),
            form=form,
            size=len(points),
            rows=RowExtras(own, undefined, name if form.visit else None),
        )
        shapes.append(origin.shape(points, name=name or source.name))
    return shapes


def _first_values(cells: Sequence[str], decimal: str) -> tuple[str, ...]:
    """The first two distinct values among the cells, which show whether a column is constant."""
    values: dict[str, None] = {}
    for cell in dict.fromkeys(cells):
        if value := plain_value(cell, decimal):
            values[value] = None
        if len(values) == 2:
            break
    return tuple(values)


def _undefined_rows(source: Source, table: TextTable, column: int) -> list[int]:
    """The rows that Slicer's column `defined` marks as missing. An empty cell says nothing."""
    rows = []
    for index, row in enumerate(table.rows):
        word = row[column].lower().removesuffix(".0").removesuffix(",0") or "1"
        if word not in _IS_DEFINED:
            raise source.error(
                f"'defined' is {quoted(row[column])}. Write 1, or 0 for a missing point.",
                table.lines[index],
            )
        if not _IS_DEFINED[word]:
            rows.append(index)
    return rows


def _warn_of_empty_rows(source: Source, table: TextTable, labels: Labels) -> None:
    """Point out a skipped row that may be a point."""
    if table.empty_lines and not any(map(any, labels.values())):
        source.warn(
            "a row of empty cells is skipped. If it is a missing landmark, write NaN in it.",
            table.empty_lines[0],
        )


def _find_specimens(
    source: Source, table: TextTable, labels: Labels, wide: bool
) -> tuple[Key, int | None, list[tuple[str, list[int]]]]:
    """The columns that name specimens and landmarks, and each specimen's name and rows."""
    rows = range(len(table.rows))
    if wide:
        column = name_column(table.names, labels)
        if column is None:
            groups = [(f"{source.name}_{row}" if source.name else "", [row]) for row in rows]
            return (), None, groups
        key = key_of_wide_table(table.names, labels, column) if table.names else (column,)
        return key, None, [(name, [row]) for row, name in enumerate(_row_names(labels, key))]
    column, landmark = key_columns(table.names, labels)
    key = () if column is None else (column,)
    if table.names:
        key, landmark = key_of_long_table(source, table.names, labels, column, landmark)
    if not key:
        warn_of_repeats(source, labels, landmark)
        return (), None, [(source.name, list(rows))]
    landmarks = None if landmark is None else labels[landmark]
    heading = table.names[landmark] if table.names and landmark is not None else ""
    by_name = group_rows(source, _row_names(labels, key), landmarks, table.lines, heading)
    return key, landmark, list(by_name.items())


def _row_names(labels: Labels, key: Key) -> Sequence[str]:
    """The name of each row's shape: its cells in the key's columns, joined as in A_7."""
    if len(key) == 1:
        return labels[key[0]]
    rows = list(zip(*(filled_down(labels[column]) for column in key), strict=True))
    shapes = list(dict.fromkeys(rows))
    joined = distinct("_".join(filter(None, cells)) or "shape" for cells in shapes)
    names = dict(zip(shapes, joined, strict=True))
    return [names[row] for row in rows]


def _notes(form: Form) -> tuple[str, ...]:
    """What to tell the user of how the table was read."""
    names = [form.names[c] if form.names else str(c) for c in form.columns]
    notes = [f"coordinates are the columns {some(names)}"]
    if form.wide:
        notes.append("wide form: each row is a shape")
    elif form.names and form.specimen is not None and not form.visit:
        notes.append(f"long form: the column {form.names[form.specimen]} names the shapes")
    if form.names and form.specimen is not None and form.visit:
        key = [form.names[column] for column in (form.specimen, *form.visit)]
        notes.append(f"the columns {some(key)} together name the shapes")
    if form.decimal == ",":
        notes.append("numbers have decimal commas")
    return tuple(notes)


def _warn_of_unused_numbers(source: Source, form: Form, labels: Labels, rows: list[int]) -> None:
    """Point out columns that vary from point to point, as a further coordinate would."""
    names = form.names or ()
    flags = header.SLICER_FLAGS if header.space([names[c] for c in form.columns]) else ()
    unused = []
    for column, cells in labels.items():
        own = [cells[row] for row in rows if row >= 0]
        known = header.role(names[column]) in header.LABELS.union(flags)
        if not known and len(set(own)) > 1 and all(map(is_number, own)):
            counted = own == [str(i + (own[0] == "1")) for i in range(len(own))]
            unused += [] if counted else [names[column]]
    if unused:
        used = option("columns", [names[c] for c in form.columns])
        source.warn(f"the numbers in {some(unused)} are not read. Confirm or change this: {used}.")


FORMAT = Format(suffixes=(*TABLE_SUFFIXES, *POINT_LISTS), read=read, write_shapes=write)
