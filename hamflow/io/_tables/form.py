"""What a shape remembers of its table, and the text of a table in that form."""

import dataclasses

import numpy as np

from ..._data.shapes import Origin, Shape, origin_of
from .._names import distinct, one_line, table_cell
from .._space import flip
from .specimens import Labels


@dataclasses.dataclass(frozen=True)
class Form:
    """The layout of a table, which all the shapes that were read from it share.

    Attributes:
        names: The header.
        columns: Where the coordinates stand.
        dim: The points' dimension.
        specimen: The column that names the shapes.
        delimiter: What separates the cells.
        decimal: The decimal mark.
        ras: Whether the coordinates are RAS.
        defined: Slicer's column that is 0 for a missing point.
        header_mark: What makes the header a comment to other programs.
        units: A row of units under the header.
        headings: The rows that `names` were joined from, if the header has several.
        visit: The further columns that tell the shapes apart, where `specimen` alone does not.
    """

    names: tuple[str, ...] | None
    columns: tuple[int, ...]
    dim: int
    specimen: int | None
    delimiter: str
    decimal: str = "."
    ras: bool = False
    defined: int | None = None
    header_mark: str = ""
    units: tuple[str, ...] | None = None
    headings: tuple[tuple[str, ...], ...] = ()
    visit: tuple[int, ...] = ()

    @property
    def wide(self) -> bool:
        return len(self.columns) > self.dim


@dataclasses.dataclass(frozen=True)
class RowExtras:
    """What a shape's rows hold besides its coordinates.

    Attributes:
        labels: The cells of the other columns.
        undefined: The file's coordinates for each point whose `defined` is 0.
        name: The shape's name, if it was joined from the cells of several columns. While the shape
            has this name, those cells are written back, and not the name.
    """

    labels: Labels
    undefined: dict[int, list[float]] = dataclasses.field(default_factory=dict)
    name: str | None = None


@dataclasses.dataclass(frozen=True, kw_only=True)
class TableOrigin(Origin):
    """The origin of a shape from a table. `size` is the number of points that it was read with."""

    form: Form
    size: int
    rows: RowExtras


def without_covariates(shape: Shape) -> Shape:
    """Blank the columns in which the shape's table describes the specimen, such as its age.

    A prediction takes its form from one specimen, but that specimen's age is not true of it.
    """
    origin = origin_of(shape)
    if not isinstance(origin, TableOrigin) or origin.form.specimen is None:
        return shape
    labels: Labels = {
        column: [""] * len(cells) if len(set(cells) - {""}) == 1 else cells
        for column, cells in origin.rows.labels.items()
    }
    rows = RowExtras(labels, origin.rows.undefined)
    return dataclasses.replace(shape, _origin=dataclasses.replace(origin, rows=rows, columns=()))


def format_table(shapes: list[Shape], form: Form, rows: list[RowExtras]) -> str:
    """The text of a table in this form."""

    def cell(text: str) -> str:
        return table_cell(text, form.delimiter)

    lines = []
    for heading in form.headings or ([form.names] if form.names else []):
        lines.append(form.header_mark + form.delimiter.join(map(cell, heading)))
    if form.units:
        lines.append(form.delimiter.join(cell(unit.strip("-=")) for unit in form.units))
    names = distinct(one_line(shape.name).strip() or "shape" for shape in shapes)
    for shape, name, own in zip(shapes, names, rows, strict=True):
        values = flip(shape.points, form.ras).reshape(-1, len(form.columns))
        table = {c: list(map(cell, cells)) for c, cells in own.labels.items()}
        if form.specimen is not None and name != own.name:
            table[form.specimen] = [cell(name)] * len(values)
        if form.defined is not None:
            missing = np.isnan(values[:, 0])
            table[form.defined] = ["0" if gone else "1" for gone in missing]
            values = values.copy()
            for row in np.flatnonzero(missing).tolist():
                values[row] = np.nan_to_num(own.undefined.get(row, [0.0]))
        for column, numbers in zip(form.columns, values.T.tolist(), strict=True):
            table[column] = list(map(repr, numbers))
            if form.decimal == ",":
                quote = '"' if form.delimiter == "," else ""
                table[column] = [quote + n.replace(".", ",") + quote for n in table[column]]
        lines += map(form.delimiter.join, zip(*(table[c] for c in sorted(table)), strict=True))
    return "\n".join(lines) + "\n"
