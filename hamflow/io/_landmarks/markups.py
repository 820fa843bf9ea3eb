"""Slicer's markups: .mrk.json, or plain .json."""

import dataclasses
import json
import re
import sys
import warnings
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from ..._base.errors import HamflowWarning, some
from ..._data.shapes import Origin, Shape, origin_of
from .._format import Format, Signature
from .._source import RECOPY, Source
from .._space import flip, is_ras, space_note, stored_points
from .common import MILLIMETRES, labels_for_slicer, stated_unit, unit_named

_JsonObject = dict[str, Any]

_SCHEMA = (
    "https://raw.githubusercontent.com/slicer/slicer/master/Modules/Loadable/Markups/Resources/"
    "Schema/markups-schema-v1.0.0.json#"
)
_CURVES = ("Curve", "ClosedCurve")
_UNPLACED = ("undefined", "preview", "missing")


@dataclasses.dataclass(frozen=True, kw_only=True)
class _MarkupOrigin(Origin):
    markup: _JsonObject
    schema: object


def read(source: Source) -> list[Shape]:
    """Read each markup's control points as a shape in LPS. A point never placed is missing."""
    text = source.text
    try:
        document = json.loads(text)
    except json.JSONDecodeError as error:
        raise source.error(f"this is not JSON ({error.msg}). {RECOPY}", error.lineno) from None
    except (RecursionError, ValueError):
        raise source.error(f"the JSON nests too deep, or has too long a number. {RECOPY}") from None
    markups = document.get("markups") if isinstance(document, dict) else None
    if not isinstance(markups, list) or not markups:
        raise source.error('there is no list of "markups". Save it from Slicer as .mrk.json.')
    shapes, empty = [], []
    for index, markup in enumerate(markups):
        if not isinstance(markup, dict) or not isinstance(markup.get("controlPoints", []), list):
            raise source.error(f'markup {index} has no list of "controlPoints". {RECOPY}')
        name = markup.get("name") or (f"{source.name}_{index}" if markups[1:] else source.name)
        if markup.get("controlPoints"):
            shapes.append(_shape(source, markup, index, name, document.get("@schema", _SCHEMA)))
        else:
            empty.append(repr(name))
    if not shapes:
        raise source.error(f'there are no "controlPoints" in {some(empty)}. Place some.')
    if empty:
        source.warn(f"markups with no points are left out: {some(empty)}. Place some in them.")
    return shapes


def _shape(source: Source, markup: _JsonObject, index: int, name: str, schema: object) -> Shape:
    system = str(markup.get("coordinateSystem", "LPS")).upper()  # the schema's default
    if system not in ("LPS", "RAS"):
        raise source.error(f"markup {index} is not in LPS or RAS. Save it in one of them.")
    controls = markup["controlPoints"]
    positions = [_position(control) for control in controls]
    if None in positions:
        raise source.error(
            f"control point {positions.index(None)} of markup {index} needs a "
            '"position" of three finite numbers. Correct it.'
        )
    ras, unit = system == "RAS", _unit_name(markup)
    origin = _MarkupOrigin(
        suffix=".mrk.json",
        notes=(space_note(ras),),
        has_space=True,
        ras=ras,
        unit=stated_unit(source, unit) if unit else None,
        point_names=tuple(_label(control) for control in controls),
        markup=markup,
        schema=schema,
    )
    points = flip(np.array(positions, float), ras)
    return origin.shape(points, _segments(markup.get("type"), points), name)


def _label(control: _JsonObject) -> str:
    label = control.get("label")
    return "" if label is None else str(label)


def _unit_name(markup: _JsonObject) -> str:
    """The unit's code, which stands alone or opens a list with its scheme and its meaning."""
    unit = markup.get("coordinateUnits") or ""
    return str(unit[0] if isinstance(unit, list) else unit)


def _segments(kind: object, points: Float[np.ndarray, "n d"]) -> Int[np.ndarray, "m 2"] | None:
    """The segments that join the placed points of a curve. Other types of markup have none."""
    if kind not in _CURVES:
        return None
    placed = np.flatnonzero(~np.isnan(points[:, 0]))
    segments = np.stack([placed, np.roll(placed, -1)], axis=1)
    return segments if kind == "ClosedCurve" and len(placed) > 2 else segments[:-1]


def _position(control: object) -> list[float] | None:
    """A control point's coordinates, NaN if it was not placed, or None if they are damaged."""
    if not isinstance(control, dict):
        return None
    if control.get("positionStatus") in _UNPLACED:
        return [np.nan] * 3
    position = control.get("position")
    if not isinstance(position, list) or len(position) != 3:
        return None
    finite = all(type(x) in (int, float) and abs(x) <= sys.float_info.max for x in position)
    return position if finite else None


def write(shapes: list[Shape], suffix: str) -> str:
    """One markup a shape, with the labels and display settings that it came with."""
    origin = origin_of(shapes[0])
    schema = origin.schema if isinstance(origin, _MarkupOrigin) else _SCHEMA
    return json.dumps({"@schema": schema, "markups": list(map(_markup, shapes))}, indent=2) + "\n"


def _markup(shape: Shape) -> _JsonObject:
    """The markup that `shape` came from, or a new one, with the shape's points in it."""
    points, origin = stored_points(shape), origin_of(shape)
    markup: _JsonObject = {"type": _type(shape)}
    if isinstance(origin, _MarkupOrigin):
        markup = dict(origin.markup)
    markup.pop("measurements", None)  # they describe the old positions
    if origin and origin.unit and (stated := unit_named(_unit_name(markup))):
        markup = _rescaled(markup, stated / origin.unit)
    if "center" in markup:
        _move_frame(markup, points, shape.name)
    controls = markup.get("controlPoints", [])
    if len(controls) != len(points):
        controls = [{"label": label} for label in labels_for_slicer(shape)]
    moved = [_moved(old, point) for old, point in zip(controls, points.tolist(), strict=True)]
    if origin and origin.unit != unit_named(_unit_name(markup)):
        for code, millimetres in MILLIMETRES.items():
            if millimetres == origin.unit:
                markup["coordinateUnits"] = code if code in ("mm", "um") else [code, "UCUM", code]
    system = "RAS" if is_ras(shape) else "LPS"
    named = {"name": shape.name} if shape.name else {}
    return {**markup, **named, "coordinateSystem": system, "controlPoints": moved}


def _rescaled(markup: _JsonObject, factor: float) -> _JsonObject:
    """The markup with the lengths of its box or plane in another unit."""
    if factor == 1:
        return markup

    def times(holder: _JsonObject, *keys: str) -> _JsonObject:
        lists = {key: holder[key] for key in keys if isinstance(holder.get(key), list)}
        return holder | {key: (factor * np.array(v, float)).tolist() for key, v in lists.items()}

    controls = [times(control, "position") for control in markup["controlPoints"]]
    return times(markup, "center", "size", "planeBounds") | {"controlPoints": controls}


def _type(shape: Shape) -> str:
    """The type of markup that has the shape's cells, if one has, or else a list of points."""
    for kind in _CURVES:
        segments = _segments(kind, shape.points)
        if shape.cells is not None and np.array_equal(shape.cells, np.asarray(segments)):
            return kind
    return "Fiducial"


def _moved(control: _JsonObject, point: list[float]) -> _JsonObject:
    if not np.isnan(point[0]):
        return {**control, "position": point, "positionStatus": "defined"}
    if control.get("positionStatus") in _UNPLACED:
        return control
    return {**control, "position": [0.0] * 3, "positionStatus": "undefined"}


def _move_frame(markup: _JsonObject, points: Float[np.ndarray, "n 3"], name: str) -> None:
    """Carry the centre of a box or a plane along with its control points."""
    before = np.array([_position(control) for control in markup["controlPoints"]], float)
    if np.array_equal(before, points, equal_nan=True):
        return
    centre = _position({"position": markup["center"]})
    if centre is None or before.shape != points.shape or np.isnan(points - before).all():
        raise ValueError(
            f'The "center" of {name!r} cannot be moved with its points. Write them as .fcsv.'
        )
    markup["center"] = (centre + np.nanmean(points - before, axis=0)).tolist()
    markup.pop("baseToNode", None)  # a plane's old frame, which its centre and normal repeat
    message = (
        f"The centre of {name!r} has moved with its control points, but a box or a plane cannot "
        "bend, and it keeps its size and orientation. To deform it, convert it to a mesh."
    )
    warnings.warn(message, HamflowWarning, stacklevel=2)


FORMAT = Format(
    suffixes=(".mrk.json",),
    read=read,
    write_shapes=write,
    signature=Signature(
        name="Slicer's markups",
        suffixes=(".json", ".txt"),
        pattern=re.compile(r'\A\s*\{.*("markups"\s*:\s*\[|markups-schema)', re.DOTALL),
    ),
    only_landmarks=True,
)
