"""What to say about plans that are valid, but may not be what the user wants."""

import numpy as np
import scipy.spatial

from .._base.spelling import option
from .plan import Plan


def on_control_points(plan: Plan) -> str | None:
    """A warning if the momenta cannot reach all of the source."""
    if plan.control.points is None:
        return None
    gaps = scipy.spatial.KDTree(plan.control.points).query(plan.term.body)[0]
    if not (beyond := int(np.sum(gaps > 2 * plan.term.width))):
        return None
    return (
        f"{beyond} of the source's points are over two widths from any control point, and can "
        f"hardly be steered. Check {option('control_points')} or {option('control_spacing')}, "
        f"or raise {option('width')}."
    )


def on_plan(plan: Plan) -> list[str]:
    """Notes on what may surprise the user about a plan, though nothing is wrong with it."""
    notes = plan.notes_on(plan.targets)
    if not plan.options.kernel_tol or plan.flow_sums.tol is not None:
        return notes
    # A user who gave a tolerance may expect a cost that is linear in the points.
    exact = f"exact sums are the fastest way to meet {option('kernel_tol')} for this flow."
    if plan.control.points is None:
        exact += f" If that is slow, give {option('control_spacing')}."
    return [exact, *notes]
