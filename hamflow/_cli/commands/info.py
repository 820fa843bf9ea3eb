"""`hamflow info`: show how hamflow reads a file of shapes, an image or a saved model."""

import argparse
from pathlib import Path

import numpy as np

from ... import io
from ..._data.grids import Grid
from ..._data.shapes import grid_of, notes_of
from ..._data.specimens import present
from .. import inputs, runtime
from ..arguments import Commands, add_reading, command
from ..output import listed, print_facts, print_json, print_table


def add_parser(commands: Commands) -> None:
    parser = command(commands, "info", "show what hamflow reads from a file or a folder")
    parser.add_argument("file", type=Path, metavar="FILE", help="shapes, an image or a model")
    add_reading(parser)


def run(args: argparse.Namespace) -> None:
    if args.file.suffix.lower() == ".npz":
        return _describe_model(args)
    items = inputs.read(args.file, args)
    if args.json:
        return print_json({"shapes": [_as_json(item) for item in items]})
    header = ["index", "name", "holds", "missing", "lower corner", "upper corner"]
    print_table(header, ([i, item.name, *_summary(item)] for i, item in enumerate(items)))
    for note in dict.fromkeys(note for item in items for note in notes_of(item)):
        print(f"note: {note}")


def _as_json(item: io.Shape | io.Image) -> dict[str, object]:
    common = {"name": item.name, "notes": notes_of(item), "cells": item.cells}
    if isinstance(item, io.Image):
        grid = grid_of(item)
        return common | {
            "points": None,
            "image_shape": grid.shape,
            "affine": item.affine,
            "spacing": grid.spacing,
            "extent": _extent(grid),
            "range": [item.values.min(), item.values.max()],
        }
    return common | {"points": listed(item.points)}


def _summary(item: io.Shape | io.Image) -> list[object]:
    """An item's cells in the printed table: what it holds, its missing points and its corners."""
    if isinstance(item, io.Image):
        size, values = " x ".join(map(str, item.values.shape)), item.values
        holds = f"an image of {size}, from {values.min():.6g} to {values.max():.6g}"
        if item.affine is None:
            return [holds, *[None] * 3]
        spacing = " x ".join(f"{step:.5g}" for step in grid_of(item).spacing)
        return [f"{holds}, spaced {spacing}", None, *map(_corner, _extent(grid_of(item)))]
    x = item.points[present(item)]
    holds = f"{len(item.points)} points in {x.shape[1]}-D"
    if item.cells is not None:
        holds += f", {len(item.cells)} {'segments' if item.cells.shape[1] == 2 else 'triangles'}"
    corners = [_corner(f(x, axis=0)) if len(x) else None for f in (np.min, np.max)]
    return [holds, len(item.points) - len(x), *corners]


def _extent(grid: Grid) -> list[np.ndarray]:
    """The lower and the upper corner of the box that holds all of every voxel."""
    return [grid.corners().min(axis=0), grid.corners().max(axis=0)]


def _corner(x: np.ndarray) -> str:
    return " ".join([f"{value:.5g}" for value in x[:3]] + ["..."] * (len(x) > 3))


def _describe_model(args: argparse.Namespace) -> None:
    runtime.start()
    from ..._serialization import load_plain
    from .. import models

    saved = load_plain(args.file)
    facts, flow = models.facts(saved), models.flow_of(saved)
    if not args.json:
        return print_facts(["model", str(args.file)], facts)
    shapes: list[dict[str, object]] = []
    if flow is not None:
        shapes.append({"name": "source", "points": flow.points, "cells": None, "notes": []})
    print_json({"model": facts, "shapes": shapes})
