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
from .. import _bars, _inputs, _output, _runtime
from .._output import say
from ..runs import folder as _folder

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


def run(args: argparse.Namespace) -> None:
    is_folder = args.out is not None and _output.names_a_folder(args.out)
    suffixes = None if is_folder else (".json", *io.SHAPE_SUFFIXES)
    _output.check_destination(args.out, "--out", suffixes=suffixes)
    with _folder.claimed(args.out if is_folder else None, "transport", _LOOKALIKES) as folder:
        given = _read(args)
        refuse_inputs(args.out)
        if folder is not None:
            names = [f"{name}{suffix_of(shape)}" for name, shape in given.items()]
            folder.check(args.out / name for name in [*names, "model.npz", "report.json"])
        _runtime.start()
        found = _transported(args, given)
        if args.out is not None:
            with _output.or_else(lambda: _show(args, found)), _folder.last_step(folder) as staged:
                (_write_folder if is_folder else _write_file)(staged(args.out), found)
            say(f"wrote {args.out}")
        _show(args, found, is_saved=args.out is not None)


def _read(args: argparse.Namespace) -> dict[str, io.Shape]:
    """The inputs, by the names of the results that take their form."""
    points, momenta = _inputs.read_state(args)
    moved = _inputs.read_points(args.moved, args, args.momenta_columns)
    require_complete(moved, str(args.moved))
    if moved.points.shape != points.points.shape:
        raise ValueError(
            f"{args.moved} holds {moved.points.shape} and {args.points} {points.points.shape}. "
            "Give one momentum to transport for each point."
        )
    given = {"points": points, "momenta": momenta, "transported": moved}
    if args.carry is not None:
        given["carried"] = given["changed"] = _inputs.read_points(args.carry, args)
        require_dimension(
            given["carried"], moved.points.shape[1], str(args.carry), str(args.points)
        )
    return given


def _transported(args: argparse.Namespace, given: Mapping[str, io.Shape]) -> _Found:
    from ..._flows import GeodesicFlow
    from ..._populations.transport import transport
    from ..._registration.named_kernels import named_hamiltonian

    points, carry = given["points"], given.get("carried")
    p = _inputs.in_terms_of(points, given["momenta"], args.points, args.momenta, matched=True)
    w = _inputs.in_terms_of(points, given["transported"], args.points, args.moved, matched=True)
    z = None if carry is None else _inputs.in_terms_of(points, carry, args.points, args.carry)
    H = named_hamiltonian(args.kernel, args.width, nugget=args.nugget, mean_field=args.mean_field)
    with _bars.for_shots("transporting", len(points.points) ** 3 * (args.steps or 20) / 5):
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
            report[name] = _output.listed(ends[name])
    shapes = {name: dataclasses.replace(given[name], points=end) for name, end in ends.items()}
    return _Found(shapes, change, _output.with_version(report))


def _main_result(found: _Found) -> tuple[str, io.Shape]:
    """What is printed, or written to a single file; and its name."""
    if "changed" in found.shapes:
        return "changed shape", found.shapes["changed"]
    return "transported momenta", found.shapes["transported"]


def _show(args: argparse.Namespace, found: _Found, *, is_saved: bool = False) -> None:
    if args.json:
        return _output.print_json(found.report)
    print(f"# drift = {found.report['drift']:.2g}")
    if not is_saved:
        name, shape = _main_result(found)
        print(f"# the {name} at t = {args.time:g}")
        _output.print_points(shape.points)


def _write_folder(folder: Path, found: _Found) -> None:
    io.save(folder / "model.npz", found.change)
    for name, shape in found.shapes.items():
        io.write(folder / f"{name}{suffix_of(shape)}", shape)
    _output.write_json(folder / "report.json", found.report)


def _write_file(file: Path, found: _Found) -> None:
    if io.suffix_in(file) == ".json":
        _output.write_json(file, found.report)
    else:
        io.write(file, _main_result(found)[1])
