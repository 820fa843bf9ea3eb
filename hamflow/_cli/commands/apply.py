"""`hamflow apply`: warp shapes and images with a saved flow."""

import argparse
import contextlib
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from ... import io
from ..._base.atomic import refuse_inputs
from ..._base.errors import some
from ..._data.shapes import dimension_of, grid_of, suffix_of
from ..._data.specimens import pick, require_dimension
from .. import bars, inputs, output, runtime
from ..arguments import SPECIMEN, Commands, add_reading, command, finite
from ..output import NUGGET_NOTE, PICTURES, say

if TYPE_CHECKING:
    from ..._flows import AbstractFlow


def add_parser(commands: Commands) -> None:
    parser = command(commands, "apply", "warp points, a mesh or an image with a saved model")
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL", help="a saved flow, such as the model.npz of register")
    add("points", type=Path, metavar="POINTS", help="a file or a folder of what to warp")
    add("--inverse", action="store_true", help="go from the target's space to the source's")
    add("--time", type=finite, default=1.0, metavar="T", help="how far to go (default: 1)")
    add(
        "--like",
        type=Path,
        metavar="FILE",
        help="an image on whose grid to give warped images (default: the target's, or with "
        "--inverse the source's; for PNG and .npy, their own)",
    )
    add(
        "--labels",
        action=argparse.BooleanOptionalAction,
        help="whether the images are labels or masks, which get no new values (default: as seen)",
    )
    add(
        "--fill",
        type=float,
        metavar="VALUE",
        help="the value outside an image (default: its own background)",
    )
    add("--specimen", metavar="NAME", help=f"{SPECIMEN} (default: all)")
    add("--out", type=Path, metavar="PATH", help="a file, in the format of its suffix, or a folder")
    add("--plot", type=Path, metavar="FILE", help="a .png, .pdf or .svg of before and after")
    add_reading(parser)


def run(args: argparse.Namespace) -> None:
    is_folder = output.check_file_or_folder(args.out, io.WRITE_SUFFIXES)
    output.check_destination(args.plot, "--plot", suffixes=PICTURES)
    items = _read_items(args)
    has_images = any(isinstance(item, io.Image) for item in items)
    if has_images and args.out is None and args.plot is None:
        raise ValueError("A warped image cannot be printed. Give --out or --plot.")
    if not has_images and (args.like, args.labels, args.fill) != (None, None, None):
        raise ValueError(
            f"--like, --labels and --fill are for images, and {args.points} holds none. Leave them "
            "out, or give --kind image for an array."
        )
    like = None if args.like is None else _read_like(args)
    output.check_drawable(args, _outline(items[0]).points.shape[1])
    refuse_inputs(*(_files_in(args.out, items) if is_folder else []))
    runtime.start()
    flow = _load_flow(args)
    items = _in_dimension(args, items, flow.points.shape[1])
    warped = _warp(args, flow, items, like)
    files = _files_in(args.out, warped) if is_folder else []  # a new grid may need another format
    with output.or_else(lambda: _print(args, warped, is_saved=False)):
        if is_folder:
            for file, item in zip(files, warped, strict=True):
                io.write(file, item)
        elif args.out is not None:
            io.write(args.out, warped)
    if len(files) > 1:
        _point_out_others(files)
    _print(args, warped, is_saved=args.out is not None)
    if args.plot is not None:
        _plot(args.plot, items, warped)
    for written in filter(None, (args.out, args.plot)):
        say(f"wrote {written}")


def _read_items(args: argparse.Namespace) -> list[io.Shape | io.Image]:
    items = inputs.read(args.points, args)
    return items if args.specimen is None else [pick(items, args.specimen, "specimen")]


def _in_dimension(
    args: argparse.Namespace, items: list[io.Shape | io.Image], dim: int
) -> list[io.Shape | io.Image]:
    """The items, read again in the model's dimension if their files allow both 2-D and 3-D.

    A mesh whose z is 0 throughout is read as 2-D by default, but it may just lie flat in space.
    """
    if args.dim is None and any(dimension_of(item) != dim for item in items):
        with contextlib.suppress(ValueError):  # `_warp` then refuses the mismatch more clearly
            return _read_items(argparse.Namespace(**vars(args) | {"dim": dim}))
    return items


def _read_like(args: argparse.Namespace) -> io.Image:
    first, *others = io.read(args.like, dim=args.dim, kind="image")
    if others or not isinstance(first, io.Image):
        raise ValueError(f"--like {args.like}: this is not one image. Give the file of one.")
    return first


def _outline(item: io.Shape | io.Image) -> io.Shape:
    """The shape itself, or the corners of an image, whose voxels may number millions."""
    return item if isinstance(item, io.Shape) else io.Shape(grid_of(item).corners())


def _print(
    args: argparse.Namespace, warped: Sequence[io.Shape | io.Image], *, is_saved: bool
) -> None:
    shapes = [item for item in warped if isinstance(item, io.Shape)]
    if args.json:
        listed = [{"name": each.name, "points": output.listed(each.points)} for each in shapes]
        points = [point for each in shapes for point in output.listed(each.points)]
        output.print_json({"points": points, "shapes": listed})
    elif not is_saved:
        for shape in shapes:
            output.print_points(shape.points)


def _point_out_others(files: Sequence[Path]) -> None:
    """Warn of similar files in the folder. None is removed, since a loop may be gathering them."""
    suffixes = {file.suffix for file in files}
    alike = {file for file in files[0].parent.iterdir() if file.suffix in suffixes}
    if others := sorted(map(str, alike - set(files))):
        say(f"warning: these are from another run, and stay as they are: {some(others)}")


def _files_in(folder: Path, items: Sequence[io.Shape | io.Image]) -> list[Path]:
    names = io.safe_file_names(item.name for item in items)
    return [folder / f"{name}{suffix_of(item)}" for name, item in zip(names, items, strict=True)]


def _load_flow(args: argparse.Namespace) -> "AbstractFlow":
    """Load the model, and return its flow. A model that does not move points is refused."""
    from ..._fitting import Model
    from ..._serialization import load_plain
    from ..._supervised import Trained
    from .. import models

    saved = load_plain(args.model)
    if isinstance(saved, Trained):
        raise ValueError(f"{args.model} was trained on a table. Use `hamflow predict`.")
    if isinstance(saved, Model):
        say("note: this applies the model's flow, and not its head")
    flow = models.flow_of(saved)
    if flow is None or flow.points.ndim != 2:
        raise ValueError(f"{args.model} holds no flow of points. Open it with hf.io.load.")
    return flow


def _warp(
    args: argparse.Namespace,
    flow: "AbstractFlow",
    items: Sequence[io.Shape | io.Image],
    like: io.Image | None,
) -> list[io.Shape | io.Image]:
    """Move the items by the flow, and say what had to be converted."""
    from ..._registration.applying import apply, conversions_for
    from .. import models

    for item in items if like is None else [*items, like]:
        require_dimension(_outline(item), flow.points.shape[1], item.name, "the model")
    if isinstance(flow, models.KernelFlow) and flow.H.nugget > 0:
        say(NUGGET_NOTE)
    for note in conversions_for(flow, items):
        say(f"note: {args.points}: {note}")
    sources = models.count_control_points(flow)
    counts = (
        item.values.size if isinstance(item, io.Image) else len(item.points) for item in items
    )
    pairs = sources * (sources + sum(counts))
    with bars.for_shots("warping", 100 * pairs):  # about the evaluations of an adaptive shot
        return apply(
            flow,
            items,
            t=args.time,
            inverse=args.inverse,
            like=like,
            labels=args.labels,
            fill=args.fill,
        )


def _plot(
    file: Path, items: Sequence[io.Shape | io.Image], warped: Sequence[io.Shape | io.Image]
) -> None:
    from ... import plot

    figure = output.new_figure(10, 5)
    dim = 2 if isinstance(items[0], io.Image) else items[0].points.shape[1]
    for cell, shown, color, title in [
        (121, items, plot.SOURCE, "Given"),
        (122, warped, plot.MOVED, "Warped"),
    ]:
        ax = plot.add_axes(figure, cell, dim)
        for item in shown:
            plot.shape(item, ax=ax, color=color)
        ax.set_title(title)
    output.save_figure(figure, file)
