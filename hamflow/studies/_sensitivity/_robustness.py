"""How far a fitted model moves when its input, or its training data, are perturbed."""

import dataclasses
import functools
from collections.abc import Sequence

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Float

from ... import kernels, losses
from ..._base import checks
from ..._base.spelling import option
from ..._data.grids import Points
from ..._data.shapes import PointsLike
from ..._flows import LayerFlow
from ..._hamiltonians import KernelHamiltonian
from ...losses import AbstractHeadLoss
from .._learning import Task, quiet_fit, rms, task_or_example
from .._types import Callback, Row

# The fits must converge far below the perturbation, or their own error counts as movement.
_TOL, _EVALUATIONS = 1e-10, 2000


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class RobustnessStudy:
    """The result of `robustness`.

    Attributes:
        rows: A row for each nugget. It has `nugget`; `movement`, the RMS change of the predictions
            for each unit of RMS change in the training inputs, and its standard error
            `movement_sem`; `gain`, the most that a unit change of any one input moves its
            prediction; `error`, the RMS error on the training data; and `unconverged`, the number
            of fits that did not converge.
        worst: Where the model of the first nugget is most sensitive: the `index` of that input, the
            unit `perturbation` of it that moves the prediction most, and the `gain`.
    """

    rows: list[Row]
    worst: Row


def robustness(
    H: KernelHamiltonian | None = None,
    points: PointsLike | None = None,
    loss: AbstractHeadLoss | None = None,
    *,
    nu: float = 0.01,
    layers: int = 4,
    nuggets: Sequence[float] = (0, 0.001, 0.01, 0.1, 1),
    noise: float = 0.01,
    seeds: int = 4,
    seed: int = 0,
    callback: Callback | None = None,
) -> RobustnessStudy:
    """Measure how a nugget steadies a network against perturbations of its inputs, in float64.

    For each nugget, a network is fitted. It is then fitted again from that solution on several
    perturbed copies of the inputs, and the change in its predictions is recorded.

    Args:
        H: The Hamiltonian of the kernel. If it, the points and the loss are all left out, the
            problem is to learn a noisy wave at 40 points.
        points: The inputs, of shape (N, d).
        loss: A loss with a head, such as `hf.losses.Ridge`.
        nu: The weight ν of the energy in the objective.
        layers: The number of layers.
        nuggets: The nuggets to try, per sample. The flow and the head both get N times each.
        noise: The size of a perturbation, as a fraction of each coordinate's standard deviation.
        seeds: The number of perturbations, which are the same for every nugget.
        seed: The seed from which the perturbations are drawn.
        callback: Called with the number of nuggets done and their total.

    Examples:
        >>> study = hf.studies.robustness(layers=1, nuggets=(0.01, 1), seeds=2)
        >>> small, large = study.rows
        >>> large["movement"] < small["movement"] and large["error"] > small["error"]
        True
        >>> figure = hf.plot.robustness(study)
    """
    values = [checks.not_negative("A nugget", nugget) for nugget in np.ravel(nuggets)]
    if not values:
        raise ValueError("Give one or more nuggets.")
    rng = np.random.default_rng(checks.count("seed", seed, least=0))
    rows: list[Row] = []
    worst_inputs: list[Row] = []
    with jax.enable_x64(True):
        H, x, given = task_or_example(H, points, loss, _wave)
        if not isinstance(given, AbstractHeadLoss):
            raise ValueError("This study needs a loss with a head, such as hf.losses.Ridge.")
        size = float(checks.positive("noise", noise)) * x.std(axis=0)
        changes = size * rng.normal(size=(checks.count("seeds", seeds, least=2), *x.shape))
        if not changes.any():
            raise ValueError("All the points are equal, so there is no scale to perturb them by.")
        for nugget in values:
            if callback is not None:
                callback(len(rows), len(values))
            row, worst = _measure(H, x, given, changes, nugget=nugget, layers=layers, nu=nu)
            rows.append(row)
            worst_inputs.append(worst)
    if any(row["unconverged"] for row in rows):
        checks.warn(
            "Some fits did not converge, which adds to the movement measured. "
            f"Raise {option('nu')}."
        )
    return RobustnessStudy(rows=rows, worst=worst_inputs[0])


def _wave() -> Task:
    """Return the example: y = sin 2x + noise at 40 normal points, with 16 tanh features."""
    x, noise = np.random.default_rng(0).normal(size=(2, 40))
    head = kernels.RandomFeatures(1, features=16, key=jax.random.key(0))
    loss = losses.Ridge(np.sin(2 * x) + 0.2 * noise, head)
    return KernelHamiltonian(kernels.Activation("tanh")), x[:, None], loss


def _measure(
    H: KernelHamiltonian,
    x: Points,
    loss: AbstractHeadLoss,
    changes: Float[np.ndarray, "seeds n d"],
    *,
    nugget: float,
    layers: int,
    nu: float,
) -> tuple[Row, Row]:
    """Return the row for one nugget, and the input at which its model is most sensitive."""
    H = KernelHamiltonian(H.kernel, nugget=len(x) * nugget, mean_field=True)
    loss = eqx.tree_at(lambda loss: loss.nugget, loss, H.nugget)
    fit = functools.partial(quiet_fit, loss=loss, nu=nu, tol=_TOL, max_evaluations=_EVALUATIONS)
    best = fit(LayerFlow(H, x, layers=layers))
    before = np.asarray(best.model(x))
    refits = [fit(best.flow.starting_from(best.flow.points + dx)) for dx in changes]
    squares = [
        np.sum((np.asarray(result.model(x)) - before) ** 2) / np.sum(dx**2)
        for result, dx in zip(refits, changes, strict=True)
    ]
    movement, sem = rms(squares)
    directions, gains = map(np.asarray, best.model.worst_perturbation(x))
    k = int(gains.argmax())
    row = {
        "nugget": nugget,
        "movement": movement,
        "movement_sem": sem,
        "gain": float(gains[k]),
        "error": float(np.sqrt(np.sum((before - np.asarray(loss.targets)) ** 2) / len(x))),
        "unconverged": sum(not result.converged for result in [best, *refits]),
    }
    return row, {"index": k, "perturbation": directions[k].tolist(), "gain": float(gains[k])}
