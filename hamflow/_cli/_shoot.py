"""`hamflow shoot`."""

import argparse
import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from .. import io
from .._atomic import refuse_inputs, replacing
from .._shapes import suffix_of
from ..io import SHAPE_SUFFIXES as SUFFIXES
from ..io import suffix_in
from . import _inputs, _output, _runtime
from ._output import PICTURES, say

_DRIFT = 0.01
_MOST_SAVED = 200  # times; more steps than this are not all kept


def run(args: argparse.Namespace) -> None:
    folder = args.out is not None and _output.names_a_folder(args.out)
    suffixes = None if folder else (".npz", ".json", *SUFFIXES)
    _output.check_destination(args.out, "--out", suffixes=suffixes)
    _output.check_destination(args.plot, "--plot", suffixes=(*PICTURES, ".gif"))
    points, momenta, carry = _read(args)
    if folder:
        shapes = {"points": points, "momenta": momenta, "carried": carry}
        refuse_inputs(
            *(args.out / f"{k}{suffix_of(v)}" for k, v in shapes.items() if v is not None)
        )
    _runtime.check_digits(args, points.points, args.width)
    dtype = _runtime.start(float32=args.float32)
    q0, p0 = points.points.astype(dtype), momenta.points.astype(dtype)
    z0 = None if carry is None else carry.points[_inputs.present(carry)].astype(dtype)
    pairs = (len(q0) + 2000) * (len(q0) + (0 if z0 is None else len(z0)))
    H = _hamiltonian(args, q0, z0, dtype)
    with _runtime.watching("shooting", pairs * (4 * args.steps if args.steps else 100)):
        path = _shoot(args, H, q0, p0, z0)
    drift = float(path.drift)
    if drift > _DRIFT and args.layers is None:
        remedy = "Take more --steps, or leave them out" if args.steps else "Give a smaller --tol"
        say(f"warning: H drifts by {drift:.1%}, so this is not the true geodesic. {remedy}.")
    carried = None if carry is None else _inputs.refill(path.carried, _inputs.present(carry))
    report = {"q": path.q[-1], "p": path.p[-1], "hamiltonian": path.hamiltonian[0], "drift": drift}
    if carried is not None:
        report["carried"] = _output.listed(carried[-1])

    if args.out is not None:
        moving = [("points", points, np.asarray(path.q, float))]
        moving += [("carried", carry, carried)] if carry is not None else []  # type: ignore[list-item]
        end_momenta = dataclasses.replace(momenta, points=np.asarray(path.p[-1]))
        if folder:
            _write_folder(args.out, moving, end_momenta, np.asarray(path.t), report)
        else:
            _write_file(args.out, moving, path, report)
        say(f"wrote {args.out}")
    if args.plot is not None:
        _plot(args.plot, path, H)
        say(f"wrote {args.plot}")
    if args.json:
        return _output.print_json(report)
    print(f"# H = {float(path.hamiltonian[0]):.10g}, drift = {drift:.2g}")
    if args.out is None:
        print(f"# the {'points' if carried is None else 'carried points'} at t = {args.time:g}")
        _output.print_points(path.q[-1] if carried is None else carried[-1])


def _hamiltonian(
    args: argparse.Namespace, q0: np.ndarray, z0: np.ndarray | None, dtype: str
) -> Any:
    from . import _summing

    is_gaussian = args.kernel == "gaussian" and args.width is not None
    _summing.check_option(args, q0.shape[1], args.kernel == "gaussian")
    work, tol = _summing.Work.of_flow(q0, z0, dtype), None
    if is_gaussian and args.kernel_tol:
        tol = work.tolerance(args.width, args.kernel_tol)
        if tol is None:
            say("note: exact sums are the fastest way to meet --kernel-tol here")
    elif is_gaussian and args.kernel_tol is None and (advice := work.advice(args.width)):
        say(f"note: {advice}")
    return _runtime.hamiltonian(args, args.width, tol=tol)


def _shoot(args: argparse.Namespace, H: Any, q0: Any, p0: Any, z0: Any) -> Any:
    from .. import shoot, shoot_layers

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
    points, momenta = _inputs.read_state(args)
    carry = None if args.carry is None else _inputs.read_points(args.carry, args)
    if carry is not None:
        _inputs.require_dimension(carry, points.points.shape[1], args.carry, str(args.points))
    return points, momenta, carry


def _saved_times(args: argparse.Namespace) -> Any:
    if args.steps is None or args.steps <= _MOST_SAVED:
        return "steps"
    return (
        np.arange(0, args.steps, -(-args.steps // _MOST_SAVED)) / args.steps * args.time
        if args.time
        else "end"
    )


def _write_folder(folder: Path, moving: list[Any], momenta: io.Shape, t: Any, report: Any) -> None:
    for name, shape, frames in moving:
        io.write(
            folder / f"{name}{suffix_of(shape)}", dataclasses.replace(shape, points=frames[-1])
        )
        if frames.shape[2] in (2, 3) and np.isfinite(frames).all():
            io.write_series(folder / f"{name}_path", shape, frames, t)
    io.write(folder / f"momenta{suffix_of(momenta)}", momenta)
    _output.write_json(folder / "report.json", report)


def _write_file(file: Path, moving: list[Any], path: Any, report: Any) -> None:
    suffix = suffix_in(file)
    if suffix == ".json":
        return _output.write_json(file, report)
    if suffix == ".npz":
        arrays = {name: getattr(path, name) for name in ("t", "q", "p", "hamiltonian", "alpha")}
        arrays |= {name: frames for name, _, frames in moving[1:]}
        with replacing(file) as scratch, scratch.open("wb") as stream:
            return np.savez(stream, **{k: v for k, v in arrays.items() if v is not None})
    for name, shape, frames in moving:
        place = (
            file
            if name == "points"
            else file.with_name(f"{file.name[: -len(suffix)]}_{name}{suffix}")
        )
        io.write(place, dataclasses.replace(shape, points=frames[-1]))
        if place != file:
            say(f"wrote {place}")


def _plot(file: Path, path: Any, H: Any) -> None:
    from .. import plot
    from ..plot._axes import add_axes
    from ..plot._paths import dimension_of

    if file.suffix.lower() == ".gif":
        ax = add_axes(_output.new_figure(5, 5), 111, dimension_of(path))
        with replacing(file) as scratch:
            return plot.animation(path, H=H, ax=ax).save(scratch, writer="pillow")
    figure = _output.new_figure(11, 6)
    cells = figure.add_gridspec(1, 2, width_ratios=[2, 1])
    ax = plot.path(path, H=H, ax=add_axes(figure, cells[0], dimension_of(path)))
    if ax.get_legend_handles_labels()[0]:
        ax.legend(frameon=False, ncols=4, loc="lower center", bbox_to_anchor=(0.5, 1))
    plot.drift(path, ax=figure.add_subplot(cells[1])).set_box_aspect(1)
    _output.save_figure(figure, file)
