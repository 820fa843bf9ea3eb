"""`hamflow study sensitivity`: the sensitivity of a shot, of a fitted model, or of both."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from ... import bars, inputs
from ...arguments import (
    Commands,
    add_shot,
    add_table,
    command,
    count,
    finite,
    given,
    list_of,
    positive,
    positive_price,
    price,
    whole,
)
from ...tables import STUDY_FEATURES, task_for_study
from .findings import Findings, Row, print_rows

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from ....studies import SensitivityStudy


def add_parser(studies: Commands) -> argparse.ArgumentParser:
    parser = command(studies, "sensitivity", "measure a shot's chaos and a model's brittleness")
    add_shot(parser, optional=True)
    add = parser.add_argument
    add(
        "--problem",
        metavar="NAME",
        help="one of the names that integrators lists (default: henon-heiles-chaotic)",
    )
    add("--time", type=finite, metavar="T", help="the end (default: the problem's, or 1)")
    add("--steps", type=count, metavar="N", help="at least so many (default: adaptive)")
    add("--count", type=count, metavar="K", help="of leading exponents (default: all, up to 512)")
    add("--table", type=Path, metavar="FILE", help="your own samples for the model, as for train")
    add("--nu", type=positive_price, help="the price of the model's flow (default: 0.01)")
    add("--layers", type=count, metavar="L", help="of the model (default: 4)")
    add("--nuggets", type=list_of(price), metavar="R,...", help="default: 0,0.001,...,1")
    add("--noise", type=positive, help="in standard deviations of the inputs (default: 0.01)")
    add("--seeds", type=count, metavar="K", help="how many perturbations (default: 4)")
    add("--seed", type=whole, help="of the perturbations (default: 0)")
    add_table(parser, STUDY_FEATURES, dialect=False)
    return parser


def measure(args: argparse.Namespace) -> Findings:
    """Study the shot or the model, whichever the options speak of. With neither, study both."""
    if args.points is not None and args.problem is not None:
        raise ValueError("Give POINTS and MOMENTA or --problem, not both.")
    of_shot = args.points or given(args, "problem", "time", "steps", "count")
    of_model = given(args, "table", "nu", "layers", "nuggets", "noise", "seeds", "seed")
    task = task_for_study(args, args.table)
    problem = inputs.own_problem(args) or args.problem
    from .... import studies

    shot, model = None, None
    if of_shot or not of_model:
        with bars.for_study("row") as show:
            chosen = [] if problem is None else [problem]
            shot = studies.sensitivity(
                *chosen, t1=args.time, steps=args.steps, count=args.count, callback=show
            )
    if of_model or not of_shot:
        with bars.for_study("nugget") as show:
            options = {key: value for key, value in of_model.items() if key != "table"}
            if task is not None:
                options |= {"H": task.H, "points": task.points, "loss": task.loss}
            model = studies.robustness(**options, callback=show)

    def print_results() -> None:
        if shot is not None:
            _print_shot(shot)
        if model is not None:
            print_rows(model.rows)
            direction = _numbers(model.worst["perturbation"])
            print(
                f"\nThe model is most sensitive at row {model.worst['index']} (from 0), with a "
                f"gain of {model.worst['gain']:.4g} along ({direction}), in its own units."
            )

    def draw(figure: "Figure") -> "Figure":
        from .... import plot

        count = 1 if shot is None or model is None else 2
        figure.set_size_inches(10, 3.6 * count)
        panels = figure.subfigures(count, squeeze=False).ravel()
        if shot is not None:
            plot.sensitivity(shot, figure=panels[0])
        if model is not None:
            plot.robustness(model, figure=panels[-1])
        return figure

    tables = {"shot": [_flat(row) for row in shot.rows]} if shot else {}
    tables |= {"model": model.rows} if model else {}
    report = ({"rows": []} if shot is None else vars(shot)) | {
        "model": vars(model) if model else None
    }
    return Findings(report, tables, print_results, draw)


def _print_shot(study: "SensitivityStudy") -> None:
    print(f"{study.problem}, to t = {study.rows[-1]['t']:g} in {study.steps} steps:")
    print(f"Lyapunov exponents: {_numbers(study.exponents)}")
    paired = (
        "" if study.pairing_error is None else f"Their pairs sum to {study.pairing_error:.1e}, and "
    )
    print(f"{paired}H drifts by {study.drift:.1e}.")
    print(f"Logarithms of the singular values: {_numbers(study.rows[-1]['log_singular_values'])}")
    times = _numbers(study.conjugate_times) or "none"
    if study.conjugate_horizon:
        print(f"Conjugate points up to t = {study.conjugate_horizon:g}: {times}")
    print()


def _numbers(values: list[float]) -> str:
    texts = [f"{value:.4g}" for value in values]
    return ", ".join(texts if len(texts) <= 14 else [*texts[:6], "...", *texts[-6:]])


def _flat(row: Row) -> dict[str, float]:
    """A row with a column for each entry of its lists: "exponents" becomes exponent_1 and so on."""
    lists = {key: values for key, values in row.items() if key != "t"}
    return {"t": row["t"]} | {
        f"{key[:-1]}_{k}": value
        for key, values in lists.items()
        for k, value in enumerate(values, 1)
    }
