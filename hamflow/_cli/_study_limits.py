"""`hamflow study depth` and `hamflow study mean-field`."""

import argparse
from typing import Any

from . import _samples, _study
from ._study import Findings

_TABLE_NU = 0.1  # standardised targets have a loss under 1, where the example's is near 100


def depth(args: argparse.Namespace) -> Findings:
    task = _samples.task_for_study(args, args.table)
    from .. import studies

    options = _study.given(args, "nu", "layers")
    if task:
        options.setdefault("nu", _TABLE_NU)
    with _study.progress("fit") as show:
        study = studies.depth(*task, **options, callback=show)

    def tell() -> None:
        _study.print_rows(study.rows)
        print(f"\nThe continuous flow has the objective {study.limit['objective']:.10g}.")
        print(
            f"Over the largest L, the gap has the rate {_rate(study.rate)}, the distance "
            f"{_rate(study.distance_rate)} and the spread {_rate(study.spread_rate)}. "
            "Theory gives -1."
        )

    return Findings(vars(study), {"rows": study.rows}, tell, _drawing("depth", study))


def mean_field(args: argparse.Namespace) -> Findings:
    task = _samples.task_for_study(args, args.table)
    from .. import studies

    with _study.progress("fit") as show:
        options = _study.given(args, "nu", "sizes", "seeds", "seed")
        study = studies.mean_field(*task, **options, callback=show)

    def tell() -> None:
        _study.print_rows(study.rows)
        print(
            f"\nThe error has the rate {_rate(study.rate)} for the forward flow, and "
            f"{_rate(study.trained_rate)} after training. Theory gives -0.5."
        )

    report = {key: value for key, value in vars(study).items() if key != "cloud"}
    draw = _drawing("mean_field", study)
    return Findings(report, {"rows": study.rows}, tell, draw, {"cloud": study.cloud})


def _rate(rate: float | None) -> str:
    return "none" if rate is None else f"{rate:.3f}"


def _drawing(name: str, study: Any) -> Any:
    def draw(figure: Any) -> Any:
        from .. import plot

        return getattr(plot, name)(study, figure=figure)

    return draw
