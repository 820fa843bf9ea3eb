"""The slopes in a table of depths, and whether they have settled on one rate."""

import numpy as np

from ..._base.spelling import option
from .._learning import slope
from .._types import Row

_MEASURES = ("gap", "distance", "spread")
_SLOPE_TOL = 0.15  # The local slopes behind a settled rate may differ by this much.
_THEORY_TOL = 0.25  # A slope this near to −1 is taken to agree with theory.


def rate_of(rows: list[Row], measure: str) -> float | None:
    """Return the log-log slope of a column against the number of layers."""
    return slope([row["layers"] for row in rows], [row[measure] for row in rows])


def local_slopes(earlier: list[Row], row: Row) -> Row:
    """Return the slope of each measure from the last of the earlier rows, if any, to `row`."""
    return {f"{measure}_slope": rate_of([*earlier[-1:], row], measure) for measure in _MEASURES}


def why_unsettled(rows: list[Row]) -> str | None:
    """Return the cause and the remedy if some measure follows no one power of L, or else None."""
    if (cause := _doubt_of_gap(rows) or _disagreement(rows)) is None:
        return None
    return (
        f"from L = {rows[0]['layers']} to {rows[-1]['layers']} {cause}. Add larger depths to "
        f"{option('layers')}, or raise {option('nu')}."
    )


def _doubt_of_gap(rows: list[Row]) -> str | None:
    slopes = _slopes(rows, "gap")
    if len(slopes) < len(rows) - 1:
        return "a gap is zero or unknown. Check that the loss moves the points"
    if len({row["gap"] > 0 for row in rows}) > 1:
        return "the gap changes its sign"
    if len(slopes) == 1 and abs(slopes[0] + 1) > _THEORY_TOL:
        return f"the gap has the one slope {slopes[0]:.2f}, where theory gives -1"
    if np.ptp(slopes) <= _SLOPE_TOL and np.mean(slopes) + 1 > _THEORY_TOL:
        return (
            f"{_listed('gap', slopes)}, where theory gives -1. The layers may lie at another "
            "minimum than the flow"
        )
    return None


def _disagreement(rows: list[Row]) -> str | None:
    for measure in _MEASURES:
        if (slopes := _slopes(rows, measure)) and np.ptp(slopes) > _SLOPE_TOL:
            return _listed(measure, slopes)
    return None


def _slopes(rows: list[Row], measure: str) -> list[float]:
    """Return the known slopes between the rows. A single layer has no spread, so none there."""
    return [value for row in rows[1:] if (value := row[f"{measure}_slope"]) is not None]


def _listed(measure: str, slopes: list[float]) -> str:
    return f"the {measure}'s local slopes are {', '.join(f'{value:.2f}' for value in slopes)}"
