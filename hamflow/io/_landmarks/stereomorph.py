"""StereoMorph's shape files, which look like XML but have no quotes round their attributes."""

import dataclasses
import re

from ..._base.errors import some
from ..._data.shapes import Origin, Shape
from .._format import Format, Signature
from .._numbers import MISSING, to_count
from .._source import RECOPY, Source
from .common import RESULT_SUFFIX, Line, fields, filled_lines, point_a_row, stated_unit

_OPENING_TAG = re.compile(r"<([^/<>][^<>]*?) type=(\w+)([^<>]*)>(.*)")
_DEEPEST = 20  # Bounds the length of each element's path in a damaged file.

# The matrices that may hold the landmarks, the best first, with what the user is told of each.
_LANDMARKS = {
    "landmarks": (),
    "landmarks.scaled": ("the scaled landmarks are read, not those in pixels",),
    "landmarks.pixel": ("the landmarks are in pixels: the file has no scaled ones",),
}


@dataclasses.dataclass
class _Element:
    """A tag with the text inside it."""

    line: int
    path: tuple[str, ...]  # its name, after those of the tags round it
    attributes: dict[str, str]
    rows: list[Line] = dataclasses.field(default_factory=list)


def read(source: Source) -> list[Shape]:
    """The landmarks, with their names."""
    elements = {element.path[1:]: element for element in _elements(source) if _has_data(element)}
    curves = [path[1] for path in elements if len(path) > 1 and path[0].startswith("curves")]
    tag = next((tag for tag in _LANDMARKS if (tag,) in elements), None)
    resample = "To use curves, sample them with geomorph's readland.shapes, and save that as TPS."
    if tag is None:
        raise source.error(f"this StereoMorph file has no landmarks. Digitise some. {resample}")
    if curves:
        names = some(list(dict.fromkeys(map(repr, curves))))
        source.warn(f"the landmarks are read, and the curves {names} are not. {resample}")
    labels, rows = _matrix(source, elements[tag,])
    dim = to_count(elements[tag,].attributes.get("ncol", "")) or len(rows[0][1])
    units = None if tag == "landmarks.pixel" else elements.get(("scaling.units",))
    origin = Origin(
        suffix=RESULT_SUFFIX,
        notes=_LANDMARKS[tag],
        unit=stated_unit(source, units.rows[0].text) if units else None,
        point_names=labels,
    )
    return [origin.shape(point_a_row(source, rows, dim), name=source.name)]


def _elements(source: Source) -> list[_Element]:
    """Every element, in the order in which they close."""
    closed: list[_Element] = []
    inside: list[_Element] = []
    for number, text in filled_lines(source):
        if tag := _OPENING_TAG.fullmatch(text):
            if closed and not inside:
                raise source.error("a second file starts here. Save each by itself.", number)
            if len(inside) > _DEEPEST:
                raise source.error(f"the tags nest too deep. {RECOPY}", number)
            path = (*(inside[-1].path if inside else ()), tag[1])
            attributes = {"type": tag[2], **dict(re.findall(r"([\w.]+)=(\S+)", tag[3]))}
            inside.append(_Element(number, path, attributes))
            text = tag[4]
        if not inside:
            raise source.error("this line is outside <shapes>. Remove it.", number)
        content = text.removesuffix(f"</{inside[-1].path[-1]}>")
        if content.strip():
            inside[-1].rows.append(Line(number, content.strip()))
        if content != text:
            closed.append(inside.pop())
    if inside:
        raise source.error(f"<{inside[-1].path[-1]}> is not closed. {RECOPY}", inside[-1].line)
    return closed


def _has_data(element: _Element) -> bool:
    """Whether anything was measured: StereoMorph writes NA for all that was not."""
    return any(fields(row.text)[-1].lower() not in MISSING for row in element.rows)


def _matrix(
    source: Source, element: _Element
) -> tuple[tuple[str, ...], list[tuple[int, list[str]]]]:
    """The names of the rows, if they have any, and each row's line and values."""
    attributes = element.attributes
    if attributes["type"] != "matrix":
        why = "the landmarks are not one matrix. Save each frame or view to a file of its own."
        raise source.error(why, element.line)
    lines = element.rows[1:] if attributes.get("colnames") == "TRUE" else element.rows
    if not lines or attributes.get("nrow", str(len(lines))) != str(len(lines)):
        why = f"nrow is {attributes.get('nrow')}, and {len(lines)} row(s) follow. {RECOPY}"
        raise source.error(why, element.line)
    rows = [(n, re.split(r" *\t *", text) if "\t" in text else fields(text)) for n, text in lines]
    if attributes.get("rownames") != "TRUE":
        return (), rows
    if len(rows[0][1]) < 2:
        raise source.error(f"the landmark has a name and no values. {RECOPY}", rows[0][0])
    return tuple(row[0] for _, row in rows), [(number, row[1:]) for number, row in rows]


FORMAT = Format(
    suffixes=(),
    read=read,
    signature=Signature(
        name="StereoMorph's shapes", suffixes=(".txt",), pattern=re.compile(r"\A\s*<shapes type=")
    ),
    only_landmarks=True,
)
