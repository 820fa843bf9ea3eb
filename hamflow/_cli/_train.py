"""`hamflow train`."""

import argparse
import dataclasses
from typing import Any

import numpy as np

from .. import io
from .._progress import bar
from . import _output, _runtime, _samples
from ._output import PICTURES, say


def run(args: argparse.Namespace) -> int:
    _output.check_destination(args.out, "--out", suffixes=[".npz"])
    _output.check_destination(args.plot, "--plot", suffixes=PICTURES)
    samples = _samples.read(args.table, args)
    dtype = _runtime.start(float32=args.float32)
    from .._supervised import train

    x, y = samples.x, samples.y
    with bar("training", total=None, unit=" evaluations") as progress:

        def show(_: int, objective: float) -> None:
            progress.set_postfix_str(f"objective {objective:.6g}", refresh=False)
            progress.update()

        trained = train(
            x, y, _settings(args), classify=samples.classify, dtype=dtype, callback=show
        )
    trained = dataclasses.replace(trained, columns=samples.columns, targets=samples.targets)
    if args.out is not None:
        io.save(args.out, trained)
    report = {
        "task": "classification" if samples.classify else "regression",
        "rows": len(x),
        "inputs": samples.columns,
        "targets": samples.targets,
        "classes": trained.classes,
        "objective": trained.objective,
        "energy": trained.energy,
        "evaluations": trained.evaluations,
        "converged": trained.status == "converged",
        "status": trained.status,
    } | scores(trained, trained.predict(x), y)
    if args.json:
        _output.print_json(report)
    else:
        _output.print_facts(["trained on", str(args.table)], report)
    draw(args, trained, x, y)
    say("nothing was saved; give --out FILE.npz" if args.out is None else f"wrote {args.out}")
    return 130 if trained.status == "interrupted" else 0


def scores(trained: Any, found: np.ndarray, y: np.ndarray) -> dict[str, float]:
    if trained.classes is not None:
        return {"accuracy": float(np.mean(found.astype(str) == y.astype(str)))}
    return {"rmse": float(np.sqrt(np.mean((found - y.reshape(found.shape)) ** 2)))}


def draw(args: argparse.Namespace, trained: Any, x: np.ndarray, y: np.ndarray | None) -> None:
    if args.plot is None:
        return
    from .. import plot

    figure = _output.new_figure(7, 5)
    band = 0 if trained.settings.nugget else 1  # with one, σ bounds nothing
    ax = plot.model(trained, x, y, band=band, ax=figure.add_subplot())
    if trained.columns and x.shape[1] <= 2:
        names = [*trained.columns, *(trained.targets or [""])]
        ax.set(xlabel=names[0], ylabel=names[1])
    _output.save_figure(figure, args.plot)
    say(f"wrote {args.plot}")


def _settings(args: argparse.Namespace) -> Any:
    from .._supervised import Settings

    options = {
        name: getattr(args, name)
        for name in Settings.__dataclass_fields__
        if getattr(args, name, None) is not None
    }
    for name, flag, width in [
        ("kernel", "", args.width),
        ("head_kernel", "head-", args.head_width),
    ]:
        if name in options:
            options[name] = _runtime.kernel(options[name], width, f"--{flag}width")
        elif width is not None:
            raise ValueError(f"--{flag}width needs --{flag}kernel, such as gaussian.")
    if options.get("layers") == "continuous":
        options["layers"] = None
    return Settings(**options, random_state=args.seed)
