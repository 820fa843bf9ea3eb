"""L layers against their continuous limit, along one branch of minima."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .. import _checks
from .._errors import SolveError
from .._fitting import FitResult
from .._flows import ControlledFlow
from .._flows._layer import own_determinants
from .._hamiltonians import KernelHamiltonian
from . import _learning
from ._learning import Callback, Row

_DEGREES = (15, 31)
_FIT: dict[str, Any] = {"tol": 1e-10, "max_evaluations": 3000}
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
    points: Any = None,
    loss: Any = None,
    *,
    nu: float = 1.0,
    layers: Sequence[int] = (2, 4, 8, 16, 32, 64, 128, 256),
    callback: Callback = None,
) -> DepthStudy:
    """Fit the continuous flow, then each depth from that solution, in float64.

    There are many local minima, and only those on the flow's own branch tend to it. A result that
    has not converged, or a rate that takes in folded layers, gets a warning.

    Args:
        H: The kernel's Hamiltonian. Without it, the points and the loss, the problem is the
            paper's parabola.
        points: The inputs.
        loss: Any loss of `fit`.
        nu: ν.
        layers: The values of L.
        callback: Called with the number of fits done and their total.
    """
    depths = _learning.increasing("layers", layers)
    report = callback or (lambda *_: None)
    with jax.enable_x64(True):
        H, x, loss = _learning.checked(H, points, loss, _learning.parabola, head=False)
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
        _learning.slope([row["layers"] for row in last], [row[key] for row in last])
        for key in ("gap", "distance", "spread")
    ]
    converged = best.converged and resolved
    doubtful = [str(row["layers"]) for row in last if row["folds"] or not row["converged"]]
    if doubtful or not converged:
        what = f"at L = {', '.join(doubtful)} the layers fold or" if converged else "the limit"
        _checks.warn(
            f"The rate is in doubt: {what} did not converge. Raise nu, use a smooth activation, "
            "or take more layers."
        )
    summary = {"objective": best.objective, "energy": best.energy, "degree": best.flow.degree}
    return DepthStudy(
        rows=rows,
        rate=rates[0],
        distance_rate=rates[1],
        spread_rate=rates[2],
        limit=summary | {"converged": converged},
    )


def _limit(H: KernelHamiltonian, x: Any, loss: Any, nu: float) -> tuple[FitResult[Any], bool]:
    """The continuous minimum, at a degree whose last coefficients are negligible."""
    flow = ControlledFlow(H, x, degree=_DEGREES[0])
    for degree in _DEGREES:

        def padded(weights: Any, degree: int = degree) -> Any:
            return jnp.pad(
                weights, [(0, degree + 1 - len(weights))] + [(0, 0)] * (weights.ndim - 1)
            )

        start = jax.tree.map(padded, flow._control())._asdict()
        result = _learning.quiet_fit(
            ControlledFlow(H, x, degree=degree, **start), loss, nu=nu, **_FIT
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


def _measure(best: FitResult[Any], layers: int, limit: np.ndarray, loss: Any, nu: float) -> Row:
    try:
        result = _learning.quiet_fit(best.flow.to_layers(layers), loss, nu=nu, **_FIT)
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
