"""Tell a fit that a low-rank kernel's box holds back from one that is merely slow."""

from typing import Any

import numpy as np

from .. import _checks
from .._flows import AbstractFlow
from ..kernels._low_rank import clearance, error_for
from ..losses import AbstractLoss

_PRESSED = 0.1  # widths from a wall


def check(flow: AbstractFlow, loss: AbstractLoss, fitted: AbstractFlow) -> None:
    """Raise if the flow's points are at a wall or past it. `fitted` is what the error holds."""
    own = flow.H.kernel._boxes() if hasattr(flow, "H") else ()
    if not own + loss._boxes():
        return
    track, end = _track(flow)
    for boxes, points in [(own, track), (loss._boxes(), end)]:
        points = points[np.isfinite(points).all(axis=1)]
        if any(clearance(kernel, points) < _PRESSED for kernel in boxes):
            width = min(float(kernel.width) for kernel in own + loss._boxes())
            what = f"The fit needs to take points outside{'' if boxes is own else ', in the loss,'}"
            error = error_for(
                boxes, np.r_[points, end[np.isfinite(end).all(axis=1)]], what, 2 * width
            )
            error.flow = fitted
            raise error


def _track(flow: Any) -> tuple[np.ndarray, np.ndarray]:
    """The particles at all times, and the end points."""
    q, end = flow._track(), np.asarray(_checks.concrete(flow._run()[0]))
    return np.asarray(_checks.concrete(q)).reshape(-1, q.shape[-1]), end
