"""`hamflow shoot`."""

import argparse
import dataclasses
import math
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np
from jaxtyping import Float

from ... import io
from ..._base.atomic import is_input, refuse_inputs, replacing
from ..._data.shapes import suffix_of
from ..._data.specimens import present, refill, require_dimension
from ..._registration.names import KERNELS
from .. import bars, inputs, output, runtime
from ..arguments import (
    SPECIMEN,
    Commands,
    add_kernel,
    add_reading,
    add_stepping,
    command,
    count,
    finite,
    positive,
)
from ..output import PICTURES, say
from ..runs.folder import Folder, adding, claimed, last_step

if TYPE_CHECKING:
    from ..._hamiltonians import KernelHamiltonian
    from ..._integration import Path as Shot

Points = Float[np.ndarray, "_ d"]

_MOST_SAVED = 200  # times; more steps than this are not all kept
_LOOKALIKES = ("points_path/path*", "carried_path/path*", "carried.*", "distances.csv")


class _Track(NamedTuple):
    """A shape that was given, and its points at each time."""

    shape: io.Shape
    frames: Float[np.ndarray, "times n d"]

    @property
    def end(self) -> io.Shape:
        return dataclasses.replace(self.shape, points=self.frames[-1])


def add_parser(commands: Commands) -> None:
    parser = command(commands, "shoot", "integrate the geodesic of points and their momenta")
    add = parser.add_argument
    add("points", type=Path, metavar="POINTS", help="the positions")
    add("momenta", type=Path, metavar="MOMENTA", help="one momentum for each point")
    add_kernel(parser, "; Deformetrica's kernel width divided by sqrt(2)", KERNELS)
    add("--mean-field", action="store_true", help="the momenta are N times the plain ones")
    add("--time", type=finite, default=1.0, metavar="T", help="the end time (default: 1)")
    add_stepping(parser, steps="adaptive", kernel_tol="exact")
    add("--layers", type=count, metavar="L", help="run a network of L layers, and not the flow")
    add("--tol", type=positive, help="the error allowed in an adaptive step (default: 1e-9)")
    add("--max-steps", type=count, default=100_000, metavar="N", help="of the adaptive solver")
    add("--carry", type=Path, metavar="FILE", help="more points, or a mesh, for the flow to move")
    add("--specimen", metavar="NAME", help=f"which to take from a collection: {SPECIMEN}")
    add(
        "--out",
        type=Path,
        metavar="PATH",
        help="a folder for all results, a .npz for the whole path, a .json, "
        "or a file of points for the end points",
    )
    add("--plot", type=Path, metavar="FILE", help="a .png, .pdf or .svg, or a .gif to animate")
    add_reading(parser, momenta=True)


def run(args: argparse.Namespace) -> None:
    is_folder = args.out is not None and output.names_a_folder(args.out)
    suffixes = None if is_folder else (".npz", ".json", *io.SHAPE_SUFFIXES)
    output.check_destination(args.out, "--out", suffixes=suffixes)
    output.check_destination(args.plot, "--plot", suffixes=(*PICTURES, ".gif"))
    with claimed(args.out if is_folder else None, "shoot", _LOOKALIKES) as folder:
        _run(args, folder)


def _run(args: argparse.Namespace, folder: Folder | None) -> None:
    points, momenta, carry = _read(args)
    _check(args, folder, {"points": points, "momenta": momenta, "carried": carry})
    dtype = runtime.start(float32=args.float32)
    p = inputs.in_terms_of(points, momenta, args.points, args.momenta, matched=True)
    z = None if carry is None else inputs.in_terms_of(points, carry, args.points, args.carry)
    q0, p0 = points.points.astype(dtype), p.shape.points.astype(dtype)
    z0 = None if z is None else z.shape.points[present(z.shape)].astype(dtype)
    pairs = (len(q0) + 2000) * (len(q0) + (0 if z0 is None else len(z0)))
    H = _hamiltonian(args, q0, z0)
    with bars.for_shots("shooting", pairs * (4 * args.steps if args.steps else 100)):
        path = _shoot(args, H, q0, p0, z0)
    drift = float(path.drift)
    tracks = {"points": _Track(points, np.asarray(path.q, float))}
    report = output.with_version(
        {"q": path.q[-1], "p": path.p[-1], "hamiltonian": path.hamiltonian[0], "drift": drift}
    )
    end_momenta = dataclasses.replace(momenta, points=p.restore(path.p[-1]))
    if carry is not None and z is not None:
        frames = refill(np.asarray(path.carried), present(carry))
        tracks["carried"] = _Track(carry, z.restore(frames))
        report["carried"] = output.listed(tracks["carried"].frames[-1])

    def show(*, is_saved: bool = False) -> None:
        if args.json:
            return output.print_json(report)
        print(f"# H = {float(path.hamiltonian[0]):.10g}, drift = {drift:.2g}")
        if not is_saved:
            print(f"# the {'points' if carry is None else 'carried points'} at t = {args.time:g}")
            output.print_points(tracks["points" if carry is None else "carried"].frames[-1])

    if args.out is not None:
        with output.or_else(show), last_step(folder) as staged:
            if folder is None:
                _write_file(args.out, tracks, path, report)
            else:
                _write_folder(staged(args.out), tracks, end_momenta, path, report)
        say(f"wrote {args.out}")
    show(is_saved=args.out is not None)
    if args.plot is not None:
        _plot(args.plot, path, H)
        say(f"wrote {args.plot}")


def _check(
    args: argparse.Namespace, folder: Folder | None, given: Mapping[str, io.Shape | None]
) -> None:
    """Refuse before the shot what could not be written after it."""
    shapes = {name: shape for name, shape in given.items() if shape is not None}
    refuse_inputs(args.out, args.plot)
    if folder is not None:
        names = ["report.json", *(f"{name}{suffix_of(shape)}" for name, shape in shapes.items())]
        series = [args.out / f"{name}_path" for name in shapes if name != "momenta"]
        folder.check((args.out / name for name in names), series)
    elif args.out and "carried" in shapes and io.suffix_in(args.out) not in (".json", ".npz"):
        refuse_inputs(_carried_file(args.out))


def _carried_file(file: Path) -> Path:
    """Where the carried points go, when the end points go to this file."""
    suffix = io.suffix_in(file)
    return file.with_name(f"{file.name[: -len(suffix)]}_carried{suffix}")


def _hamiltonian(args: argparse.Namespace, q0: Points, z0: Points | None) -> "KernelHamiltonian":
    from ..._registration.named_kernels import check_digits, named_hamiltonian
    from ..._registration.summing import shot_tolerance

    if args.float32 and args.width is not None:
        check_digits(q0, args.width)
    tol, advice = shot_tolerance(args.kernel, args.width, args.kernel_tol, q0, z0)
    if advice is not None:
        say(f"note: {advice}")
    return named_hamiltonian(
        args.kernel, args.width, tol=tol, nugget=args.nugget, mean_field=args.mean_field
    )


def _shoot(
    args: argparse.Namespace, H: "KernelHamiltonian", q0: Points, p0: Points, z0: Points | None
) -> "Shot":
    from ... import shoot, shoot_layers

    if args.layers is None:
        options = {"steps": args.steps, "solver": args.solver, "max_steps": args.max_steps}
        save = _saved_times(args)
        return shoot(H, q0, p0, t1=args.time, rtol=args.tol, carry=z0, save=save, **options)
    if (args.steps, args.solver, args.tol, args.time) != (None, None, None, 1):
        raise ValueError(
            "--layers takes steps of its own. Leave out --steps, --solver, --tol and --time."
        )
    return shoot_layers(H, q0, p0, layers=args.layers, carry=z0)


def _read(args: argparse.Namespace) -> tuple[io.Shape, io.Shape, io.Shape | None]:
    points, momenta = inputs.read_state(args)
    carry = None if args.carry is None else inputs.read_points(args.carry, args)
    if carry is not None:
        require_dimension(carry, points.points.shape[1], str(args.carry), str(args.points))
    return points, momenta, carry


def _saved_times(args: argparse.Namespace) -> Literal["steps", "end"] | Float[np.ndarray, " times"]:
    if args.steps is None or args.steps <= _MOST_SAVED:
        return "steps"
    if args.time == 0:
        return "end"
    stride = math.ceil(args.steps / _MOST_SAVED)
    return np.arange(0, args.steps, stride) / args.steps * args.time


def _write_folder(
    folder: Path,
    tracks: Mapping[str, _Track],
    end_momenta: io.Shape,
    path: "Shot",
    report: Mapping[str, object],
) -> None:
    for name, track in tracks.items():
        io.write(folder / f"{name}{suffix_of(track.shape)}", track.end)
        is_whole = track.shape.cells is not None or np.isfinite(track.frames).all()
        if track.frames.shape[2] in (2, 3) and is_whole:
            io.write_series(folder / f"{name}_path", track.shape, track.frames, np.asarray(path.t))
    io.write(folder / f"momenta{suffix_of(end_momenta)}", end_momenta)
    output.write_json(folder / "report.json", report)


def _write_file(
    file: Path, tracks: Mapping[str, _Track], path: "Shot", report: Mapping[str, object]
) -> None:
    suffix, carried = io.suffix_in(file), tracks.get("carried")
    if suffix == ".json":
        output.write_json(file, report)
    elif suffix == ".npz":
        _write_arrays(file, path, carried)
    else:
        io.write(file, tracks["points"].end)
        beside = _carried_file(file)
        if carried is not None:
            with adding(beside):
                io.write(beside, carried.end)
            say(f"wrote {beside}")
        elif beside.exists() and not is_input(beside):
            say(f"warning: {beside} is from another run, and stays as it is")


def _write_arrays(file: Path, path: "Shot", carried: _Track | None) -> None:
    arrays = {
        "t": path.t,
        "q": path.q,
        "p": path.p,
        "hamiltonian": path.hamiltonian,
        "alpha": path.alpha,
        "carried": None if carried is None else carried.frames,
    }
    known = {name: array for name, array in arrays.items() if array is not None}
    with replacing(file) as scratch, scratch.open("wb") as stream:
        np.savez(stream, **known)  # type: ignore[arg-type]


def _plot(file: Path, path: "Shot", H: "KernelHamiltonian") -> None:
    from ... import plot

    if file.suffix.lower() == ".gif":
        ax = plot.add_axes(output.new_figure(5, 5), 111, plot.dimension_of(path))
        with replacing(file) as scratch:
            return plot.animation(path, H=H, ax=ax).save(scratch, writer="pillow")
    figure = output.new_figure(11, 6)
    cells = figure.add_gridspec(1, 2, width_ratios=[2, 1])
    ax = plot.path(path, H=H, ax=plot.add_axes(figure, cells[0], plot.dimension_of(path)))
    if ax.get_legend_handles_labels()[0]:
        ax.legend(frameon=False, ncols=4, loc="lower center", bbox_to_anchor=(0.5, 1))
    plot.drift(path, ax=figure.add_subplot(cells[1])).set_box_aspect(1)
    output.save_figure(figure, file)
