"""What a shape remembers of its table, and the text of a table in that form."""

import dataclasses

import numpy as np

from ..._shapes import Origin, Shape
from .._names import distinct, one_line, table_cell
from .._space import flip
from .specimens import Labels


@dataclasses.dataclass(frozen=True)
class Form:
    """What the shapes of one table share.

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

    @property
    def wide(self) -> bool:
        return len(self.columns) > self.dim


@dataclasses.dataclass(frozen=True)
class Rows:
    """What a shape's rows hold beside its points.

    Attributes:
        labels: The cells of the other columns.
        undefined: The file's coordinates for each point whose `defined` is 0.
    """

    labels: Labels
    undefined: dict[int, list[float]] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True, kw_only=True)
class TableOrigin(Origin):
    """A table's form, and this shape's number of points and the rest of its rows."""

    form: Form
    size: int
    rows: Rows


def format_table(shapes: list[Shape], form: Form, rows: list[Rows]) -> str:
    """The text of a table in this form."""

    def cell(text: str) -> str:
        return table_cell(text, form.delimiter)

    lines = []
    if form.names:
        lines.append(form.header_mark + form.delimiter.join(map(cell, form.names)))
    if form.units:
        lines.append(form.delimiter.join(cell(unit.strip("-=")) for unit in form.units))
    names = distinct(one_line(shape.name).strip() or "shape" for shape in shapes)
    for shape, name, own in zip(shapes, names, rows, strict=True):
        values = flip(shape.points, form.ras).reshape(-1, len(form.columns))
        table = {c: list(map(cell, cells)) for c, cells in own.labels.items() if c != form.specimen}
        if form.specimen is not None:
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
