"""Two spirals, untangled by networks of several depths and by the geodesic that they tend to."""

from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int

from ... import kernels, losses
from ..._base import checks
from ..._data.grids import Points
from ..._fitting import FitResult, Model
from ..._flows import ControlledFlow, GeodesicFlow, LayerFlow
from ..._hamiltonians import KernelHamiltonian
from .._learning import quiet_fit
from .._types import Callback, Row

_LAYERS = (2, 8, 32)
_POINTS_PER_SPIRAL = 40  # points on each spiral
_WIDTH, _NU = 0.45, 0.01
_TOL, _EVALUATIONS = 1e-6, 10_000


class Spirals(NamedTuple):
    """The result of `untangle_spirals`.

    Attributes:
        classes: The spiral of each point, 1 or 2. Their targets are −1 and 1.
        models: The networks in order of depth, and then the geodesic. Each has a linear head.
        rows: A row for each model, with `layers` (None for the geodesic), `objective`, `energy`,
            `distance` (the RMS distance of its end points from the geodesic's), `accuracy` (on the
            training points), `folds` and `converged`.
    """

    classes: Int[np.ndarray, " n"]
    models: list[Model]
    rows: list[Row]


def untangle_spirals(callback: Callback) -> Spirals:
    """Fit the geodesic, and then each network from it, so that all lie on one branch of minima.

    The callback gets the number of fits done and their total.
    """
    with jax.enable_x64(True):
        x, classes = _points()
        H = KernelHamiltonian(kernels.Gaussian(_WIDTH))
        loss = losses.Ridge(_targets(classes), kernels.Linear())
        callback(0, len(_LAYERS) + 1)
        limit = quiet_fit(GeodesicFlow(H, x), loss, nu=_NU, tol=_TOL, max_evaluations=_EVALUATIONS)
        field = limit.flow.to_weights(degree=7, tol=0.05)  # rough, since it is only a start
        assert isinstance(field, ControlledFlow)
        networks: list[FitResult[LayerFlow]] = []
        for count in _LAYERS:
            callback(len(networks) + 1, len(_LAYERS) + 1)
            start = field.to_layers(count)
            networks.append(quiet_fit(start, loss, nu=_NU, tol=_TOL, max_evaluations=_EVALUATIONS))
        fits: list[FitResult[LayerFlow] | FitResult[GeodesicFlow]] = [*networks, limit]
        rows = [_measure(fit, np.asarray(limit.points), classes) for fit in fits]
        return Spirals(classes, [fit.model for fit in fits], rows)


def _points() -> tuple[Points, Int[np.ndarray, " n"]]:
    """Return one noisy turn of a spiral and its image through the origin, with their classes."""
    turn = np.linspace(0, 1, _POINTS_PER_SPIRAL)
    arm = (0.25 + 1.25 * turn)[:, None] * np.c_[np.cos(2 * np.pi * turn), np.sin(2 * np.pi * turn)]
    noise = np.random.default_rng(0).normal(0, 0.03, (2 * _POINTS_PER_SPIRAL, 2))
    return np.r_[arm, -arm] + noise, np.repeat([1, 2], _POINTS_PER_SPIRAL)


def _targets(classes: Int[np.ndarray, " n"]) -> Float[np.ndarray, " n"]:
    return np.where(classes == 1, -1.0, 1.0)


def _measure(
    fit: FitResult[LayerFlow] | FitResult[GeodesicFlow],
    limit: Float[np.ndarray, "n 2"],
    classes: Int[np.ndarray, " n"],
) -> Row:
    layers, end = fit.flow.layers, np.asarray(fit.points)
    if not fit.converged:
        which = "the geodesic" if layers is None else f"{layers} layers"
        checks.warn(f"The fit of {which} has not converged: its status is {fit.status}.")
    return {
        "layers": layers,
        "objective": fit.objective,
        "energy": fit.energy,
        "distance": float(np.sqrt(np.sum((end - limit) ** 2) / len(end))),
        "accuracy": float(np.mean(np.sign(fit.model.head(end)) == _targets(classes))),
        "folds": bool(fit.flow.has_folds()),
        "converged": fit.converged,
    }
