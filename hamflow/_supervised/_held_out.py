"""How well a way of training predicts rows that it has not seen."""

import warnings

import numpy as np
from numpy.typing import DTypeLike

from .._base.errors import HamflowWarning
from .._base.progress import doing
from ._choice import DistinctRows
from ._encoding import InputRows, RowWeights, Targets
from ._settings import Settings
from ._train import train

_FOLDS = 5
_FEWEST_ROWS = 10


@doing("scoring on held-out rows")
def held_out_quality(
    x: InputRows,
    y: Targets,
    settings: Settings,
    *,
    classify: bool,
    dtype: DTypeLike | None = None,
    weights: RowWeights | None = None,
) -> dict[str, float]:
    """Train afresh on four fifths of the rows, and give `Trained.quality` on the other fifth.

    Whatever is chosen from the data is chosen again, so the fifth is wholly unseen. Copies of a row
    stay on one side, or else they would flatter the score. A table too small to split gives {}.
    """
    distinct = DistinctRows.of(x, y, weights)
    is_held_out = distinct.place % _FOLDS == _FOLDS // 2
    seen, unseen = (distinct.place >= 0) & ~is_held_out, (distinct.place >= 0) & is_held_out
    if len(distinct.rows) < _FEWEST_ROWS or (classify and len(np.unique(y[seen])) < 2):
        return {}
    of_seen = None if weights is None else weights[seen]
    with warnings.catch_warnings(action="ignore", category=HamflowWarning):  # It is not kept.
        trained = train(x[seen], y[seen], settings, classify=classify, dtype=dtype, weights=of_seen)
    if trained.status == "interrupted":
        raise KeyboardInterrupt
    of_unseen = None if weights is None else weights[unseen]
    return trained.quality(trained.predict(x[unseen]), y[unseen], of_unseen)
