"""`hamflow transport`."""

import argparse
import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ... import io
from ..._base.atomic import refuse_inputs
from ..._data.shapes import suffix_of
from ..._data.specimens import present, refill, require_complete, require_dimension
from ..._registration.names import KERNELS
from .. import bars, inputs, output, runtime
from ..arguments import (
    SPECIMEN,
    Commands,
    add_kernel,
    add_reading,
    command,
    count,
    finite,
    positive,
)
from ..output import say
from ..runs.folder import claimed, last_step

if TYPE_CHECKING:
    from ..._flows import GeodesicFlow

_LOOKALIKES = ("carried.*", "changed.*")


class _Found(NamedTuple):
    """The results at the end of the geodesic."""

    shapes: Mapping[str, io.Shape]
    """Each in the form of the file that it came from, by the name of its own."""
    change: "GeodesicFlow"
    """The flow of the transported momenta."""
    report: Mapping[str, object]


def add_parser(commands: Commands) -> None:
    parser = command(
        commands, "transport", "carry a change along a geodesic, to apply it to another shape"
    )
    add = parser.add_argument
    add("points", type=Path, metavar="POINTS", help="the positions")
    add("momenta", type=Path, metavar="MOMENTA", help="those of the geodesic to follow")
    add("moved", type=Path, metavar="MOVED", help="the momenta to transport, at the same points")
    add_kernel(parser, "; Deformetrica's kernel width divided by sqrt(2)", KERNELS)
    add("--mean-field", action="store_true", help="the momenta are N times the plain ones")
    add("--time", type=finite, default=1.0, metavar="T", help="the end time (default: 1)")
    add(
        "--ridge",
        type=positive,
        metavar="R",
        help="the part of the kernel matrix's norm below which it is not inverted (default: 1e-7)",
    )
    add("--steps", type=count, metavar="N", help="take N equal steps (default: adaptive)")
    add("--solver", metavar="S", help="such as ralston, rk4 or dopri8")
    add("--tol", type=positive, help="the error allowed in an adaptive step (default: 1e-9)")
    add("--max-steps", type=count, default=100_000, metavar="N", help="of the adaptive solver")
    add(
        "--carry",
        type=Path,
        metavar="FILE",
        help="a shape to take along the geodesic, and then to change by the transported momenta",
    )
    add("--specimen", metavar="NAME", help=f"which to take from a collection: {SPECIMEN}")
    add(
        "--out",
        type=Path,
        metavar="PATH",
        help="a folder for all results, a .json, or a file of points for the transported momenta "
        "or, with --carry, for the changed shape",
    )
    add_reading(parser, momenta=True)


def run(args: argparse.Namespace) -> None:
    is_folder = args.out is not None and output.names_a_folder(args.out)
    suffixes = None if is_folder else (".json", *io.SHAPE_SUFFIXES)
    output.check_destination(args.out, "--out", suffixes=suffixes)
    with claimed(args.out if is_folder else None, "transport", _LOOKALIKES) as folder:
        given = _read(args)
        refuse_inputs(args.out)
        if folder is not None:
            names = [f"{name}{suffix_of(shape)}" for name, shape in given.items()]
            folder.check(args.out / name for name in [*names, "model.npz", "report.json"])
        runtime.start()
        found = _transported(args, given)
        if args.out is not None:
            with output.or_else(lambda: _show(args, found)), last_step(folder) as staged:
                (_write_folder if is_folder else _write_file)(staged(args.out), found)
            say(f"wrote {args.out}")
        _show(args, found, is_saved=args.out is not None)


def _read(args: argparse.Namespace) -> dict[str, io.Shape]:
    """The inputs, by the names of the results that take their form."""
    points, momenta = inputs.read_state(args)
    moved = inputs.read_points(args.moved, args, args.momenta_columns)
    require_complete(moved, str(args.moved))
    if moved.points.shape != points.points.shape:
        raise ValueError(
            f"{args.moved} holds {moved.points.shape} and {args.points} {points.points.shape}. "
            "Give one momentum to transport for each point."
        )
    given = {"points": points, "momenta": momenta, "transported": moved}
    if args.carry is not None:
        given["carried"] = given["changed"] = inputs.read_points(args.carry, args)
        require_dimension(
            given["carried"], moved.points.shape[1], str(args.carry), str(args.points)
        )
    return given


def _transported(args: argparse.Namespace, given: Mapping[str, io.Shape]) -> _Found:
    from ..._flows import GeodesicFlow
    from ..._populations.transport import transport
    from ..._registration.named_kernels import named_hamiltonian

    points, carry = given["points"], given.get("carried")
    p = inputs.in_terms_of(points, given["momenta"], args.points, args.momenta, matched=True)
    w = inputs.in_terms_of(points, given["transported"], args.points, args.moved, matched=True)
    z = None if carry is None else inputs.in_terms_of(points, carry, args.points, args.carry)
    H = named_hamiltonian(args.kernel, args.width, nugget=args.nugget, mean_field=args.mean_field)
    with bars.for_shots("transporting", len(points.points) ** 3 * (args.steps or 20) / 5):
        path = transport(
            H,
            points.points,
            p.shape.points,
            w.shape.points,
            t1=args.time,
            ridge=args.ridge,
            steps=args.steps,
            solver=args.solver,
            rtol=args.tol,
            max_steps=args.max_steps,
            save="end",
            carry=None if z is None else z.shape.points[present(z.shape)],
        )
    change = GeodesicFlow(H, path.q[-1], momenta=path.w[-1])
    ends = {
        "points": np.asarray(path.q[-1]),
        "momenta": p.restore(path.p[-1]),
        "transported": w.restore(path.w[-1]),
    }
    report: dict[str, object] = {
        "q": path.q[-1],
        "p": path.p[-1],
        "w": path.w[-1],
        "invariants": {"wKw": path.invariants[:, 0], "wKp": path.invariants[:, 1]},
        "drift": float(path.drift),
    }
    if z is not None and path.carried is not None:
        for name, moved in [("carried", path.carried[-1]), ("changed", change(path.carried[-1]))]:
            ends[name] = z.restore(refill(moved, present(z.shape)))
            report[name] = output.listed(ends[name])
    shapes = {name: dataclasses.replace(given[name], points=end) for name, end in ends.items()}
    return _Found(shapes, change, output.with_version(report))


def _main_result(found: _Found) -> tuple[str, io.Shape]:
    """What is printed, or written to a single file; and its name."""
    if "changed" in found.shapes:
        return "changed shape", found.shapes["changed"]
    return "transported momenta", found.shapes["transported"]


def _show(args: argparse.Namespace, found: _Found, *, is_saved: bool = False) -> None:
    if args.json:
        return output.print_json(found.report)
    print(f"# drift = {found.report['drift']:.2g}")
    if not is_saved:
        name, shape = _main_result(found)
        print(f"# the {name} at t = {args.time:g}")
        output.print_points(shape.points)


def _write_folder(folder: Path, found: _Found) -> None:
    io.save(folder / "model.npz", found.change)
    for name, shape in found.shapes.items():
        io.write(folder / f"{name}{suffix_of(shape)}", shape)
    output.write_json(folder / "report.json", found.report)


def _write_file(file: Path, found: _Found) -> None:
    if io.suffix_in(file) == ".json":
        output.write_json(file, found.report)
    else:
        io.write(file, _main_result(found)[1])
