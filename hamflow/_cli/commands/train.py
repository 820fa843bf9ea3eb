"""`hamflow train`."""

import argparse
import dataclasses
from typing import TYPE_CHECKING

import numpy as np

from ... import io
from .. import _bars, _output, _runtime, _samples
from .._arguments import flag
from .._output import INTERRUPTED, PICTURES, say
from ..runs import interrupts

if TYPE_CHECKING:
    from ..._supervised import Settings, Trained


def run(args: argparse.Namespace) -> int:
    _output.check_destination(args.out, "--out", suffixes=[".npz"])
    _output.check_destination(args.plot, "--plot", suffixes=PICTURES)
    samples = _samples.read(args.table, args, weigh_by=args.sample_weight)
    dtype = _runtime.start(float32=args.float32)
    from ..._serialization import require_savable
    from ..._supervised import train, untrained
    from ...losses import checked_weights

    x, y, weights = samples.x, samples.y, samples.weights
    if weights is not None:
        weights = checked_weights(f"The column {args.sample_weight!r}", weights, len(x))
    if args.out is not None:
        blank = untrained(x, y, _settings(args), classify=samples.classify, dtype=dtype)
        require_savable(args.out, blank, compact=args.compact)
    with interrupts.keeping_the_best() as evaluated:
        with _bars.for_fit("training", evaluated) as show:
            trained = train(
                x,
                y,
                _settings(args),
                classify=samples.classify,
                dtype=dtype,
                weights=weights,
                callback=show,
            )
        trained = dataclasses.replace(trained, columns=samples.columns, targets=samples.targets)
        if args.out is None:
            say("nothing was saved; give --out FILE.npz")
        else:
            with _output.or_else(lambda: _print(args, trained, samples)):
                io.save(args.out, trained, compact=args.compact, keep_rows=args.keep_rows)
            say(f"wrote {args.out}")
        _print(args, trained, samples)
        draw(args, trained, x, y)
    return INTERRUPTED if trained.status == "interrupted" else 0


def _print(args: argparse.Namespace, trained: "Trained", samples: _samples.Samples) -> None:
    x, y = samples.x, samples.y
    report = {
        "task": "classification" if samples.classify else "regression",
        "rows": len(x),
        "inputs": samples.columns,
        "targets": samples.targets,
        "classes": trained.classes,
        "objective": trained.objective,
        "energy": trained.energy,
        "stationarity": trained.stationarity,
        "evaluations": trained.evaluations,
        "converged": trained.status == "converged",
        "status": trained.status,
    } | trained.quality(trained.predict(x), y)
    if args.json:
        _output.print_json(report)
    else:
        _output.print_facts(["trained on", str(args.table)], report)


def draw(args: argparse.Namespace, trained: "Trained", x: np.ndarray, y: np.ndarray | None) -> None:
    if args.plot is None:
        return
    from ... import plot

    figure = _output.new_figure(7, 5)
    band = 0 if trained.settings.nugget else 1  # with one, σ bounds nothing
    ax = plot.model(trained, x, y, band=band, ax=figure.add_subplot())
    if trained.columns and x.shape[1] <= 2:
        names = [*trained.columns, *(trained.targets or [""])]
        ax.set_xlabel(str(names[0]), parse_math=False)
        ax.set_ylabel(str(names[1]), parse_math=False)
    _output.save_figure(figure, args.plot)
    say(f"wrote {args.plot}")


def _settings(args: argparse.Namespace) -> "Settings":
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
