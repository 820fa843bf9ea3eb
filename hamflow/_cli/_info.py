"""`hamflow info`."""

import argparse
from typing import Any

import numpy as np

from .. import io
from .._shapes import notes_of
from . import _inputs, _runtime
from ._output import listed, print_facts, print_json, print_table


def run(args: argparse.Namespace) -> None:
    if args.file.suffix.lower() == ".npz":
        return _describe_model(args)
    items = _inputs.read(args.file, args)
    if args.json:
        return print_json({"shapes": [_as_json(item) for item in items]})
    header = ["index", "name", "holds", "missing", "lower corner", "upper corner"]
    print_table(header, ([i, item.name, *_summary(item)] for i, item in enumerate(items)))
    for note in dict.fromkeys(note for item in items for note in notes_of(item)):
        print(f"note: {note}")


def _as_json(item: _inputs.Item) -> dict[str, Any]:
    common = {"name": item.name, "notes": notes_of(item), "cells": item.cells}
    if isinstance(item, io.Image):
        return common | {"points": None, "image_shape": item.values.shape}
    return common | {"points": listed(item.points)}


def _summary(item: _inputs.Item) -> list[Any]:
    if isinstance(item, io.Image):
        size, values = " x ".join(map(str, item.values.shape)), item.values
        return [f"an image of {size}, from {values.min():.6g} to {values.max():.6g}", *[None] * 3]
    x = item.points[_inputs.present(item)]
    holds = f"{len(item.points)} points in {x.shape[1]}-D"
    if item.cells is not None:
        holds += f", {len(item.cells)} {'segments' if item.cells.shape[1] == 2 else 'triangles'}"
    corners = [_corner(f(x, axis=0)) if len(x) else None for f in (np.min, np.max)]
    return [holds, len(item.points) - len(x), *corners]


def _corner(x: np.ndarray) -> str:
    return " ".join([f"{value:.5g}" for value in x[:3]] + ["..."] * (len(x) > 3))


def _describe_model(args: argparse.Namespace) -> None:
    _runtime.start()
    from .._serialization import load_plain

    model = load_plain(args.file)
    facts, flow = _facts(model), _flow_of(model)
    if args.json:
        source = {"name": "source", "points": getattr(flow, "points", None), "cells": None}
        return print_json({"model": facts, "shapes": [source | {"notes": []}] if flow else []})
    print_facts(["model", str(args.file)], facts)


def _flow_of(model: Any) -> Any:
    model = getattr(model, "model", model)
    return getattr(model, "flow", model)


def _facts(model: Any) -> dict[str, Any]:
    flow = _flow_of(model)
    facts: dict[str, Any] = {"type": "a head alone" if flow is None else type(flow).__name__}
    if hasattr(flow, "blocks"):
        facts["blocks"] = [type(block).__name__ for block in flow.blocks]
    if hasattr(flow, "H"):
        from ..kernels import terms_of

        parts = terms_of(flow.H.kernel)
        facts |= {
            "kernel": " + ".join(type(part).__name__ for part in parts),
            "widths": [float(part.width) for part in parts if hasattr(part, "width")],
            "nugget": float(flow.H.nugget),
            "dim": flow.points[0].size,
            "control_points": len(getattr(flow, "control_points", flow.points)),
            "steps": getattr(flow, "steps", None),
            "layers": getattr(flow, "layers", None),
            "aligned": getattr(flow, "alignment", None) is not None,
            "energy": float(flow.energy),
            "distance": float(flow.length),
        }
    if flow is not model:
        facts["head"] = type(getattr(model, "model", model).head.kernel).__name__
    if hasattr(model, "settings"):
        facts |= {"inputs": model.columns, "targets": model.targets, "classes": model.classes}
        facts |= {"objective": model.objective, "status": model.status}
    return facts
