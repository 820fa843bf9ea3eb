"""`hamflow study depth` and `hamflow study mean-field`."""

import argparse
from typing import TYPE_CHECKING

from . import _bars, _samples
from ._arguments import given
from ._findings import Findings, print_rows

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_TABLE_NU = 0.1  # standardised targets have a loss under 1, where the example's is near 100


def depth(args: argparse.Namespace) -> Findings:
    task = _samples.task_for_study(args, args.table)
    from .. import studies

    options = given(args, "nu", "layers")
    if task:
        options.setdefault("nu", _TABLE_NU)
    with _bars.for_study("fit") as show:
        study = studies.depth(*task, **options, callback=show)

    def tell() -> None:
        print_rows(study.rows)
        print(f"\nThe continuous flow has the objective {study.limit['objective']:.10g}.")
        print(
            f"Over the largest L, the gap has the rate {_rate(study.rate)}, the distance "
            f"{_rate(study.distance_rate)} and the spread {_rate(study.spread_rate)}. "
            "Theory gives -1."
        )

    def draw(figure: "Figure") -> "Figure":
        from .. import plot

        return plot.depth(study, figure=figure)

    return Findings(vars(study), {"rows": study.rows}, tell, draw)


def mean_field(args: argparse.Namespace) -> Findings:
    task = _samples.task_for_study(args, args.table)
    from .. import studies

    with _bars.for_study("fit") as show:
        options = given(args, "nu", "sizes", "seeds", "seed")
        study = studies.mean_field(*task, **options, callback=show)

    def tell() -> None:
        print_rows(study.rows)
        print(
            f"\nThe error has the rate {_rate(study.rate)} for the forward flow, and "
            f"{_rate(study.trained_rate)} after training. Theory gives -0.5."
        )

    def draw(figure: "Figure") -> "Figure":
        from .. import plot

        return plot.mean_field(study, figure=figure)

    report = {key: value for key, value in vars(study).items() if key != "cloud"}
    return Findings(report, {"rows": study.rows}, tell, draw, {"cloud": study.cloud})


def _rate(rate: float | None) -> str:
    return "none" if rate is None else f"{rate:.3f}"
