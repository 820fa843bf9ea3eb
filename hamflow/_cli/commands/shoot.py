"""`hamflow shoot`: integrate the geodesic of points and momenta that are given in files."""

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
from ..._data.grids import Points
from ..._data.shapes import suffix_of
from ..._data.specimens import present, refill, require_dimension
from .. import bars, inputs, output, runtime
from ..arguments import Commands, add_integration, add_shot, add_stepping, command, count
from ..output import PICTURES, say
from ..runs.folder import Folder, adding, claimed, last_step

if TYPE_CHECKING:
    from ..._hamiltonians import KernelHamiltonian
    from ..._integration import Path as Shot

_MOST_SAVED = 200  # times; of a shot with more equal steps, only every so many are kept
_LOOKALIKES = ("points_path/path*", "carried_path/path*", "carried.*", "distances.csv")


class _Track(NamedTuple):
    """A shape as it was read, with its points at each saved time."""

    shape: io.Shape
    frames: Float[np.ndarray, "times n d"]

    @property
    def end(self) -> io.Shape:
        return dataclasses.replace(self.shape, points=self.frames[-1])


def add_parser(commands: Commands) -> None:
    parser = command(commands, "shoot", "integrate the geodesic of points and their momenta")
    add_shot(parser)
    add_integration(parser, tol="1e-9, or 1e-5 with --float32")
    add_stepping(parser, steps="adaptive", kernel_tol="exact")
    add = parser.add_argument
    add("--layers", type=count, metavar="L", help="run a network of L layers, and not the flow")
    add("--carry", type=Path, metavar="FILE", help="more points, or a mesh, for the flow to move")
    add(
        "--out",
        type=Path,
        metavar="PATH",
        help="a folder for all results, a .npz for the whole path, a .json, "
        "or a file of points for the end points",
    )
    add("--plot", type=Path, metavar="FILE", help="a .png, .pdf or .svg, or a .gif to animate")


def run(args: argparse.Namespace) -> None:
    is_folder = output.check_file_or_folder(args.out, (".npz", ".json", *io.SHAPE_SUFFIXES))
    output.check_destination(args.plot, "--plot", suffixes=(*PICTURES, ".gif"))
    with claimed(args.out if is_folder else None, "shoot", _LOOKALIKES) as folder:
        _run(args, folder)


def _run(args: argparse.Namespace, folder: Folder | None) -> None:
    points, momenta = inputs.read_state(args)
    carry = read_carry(args, points)
    _check(args, folder, {"points": points, "momenta": momenta, "carried": carry})
    dtype = runtime.start(float32=args.float32)
    p = inputs.in_terms_of(points, momenta, args.points, args.momenta, matched=True)
    z = None if carry is None else inputs.in_terms_of(points, carry, args.points, args.carry)
    q0, p0 = points.points.astype(dtype), p.shape.points.astype(dtype)
    z0 = None if z is None else z.shape.points[present(z.shape)].astype(dtype)
    # The bar needs only a rough estimate: 4 evaluations in a step, or 100 in an adaptive shot.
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
    """Refuse, before the shot, results that could not be written after it."""
    shapes = {name: shape for name, shape in given.items() if shape is not None}
    refuse_inputs(args.out, args.plot)
    if folder is not None:
        names = ["report.json", *(f"{name}{suffix_of(shape)}" for name, shape in shapes.items())]
        series = [args.out / f"{name}_path" for name in shapes if name != "momenta"]
        folder.check((args.out / name for name in names), series)
    elif args.out and "carried" in shapes and io.suffix_in(args.out) not in (".json", ".npz"):
        refuse_inputs(_carried_file(args.out))


def _carried_file(file: Path) -> Path:
    """The file for the carried points when the end points go to `file`: end_carried.csv, say."""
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


def read_carry(args: argparse.Namespace, points: io.Shape) -> io.Shape | None:
    """Read the shape of --carry, if it was given. It must have the dimension of the points."""
    if args.carry is None:
        return None
    carry = inputs.read_points(args.carry, args)
    require_dimension(carry, points.points.shape[1], str(args.carry), str(args.points))
    return carry


def _saved_times(args: argparse.Namespace) -> Literal["steps", "end"] | Float[np.ndarray, " times"]:
    """The `save` of the shot: every step, or at most `_MOST_SAVED` evenly spaced steps."""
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
