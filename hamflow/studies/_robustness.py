"""How far a fitted model moves when its input, or its training data, are perturbed."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax
import numpy as np

from .. import _checks
from .._flows import LayerFlow
from .._hamiltonians import KernelHamiltonian
from . import _learning
from ._learning import Callback, Row

_FIT: dict[str, Any] = {"tol": 1e-10, "max_evaluations": 2000}


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class RobustnessStudy:
    """What `robustness` measured.

    Attributes:
        rows: One for each nugget: `nugget`; `movement`, the RMS change of the predictions for each
            unit of RMS change in the training inputs, and its standard error `movement_sem`;
            `gain`, the most that a unit change of any one input moves its prediction; `error`,
            the RMS error on the training data; and `unconverged`, a count of fits.
        worst: Where the first nugget's model is most sensitive: the `index` of that input, the
            unit `perturbation` of it, and the `gain`.
    """

    rows: list[Row]
    worst: Row


def robustness(
    H: KernelHamiltonian | None = None,
    points: Any = None,
    loss: Any = None,
    *,
    nu: float = 0.01,
    layers: int = 4,
    nuggets: Sequence[float] = (0, 0.001, 0.01, 0.1, 1),
    noise: float = 0.01,
    seeds: int = 4,
    seed: int = 0,
    callback: Callback = None,
) -> RobustnessStudy:
    """Fit a network for each nugget, and fit it again from there on perturbed inputs, in float64.

    Args:
        H: The kernel's Hamiltonian. Without it, the points and the loss, the problem is a noisy
            wave at 40 points.
        points: The inputs.
        loss: A loss with a head.
        nu: ν.
        layers: L.
        nuggets: For each sample. N times each takes the place of the flow's and the head's own.
        noise: The perturbation, as a fraction of each coordinate's standard deviation.
        seeds: The number of perturbations, which are the same for every nugget.
        seed: That of the perturbations.
        callback: Called with the number of nuggets done and their total.
    """
    values = [_checks.not_negative("A nugget", nugget) for nugget in np.ravel(nuggets)]
    if not values:
        raise ValueError("Give one or more nuggets.")
    rng = np.random.default_rng(_checks.count("seed", seed, least=0))
    rows: list[Row] = []
    with jax.enable_x64(True):
        H, x, loss = _learning.checked(
            H, points, loss, functools.partial(_learning.wave, 40), head=True
        )
        size = float(_checks.positive("noise", noise)) * x.std(axis=0)
        changes = size * rng.normal(size=(_checks.count("seeds", seeds, least=2), *x.shape))
        if not changes.any():
            raise ValueError("All the points are equal, so there is no scale to perturb them by.")
        for nugget in values:
            if callback is not None:
                callback(len(rows), len(values))
            stiff = KernelHamiltonian(H.kernel, nugget=len(x) * nugget, mean_field=True)
            relaxed = eqx.tree_at(lambda loss: loss.nugget, loss, stiff.nugget)
            best = _learning.quiet_fit(LayerFlow(stiff, x, layers=layers), relaxed, nu=nu, **_FIT)
            before = np.asarray(best.model(x))
            again = [
                _learning.quiet_fit(best.flow._on(best.flow.points + dx), relaxed, nu=nu, **_FIT)
                for dx in changes
            ]
            movement, sem = _learning.rms(
                [
                    np.sum((np.asarray(result.model(x)) - before) ** 2) / np.sum(dx**2)
                    for result, dx in zip(again, changes, strict=True)
                ]
            )
            directions, gains = map(np.asarray, best.model.worst_perturbation(x))
            if not rows:
                k = int(gains.argmax())
                worst = {
                    "index": k,
                    "perturbation": directions[k].tolist(),
                    "gain": float(gains[k]),
                }
            rows.append(
                {
                    "nugget": nugget,
                    "movement": movement,
                    "movement_sem": sem,
                    "gain": float(gains.max()),
                    "error": float(
                        np.sqrt(np.sum((before - np.asarray(loss.targets)) ** 2) / len(x))
                    ),
                    "unconverged": sum(not result.converged for result in [best, *again]),
                }
            )
    if any(row["unconverged"] for row in rows):
        _checks.warn("Some fits did not converge, which adds to the movement measured. Raise nu.")
    return RobustnessStudy(rows=rows, worst=worst)
