"""`hamflow regress`."""

import argparse
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ... import io
from ..._base.atomic import refuse_inputs
from ..._data.shapes import suffix_of
from ..._data.space import headings_for
from ..._data.specimens import Item, dimension_in, shapes_of
from ..._registration.inputs import all_usable, read_each, read_source
from .. import bars, inputs, output, runtime
from ..arguments import Commands, add_method, add_reading, add_subject, command, finite, list_of
from ..output import PICTURES, say
from ..result_files import write_frames
from ..runs import interrupts
from ..runs.folder import Folder, claimed, last_step
from .atlas_differences import write_slopes
from .register_report import announce

if TYPE_CHECKING:
    from ..._populations.regression.longitudinal import WithinSubjects
    from ..._populations.regression.regressor import Regressor
    from ..._populations.regression.trend import Trend

_LOOKALIKES = ("fitted/*.*", "predicted/*.*", "predicted.csv")
_COLUMNS = ["name", "time", "residual", "constant_residual"]
_FRAMES = 21

Predictions = Mapping[float, Item]


def add_parser(commands: Commands) -> None:
    parser = command(commands, "regress", "fit a geodesic through shapes at given times")
    # As from Python 3.14 on. Before that, a list such as -5,0,5 is taken for an unknown flag.
    parser._negative_number_matcher = re.compile(r"-\.?\d")
    add = parser.add_argument
    add("input", type=Path, nargs="+", metavar="INPUT", help="files, collections or folders")
    when = parser.add_mutually_exclusive_group(required=True).add_argument
    when("--times", type=list_of(finite), metavar="T,...", help="one for each subject, in order")
    when("--time", metavar="COLUMN", help="the column of times, of --table or of the shapes' table")
    add("--table", type=Path, metavar="FILE", help="with a header, and a row for each subject")
    add_subject(add)
    add("--predict", type=list_of(finite), default=[], metavar="T,...", help="more times to give")
    add("--template", type=Path, metavar="FILE", help="the shape to start from (default: chosen)")
    add_method(parser, "regress")
    add("--out", type=Path, metavar="DIR", help="for the shapes, the model, tables and a figure")
    add("--plot", type=Path, metavar="FILE", help="a .png, .pdf or .svg")
    add_reading(parser)


def run(args: argparse.Namespace) -> None:
    output.check_destination(args.out, "--out")
    output.check_destination(args.plot, "--plot", suffixes=PICTURES)
    if args.table is not None and args.time is None and not args.subject:
        raise ValueError("With --table, name its column of times by --time, and leave out --times.")
    with claimed(args.out, "regress", _LOOKALIKES) as folder:
        regressor = _planned(args, folder)
        announce(regressor.registrar, args, nu=regressor.nu)
        lightly = runtime.compiling_lightly(regressor.plan.is_brief)
        with lightly, interrupts.keeping_the_best() as allow_stop:
            with bars.for_fit("regressing", allow_stop) as show:
                trend = regressor.fit(show)
            _conclude(args, folder, trend)


def _planned(args: argparse.Namespace, folder: Folder | None) -> "Regressor | WithinSubjects":
    from ..._populations.regression.longitudinal import regressor_for
    from ..._populations.regression.times import read_times

    read = inputs.reader(args)
    subjects = all_usable(read_each(args.input, read, "points", "subject", objects=args.objects))
    output.check_drawable(args, dimension_in(subjects[0]))
    for note in inputs.notes_on(subjects[0]):
        say(f"note: {note}")
    times, template = args.times, None
    if times is None:
        times = read_times(args.time, subjects, args.table, "time")
    if args.template is not None:
        template, _ = read_source(args.template, read, None, "points", objects=args.objects)
    runtime.start(float32=args.float32)
    regressor = regressor_for(
        subjects,
        times,
        inputs.options(args, "regress"),
        template=template,
        subject=args.subject,
        table=args.table,
    )
    refuse_inputs(args.plot)
    if folder is not None:
        _check(folder, subjects, has_predictions=bool(args.predict))
    return regressor


def _check(folder: Folder, subjects: Sequence[Item], *, has_predictions: bool) -> None:
    """Refuse before fitting what could not be written after it."""
    out = folder.path
    names = ["model.npz", "residuals.csv", "report.json", "trend.png", "fitted.csv"]
    names += ["control_points.csv", "momenta.csv", "slopes.csv"]
    files = [out / name for name in names]
    # The fit chooses the format, so a file of any format that is named as a result counts.
    for name in io.safe_file_names(subject.name for subject in subjects):
        files += [*out.glob(f"fitted/{name}.*"), *out.glob(f"fitted/{name}/*")]
    if has_predictions:
        files += [out / "predicted.csv", *out.glob("predicted/t_*"), *out.glob("predicted/t_*/*")]
    folder.check((file for file in files if file.parent == out or file.is_file()), [out / "path"])


def _conclude(args: argparse.Namespace, folder: Folder | None, trend: "Trend") -> None:
    predicted = dict(zip(args.predict, trend(args.predict), strict=True))
    report = _report(trend, args.predict, predicted)

    def show(*, is_saved: bool = False) -> None:
        if args.json:
            return output.print_json(report)
        print(f"# R2 = {trend.r2:.4f}, objective = {trend.objective:.6g}, {trend.status}")
        rows = ([name, f"{time:.15g}", *rest] for name, time, *rest in _rows(trend))
        output.print_table(_COLUMNS, rows)
        if trend.paces:
            print("# each subject's pace along the trend within subjects")
            output.print_table(["subject", "pace"], trend.paces.items(), digits=3)
        for time, shape in {} if is_saved else predicted.items():
            print(f"# the points at t = {time:.15g}")
            output.print_points(shape.points)

    if folder is None:
        say("nothing was saved; give --out DIR for the shapes and the model")
    else:
        with output.or_else(show), last_step(folder) as staged:
            _write_folder(staged(folder.path), trend, predicted, report)
        say(f"wrote {folder.path}")
    show(is_saved=folder is not None)
    if args.plot is not None:
        _draw(args.plot, trend)
        say(f"wrote {args.plot}")


def _rows(trend: "Trend") -> list[tuple[object, ...]]:
    names = [shape.name for shape in trend.shapes]
    return list(zip(names, trend.times, trend.residuals, trend.constant_residuals, strict=True))


def _report(trend: "Trend", times: Sequence[float], predicted: Predictions) -> dict[str, object]:
    """What --json prints, and report.json holds."""
    figures = [
        "objective",
        "r2",
        "energy",
        "loss",
        "constant_loss",
        "converged",
        "status",
        "folds",
        "min_jacobian",
    ]
    return output.with_version({name: getattr(trend, name) for name in figures}) | {
        "settings": trend.settings,
        "results": [dict(zip(_COLUMNS, row, strict=True)) for row in _rows(trend)],
        "paces": trend.paces,
        "fitted": [output.listed(shape.points) for shape in trend.fitted],
        "predicted": [output.listed(predicted[time].points) for time in times],
    }


def _write_folder(
    folder: Path, trend: "Trend", predicted: Predictions, report: Mapping[str, object]
) -> None:
    io.save(folder / "model.npz", trend.flow)
    _write_momenta(folder, trend)
    _write_shapes(folder / "fitted", trend.times.tolist(), trend.fitted)
    if predicted:
        _write_shapes(folder / "predicted", list(predicted), list(predicted.values()))
    output.write_csv(folder / "residuals.csv", _COLUMNS, _rows(trend))
    output.write_json(folder / "report.json", report)
    if trend.flow.points.shape[1] in (2, 3):
        _write_series(folder / "path", trend, list(predicted))
        _draw(folder / "trend.png", trend)


def _write_momenta(folder: Path, trend: "Trend") -> None:
    """The geodesic from the earliest time to the latest as `transport` takes it, and any slopes."""
    from ..._imaging.placement import shared_space

    flow = trend.flow
    axes = headings_for(shared_space(trend.fitted[0]), flow.points.shape[1])
    for name, rows in [("control_points", flow.control_points), ("momenta", flow.momenta)]:
        output.write_csv(folder / f"{name}.csv", axes, np.asarray(rows).tolist())
    if trend.slopes:
        write_slopes(folder / "slopes.csv", trend)


def _write_shapes(folder: Path, times: Sequence[float], items: Sequence[Item]) -> None:
    """A file for each, or for several objects a folder; and beside them all, one long table."""
    from ..._imaging.placement import shared_space

    rows = []
    names = io.safe_file_names(item.name for item in items)
    for name, time, item in zip(names, times, items, strict=True):
        parts = shapes_of(item)
        for (key, shape), file in zip(parts.items(), io.safe_file_names(parts), strict=True):
            place = folder / name / file if key else folder / name
            io.write(f"{place}{suffix_of(shape)}", shape)
            start = [item.name, time, key] if key else [item.name, time]
            rows += [[*start, k, *point] for k, point in enumerate(shape.points.tolist(), 1)]
    dim = items[0].points.shape[1]
    axes = headings_for(shared_space(items[0]), dim)
    objects = [] if "" in shapes_of(items[0]) else ["object"]
    header = ["specimen", "time", *objects, "landmark", *axes]
    output.write_csv(folder.with_suffix(".csv"), header, rows)


def _write_series(folder: Path, trend: "Trend", further: Sequence[float]) -> None:
    """Through all times that were observed or asked for. Each object has a series of its own."""
    known = [*trend.times, *further]
    times = np.linspace(min(known), max(known), _FRAMES)
    shapes = trend(times)
    frames = {
        key: np.stack([shapes_of(s)[key].points for s in shapes]) for key in shapes_of(shapes[0])
    }
    write_frames(folder, shapes[0], frames, times)


def _draw(file: Path, trend: "Trend") -> None:
    from ... import plot

    output.save_figure(plot.trend(trend, figure=output.new_figure(14, 5)), file)
