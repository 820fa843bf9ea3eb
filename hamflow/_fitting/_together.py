"""Fit one set of landmarks to many targets at once, by the method of `_newton.py`.

A small fit spends nearly all of its time in Python. Here each operation serves all the targets that
have not yet converged. Only the plain course of a fit is provided for. A target that needs more,
such as finer steps, is left for `fit_quietly`.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from .._flows import SEARCH_STEPS, Bundle, Rows
from ._levenberg_marquardt import DampedHessian, next_damping
from ._newton import SPENT, STALE
from ._problem import ROUND_OFFS

_MOST_ITERATIONS = 60  # about twice what dense outlines take; a target that needs more is hard
_MOST_REJECTIONS = 4  # of a target's steps in all, each of which shows that its valley is curved

Numbers = Float[np.ndarray, " targets"]


class Together(NamedTuple):
    """Where each target's search ended. Only the `momenta` mean anything unless it `converged`."""

    converged: Bool[np.ndarray, " targets"]
    momenta: Rows
    ends: Rows
    energies: Numbers
    losses: Numbers
    histories: list[list[float]]


@np.errstate(all="ignore")  # a trial step may well blow up
def fit_together(
    bundle: Bundle,
    goals: Rows,
    momenta: Rows,
    root: Float[np.ndarray, "entries entries"],
    *,
    nu: float,
    tol: float,
) -> Together:
    """Minimise ν E/2 + |q(1) − goal|² for each row of `goals`, in which NaN is a missing landmark.

    The searches start from `momenta`, and are damped in the metric whose inverse is root·rootᵀ.
    """
    is_seen, (count, size) = ~np.isnan(goals), goals.shape
    # Each residual has the round-off of a coordinate, and so J cannot be known any better.
    grains = ROUND_OFFS * np.finfo(momenta.dtype).eps * np.nanmax(np.abs(goals), axis=1)
    p, left = momenta.copy(), np.arange(count)
    values, gradients, energies = bundle.misfits(p, goals, nu, SEARCH_STEPS[0])
    histories = [[value] for value in values.tolist()]
    models = DampedHessian(np.empty(p.shape), np.empty((count, size, size)), np.full(count, np.nan))
    is_stale, converged = np.ones(count, bool), np.zeros(count, bool)
    rejections = np.zeros(count, int)
    for _ in range(_MOST_ITERATIONS):
        is_finite = np.isfinite(values[left] + gradients[left].sum(axis=1))
        left = left[is_finite & (rejections[left] <= _MOST_REJECTIONS)]
        if len(stale := left[is_stale[left]]):
            places, last_momenta = bundle.responses(p[stale], SEARCH_STEPS[0])
            seen = np.where(is_seen[stale, :, None], places, 0)
            hessians = np.nan_to_num(nu * places.mT @ last_momenta + 2 * seen.mT @ seen)
            fresh = DampedHessian.of((hessians + hessians.mT) / 2, root)
            models.values[stale], models.vectors[stale] = fresh.values, fresh.vectors
        model = DampedHessian(*(part[left] for part in models))
        model = model.damped(model.damping, values[left], gradients[left])
        noise = grains[left] * (np.sqrt(size * np.abs(values[left])) + size * grains[left])
        is_done = model.promised(gradients[left]) <= SPENT * tol * values[left] + noise
        converged[left[is_done]] = True
        model, left = DampedHessian(*(part[~is_done] for part in model)), left[~is_done]
        if not len(left):
            break

        trials = (p[left] - model.solve(gradients[left])).astype(p.dtype)
        found = bundle.misfits(trials, goals[left], nu, SEARCH_STEPS[0])
        gains = np.nan_to_num((values[left] - found[0]) / model.foreseen(gradients[left]), nan=-1.0)
        is_taken, was_fresh = gains > 0, is_stale[left]
        # The damping is not to blame for a step that failed with an old Hessian.
        eased = next_damping(model.damping, gains)
        models.damping[left] = np.where(is_taken | was_fresh, eased, model.damping)
        rejections[left] += was_fresh & ~is_taken
        is_stale[left] = np.abs(gains - 1) > STALE
        for kept, new in zip((p, values, gradients, energies), (trials, *found), strict=True):
            kept[left[is_taken]] = new[is_taken]
        for target in left:
            histories[target].append(float(values[target]))

    ends = np.full_like(p, np.nan)
    if converged.any() and (true := bundle.true_ends(p[converged])) is not None:
        ends[converged] = true
    losses = np.sum(np.where(is_seen, ends - goals, 0) ** 2, axis=1)
    converged &= np.abs(nu * energies / 2 + losses - values) <= tol**0.5 * values + size * grains**2
    return Together(converged, p, ends, energies, losses, histories)
