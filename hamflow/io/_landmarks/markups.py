"""Slicer's markups, .mrk.json."""

import dataclasses
import json
import sys
from typing import Any

import numpy as np

from ..._shapes import Origin, Shape, origin_of
from .._format import Format
from .._source import RECOPY, Source
from .._space import flip, is_ras, space_note, stored_points

_JsonObject = dict[str, Any]

_SCHEMA = (
    "https://raw.githubusercontent.com/slicer/slicer/master/Modules/Loadable/Markups/Resources/"
    "Schema/markups-schema-v1.0.0.json#"
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class _MarkupOrigin(Origin):
    markup: _JsonObject
    schema: object


def read(source: Source) -> list[Shape]:
    """One shape for each markup's control points, in LPS. One that was not placed is missing."""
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
    shapes = []
    for index, markup in enumerate(markups):
        controls = markup.get("controlPoints") if isinstance(markup, dict) else None
        if not isinstance(controls, list) or not controls:
            raise source.error(f'markup {index} has no "controlPoints". Place some, or remove it.')
        system = str(markup.get("coordinateSystem", "LPS")).upper()
        if system not in ("LPS", "RAS"):
            raise source.error(f"markup {index} is not in LPS or RAS. Save it in one of them.")
        positions = [_position(control) for control in controls]
        if None in positions:
            raise source.error(
                f"control point {positions.index(None)} of markup {index} needs a "
                '"position" of three finite numbers. Correct it.'
            )
        ras = system == "RAS"
        origin = _MarkupOrigin(
            suffix=".mrk.json",
            notes=(space_note(ras),),
            ras=ras,
            markup=markup,
            schema=document.get("@schema", _SCHEMA),
        )
        name = markup.get("name") or (f"{source.name}_{index}" if markups[1:] else source.name)
        shapes.append(origin.shape(flip(np.array(positions, float), ras), name=name))
    return shapes


def _position(control: object) -> list[float] | None:
    """A control point's coordinates, NaN if it was not placed, or None if they are damaged."""
    if not isinstance(control, dict):
        return None
    if control.get("positionStatus") in ("undefined", "preview", "missing"):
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
    markup: _JsonObject = {"type": "Fiducial"}
    if isinstance(origin, _MarkupOrigin):
        markup = dict(origin.markup)
    markup.pop("measurements", None)  # they describe the old positions
    controls = markup.get("controlPoints", [])
    if len(controls) != len(points):
        controls = [{"label": f"F-{i + 1}"} for i in range(len(points))]
    moved = [
        {**control, "position": [0.0] * 3, "positionStatus": "undefined"}
        if np.isnan(point[0])
        else {**control, "position": point, "positionStatus": "defined"}
        for control, point in zip(controls, points.tolist(), strict=True)
    ]
    system = "RAS" if is_ras(shape) else "LPS"
    named = {"name": shape.name} if shape.name else {}
    return {**markup, **named, "coordinateSystem": system, "controlPoints": moved}


FORMAT = Format(suffixes=(".mrk.json",), read=read, write_shapes=write)
