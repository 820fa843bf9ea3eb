"""`hamflow train`: fit a residual network and its head to a table."""

import argparse
import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ... import io
from ..._registration.names import KERNELS
from .. import bars, output, runtime, tables
from ..arguments import Commands, add_table, command, count, flag, length, positive, price, whole
from ..output import INTERRUPTED, PICTURES, say
from ..runs import interrupts

if TYPE_CHECKING:
    from ..._supervised import Settings, Trained


def add_parser(commands: Commands) -> None:
    parser = command(commands, "train", "fit a residual network and its head to a table")
    add = parser.add_argument
    add("table", type=Path, metavar="TABLE", help="a file with a row for each sample")
    add(
        "--layers",
        type=lambda text: text if text == "continuous" else whole(text),
        metavar="L",
        help="a number, 'continuous', or 0 for the head alone (default: 4)",
    )
    add("--nu", type=price, help="the price of the flow (default: chosen from the table)")
    add("--loss", choices=["ridge", "log", "hinge", "recovery"], help="default: ridge")
    add("--sample-weight", metavar="COLUMN", help="the column that weighs each row")
    add("--batch-size", type=count, metavar="N", help="train by Adam, on N rows at a time")
    add(
        "--epochs",
        type=count,
        metavar="N",
        help="passes over the batches (default: 15, or more for a small table)",
    )
    for prefix, whose in [("", "the flow's"), ("head-", "the head's")]:
        add(
            f"--{prefix}kernel",
            type=str.lower,
            choices=KERNELS,
            metavar="K",
            help=f"{whose}, as for shoot (default: from --activation)",
        )
        add(f"--{prefix}width", type=length, metavar="W", help="its width, in standard deviations")
        add(f"--{prefix}nugget", type=price, metavar="R", help="its nugget per row (default: 0)")
    add(
        "--standardize",
        action=argparse.BooleanOptionalAction,
        help="scale the columns (default: yes)",
    )
    add(
        "--max-evaluations",
        type=count,
        metavar="N",
        help="default: 2000, or fewer for a large table",
    )
    add("--tol", type=positive, help="the relative change at which to stop (default: 1e-4)")
    add(
        "--held-out",
        action=argparse.BooleanOptionalAction,
        default=True,
        help="train once more without a fifth of the rows, and score on them (default: yes)",
    )
    add("--seed", type=whole, default=0, help="of the random features (default: 0)")
    add("--float32", action="store_true", help="compute in float32, not float64")
    add("--out", type=Path, metavar="FILE", help="a .npz for the model")
    contents = parser.add_mutually_exclusive_group().add_argument
    contents("--keep-rows", action="store_true", help="save the table's rows in the model too")
    contents("--compact", action="store_true", help="save only what predicts, and no error bound")
    add("--plot", type=Path, metavar="FILE", help="a .png, .pdf or .svg")
    add_table(parser, 256, ridge="chosen from the table")


def run(args: argparse.Namespace) -> int:
    output.check_destination(args.out, "--out", suffixes=[".npz"])
    output.check_destination(args.plot, "--plot", suffixes=PICTURES)
    samples = tables.read(args.table, args, weigh_by=args.sample_weight)
    dtype = runtime.start(float32=args.float32)
    from ..._serialization import require_savable
    from ..._supervised import held_out_quality, train, untrained
    from ...losses import checked_weights

    x, y, weights, classify = samples.x, samples.y, samples.weights, samples.classify
    settings = _settings(args)
    if weights is not None:
        weights = checked_weights(f"The column {args.sample_weight!r}", weights, len(x))
    if args.out is not None:  # refuse a model that cannot be saved before it is trained
        blank = untrained(x, y, settings, classify=classify, dtype=dtype)
        require_savable(args.out, blank, compact=args.compact)
    with interrupts.keeping_the_best() as evaluated:
        with bars.for_fit("training", evaluated) as show:
            trained = train(
                x, y, settings, classify=classify, dtype=dtype, weights=weights, callback=show
            )
        trained = dataclasses.replace(trained, columns=samples.columns, targets=samples.targets)
        if args.out is None:
            say("nothing was saved; give --out FILE.npz")
        else:
            with output.or_else(lambda: _print(args, trained, samples, {})):
                io.save(args.out, trained, compact=args.compact, keep_rows=args.keep_rows)
            say(f"wrote {args.out}")
    held_out, is_interrupted = {}, trained.status == "interrupted" or interrupts.is_asked()
    try:
        if args.held_out and not is_interrupted:
            held_out = held_out_quality(
                x, y, settings, classify=classify, dtype=dtype, weights=weights
            )
    except KeyboardInterrupt:  # The model is trained, so its report is still due.
        is_interrupted = True
    with interrupts.deferred():
        _print(args, trained, samples, held_out)
        draw_model(args, trained, x, y)
    return INTERRUPTED if is_interrupted else 0


def _print(
    args: argparse.Namespace,
    trained: "Trained",
    samples: tables.Samples,
    held_out: dict[str, float],
) -> None:
    x, y = samples.x, samples.y
    ((measure, on_training),) = trained.quality(trained.predict(x), y, samples.weights).items()
    report = {
        "task": "classification" if samples.classify else "regression",
        "rows": len(x),
        "inputs": samples.columns,
        "targets": samples.targets,
        "classes": trained.classes,
        "nu": None if trained.model.flow is None else trained.nu,
        "ridge": None if trained.settings.loss == "recovery" else trained.ridge,
        "objective": trained.objective,
        "energy": trained.energy,
        "stationarity": trained.stationarity,
        "evaluations": trained.evaluations,
        "converged": trained.status == "converged",
        "status": trained.status,
        measure if args.json else f"training_{measure}": on_training,
        f"held_out_{measure}": held_out.get(measure),
    }
    if args.json:
        output.print_json(report)
    else:
        output.print_facts(["trained on", str(args.table)], report)


def draw_model(
    args: argparse.Namespace, trained: "Trained", x: np.ndarray, y: np.ndarray | None
) -> None:
    """Draw the model with the rows x and y in the file of --plot, if that was given."""
    if args.plot is None:
        return
    from ... import plot

    figure = output.new_figure(7, 5)
    band = 0 if trained.settings.nugget else 1  # with a nugget, σ is no bound on the error
    ax = plot.model(trained, x, y, band=band, ax=figure.add_subplot())
    if trained.columns and x.shape[1] <= 2:
        names = [*trained.columns, *(trained.targets or [""])]
        ax.set_xlabel(str(names[0]), parse_math=False)
        ax.set_ylabel(str(names[1]), parse_math=False)
    output.save_figure(figure, args.plot)
    say(f"wrote {args.plot}")


def _settings(args: argparse.Namespace) -> "Settings":
    """The settings that the flags give. Any that was left out keeps the library's default."""
    from ..._registration.named_kernels import named_kernel
    from ..._supervised import Settings

    names = {field.name for field in dataclasses.fields(Settings)}
    options = {k: value for k, value in vars(args).items() if k in names and value is not None}
    for kernel, width in [("kernel", "width"), ("head_kernel", "head_width")]:
        if kernel in options:
            options[kernel] = named_kernel(options[kernel], vars(args)[width], argument=width)
        elif vars(args)[width] is not None:
            raise ValueError(f"{flag(width)} needs {flag(kernel)}, such as gaussian.")
    if options.get("layers") == "continuous":
        options["layers"] = None
    return Settings(**options, random_state=args.seed)
