"""A saved atlas: one .npz file of plain arrays, with a header in JSON."""

import json
import os
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from ..._base.atomic import MAX_BYTES, replacing, without_folder
from ..._data.objects import Objects
from ..._data.shapes import Image, Origin, Shape, origin_of, suffix_of
from ..._data.specimens import FlowPoints, objects_of
from ..._serialization import read_arrays
from ..._version import __version__

FORMAT, VERSION = "hamflow atlas", 1

_ARRAYS = "control_points", "momenta", "alignments", "history"
_FACTS = "names", "objective", "status", "left_out", "settings", "options", "flow_tol"
_ORIGIN = "has_space", "ras", "unit", "point_names", "axes"  # by which other files are matched


class Contents(NamedTuple):
    """All of an atlas but its subjects' shapes. `Atlas` explains most of it.

    Attributes:
        template: The template, with the points that a flow moves for it.
        alignments: From the template's frame to each subject's own.
        options: The options of the fit, without the control points.
        flow_tol: The tolerance of the kernel's Gaussians.
    """

    template: FlowPoints
    control_points: Float[np.ndarray, "m d"]
    momenta: Float[np.ndarray, "subjects m d"]
    alignments: Float[np.ndarray, "subjects d+1 d+1"]
    history: Float[np.ndarray, " rounds"]
    names: tuple[str, ...]
    objective: float
    status: str
    left_out: Mapping[str, str]
    settings: Mapping[str, object]
    options: Mapping[str, object]
    flow_tol: float | None


def write(path: str | os.PathLike[str], contents: Contents) -> None:
    """Save an atlas, whole or not at all."""
    fields = contents._asdict()
    arrays, objects = {name: fields[name] for name in _ARRAYS}, []
    for number, (key, shape) in enumerate(objects_of(contents.template.specimen).items()):
        if isinstance(shape, Image):
            own = {
                "points": contents.template.nodes[key],
                "voxels": shape.values,
                "affine": shape.affine,
            }
        else:
            own = {"points": shape.points, "cells": shape.cells}
        arrays |= {f"{name}_{number}": array for name, array in own.items() if array is not None}
        origin = origin_of(shape)
        stated = origin and {name: vars(origin)[name] for name in _ORIGIN}
        objects.append({"key": key, "name": shape.name, "origin": stated})
    if sum(array.nbytes for array in arrays.values()) > 0.99 * MAX_BYTES:
        raise ValueError(f"{path}: the atlas exceeds 1 GiB. Use fewer control points.")
    header = {"format": FORMAT, "version": VERSION, "hamflow": __version__, "objects": objects}
    header |= {name: fields[name] for name in _FACTS}
    header["left_out"] = {name: without_folder(why) for name, why in contents.left_out.items()}
    with replacing(path) as scratch, scratch.open("wb") as stream:
        np.savez(stream, header=json.dumps(header, default=_refuse), **arrays)


def _refuse(value: object) -> None:
    raise ValueError(f"An atlas cannot save a {type(value).__name__}. Give that option by name.")


def read(path: str | os.PathLike[str]) -> Contents:
    """Open a saved atlas, and check that its arrays fit together."""
    try:
        with open(path, "rb") as stream:
            arrays = read_arrays(stream)
        header = json.loads(str(arrays["header"]))
        if header["format"] != FORMAT:
            raise ValueError(f"it holds a {header['format']}")
        if header["version"] <= VERSION:
            return _contents(arrays)
    except OSError as error:
        raise ValueError(f"{path}: {error.strerror}. Check the name and the path.") from None
    except Exception as error:  # damage can surface in zipfile, NumPy, json or a constructor
        raise ValueError(
            f"{path}: this is not a hamflow atlas, or it is damaged ({error}). Give an atlas.npz "
            "from `hamflow atlas` or `Atlas.save`, or copy it again."
        ) from None
    raise ValueError(
        f"{path}: this atlas is from a newer version of hamflow ({header.get('hamflow')}). This is "
        f"{__version__}: upgrade it."
    )


def _contents(arrays: Mapping[str, np.ndarray]) -> Contents:
    header, objects, nodes = json.loads(str(arrays["header"])), {}, {}
    for number, entry in enumerate(header["objects"]):
        key, points = entry["key"], arrays[f"points_{number}"]
        if (voxels := arrays.get(f"voxels_{number}")) is None:
            one: Shape | Image = Shape(points, arrays.get(f"cells_{number}"), entry["name"])
        else:
            one = Image(voxels, entry["name"], affine=arrays.get(f"affine_{number}"))
            nodes[key] = Shape(points).points  # which checks them
        objects[key] = _with_origin(one, entry["origin"])
    template = FlowPoints(objects[""] if "" in objects else Objects(objects, "template"), nodes)
    fields = {name: header[name] for name in _FACTS}
    fields.update({name: arrays[name] for name in _ARRAYS}, names=tuple(header["names"]))
    contents = Contents(template, **fields)
    count, (points, dim) = len(contents.names), contents.control_points.shape
    shapes_found = contents.momenta.shape, contents.alignments.shape, template.points.shape[1]
    if shapes_found != ((count, points, dim), (count, dim + 1, dim + 1), dim):
        raise ValueError("its arrays do not fit together")
    return contents


def _with_origin(one: Shape | Image, stated: dict[str, Any] | None) -> Shape | Image:
    """One of the template's objects, with what its file stated."""
    if stated is None:
        return one
    stated |= {key: tuple(stated[key]) for key in ("point_names", "axes")}
    origin = Origin(suffix=suffix_of(one), **stated)
    if isinstance(one, Image):
        return origin.image(one.values, one.name, one.affine)
    return origin.shape(one.points, one.cells, one.name)
