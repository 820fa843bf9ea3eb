"""Judge a fit: a score that compares between pairs, and the reasons to doubt it.

A low loss proves little, since a flow can wring any shape into any other. So the judge looks at
what the search did not: the distances that are left, the agreement of edges, and how violently the
map and its alignment deform.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from .._base.spelling import option
from .._data.grids import Points
from .pose import Pose
from .targets import Target
from .terms.base import DataTerm

CRUSHED = 1e-3
"""The share of its volume below which a region counts as crushed: a tenth along each of 3 axes."""

_PINCHED = 0.2  # of the volume that most of the source keeps: the mark of matching a cut target
_MOST_STRETCH = 1.6  # of an affine alignment; two specimens of one kind differ by far less
_MOST_SPREAD = 2.5  # of det Dφ over a shape; specimens of one kind give from 1.1 to 2

_CALLS_FOR = {
    "mi": "The two images differ in contrast",
    "overlap": "The two masks differ by more than this loss can feel",
    "lenient": "The two surfaces differ in area, as by a hole or an inner wall",
}


class Verdict(NamedTuple):
    """A score from 0 to 1, and sentences that say why the fit may be wrong and what to do."""

    score: float
    doubts: list[str]


def judge(
    term: DataTerm,
    target: Target,
    ends: Points,
    least_jacobian: float,
    jacobians: Float[np.ndarray, " n"] | None,
) -> Verdict:
    """The verdict on a flow that takes the term's points to `ends`, in the source's frame.

    `jacobians` are det Dφ at those points, if they are known.
    """
    score, is_poor = term.score(target.aligned, ends)
    sign = term.sign_of_cut(target.aligned)
    # A loss that the user has not named is the best one already.
    better = term.options.loss and term.better_loss([target.aligned])
    fault, remedy = _of_the_map(term, least_jacobian, jacobians, looks_cut=bool(sign))
    if is_poor and not fault:
        fault = "The match is poor"
        remedy = (
            f"Look at {option('hf.plot.registration')}, and try a lower {option('nu')} or "
            f"another {option('width')}. {term.hint()}"
        )
    if not fault and not term.takes_images and (spread := _spread(jacobians)) > _MOST_SPREAD:
        fault = f"The map changes volumes very unevenly, typically by a factor of {spread:.1f}"
        remedy = f"Check that the two shapes correspond, or raise {option('nu')}."
    if fault and sign:
        if_cut = f"{sign}: if it is cut or broken, give {option('partial', True)}."
        remedy = f"{if_cut} If not, {remedy[0].lower()}{remedy[1:]}"
    if fault and term.options.align == "none":
        remedy = f"{remedy.rstrip()} If the two lie differently, give {option('align', 'rigid')}."
    doubts = _of_the_alignment(target) + term.doubts(target.aligned)
    if better and (fault or better == "mi"):  # another contrast spoils even a fit that looks good
        doubts.append(f"{_CALLS_FOR[better]}. Give {option('loss', better)}.")
    if fault:
        doubts.append(f"{fault}. {remedy}".rstrip())
    return Verdict(score, doubts)


def _of_the_map(
    term: DataTerm,
    least_jacobian: float,
    jacobians: Float[np.ndarray, " n"] | None,
    *,
    looks_cut: bool,
) -> tuple[str, str]:
    """The fault and its remedy if the map folds or crushes, and otherwise two empty strings."""
    stiffer = f"{option('nu')} or {option('width')}"
    if not least_jacobian > 0:
        return "The map folds", f"Take more {option('steps')}, or raise {stiffer}."
    # A target that is merely small shrinks all of the source, but a cut one shrinks one region.
    usual = 1.0 if jacobians is None else min(float(np.quantile(jacobians, 0.75)), 1.0)
    if least_jacobian < (max(_PINCHED * usual, CRUSHED) if looks_cut else CRUSHED):
        fault = f"The map crushes a volume to {least_jacobian:.1e} of itself"
        return fault, f"Raise {stiffer}. {term.hint()}"
    return "", ""


def _spread(jacobians: Float[np.ndarray, " n"] | None) -> float:
    """The geometric standard deviation of positive determinants."""
    return 1.0 if jacobians is None else float(np.exp(np.std(np.log(jacobians))))


def _of_the_alignment(target: Target) -> list[str]:
    if target.alignment is None:
        return []
    pose, doubts = Pose.of(target.alignment), []
    if target.is_wrong_side:
        better = "as it is" if pose.determinant < 0 else "in its mirror image"
        doubts.append(f"The source fits clearly better {better}. Leave out {option('mirror')}.")
    if pose.stretch > _MOST_STRETCH:
        doubts.append(
            f"The alignment stretches one direction {pose.stretch:.2g} times as much as another. "
            f"Check the sizes of the voxels, or give {option('align', 'similarity')}."
        )
    return doubts
