"""Start again with Levenberg–Marquardt, where L-BFGS has not converged on landmarks.

It starts from rest: by then L-BFGS has entered a valley that neither method soon leaves. A fit that
L-BFGS finishes never compiles a Jacobian.
"""

import dataclasses
from collections.abc import Callable

import numpy as np

from .._base.errors import SolveError
from .._fitting import FitResult
from .._flows import GeodesicFlow

SECOND_ORDER = "levenberg-marquardt"
SECOND_BUDGET = 2
"""Times the first start's evaluations. It is the last resort, and a half turn can take it 1,000."""


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Fitted(FitResult[GeodesicFlow]):
    """A fit to one target.

    Attributes:
        stage_ends: The number of evaluations after each coarse stage.
        is_second_start: Whether it is by Levenberg–Marquardt, in the place of one by L-BFGS.
    """

    stage_ends: tuple[int, ...] = ()
    is_second_start: bool = False


def improved(first: Fitted, search: Callable[[], Fitted]) -> Fitted:
    """The first fit, unless it needs a second `search` and that does better."""
    if first.status not in ("max_evaluations", "inaccurate"):
        return first
    try:
        second = search()
    except SolveError:
        return first  # which says that it has not converged
    except KeyboardInterrupt:
        return dataclasses.replace(first, status="interrupted")
    history = np.r_[first.history, second.history]
    if second.converged or second.objective < first.objective:
        return dataclasses.replace(second, history=history, is_second_start=True)
    status = second.status if second.status == "interrupted" else first.status
    return dataclasses.replace(first, status=status, history=history)
