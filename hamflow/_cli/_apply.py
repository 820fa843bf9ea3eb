"""`hamflow apply`."""

import argparse
import dataclasses
from typing import Any

import numpy as np

from .. import io
from .._atomic import refuse_inputs
from .._shapes import suffix_of
from ..io import SHAPE_SUFFIXES as SUFFIXES
from ..io import safe_file_names
from . import _inputs, _output, _runtime
from ._output import PICTURES, say

NUGGET_NOTE = (
    "note: a nugget moves the control points alone, so what `apply` gives for them falls short of "
    "the warped source of `register`"
)


def run(args: argparse.Namespace) -> None:
    folder = args.out is not None and _output.names_a_folder(args.out)
    suffixes = None if folder else (*SUFFIXES, ".png")
    _output.check_destination(args.out, "--out", suffixes=suffixes)
    _output.check_destination(args.plot, "--plot", suffixes=PICTURES)
    items = _inputs.read(args.points, args)
    if args.specimen is not None:
        items = [_inputs.pick(items, args.specimen, "--specimen")]
    images = any(isinstance(item, io.Image) for item in items)
    if images and args.out is None and args.plot is None:
        raise ValueError("A warped image cannot be printed. Give --out or --plot.")
    _output.check_drawable(args, items[0].points.shape[1])
    names = safe_file_names(item.name for item in items)
    files = [args.out / f"{n}{suffix_of(i)}" for n, i in zip(names, items, strict=True) if folder]
    refuse_inputs(*files)
    _runtime.start()
    flow = _load(args)
    for item in items:
        _inputs.require_dimension(item, flow.points.shape[1], item.name, "the model")
        if isinstance(item, io.Image) and not np.array_equal(item.points, flow.points):
            say(f"warning: the model was not fitted on {item.name}'s grid of pixels")
    if hasattr(flow, "H") and flow.H.nugget > 0:
        say(NUGGET_NOTE)
    size = len(getattr(flow, "control_points", flow.points))
    with _runtime.watching("warping", 100 * size * (size + sum(len(i.points) for i in items))):
        warped = _warp(flow, items, args.time, args.inverse)

    if args.out is not None and folder:
        for file, item in zip(files, warped, strict=True):
            io.write(file, item)
    elif args.out is not None:
        io.write(args.out, warped)
    if args.plot is not None:
        _plot(args.plot, items, warped)
    for written in filter(None, (args.out, args.plot)):
        say(f"wrote {written}")
    shapes = [item for item in warped if isinstance(item, io.Shape)]
    if args.json:
        listed = [{"name": shape.name, "points": _output.listed(shape.points)} for shape in shapes]
        _output.print_json(
            {"points": [x for one in listed for x in one["points"]], "shapes": listed}
        )
    elif args.out is None:
        for shape in shapes:
            _output.print_points(shape.points)


def _load(args: argparse.Namespace) -> Any:
    from ..io._model import load_plain

    flow: Any = load_plain(args.model)
    if hasattr(flow, "settings"):
        raise ValueError(f"{args.model} was trained on a table. Use `hamflow predict`.")
    if hasattr(flow, "head"):
        say("note: this applies the model's flow, and not its head")
    flow = getattr(flow, "flow", flow)
    if flow is None or flow.points.ndim != 2:
        raise ValueError(f"{args.model} holds no flow of points. Open it with hf.io.load.")
    if not hasattr(flow, "H") and (
        args.time != 1 or (args.inverse and not hasattr(flow, "inverse"))
    ):
        raise ValueError(f"{args.model} is not one flow, so leave out --time and --inverse.")
    return flow


def _moved(flow: Any, points: Any, t: float, inverse: bool) -> Any:
    return (flow.inverse if inverse else flow)(points, *[t] * (t != 1))


def warp_image(
    flow: Any, image: io.Image, like: io.Image, t: float = 1.0, inverse: bool = False
) -> io.Image:
    """image∘φ⁻¹, or image∘φ for the inverse, on the pixels of `like`."""
    from ..losses._image import interpolate

    dtype = flow.points.dtype
    origins = _moved(flow, like.points.astype(dtype), t, not inverse)
    values = np.asarray(interpolate(image.values.astype(origins.dtype), origins))
    # Cubic interpolation overshoots at sharp edges.
    values = np.clip(values, image.values.min(), image.values.max())
    return dataclasses.replace(image, values=values.reshape(like.values.shape))


def _warp(flow: Any, items: list[_inputs.Item], t: float, inverse: bool) -> list[_inputs.Item]:
    """All shapes go in one shot. Missing points stay missing."""
    shapes = [item for item in items if isinstance(item, io.Shape)]
    pieces = []
    if shapes:
        points = np.concatenate([shape.points for shape in shapes])
        kept = ~np.isnan(points[:, 0])
        moved = _inputs.refill(_moved(flow, points[kept], t, inverse), kept)
        pieces = np.split(moved, np.cumsum([len(shape.points) for shape in shapes])[:-1])
    return [
        dataclasses.replace(item, points=pieces.pop(0))
        if isinstance(item, io.Shape)
        else warp_image(flow, item, item, t, inverse)
        for item in items
    ]


def _plot(file: Any, items: list[_inputs.Item], warped: list[_inputs.Item]) -> None:
    from .. import plot
    from ..plot._axes import MOVED, SOURCE, add_axes

    figure = _output.new_figure(10, 5)
    dim = 2 if isinstance(items[0], io.Image) else items[0].points.shape[1]
    for cell, shown, color, title in [
        (121, items, SOURCE, "Given"),
        (122, warped, MOVED, "Warped"),
    ]:
        ax = add_axes(figure, cell, dim)
        for item in shown:
            plot.shape(item, ax=ax, color=color)
        ax.set_title(title)
    _output.save_figure(figure, file)
