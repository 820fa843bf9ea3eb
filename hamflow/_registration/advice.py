"""What to say about plans and results that are valid, but may not be what the user wants."""

import numpy as np
import scipy.spatial

from .._base.spelling import option
from .._data.specimens import Item, pulled_back, with_points
from .._flows import radius
from .._imaging.moving import alignment_of
from .cuts import sign_of_cut
from .plan import Plan
from .result import Registration
from .terms import DataTerm

_POOR = 0.1  # radii of residual
_CRUSHED = 1e-3  # of the volume
_PINCHED = 0.2  # of the volume, and of what most of the source keeps


def on_control_points(plan: Plan) -> str | None:
    """A warning if the momenta cannot reach all of the source."""
    if plan.control_points is None:
        return None
    gaps = scipy.spatial.KDTree(plan.control_points).query(plan.term.points)[0]
    if not (beyond := int(np.sum(gaps > 2 * plan.width))):
        return None
    return (
        f"{beyond} of the source's points are over two widths from any control point, and can "
        f"hardly be steered. Check {option('control_points')} or {option('control_spacing')}, "
        f"or raise {option('width')}."
    )


def on_exact_flow(plan: Plan) -> str | None:
    """A note for a user who gave a tolerance, and may expect a cost linear in the points."""
    if not plan.options.kernel_tol or plan.flow_sums.tol is not None:
        return None
    note = f"exact sums are the fastest way to meet {option('kernel_tol')} for this flow."
    if plan.control_points is None:
        note += f" If that is slow, give {option('control_spacing')}."
    return note


def on_result(result: Registration, term: DataTerm, aligned: Item) -> str | None:
    """A warning if a fit to the `aligned` target is bad, even though it may have converged."""
    stiffer = f"{option('nu')} or {option('width')}"
    cut = _on_cut(result, term, aligned)
    if result.folds:
        fault, remedy = "the map folds", f"Take more {option('steps')}, or raise {stiffer}."
    elif result.min_jacobian < _CRUSHED or (cut and _is_pinched(result)):
        fault = f"the map crushes a volume to {result.min_jacobian:.1e} of itself"
        remedy = f"Raise {stiffer}. {term.hint()}"
    elif _is_poor(result, term, aligned):
        fault = "the match is poor"
        remedy = (
            f"Look at {option('hf.plot.registration')}, and try a lower {option('nu')}, "
            f"another {option('width')}, or {option('align')}. {term.hint()}"
        )
    else:
        return None
    if cut:
        remedy = f"{cut} If not, {remedy[0].lower()}{remedy[1:]}"
    return f"{fault}. {remedy}".rstrip()


def _on_cut(result: Registration, term: DataTerm, aligned: Item) -> str:
    """A sentence on a target that looks cut, but was matched as if whole. Otherwise nothing."""
    if result.settings["partial"] or (sign := sign_of_cut(term, aligned)) is None:
        return ""
    return f"{sign}: if it is cut or broken, give {option('partial', True)}."


def _is_pinched(result: Registration) -> bool:
    """Whether one region shrinks far more than the rest, unlike for a target that is just small."""
    usual = 1.0 if result._jacobians is None else float(np.quantile(result._jacobians, 0.75))
    return result.min_jacobian < _PINCHED * min(usual, 1.0)


def _is_poor(result: Registration, term: DataTerm, aligned: Item) -> bool:
    if result.residual is None:
        return term.is_poor(result.loss, result.initial_objective)
    # The residual looks from the source, and so misses a part of the target that was not reached.
    moved = with_points(term.source, pulled_back(result._end, alignment_of(result.flow)))
    gap = max(result.residual, term.shortfall(moved, aligned))
    return gap > max(_POOR * radius(term.points), term.resolution(aligned)) > 0
