"""Newton's step for a template of dense landmarks, and for all the subjects' momenta with it.

The usual step of `estimation.py` takes deformations to be small. Dense landmarks have momenta so
large that it overshoots, and that it throws the subjects out of their minima. Here the shots are
linearised as they are. At a minimum, each subject's momenta p meet

    r = ν p(1) + 2 (q(1) − goal) = 0,

and the gradient in the template q is −ν Σ p. Solving each r = 0 to first order gives the change of
p for any change of q, and so the Hessian in q.
"""

from typing import NamedTuple

import numpy as np
import scipy.linalg
from jaxtyping import Float

from ..._flows import SEARCH_STEPS, Bundle, Rows

_MISS = 1e-3  # widths by which the end points of a linearised shot may be off
# Of the curvature that small deformations would have. A subject that is about to slip into another
# minimum has a negative curvature, which must not send the template far.
_LEAST_CURVATURE = 0.5


class JointStep(NamedTuple):
    """The change of the template, the subjects' new momenta, and by how much J is to fall."""

    change: Float[np.ndarray, " entries"]
    momenta: Rows
    gain: float


def joint_step(bundle: Bundle, goals: Rows, momenta: Rows, nu: float) -> JointStep:
    """The step that makes the momenta sum to zero. NaN in `goals` is a missing landmark."""
    size, stiffness = goals.shape[1], 2.0 * ~np.isnan(goals)
    best, slopes = np.empty_like(momenta), np.empty((len(goals), size, size))
    left, ends = np.arange(len(goals)), bundle.ends(momenta, SEARCH_STEPS[0])
    for steps in SEARCH_STEPS:  # each subject is linearised with the fewest steps that serve it
        finer = bundle.ends(momenta[left], 2 * steps)
        is_close = np.abs(finer.places - ends.places).max(axis=1) <= _MISS * bundle.unit
        is_close |= steps == SEARCH_STEPS[-1]
        if len(now := left[is_close]):
            in_p, in_q = (
                nu * last + stiffness[now, :, None] * places
                for places, last in (
                    bundle.responses(momenta[now], steps, to_places=each) for each in (False, True)
                )
            )
            pulls = 2 * np.nan_to_num(ends.places[is_close] - goals[now])
            condition = nu * ends.momenta[is_close] + pulls
            solved = np.linalg.solve(in_p, -np.concatenate([condition[..., None], in_q], axis=2))
            best[now], slopes[now] = momenta[now] + solved[..., 0], solved[..., 1:]
        if not len(left := left[~is_close]):
            break
        ends = finer._replace(places=finer.places[~is_close], momenta=finer.momenta[~is_close])

    (kernel,), _ = bundle.responses(np.zeros_like(momenta[:1]), 1)
    springs = stiffness[:, :, None] * np.eye(size)
    at_rest = -np.linalg.solve(nu * np.eye(size) + springs @ kernel, springs)
    hessian, usual = (-nu * (m + m.T) / 2 for m in (slopes.sum(axis=0), at_rest.sum(axis=0)))
    # A landmark that every subject lacks has no curvature, and no gradient either.
    usual += np.finfo(momenta.dtype).eps ** 0.5 * np.trace(usual) / size * np.eye(size)
    values, vectors = scipy.linalg.eigh(hessian, usual)
    pulls = vectors.T @ (nu * best.sum(axis=0))
    shares = pulls / np.maximum(np.abs(values), _LEAST_CURVATURE)
    change = vectors @ shares
    # A long step can throw a hard subject far out, so each takes the best of three starts.
    starts = np.array([best + slopes @ change, momenta, np.zeros_like(momenta)], momenta.dtype)
    moved = bundle.moved(change)
    with np.errstate(all="ignore"):
        values = [moved.misfits(start, goals, nu, SEARCH_STEPS[1])[0] for start in starts]
    chosen = np.argmin(np.nan_to_num(values, nan=np.inf), axis=0)
    return JointStep(change, starts[chosen, np.arange(len(goals))], float(pulls @ shares) / 2)
