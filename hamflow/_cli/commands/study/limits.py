"""`hamflow study depth`, `mean-field` and `samples`: the limits of many layers and many samples."""

import argparse
import contextlib
import functools
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from ...._registration.names import KERNELS
from ... import bars, runtime, tables
from ...arguments import (
    Commands,
    add_table,
    command,
    count,
    flag,
    given,
    length,
    list_of,
    positive_price,
    whole,
)
from .findings import Findings, Row

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from .... import KernelHamiltonian
    from ...._supervised import Task

_TABLE_NU = 0.1  # standardised targets have a loss under 1, whereas the example's is near 100
_FEW_ROWS = 100  # up to this many rows, compiling a kernel's fits takes longer than running them


def add_depth(studies: Commands) -> argparse.ArgumentParser:
    parser = command(studies, "depth", "compare L layers with their continuous limit")
    add = parser.add_argument
    add("table", type=Path, nargs="?", metavar="TABLE", help="your own samples, as for train")
    add("--nu", type=positive_price, help="the price of the flow (default: 1, or 0.1 for a table)")
    add("--layers", type=list_of(count), metavar="L,...", help="default: 2,4,8,...,256")
    add(
        "--kernel",
        type=str.lower,
        choices=KERNELS,
        metavar="K",
        help="the flow's for a table, as for train (default: from --activation)",
    )
    add("--width", type=length, metavar="W", help="its width, in standard deviations")
    add_table(parser, tables.STUDY_FEATURES)
    return parser


def depth(args: argparse.Namespace, on_row: Callable[[Row], None]) -> Findings:
    """Run the study of depth. `on_row` is called with each row as soon as it is finished."""
    if args.width is not None and args.kernel is None:
        raise ValueError("--width needs --kernel, such as gaussian.")
    if args.kernel is not None and args.table is None:
        raise ValueError("--kernel needs a table. Give one, or leave it out for the example.")
    task = tables.task_for_study(args, args.table)
    from .... import studies

    measure: Callable[..., studies.DepthStudy] = studies.depth
    if task is not None:
        H = task.H if args.kernel is None else _hamiltonian(args.kernel, args.width)
        measure = functools.partial(measure, H, task.points, task.loss, nu=_TABLE_NU)
    is_brief = args.kernel is not None and task is not None and len(task.points) <= _FEW_ROWS
    with bars.for_study("fit") as show, runtime.compiling_lightly(is_brief):
        study = measure(**given(args, "nu", "layers"), callback=show, on_row=on_row)

    def print_rates() -> None:
        print(f"\nThe continuous flow has the objective {study.limit['objective']:.10g}.")
        print(
            f"Over the largest L, the gap has the rate {_rate(study.rate)}, the distance "
            f"{_rate(study.distance_rate)} and the spread {_rate(study.spread_rate)}. "
            f"Theory gives -1.{'' if study.settled else ' These rates have not settled.'}"
        )

    def draw(figure: "Figure") -> "Figure":
        from .... import plot

        return plot.depth(study, figure=figure, class_names=_class_names(task))

    report = {k: v for k, v in vars(study).items() if k not in ("flow", "networks", "cloud")}
    return Findings(report, {"rows": study.rows}, print_rates, draw, {"cloud": study.cloud})


def add_mean_field(studies: Commands) -> argparse.ArgumentParser:
    parser = command(studies, "mean-field", "compare N samples with their mean-field limit")
    add = parser.add_argument
    add("table", type=Path, nargs="?", metavar="TABLE", help="your own samples, as for train")
    add(
        "--sampler",
        metavar="FILE.py:NAME",
        help="in the place of a table: a function of (rng, n) that returns n positions and their "
        "mean-field momenta, each of the shape (n, d)",
    )
    add(
        "--momentum-scale",
        type=positive_price,
        metavar="S",
        help="for the forward flow (default: 1, or less if trained momenta are very noisy)",
    )
    add("--nu", type=positive_price, help="the price of the flow (default: 0.1)")
    add("--sizes", type=list_of(count), metavar="N,...", help="default: 128,256,...,4096")
    add(
        "--seeds",
        type=count,
        metavar="K",
        help="samples to train at each size; 8 times as many are shot (default: 12)",
    )
    add("--seed", type=whole, help="of the samples (default: 0)")
    add_table(parser, tables.STUDY_FEATURES)
    return parser


def mean_field(args: argparse.Namespace, on_row: Callable[[Row], None]) -> Findings:
    """Run the study of the mean field. `on_row` is called with each row as it is finished."""
    task = None
    if args.sampler is None:
        task = tables.task_for_study(args, args.table)
    else:
        _refuse_training(args)
        runtime.start()
    from .... import studies

    options = given(args, "nu", "sizes", "seeds", "seed", "sampler", "momentum_scale")
    if task is not None:
        options |= {"H": task.H, "points": task.points, "loss": task.loss}
    elif args.activation is not None:
        options["H"] = _hamiltonian(args.activation, None)
    # Whatever a user's FILE.py prints must not get among the results.
    with bars.for_study("part") as show, contextlib.redirect_stdout(sys.stderr):
        study = studies.mean_field(**options, callback=show, on_row=on_row)

    def print_rates() -> None:
        limit = study.limit
        print(
            f"\nThe forward flow has its momenta times {limit['momentum_scale']:.3g}, and an alpha "
            f"of norm {limit['alpha_norm']:.4g}."
        )
        if limit["movement"] is not None:
            print(f"It moves the points by {limit['movement']:.3g} of the cloud's radius.")
        trained = "" if args.sampler else f" After training it is {_rate(study.trained_rate)}."
        print(
            f"Its error has the rate {_rate(study.start_rate)} at t = 0, {_rate(study.end_rate)} "
            f"at t = 1 and {_rate(study.rate)} over all times.{trained} Theory gives -0.5."
        )

    def draw(figure: "Figure") -> "Figure":
        from .... import plot

        return plot.mean_field(study, figure=figure, class_names=_class_names(task))

    arrays: dict[str, object] = {"cloud": study.cloud, "alpha": study.alpha}
    report = {key: value for key, value in vars(study).items() if key not in arrays}
    return Findings(report, {"rows": study.rows}, print_rates, draw, arrays)


def add_samples(studies: Commands) -> argparse.ArgumentParser:
    parser = command(studies, "samples", "measure the energy and the errors against N, for each L")
    add = parser.add_argument
    add("table", type=Path, metavar="TABLE", help="a file with a row for each sample, as for train")
    add("--sizes", type=list_of(count), metavar="N,...", help="default: all rows, half, and so on")
    add("--layers", type=list_of(whole), metavar="L,...", help="default: 0,2,4,8")
    add("--draws", type=count, metavar="K", help="samples at each size (default: 3)")
    add("--nu", type=positive_price, help="the price of the flow (default: 0.01)")
    add("--seed", type=whole, help="of the samples (default: 0)")
    add_table(parser, tables.STUDY_FEATURES)
    return parser


def samples(args: argparse.Namespace, on_row: Callable[[Row], None]) -> Findings:
    """Run the study of samples. `on_row` is called with each row as soon as it is finished."""
    table = tables.read(args.table, args)
    runtime.start()
    from .... import studies

    names = "sizes", "layers", "draws", "seed", "nu", "ridge", "activation", "features"
    options = given(args, *names)
    options.setdefault("features", tables.STUDY_FEATURES)
    with bars.for_study("fit") as show:
        study = studies.samples(
            table.x, table.y, **options, classify=table.classify, callback=show, on_row=on_row
        )

    def draw(figure: "Figure") -> "Figure":
        from .... import plot

        return plot.samples(study, figure=figure)

    def explain() -> None:
        print(f"\nEach error is the {study.error}. The test is on a fifth of the rows.")

    return Findings({"rows": study.rows, "error": study.error}, {"rows": study.rows}, explain, draw)


def worth_printing(row: Row, args: argparse.Namespace) -> Row:
    """The row without the columns of training, if a sampler has left those empty."""
    if vars(args).get("sampler") is None:
        return row
    return {key: value for key, value in row.items() if value is not None}


def _refuse_training(args: argparse.Namespace) -> None:
    unused = given(args, "table", "nu", "target", "ignore", "inputs", "task", "features", "ridge")
    if name := next(iter(unused), None):
        raise ValueError(
            "--sampler gives the points and their momenta, and nothing is trained. Leave out "
            f"{'the table' if name == 'table' else flag(name)}."
        )


def _hamiltonian(kernel: str, width: float | None) -> "KernelHamiltonian":
    from ...._registration.named_kernels import named_hamiltonian

    return named_hamiltonian(kernel, width, mean_field=True)


def _class_names(task: "Task | None") -> list[str] | None:
    return None if task is None or task.classes is None else list(map(str, task.classes))


def _rate(rate: float | None) -> str:
    return "none" if rate is None else f"{rate:.3f}"
