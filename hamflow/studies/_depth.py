"""L layers against their continuous limit, along one branch of minima."""

import dataclasses
import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from .. import _checks
from .._errors import SolveError
from .._fitting import FitResult
from .._flows import ControlledFlow
from .._flows._layer import own_determinants
from .._hamiltonians import KernelHamiltonian
from .._shapes import PointsLike
from .._spelling import option
from ._learning import (
    Loss,
    Points,
    checked,
    increasing,
    parabola,
    quiet_fit,
    slope,
)
from ._types import Callback, Row

_DEGREES = (15, 31)
_TOL, _EVALUATIONS = 1e-10, 3000
_RESOLVED = 1e-6  # the share of J that the last quarter of the polynomials may be worth


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class DepthStudy:
    """What `depth` measured.

    Attributes:
        rows: One for each L: `layers`, `objective`, `gap` (J_L − J_∞), `energy`, `distance` (the
            largest RMS distance to the continuous path after any layer), `spread` (the range of
            the layers' ‖v‖²), `min_jacobian` (the least det(I + dt Dv) at the points), `folds`
            and `converged`.
        rate: The log-log slope of |gap| over the four largest L. Theory gives −1.
        distance_rate: The same for the distance.
        spread_rate: The same for the spread.
        limit: The continuous fit: `objective`, `energy`, `degree` and `converged`.
    """

    rows: list[Row]
    rate: float | None
    distance_rate: float | None
    spread_rate: float | None
    limit: Row


def depth(
    H: KernelHamiltonian | None = None,
    points: PointsLike | None = None,
    loss: Loss | None = None,
    *,
    nu: float = 1.0,
    layers: Sequence[int] = (2, 4, 8, 16, 32, 64, 128, 256),
    callback: Callback | None = None,
) -> DepthStudy:
    """Fit the continuous flow, then each depth from that solution, in float64.

    There are many local minima, and only those on the flow's own branch tend to it. A result that
    has not converged, or a rate that takes in folded layers, gets a warning.

    Args:
        H: The kernel's Hamiltonian. Without it, the points and the loss, the problem is the
            paper's parabola.
        points: The inputs.
        loss: Any loss of `fit`.
        nu: ν, the weight of the energy in the objective J = ν E/2 + loss.
        layers: The numbers of layers L.
        callback: Called with the number of fits done and their total.

    Examples:
        >>> H = hf.KernelHamiltonian(hf.kernels.Gaussian(1.0))
        >>> loss = hf.losses.Landmarks([[-0.5], [1.5]])
        >>> study = hf.studies.depth(H, [[0.0], [1.0]], loss, layers=(8, 16))
        >>> round(study.rate, 1)  # the gap to the continuous flow falls as 1/L
        -1.0
        >>> figure = hf.plot.depth(study)
    """
    depths = increasing("layers", layers)
    report = callback or (lambda *_: None)
    with jax.enable_x64(True):
        H, x, loss = checked(H, points, loss, parabola)
        report(0, len(depths) + 1)
        best, resolved = _limit(H, x, loss, nu)
        grid = np.unique(np.concatenate([np.arange(count + 1) / count for count in depths]))
        path = np.asarray(best.flow.shoot(save=grid).q)
        rows: list[Row] = []
        for count in depths:
            report(len(rows) + 1, len(depths) + 1)
            limit = path[np.searchsorted(grid, np.arange(count + 1) / count)]
            rows.append({"layers": count} | _measure(best, count, limit, loss, nu))
    last = rows[-4:]
    rates = [
        slope([row["layers"] for row in last], [row[key] for row in last])
        for key in ("gap", "distance", "spread")
    ]
    converged = best.converged and resolved
    doubtful = [str(row["layers"]) for row in last if row["folds"] or not row["converged"]]
    if doubtful or not converged:
        what = f"at L = {', '.join(doubtful)} the layers fold or" if converged else "the limit"
        _checks.warn(
            f"The rate is in doubt: {what} did not converge. Raise {option('nu')}, use a smooth "
            "activation, or take more layers."
        )
    summary = {"objective": best.objective, "energy": best.energy, "degree": best.flow.degree}
    return DepthStudy(
        rows=rows,
        rate=rates[0],
        distance_rate=rates[1],
        spread_rate=rates[2],
        limit=summary | {"converged": converged},
    )


def _limit(
    H: KernelHamiltonian, x: Points, loss: Loss, nu: float
) -> tuple[FitResult[ControlledFlow], bool]:
    """The continuous minimum, and whether its polynomials in time have a high enough degree."""
    flow = ControlledFlow(H, x, degree=_DEGREES[0])
    for degree in _DEGREES:
        start = jax.tree.map(functools.partial(_padded, degree=degree), flow._control())._asdict()
        result = quiet_fit(
            ControlledFlow(H, x, degree=degree, **start),
            loss,
            nu=nu,
            tol=_TOL,
            max_evaluations=_EVALUATIONS,
        )
        flow = result.flow
        # Coefficients decay geometrically, so those left out are worth less than the last quarter.
        tail = jax.tree.map(lambda w: w[-(len(w) // 4) :], flow._control())
        powers = jax.vmap(lambda c: c.rates(H, x, None).power)(tail)
        if nu * float(powers.sum()) / 2 <= _RESOLVED * abs(result.objective):
            return result, True
        if not result.converged:
            break
    return result, False


def _padded(coefficients: Array, degree: int) -> Array:
    """The same polynomials, with zeros for the coefficients up to this degree."""
    other_axes = [(0, 0)] * (coefficients.ndim - 1)
    return jnp.pad(coefficients, [(0, degree + 1 - len(coefficients)), *other_axes])


def _measure(
    best: FitResult[ControlledFlow],
    layers: int,
    limit: Float[np.ndarray, "times n d"],
    loss: Loss,
    nu: float,
) -> Row:
    """Fit layers from the continuous minimum `best`, whose path at their times is `limit`."""
    try:
        result = quiet_fit(
            best.flow.to_layers(layers), loss, nu=nu, tol=_TOL, max_evaluations=_EVALUATIONS
        )
    except SolveError:
        unknown = ["objective", "gap", "energy", "distance", "spread", "min_jacobian", "folds"]
        return dict.fromkeys(unknown) | {"converged": False}
    path, determinants = result.flow.shoot(), np.asarray(own_determinants(result.flow))
    squares = ((np.asarray(path.q) - limit) ** 2).reshape(layers + 1, -1).sum(axis=1)
    least = float(determinants.min()) if determinants.size else None
    return {
        "objective": result.objective,
        "gap": result.objective - best.objective,
        "energy": result.energy,
        "distance": float(np.sqrt(squares.max() / limit.shape[1])),
        "spread": 2 * float(np.ptp(np.asarray(path.hamiltonian))),
        "min_jacobian": least,
        "folds": None if least is None else least <= 0,
        "converged": result.converged,
    }
