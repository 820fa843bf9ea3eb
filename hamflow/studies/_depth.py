"""L layers against their continuous limit, along one branch of minima."""

import dataclasses
from collections.abc import Sequence

import jax
import numpy as np
from jaxtyping import Float

from .._base import checks
from .._base.errors import SolveError
from .._base.spelling import option
from .._data.shapes import PointsLike
from .._flows import ControlledFlow, LayerFlow
from .._hamiltonians import KernelHamiltonian
from ._branch import Network, compiling_networks, fit_limit, fit_network
from ._learning import Loss, checked, increasing, labels, parabola
from ._slopes import local_slopes, rate_of, why_unsettled
from ._types import Callback, Row, RowCallback

_FITTED = 4  # the largest depths, over which the rates are taken
_DRAWN = 32  # intervals of time in the path that is kept


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class DepthStudy:
    """What `depth` measured.

    Attributes:
        rows: One for each L: `layers`, `objective`, `gap` (J_L − J_∞), `energy`, `distance` (the
            largest RMS distance to the continuous path after any layer), `spread` (the range of
            the layers' ‖v‖²), `min_jacobian` (the least det(I + dt Dv) at the points), `folds`
            and `converged`; and `gap_slope`, `distance_slope` and `spread_slope`, the log-log
            slopes from the row before.
        rate: The log-log slope of |gap| over the four largest L. Theory gives −1.
        distance_rate: The same for the distance.
        spread_rate: The same for the spread.
        limit: The continuous fit: `objective`, `energy`, `degree` and `converged`.
        settled: Whether the local slopes behind each rate agree within 0.15, on a gap that keeps
            its sign and falls at least like L^−¾.
        flow: The fitted continuous flow. It is in float64, as are the networks.
        networks: The fitted `LayerFlow` of each L, apart from any that overflowed.
        cloud: The continuous path: `t`, and `q` at those times. If the loss has a head, also
            each point's `class` (from 0), or else the `value` of its first target.
    """

    rows: list[Row]
    rate: float | None
    distance_rate: float | None
    spread_rate: float | None
    limit: Row
    settled: bool = False
    flow: ControlledFlow | None = None
    networks: dict[int, LayerFlow] = dataclasses.field(default_factory=dict)
    cloud: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)


def depth(
    H: KernelHamiltonian | None = None,
    points: PointsLike | None = None,
    loss: Loss | None = None,
    *,
    nu: float = 1.0,
    layers: Sequence[int] = (2, 4, 8, 16, 32, 64, 128, 256),
    callback: Callback | None = None,
    on_row: RowCallback | None = None,
) -> DepthStudy:
    """Fit the continuous flow, then each depth from that solution, in float64.

    There are many local minima, and only those on the flow's own branch tend to it. A result that
    has not converged, or a rate that takes in folded layers or has not settled, gets a warning.

    Args:
        H: The kernel's Hamiltonian. Without it, the points and the loss, the problem is the
            paper's parabola.
        points: The inputs.
        loss: Any loss of `fit`.
        nu: ν, the weight of the energy in the objective J = ν E/2 + loss.
        layers: The numbers of layers L.
        callback: Called with the number of fits done and their total.
        on_row: Called with each row as soon as it is finished.

    Examples:
        >>> H = hf.KernelHamiltonian(hf.kernels.Gaussian(1.0))
        >>> loss = hf.losses.Landmarks([[-0.5], [1.5]])
        >>> study = hf.studies.depth(H, [[0.0], [1.0]], loss, layers=(8, 16))
        >>> round(study.rate, 1)  # the gap to the continuous flow falls as 1/L
        -1.0
        >>> study.networks[16].layers
        16
        >>> figure = hf.plot.depth(study)
    """
    depths = increasing("layers", layers)
    report = callback or (lambda *_: None)
    if on_row is not None:
        checks.require_arguments("on_row", on_row, ("row",))
    rows: list[Row] = []
    networks = {}
    with jax.enable_x64(True):
        H, x, loss = checked(H, points, loss, parabola)
        report(0, len(depths) + 1)
        with compiling_networks(H, x, loss, nu, depths) as wait_for_code:
            best, resolved = fit_limit(H, x, loss, nu)
            grid = np.unique(np.concatenate([_times(count) for count in [*depths, _DRAWN]]))
            path = np.asarray(best.flow.shoot(save=grid).q)
            for count in depths:
                report(len(rows) + 1, len(depths) + 1)
                wait_for_code(count)
                try:
                    network = fit_network(best.flow.to_layers(count), loss, nu)
                except SolveError:
                    row = _failed(count)
                else:
                    networks[count] = network.fit.flow
                    row = _measure(network, best.objective, path[grid.searchsorted(_times(count))])
                rows.append(row | local_slopes(rows, row))
                if on_row is not None:
                    on_row(dict(rows[-1]))
    last, converged = rows[-_FITTED:], best.converged and resolved
    _warn_of_fits(last, converged)
    if (doubt := why_unsettled(last)) is not None:
        checks.warn(f"The rate has not settled: {doubt}")
    summary = {"objective": best.objective, "energy": best.energy, "degree": best.flow.degree}
    return DepthStudy(
        rows=rows,
        rate=rate_of(last, "gap"),
        distance_rate=rate_of(last, "distance"),
        spread_rate=rate_of(last, "spread"),
        limit=summary | {"converged": converged},
        settled=doubt is None,
        flow=best.flow,
        networks=networks,
        cloud={"t": _times(_DRAWN), "q": path[grid.searchsorted(_times(_DRAWN))]} | labels(loss),
    )


def _times(layers: int) -> Float[np.ndarray, " times"]:
    return np.arange(layers + 1) / layers


def _measure(network: Network, objective: float, limit: Float[np.ndarray, "times n d"]) -> Row:
    """Compare layers with the flow, given its objective and its path at their times."""
    result, path, determinants = network
    squares = ((np.asarray(path.q) - limit) ** 2).reshape(len(limit), -1).sum(axis=1)
    least = float(determinants.min()) if determinants.size else None
    return {
        "layers": result.flow.layers,
        "objective": result.objective,
        "gap": result.objective - objective,
        "energy": result.energy,
        "distance": float(np.sqrt(squares.max() / limit.shape[1])),
        "spread": 2 * float(np.ptp(np.asarray(path.hamiltonian))),
        "min_jacobian": least,
        "folds": None if least is None else least <= 0,
        "converged": result.converged,
    }


def _failed(layers: int) -> Row:
    unknown = ["objective", "gap", "energy", "distance", "spread", "min_jacobian", "folds"]
    return {"layers": layers, **dict.fromkeys(unknown), "converged": False}


def _warn_of_fits(rows: list[Row], converged: bool) -> None:
    """Warn if the limit, or any of the rows behind the rates, is not to be trusted."""
    doubtful = [str(row["layers"]) for row in rows if row["folds"] or not row["converged"]]
    if doubtful or not converged:
        what = f"at L = {', '.join(doubtful)} the layers fold or" if converged else "the limit"
        checks.warn(
            f"The rate is in doubt: {what} did not converge. Raise {option('nu')}, use a smooth "
            "activation, or take more layers."
        )
