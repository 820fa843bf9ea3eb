"""What to say about plans and results that are valid, but may not be what the user wants."""

import numpy as np
import scipy.spatial
from jaxtyping import Float

from .._base.spelling import option
from .._data.specimens import Item
from .._flows import radius
from .plan import Plan
from .result import Registration
from .terms.base import DataTerm

CRUSHED = 1e-3
"""The share of its volume below which a region counts as crushed: a tenth along each of 3 axes."""

_POOR = 0.1  # of the source's radius: a residual that is plain to see in a picture
_PINCHED = 0.2  # of the volume that most of the source keeps: the mark of matching a cut target


def on_control_points(plan: Plan) -> str | None:
    """A warning if the momenta cannot reach all of the source."""
    if plan.control.points is None:
        return None
    gaps = scipy.spatial.KDTree(plan.control.points).query(plan.term.points)[0]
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


def on_result(
    result: Registration,
    term: DataTerm,
    moved: Item,
    target: Item,
    jacobians: Float[np.ndarray, " n"] | None,
) -> str | None:
    """A warning if a fit is bad, even though it may have converged.

    The `moved` source and the `target` are in the source's frame. `jacobians` are det Dφ at the
    flow's points, if they are known.
    """
    stiffer, sign = f"{option('nu')} or {option('width')}", term.sign_of_cut(target)
    # A target that is merely small shrinks all of the source, but a cut one shrinks one region.
    usual = 1.0 if jacobians is None else min(float(np.quantile(jacobians, 0.75)), 1.0)
    if result.folds:
        fault, remedy = "the map folds", f"Take more {option('steps')}, or raise {stiffer}."
    elif result.min_jacobian < (max(_PINCHED * usual, CRUSHED) if sign else CRUSHED):
        fault = f"the map crushes a volume to {result.min_jacobian:.1e} of itself"
        remedy = f"Raise {stiffer}. {term.hint()}"
    elif _is_poor(result, term, moved, target):
        fault = "the match is poor"
        remedy = (
            f"Look at {option('hf.plot.registration')}, and try a lower {option('nu')}, "
            f"another {option('width')}, or {option('align')}. {term.hint()}"
        )
    else:
        return None
    if sign:
        if_cut = f"{sign}: if it is cut or broken, give {option('partial', True)}."
        remedy = f"{if_cut} If not, {remedy[0].lower()}{remedy[1:]}"
    return f"{fault}. {remedy}".rstrip()


def _is_poor(result: Registration, term: DataTerm, moved: Item, target: Item) -> bool:
    if result.residual is None:
        return term.is_poor(result.loss, result.initial_objective)
    # The residual looks from the source, and so misses a part of the target that was not reached.
    gap = max(result.residual, term.shortfall(moved, target))
    return gap > max(_POOR * radius(term.points), term.resolution(target)) > 0
