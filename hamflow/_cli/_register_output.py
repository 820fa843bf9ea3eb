"""What `register` prints and writes."""

import argparse
import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax.numpy as jnp
import numpy as np

from .. import FitResult, GeodesicFlow, io
from ..io._shape import suffix_of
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
_MOST_PROBES = 20_000
_FRAMES = np.linspace(0, 1, 11)


def settings(
    args: argparse.Namespace, source: Item, choices: Choices, flow: GeodesicFlow
) -> dict[str, Any]:
    return {
        "source": source.name,
        "loss": choices.loss,
        "kernel": args.kernel,
        "width": choices.width,
        "coarse_width": choices.coarse_width,
        "loss_width": choices.loss_width,
        "nu": choices.nu,
        "nugget": args.nugget,
        "kernel_tol": args.kernel_tol,
        "align": args.align,
        "control_points": len(flow.control_points),
    }


def describe(settings: dict[str, Any]) -> str:
    """The choices, as the options that would make them."""
    numbers = [
        key for key in ("width", "coarse_width", "loss_width", "nu") if settings[key] is not None
    ]
    options = " ".join(f"--{key.replace('_', '-')} {settings[key]:.6g}" for key in numbers)
    return (
        f"using --loss {settings['loss']} {options} --align {settings['align']}, "
        f"with {settings['control_points']} control points"
    )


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
    probes = flow._probes()
    least = float(jnp.min(flow.jacobian_determinant(probes[:: -(-len(probes) // _MOST_PROBES)])))
    target.momenta = _by_landmark(flow.momenta, flow, source)
    assert target.aligned is not None
    warped = io.Shape(_inputs.refill(result.points, _inputs.present(source)))
    target.row |= {
        "distance": result.energy**0.5 if result.energy > 0 else 0.0,
        "energy": result.energy,
        "loss": result.loss,
        "residual": None if kind == "image" else gap_between(kind, warped, target.aligned),
        "objective": result.objective,
        "evaluations": result.evaluations,
        "converged": result.converged,
        "status": result.status,
        "folds": not least > 0,
        "min_jacobian": least,
    }
    if not result.converged:
        say(f"warning: {target.name}: {result.message}")
    if advice := _advice.on_result(kind, source, target.aligned, target.row):
        say(f"warning: {target.name}: {advice}")
    if target.alignment is not None:
        flow = flow._replace(alignment=jnp.asarray(target.alignment, flow.points.dtype))
        result = dataclasses.replace(result, flow=flow, points=flow._aligned(result.points))

    pictures = [args.plot] if args.plot else []
    if folder_name is not None:
        pictures = [file.with_stem(f"{file.stem}_{folder_name}") for file in pictures]
    if args.out is not None:
        folder = args.out / (folder_name or "")
        io.save(folder / "model.npz", flow)
        _write_warped(folder, source, target, result)
        if folder_name is not None:
            _output.write_json(
                folder / "report.json", {"settings": settings, "results": [_row(target)]}
            )
        elif not pictures and flow.points.shape[1] <= 3:
            pictures = [folder / "registration.png"]
    if pictures:
        from .. import plot

        figure = plot.registration(source, target.item, result, figure=_output.new_figure())
        _output.save_figure(figure, pictures[0])


def _write_warped(
    folder: Path, source: Item, target: "Target", result: FitResult[GeodesicFlow]
) -> None:
    file, flow = folder / f"warped{suffix_of(source)}", result.flow
    if isinstance(source, io.Image):
        assert isinstance(target.item, io.Image)
        return io.write(file, warp_image(flow, source, target.item))
    kept = _inputs.present(source)
    io.write(file, dataclasses.replace(source, points=_inputs.refill(result.points, kept)))
    if flow.points.shape[1] in (2, 3):
        path = flow.shoot(save=_FRAMES, carry=flow.points if flow._carries else None)
        frames = flow._aligned(path.q if path.carried is None else path.carried)
        shown = source if kept.all() else io.Shape(source.points[kept])
        io.write_series(folder / "path", shown, np.asarray(frames), _FRAMES)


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
