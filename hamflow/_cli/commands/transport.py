"""`hamflow transport`: carry momenta along a geodesic, and change a shape by them."""

import argparse
import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ... import io
from ..._base.atomic import refuse_inputs
from ..._data.shapes import suffix_of
from ..._data.specimens import present, refill, require_complete
from .. import bars, inputs, output, runtime
from ..arguments import Commands, add_integration, add_shot, command, count, length, positive
from ..output import say
from ..runs.folder import claimed, last_step
from .shoot import read_carry

if TYPE_CHECKING:
    from ..._flows import GeodesicFlow

_LOOKALIKES = ("carried.*", "changed.*")


class _Transported(NamedTuple):
    """The results at the end of the geodesic.

    Attributes:
        shapes: The results by the stems of their files, each in the form of the input that it came
            from.
        change: The flow of the transported momenta.
        report: The contents of report.json.
    """

    shapes: Mapping[str, io.Shape]
    change: "GeodesicFlow"
    report: Mapping[str, object]


def add_parser(commands: Commands) -> None:
    parser = command(
        commands, "transport", "carry a change along a geodesic, to apply it to another shape"
    )
    add_shot(parser)
    add_integration(parser, tol="1e-9")
    add = parser.add_argument
    add("moved", type=Path, metavar="MOVED", help="the momenta to transport, at the same points")
    add("--coarse-width", type=length, metavar="W", help="of a second kernel, if the fit had one")
    add(
        "--ridge",
        type=positive,
        metavar="R",
        help="eigenvalues of the kernel's matrix under R times its norm are not inverted "
        "(default: 1e-7)",
    )
    add("--steps", type=count, metavar="N", help="take N equal steps (default: adaptive)")
    add("--solver", metavar="S", help="a Runge-Kutta method, such as ralston, rk4 or dopri8")
    add(
        "--carry",
        type=Path,
        metavar="FILE",
        help="a shape to take along the geodesic, and then to change by the transported momenta",
    )
    add(
        "--out",
        type=Path,
        metavar="PATH",
        help="a folder for all results, a .json, or a file of points for the transported momenta "
        "or, with --carry, for the changed shape",
    )


def run(args: argparse.Namespace) -> None:
    is_folder = output.check_file_or_folder(args.out, (".json", *io.SHAPE_SUFFIXES))
    with claimed(args.out if is_folder else None, "transport", _LOOKALIKES) as folder:
        given = _read(args)
        refuse_inputs(args.out)
        if folder is not None:
            names = [f"{name}{suffix_of(shape)}" for name, shape in given.items()]
            folder.check(args.out / name for name in [*names, "model.npz", "report.json"])
        runtime.start()
        found = _transport(args, given)
        if args.out is not None:
            with output.or_else(lambda: _show(args, found)), last_step(folder) as staged:
                _write(staged(args.out), found, is_folder=is_folder)
            say(f"wrote {args.out}")
        _show(args, found, is_saved=args.out is not None)


def _read(args: argparse.Namespace) -> dict[str, io.Shape]:
    """Read the inputs, and return each under the name of the result that takes its form."""
    points, momenta = inputs.read_state(args)
    moved = inputs.read_points(args.moved, args, args.momenta_columns)
    require_complete(moved, str(args.moved))
    if moved.points.shape != points.points.shape:
        raise ValueError(
            f"{args.moved} holds {moved.points.shape} and {args.points} {points.points.shape}. "
            "Give one momentum to transport for each point."
        )
    given = {"points": points, "momenta": momenta, "transported": moved}
    if (carry := read_carry(args, points)) is not None:
        given["carried"] = given["changed"] = carry
    return given


def _transport(args: argparse.Namespace, given: Mapping[str, io.Shape]) -> _Transported:
    from ..._flows import GeodesicFlow
    from ..._populations.transport import transport
    from ..._registration.named_kernels import named_hamiltonian

    points, carry = given["points"], given.get("carried")
    p = inputs.in_terms_of(points, given["momenta"], args.points, args.momenta, matched=True)
    w = inputs.in_terms_of(points, given["transported"], args.points, args.moved, matched=True)
    z = None if carry is None else inputs.in_terms_of(points, carry, args.points, args.carry)
    H = named_hamiltonian(
        args.kernel,
        args.width,
        coarse_width=args.coarse_width,
        nugget=args.nugget,
        mean_field=args.mean_field,
    )
    # Each evaluation factorises the kernel's matrix, so the work grows with N³.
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
    return _Transported(shapes, change, output.with_version(report))


def _main_result(found: _Transported) -> tuple[str, io.Shape]:
    """The name and the shape of the one result that is printed or goes to a single file."""
    if "changed" in found.shapes:
        return "changed shape", found.shapes["changed"]
    return "transported momenta", found.shapes["transported"]


def _show(args: argparse.Namespace, found: _Transported, *, is_saved: bool = False) -> None:
    if args.json:
        return output.print_json(found.report)
    print(f"# drift = {found.report['drift']:.2g}")
    if not is_saved:
        name, shape = _main_result(found)
        print(f"# the {name} at t = {args.time:g}")
        output.print_points(shape.points)


def _write(out: Path, found: _Transported, *, is_folder: bool) -> None:
    if is_folder:
        io.save(out / "model.npz", found.change)
        for name, shape in found.shapes.items():
            io.write(out / f"{name}{suffix_of(shape)}", shape)
        output.write_json(out / "report.json", found.report)
    elif io.suffix_in(out) == ".json":
        output.write_json(out, found.report)
    else:
        io.write(out, _main_result(found)[1])
