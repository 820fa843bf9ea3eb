"""What `register` prints and writes."""

import argparse
import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax.numpy as jnp
import numpy as np

from .. import FitResult, GeodesicFlow, io
from .._flows._survey import TIMES, compile_survey, survey
from .._shapes import suffix_of
from . import _advice, _inputs, _output
from ._apply import warp_image
from ._choices import Choices, gap_between
from ._inputs import Item
from ._output import say

if TYPE_CHECKING:
    from ._register import Target

_COLUMNS = [
    "name",
    "distance",
    "energy",
    "loss",
    "residual",
    "objective",
    "initial_objective",
    "evaluations",
    "converged",
    "status",
    "folds",
    "min_jacobian",
    "error",
]
_PRINTED = ["name", "distance", "residual", "objective", "evaluations", "status", "folds"]


def settings(
    args: argparse.Namespace, source: Item, choices: Choices, nu: float, flow: GeodesicFlow
) -> dict[str, Any]:
    tol = choices.flow_sums.tol or choices.loss_sums.tol
    return {
        "source": source.name,
        "loss": choices.loss,
        "kernel": args.kernel,
        "width": choices.width,
        "coarse_width": choices.coarse_width,
        "loss_width": choices.loss_width,
        "nu": nu,
        "nugget": args.nugget,
        "kernel_tol": tol if args.kernel_tol is None else args.kernel_tol,
        "sums": {"flow": choices.flow_sums.in_words(), "loss": choices.loss_sums.in_words()},
        "align": args.align,
        "control_spacing": choices.control_spacing,
        "control_points": len(flow.control_points),
    }


def describe(settings: dict[str, Any]) -> str:
    """The choices, as the options that would make them."""
    keys = "width", "coarse_width", "loss_width", "nu", "control_spacing", "kernel_tol"
    numbers = {key.replace("_", "-"): settings[key] for key in keys if settings[key] is not None}
    options = " ".join(f"--{flag} {value:.6g}" for flag, value in numbers.items())
    return (
        f"using --loss {settings['loss']} {options} --align {settings['align']}, "
        f"with {settings['control_points']} control points"
    )


def describe_sums(settings: dict[str, Any]) -> str:
    ways = (f"the {use} by {way}" for use, way in settings["sums"].items() if way is not None)
    return f"summing {', '.join(ways)}"


def get_ready(args: argparse.Namespace, source: Item, flow: GeodesicFlow, several: bool) -> None:
    """Import and compile what `record` will need, which can be done during the first fit."""
    dim = flow.points.shape[1]
    if args.align != "none":
        flow = flow._replace(alignment=jnp.asarray(np.eye(dim + 1), flow.points.dtype))
    grid, frames = _to_survey(args, source, flow, _picture(args, "" if several else None, dim))
    compile_survey(flow, grid.reshape(-1, dim), frames=frames)


def record(
    args: argparse.Namespace,
    source: Item,
    target: "Target",
    result: FitResult[GeodesicFlow],
    settings: dict[str, Any],
    folder_name: str | None,
) -> None:
    """Check one fit for folds, fill in its row, and write its files."""
    flow, kind = result.flow, settings["loss"]
    warped = io.Shape(_inputs.refill(result.points, _inputs.present(source)))
    if target.alignment is not None:
        flow = flow._replace(alignment=jnp.asarray(target.alignment, flow.points.dtype))
        result = dataclasses.replace(result, flow=flow, points=flow._aligned(result.points))
    picture = _picture(args, folder_name, flow.points.shape[1])
    grid, frames = _to_survey(args, source, flow, picture)
    found = survey(flow, np.asarray(result.points), grid.reshape(-1, grid.shape[2]), frames=frames)
    target.momenta = _by_landmark(flow.momenta, flow, source)
    assert target.aligned is not None
    target.row |= {
        "distance": result.energy**0.5 if result.energy > 0 else 0.0,
        "energy": result.energy,
        "loss": result.loss,
        "residual": None if kind == "image" else gap_between(kind, warped, target.aligned),
        "objective": result.objective,
        "initial_objective": result._objective_at_rest,
        "evaluations": result.evaluations,
        "converged": result.converged,
        "status": result.status,
        "folds": not found.least_jacobian > 0,
        "min_jacobian": found.least_jacobian,
    }
    if not result.converged:
        say(f"warning: {target.name}: {result.message}")
    if advice := _advice.on_result(kind, source, target.aligned, target.row):
        say(f"warning: {target.name}: {advice}")

    if args.out is not None:
        folder = args.out / (folder_name or "")
        io.save(folder / "model.npz", flow)
        _write_warped(folder, source, target, result, found.frames)
        if folder_name is not None:
            _output.write_json(
                folder / "report.json", {"settings": settings, "results": [_row(target)]}
            )
    if picture is not None:
        from ..plot._registration import draw_registration

        figure = _output.new_figure()
        draw_registration(source, target.item, result, figure, found.extra.reshape(grid.shape))
        _output.save_figure(figure, picture)


def _picture(args: argparse.Namespace, folder_name: str | None, dim: int) -> Path | None:
    """Where to draw the fit. Of several targets, each has a name for its folder."""
    if args.plot is not None:
        several = folder_name is not None
        return args.plot.with_stem(f"{args.plot.stem}_{folder_name}") if several else args.plot
    by_default = args.out is not None and folder_name is None and dim <= 3
    return args.out / "registration.png" if by_default else None


def _to_survey(
    args: argparse.Namespace, source: Item, flow: GeodesicFlow, picture: Path | None
) -> tuple[np.ndarray, bool]:
    """The lines of the picture's grid, if it has one, and whether the path will be written."""
    dim = flow.points.shape[1]
    is_drawable = isinstance(source, io.Shape) and dim in (2, 3)
    lines = np.zeros((0, 0, dim))
    if is_drawable and picture is not None:
        from ..plot._shapes import grid_around

        lines = grid_around(flow.points)
    return lines, is_drawable and args.out is not None


def _write_warped(
    folder: Path,
    source: Item,
    target: "Target",
    result: FitResult[GeodesicFlow],
    frames: np.ndarray | None,
) -> None:
    file = folder / f"warped{suffix_of(source)}"
    if isinstance(source, io.Image):
        assert isinstance(target.item, io.Image)
        return io.write(file, warp_image(result.flow, source, target.item))
    kept = _inputs.present(source)
    io.write(file, dataclasses.replace(source, points=_inputs.refill(result.points, kept)))
    if frames is not None:
        shown = source if kept.all() else io.Shape(source.points[kept])
        io.write_series(folder / "path", shown, frames, TIMES)


def _by_landmark(values: Any, flow: GeodesicFlow, source: Item) -> np.ndarray:
    """A row for each control point; landmarks keep their numbers where some are missing."""
    return np.asarray(values) if flow._carries else _inputs.refill(values, _inputs.present(source))


def _row(target: "Target") -> dict[str, Any]:
    done = "status" in target.row
    row = {key: target.row.get(key) for key in _COLUMNS} | {"name": target.name}
    if target.error is not None:
        return row | {"converged": False, "status": "failed", "error": str(target.error)}
    return row if done else row | {"converged": False, "status": "interrupted"}


def finish(
    args: argparse.Namespace,
    source: Item,
    targets: list["Target"],
    settings: dict[str, Any],
    flow: GeodesicFlow,
) -> None:
    """Write the tables and the report for all targets, and print the results."""
    rows = [_row(target) for target in targets]
    report = {"settings": settings, "results": rows}
    if args.out is not None:
        control_points = _by_landmark(flow.control_points, flow, source)
        count, dim = control_points.shape
        axes = "xyz"[:dim] if dim <= 3 else [f"x{k + 1}_" for k in range(dim)]
        header = ["specimen", *(f"{axis}{i + 1}" for i in range(count) for axis in axes)]
        blank = [None] * (count * dim)
        momenta = ([t.name, *(blank if t.momenta is None else t.momenta.ravel())] for t in targets)
        _output.write_csv(args.out / "momenta.csv", header, momenta)
        io.write(args.out / "control_points.csv", io.Shape(control_points))
        _output.write_csv(
            args.out / "distances.csv", _COLUMNS, (list(row.values()) for row in rows)
        )
        _output.write_json(args.out / "report.json", report)
    if args.json:
        _output.print_json(report)
    else:
        _output.print_table(_PRINTED, ([row[key] for key in _PRINTED] for row in rows))
    say(
        "nothing was saved; give --out DIR for the model"
        if args.out is None
        else f"wrote {args.out}"
    )
