"""TPS files, as tpsDig and geomorph write them."""

import dataclasses
import re
from pathlib import PureWindowsPath

import numpy as np

from ..._base.errors import some
from ..._data.shapes import Shape, origin_of
from .._format import Format, Signature
from .._missing import ScaledOrigin
from .._names import one_line
from .._numbers import MISSING, format_rows, is_number, quoted, to_count, to_floats
from .._source import RECOPY, Source
from .common import fields

_KEY = re.compile(r"([A-Za-z][A-Za-z0-9_]*)\s*=(.*)")
_MINUS_ONE = re.compile(r"-1([.,]0*)?(e[-+]?0+)?", re.IGNORECASE)
_GEOMORPH_MARK = "NA"


@dataclasses.dataclass(frozen=True, kw_only=True)
class _TpsOrigin(ScaledOrigin):
    entries: tuple[tuple[str, str], ...]  # each key with its value, in the file's order
    size: int
    name: str
    missing_mark: str


@dataclasses.dataclass
class _Record:
    """One specimen's part of the file."""

    entries: list[tuple[str, str]] = dataclasses.field(default_factory=list)
    key_lines: list[int] = dataclasses.field(default_factory=list)
    rows: list[list[str]] = dataclasses.field(default_factory=list)
    lines: list[int] = dataclasses.field(default_factory=list)


def _holds_points(key: str) -> bool:
    """Whether the key's value is a count of the points that follow it."""
    return key in ("LM", "LM3", "POINTS")


def read(source: Source) -> list[Shape]:
    """Read a shape for each specimen: its landmarks, then the points of its curves and outlines."""
    records = _records(source)
    if not records:
        raise source.error("no line starts with LM= or LM3=. Export the file as TPS again.")
    shapes, empty, unscaled, any_scale = [], [], [], False
    mark = _missing_mark(records)
    for index, record in enumerate(records):
        name = _name(dict(record.entries)) or f"{source.name}_{index}"
        _check_curves(source, record, name)
        if not record.rows:
            empty.append(repr(name))
            continue
        shape, scale = _shape(source, record, name, mark)
        shapes.append(shape)
        any_scale |= "SCALE" in dict(record.entries)
        if scale is None:
            unscaled.append(repr(name))
    if not shapes:
        why = f"there are no points for {some(empty)}. Digitise some, and save the file again."
        raise source.error(why, records[0].key_lines[0])
    if empty:
        source.warn(
            f"specimens with no points are left out: {some(empty, 20)}. Digitise or remove them."
        )
    if unscaled and any_scale:
        source.warn(
            f"SCALE is absent, empty or zero for {some(unscaled, 20)}, whose coordinates stay as "
            "they are and may be in other units than the rest. Add their SCALE= lines."
        )
    return shapes


def _records(source: Source) -> list[_Record]:
    """Cut the file at each LM=, and check that every count is followed by so many points."""
    records: list[_Record] = []
    owed = 0  # rows that the last LM= or POINTS= still has to supply

    def cut_short() -> ValueError:
        key, value = records[-1].entries[-1]
        message = f"{key}={value} is followed by {int(value) - owed} point(s). {RECOPY}"
        return source.error(message, records[-1].key_lines[-1])

    for number, raw in enumerate(source.lines, 1):
        text = raw.strip()
        if not text or text.startswith("#"):
            continue
        if match := _KEY.fullmatch(text):
            if owed:
                raise cut_short()
            key, value = match[1].upper(), match[2].strip()
            if key in ("LM", "LM3"):
                records.append(_Record())
            if _holds_points(key) or key in ("CURVES", "OUTLINES"):
                count = to_count(value)
                if count is None or not records:
                    why = "is not a count" if records else "comes before any LM="
                    raise source.error(f"{quoted(text)} {why}. Correct it.", number)
                owed = count if _holds_points(key) else 0
            if records:
                records[-1].entries.append((key, value))
                records[-1].key_lines.append(number)
        elif owed:
            records[-1].rows.append(fields(text))
            records[-1].lines.append(number)
            owed -= 1
        elif records or is_number(text.split()[0]):
            raise source.error(
                f"{quoted(text)} is neither KEY=value nor one of the points that LM= or POINTS= "
                "announces. Correct the count, or remove the line.",
                number,
            )
    if owed:
        raise cut_short()
    return records


def _name(keys: dict[str, str]) -> str:
    """A specimen's name: its ID, or its image's name if the ID is only tpsDig's serial number."""
    identity, image = keys.get("ID", ""), PureWindowsPath(keys.get("IMAGE", "")).stem
    return image if image and (not identity or identity.isdigit()) else identity


def _missing_mark(records: list[_Record]) -> str:
    """How this file writes each coordinate of a missing point."""
    rows = [row for record in records for row in record.rows]
    if any(row[0].lower() == "nan" for row in rows):
        return "nan"
    has_minus_one = any(all(map(_MINUS_ONE.fullmatch, row)) for row in rows)
    return "-1.0" if has_minus_one else _GEOMORPH_MARK


def _check_curves(source: Source, record: _Record, name: str) -> None:
    keys = [key for key, _ in record.entries]
    announced = sum(int(value) for key, value in record.entries if key in ("CURVES", "OUTLINES"))
    if announced > keys.count("POINTS"):
        raise source.error(
            f"{quoted(name)} announces {announced} curves or outlines, but "
            f"{keys.count('POINTS')} are given as POINTS=. {RECOPY}",
            record.key_lines[-1],
        )


def _shape(source: Source, record: _Record, name: str, mark: str) -> tuple[Shape, float | None]:
    """A specimen, and the SCALE that was applied to it, if any."""
    keys = [key for key, _ in record.entries]
    dim = 3 if keys[0] == "LM3" or {len(row) for row in record.rows} == {3} else 2
    for row, line in zip(record.rows, record.lines, strict=True):
        if len(row) != dim:
            raise source.error(f"the point has {len(row)} value(s), not {dim}. {RECOPY}", line)
    cells = [cell.replace(",", ".") for row in record.rows for cell in row]
    points = source.points(cells, record.lines, dim)
    points[(points == -1).all(axis=1)] = np.nan

    scale, notes = None, []
    for (key, value), line in zip(record.entries, record.key_lines, strict=True):
        if key == "SCALE" and value.lower() not in MISSING:
            scale = float(to_floats([value.replace(",", ".")], source.at_lines([line]))[0]) or None
            if scale and not 0 < scale * float(np.abs(np.nan_to_num(points)).max() + 1) < np.inf:
                raise source.error("SCALE is negative or too large. Correct it.", line)
    if scale:
        points *= scale
        notes.append("SCALE is applied")
    if "POINTS" in keys:
        notes.append(f"{record.entries[0][1]} landmarks come first, then the points of the curves")
    origin = _TpsOrigin(
        suffix=".tps",
        notes=tuple(notes),
        entries=tuple(record.entries),
        size=len(points),
        scale=scale or 1.0,
        name=name,
        missing_mark=mark,
    )
    return origin.shape(points, name=name), scale


def write(shapes: list[Shape], suffix: str) -> str:
    """One record a shape, with the curves, the SCALE and the other keys that it came with."""
    return "".join(map(_record_text, shapes))


def _record_text(shape: Shape) -> str:
    points = shape.points.copy()
    size, dim = points.shape
    if dim not in (2, 3):
        raise ValueError(f"TPS holds 2 or 3 dimensions, not {dim}. Use .csv or .npy.")
    origin = origin_of(shape)
    if not isinstance(origin, _TpsOrigin) or origin.size != size:
        blank = (("LM", str(size)),)
        origin = _TpsOrigin(
            suffix=".tps", entries=blank, size=size, name="", missing_mark=_GEOMORPH_MARK
        )
    entries = [("LM3" if dim == 3 else "LM", origin.entries[0][1]), *origin.entries[1:]]
    if shape.name != origin.name:
        entries = [entry for entry in entries if entry[0] != "ID"] + [("ID", shape.name)]
    if origin.scale != 1:
        points /= origin.scale
        tidy = points.round(8)
        points = np.where(tidy * origin.scale == shape.points, tidy, points)
    points[(points == -1).all(axis=1), 0] = np.nextafter(-1, 0)  # or it would read as missing
    parts, start = [], 0
    for key, value in entries:
        parts.append(f"{key}={one_line(value)}\n")
        if _holds_points(key):
            rows = format_rows(points[start : start + int(value)])
            parts.append(rows.replace("nan", origin.missing_mark))
            start += int(value)
    return "".join(parts)


FORMAT = Format(
    suffixes=(".tps",),
    read=read,
    write_shapes=write,
    signature=Signature(
        name="TPS",
        suffixes=(".txt",),
        # A count and its rows, with no key after them, are also a table with a title.
        pattern=re.compile(r"\A\s*LM3? *= *\d+\s.*\n[A-Z]\w* *=", re.IGNORECASE | re.DOTALL),
    ),
    only_landmarks=True,
)
