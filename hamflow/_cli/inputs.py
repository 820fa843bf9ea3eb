"""Read the files that the arguments name."""

import argparse
import functools
from pathlib import Path
from typing import TYPE_CHECKING

from .. import io
from .._base.progress import doing
from .._data.shapes import notes_of
from .._data.specimens import Item, objects_of, pick, require_complete
from .._registration.inputs import Reader, read_options
from .._registration.options import Options
from . import runtime
from .output import say

if TYPE_CHECKING:
    from .._data.reconcile import Reconciled
    from ..problems import Problem


@doing("reading")
def read(
    path: Path, args: argparse.Namespace, columns: str | None = None
) -> list[io.Shape | io.Image]:
    """`io.read` with the user's options. `columns` takes the place of --columns."""
    return io.read(
        path,
        columns=columns or args.columns,
        header=args.header,
        delimiter=args.delimiter,
        decimal=args.decimal,
        dim=args.dim,
        kind=args.kind,
        missing=args.missing,
    )


def reader(args: argparse.Namespace) -> Reader:
    """What reads the subjects of a fit. With --surface it makes a surface of each image."""
    if args.surface is None:
        if args.triangles is not None:
            raise ValueError("--triangles is for the surfaces of segmentations. Add --surface.")
        return functools.partial(read, args=args)

    def surfaces(path: Path) -> list[io.Shape]:
        from .._registration.surfaces import surface

        label = args.surface.split(",") if args.surface else None
        kind = argparse.Namespace(**vars(args) | {"kind": args.kind or "image"})
        return [
            surface(item, label, args.triangles) if isinstance(item, io.Image) else item
            for item in read(path, kind if io.suffix_in(path) == ".npy" else args)
        ]

    runtime.start(float32=args.float32)  # since making a surface imports JAX
    return surfaces


def notes_on(item: Item) -> list[str]:
    """Facts about how a specimen's files were read."""
    parts = objects_of(item).values()
    return list(dict.fromkeys(note for part in parts for note in notes_of(part)))


def options(args: argparse.Namespace, function: str) -> Options:
    """The options of `add_method`, with this function's defaults. JAX must have been started."""
    given = {name: value for name, value in vars(args).items() if value is not None}
    return read_options(function, given, functools.partial(read, args=args))


def read_points(path: Path, args: argparse.Namespace, columns: str | None = None) -> io.Shape:
    """The one shape in a file, or the one that --specimen names."""
    items = read(path, args, columns)
    if len(items) > 1 and args.specimen is None:
        raise ValueError(f"{path} holds {len(items)} shapes. Choose one with --specimen.")
    item = items[0] if len(items) == 1 else pick(items, args.specimen, "specimen")
    if isinstance(item, io.Image):
        raise ValueError(f"{path} holds an image, not points. If it is points, give --kind points.")
    return item


def read_state(args: argparse.Namespace) -> tuple[io.Shape, io.Shape]:
    """The shapes in the arguments POINTS and MOMENTA, which are known to fit together."""
    points = read_points(args.points, args)
    momenta = read_points(args.momenta, args, args.momenta_columns)
    require_complete(points, str(args.points))
    require_complete(momenta, str(args.momenta))
    if points.points.shape != momenta.points.shape:
        raise ValueError(
            f"The shapes differ: {args.points} holds {points.points.shape} and {args.momenta} "
            f"holds {momenta.points.shape}. Give one momentum for each point; `hamflow info` shows "
            "how a file is read."
        )
    return points, momenta


def in_terms_of(
    points: io.Shape, shape: io.Shape, points_file: Path, file: Path, *, matched: bool = False
) -> "Reconciled":
    """`shape` in the unit and the order of `points`, with a note of whatever that took."""
    from .._data.reconcile import reconcile

    found = reconcile(shape, points, str(file), str(points_file), matched=matched)
    for note in found.notes:
        say(f"note: {file}: {note}")
    return found


def own_problem(args: argparse.Namespace) -> "Problem | None":
    """Start JAX, and give a study the problem that POINTS and MOMENTA make, if they were given."""
    if (args.points is None) != (args.momenta is None):
        raise ValueError("Give both POINTS and MOMENTA, or neither.")
    if args.points is None and (args.width, args.nugget, args.kernel) != (None, 0, "gaussian"):
        raise ValueError("--width, --kernel and --nugget need POINTS and MOMENTA.")
    state = None if args.points is None else read_state(args)
    runtime.start()
    if state is None:
        return None
    from .._registration.named_kernels import named_hamiltonian
    from ..problems import Problem

    points, momenta = state
    momenta = in_terms_of(points, momenta, args.points, args.momenta, matched=True).shape
    H = named_hamiltonian(args.kernel, args.width, nugget=args.nugget)
    t1 = 1.0 if args.time is None else args.time
    return Problem(H, points.points, momenta.points, t1=t1, name=points.name)
