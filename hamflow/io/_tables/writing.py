"""Choose the form in which shapes are written as a text table."""

import dataclasses
import gzip

from ..._data.shapes import Shape, origin_of
from .._numbers import format_rows
from . import bigwarp, deformetrica, header
from .columns import POINT_LISTS
from .form import Form, RowExtras, TableOrigin, format_table

DELIMITERS = {".csv": ",", ".tsv": "\t", ".txt": " "}


def write(shapes: list[Shape], suffix: str) -> str | bytes:
    """Write shapes in the form that they were read in, if it still fits them.

    Otherwise one shape makes a plain table, and several shapes make a long table.
    """
    text = _text(shapes, suffix.removesuffix(".gz"))
    return gzip.compress(text.encode(), mtime=0) if suffix.endswith(".gz") else text


def _text(shapes: list[Shape], suffix: str) -> str:
    dim = shapes[0].points.shape[1]
    if any(shape.points.shape[1] != dim for shape in shapes):
        raise ValueError("The shapes differ in dimension. Write each to a file of its own.")
    origins = _shared_origins(shapes)
    same_suffix = bool(origins) and origins[0].suffix.removesuffix(".gz") == suffix
    if suffix in POINT_LISTS and not same_suffix:
        if len(shapes) > 1:
            raise ValueError(f"A {suffix} file holds one shape. Write a file each, or use .csv.")
        return format_rows(shapes[0].points)
    if origins:
        form = _in_unit(origins[0].form, origins[0].unit)
        if not same_suffix:
            delimiter = DELIMITERS[suffix]
            form = dataclasses.replace(form, delimiter=delimiter, decimal=".", header_mark="")
        return format_table(shapes, form, [origin.rows for origin in origins])
    if suffix == ".csv" and (pairs := bigwarp.write(shapes)):
        return pairs
    if suffix == ".txt" and deformetrica.suits(shapes):
        return deformetrica.write(shapes)
    if suffix == ".txt" and len(shapes) == 1:
        return format_rows(shapes[0].points)
    return _new_table(shapes, DELIMITERS[suffix])


def _in_unit(form: Form, unit: float | None) -> Form:
    """Restate the unit in the form's headings, for shapes that were converted to another unit."""
    if unit is None:
        return form

    def restated(row: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(
            header.with_unit(cell, unit)
            if column in form.columns and header.unit([cell]) != unit
            else cell
            for column, cell in enumerate(row)
        )

    return dataclasses.replace(
        form,
        names=form.names and restated(form.names),
        units=form.units and restated(form.units),
        headings=tuple(map(restated, form.headings)),
    )


def _shared_origins(shapes: list[Shape]) -> list[TableOrigin]:
    """The shapes' origins if all have one form that still fits them, or else an empty list."""
    origins = [origin for origin in map(origin_of, shapes) if isinstance(origin, TableOrigin)]
    if len(origins) < len(shapes):
        return []
    form = origins[0].form
    fit = all(
        (origin.form, origin.unit) == (form, origins[0].unit)
        and shape.points.shape == (origin.size, form.dim)
        for shape, origin in zip(shapes, origins, strict=True)
    )
    return origins if fit and (len(shapes) == 1 or form.wide or form.specimen is not None) else []


def _new_table(shapes: list[Shape], delimiter: str) -> str:
    """A plain or a long table, with the names of points and of axes that all the shapes share."""
    axes, labels = _shared_axes(shapes), _shared_point_names(shapes)
    sizes = [len(shape.points) for shape in shapes]
    heads: tuple[str, ...]
    if len(shapes) == 1:
        heads, rows = ("label",) if labels else (), [RowExtras({0: labels} if labels else {})]
    else:
        # Under "landmark", a smaller shape would be taken to lack its last points.
        heads = ("specimen", "landmark" if len(set(sizes)) == 1 else "vertex")
        if len(set(labels)) < len(labels) or not all(labels):
            labels = ()
        rows = [RowExtras({1: labels or list(map(str, range(size)))}) for size in sizes]
    names = (*heads, *axes)
    columns = tuple(range(len(heads), len(names)))
    specimen = 0 if len(shapes) > 1 else None
    form = Form(names, columns, len(axes), specimen, delimiter, ras=header.space(axes) == "ras")
    return format_table(shapes, form, rows)


def _shared_axes(shapes: list[Shape]) -> tuple[str, ...]:
    """The shapes' own names for their axes, if those read back rightly; else x, y and z."""
    dim = shapes[0].points.shape[1]
    (axes, unit), *others = {(o.axes, o.unit) if o else ((), None) for o in map(origin_of, shapes)}
    are_axes = list(map(sorted, header.axis_groups(axes).values())) == [list(range(dim))]
    if not others and len(axes) == dim and are_axes and header.unit(axes) in (None, unit):
        return axes
    return tuple("xyz"[:dim]) if dim <= 3 else tuple(f"x{i + 1}" for i in range(dim))


def _shared_point_names(shapes: list[Shape]) -> tuple[str, ...]:
    """The labels of the points, if all the shapes have the same ones."""
    names, *others = {origin.point_names if origin else () for origin in map(origin_of, shapes)}
    fit = not others and all(len(shape.points) == len(names) for shape in shapes)
    return names if fit and any(names) else ()
