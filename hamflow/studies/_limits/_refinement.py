"""Whether a user's own network is a flow: make it ever deeper, and see what converges."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Float

from ..._base import checks
from ..._base.errors import SolveError
from ..._base.spelling import option
from ..._data.shapes import PointsLike
from ..._fitting import Model
from ..._flows import BlockFlow, LayerFlow, own_determinants
from ...losses import Loss, as_loss, head_of
from .._learning import quiet_fit, slope
from .._types import Callback, Row, RowCallback

Network = BlockFlow | LayerFlow
HeldOut = tuple[PointsLike, Loss | ArrayLike]
"""Points that no fit sees, with either their targets or a loss of their images."""

_DOUBLINGS = 4
_RATE_ROWS = 3  # of the largest depths, over which the rates are fitted
_TOL, _EVALUATIONS = 1e-9, 5000
_FALLS = -0.5  # the slope below which a quantity counts as tending to zero
_LEVEL = 0.05  # the spread, as a share of the energy, below which a quantity is level already
_UNRELATED = 0.3  # a correlation of neighbouring layers' steps; independent layers give about 0
_UNTRAINED = 0.5  # a stationarity


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class RefinementStudy:
    """The result of `depth` for a network of your own.

    Attributes:
        given: The row of the network as it was given, with the keys of `rows`.
        rows: A row for each depth, after its fit. It has `layers`, `objective`, `energy` and
            `converged`; the `change` of the objective from the row before, and the RMS `distance`
            by which the end points have moved; the `roughness`, which is the RMS difference of
            neighbouring layers' weights over the RMS of the weights; the `correlation` of
            neighbouring layers' steps; the
            `energy_spread` and the `hamiltonian_spread`, which are the standard deviations of 2R
            and 2H over the layers, as shares of the energy; `stationarity`; `min_jacobian` and
            `folds`, as in `DepthStudy`; and the `held_out` error, if asked for.
        rate: The log-log slope of the `change` over the three largest depths, or None if the
            objective shows no limit. A flow gives −1.
        distance_rate: The same slope for the `distance`, or None if the map has no limit.
        energy_is_level: Whether the energy's spread is small, or tends to zero with depth.
        hamiltonian_is_level: The same for Pontryagin's Hamiltonian.
        findings: What was found, in sentences.
        networks: The fitted network for each depth, in float64.
    """

    given: Row
    rows: list[Row]
    rate: float | None = None
    distance_rate: float | None = None
    energy_is_level: bool = False
    hamiltonian_is_level: bool = False
    findings: list[str]
    networks: dict[int, Network] = dataclasses.field(default_factory=dict)

    @property
    def has_limit(self) -> bool:
        """Whether both the objective and the map converge with depth."""
        return self.rate is not None and self.distance_rate is not None

    def __str__(self) -> str:
        return "\n".join(self.findings)


class _Measured(NamedTuple):
    row: Row
    end: Float[np.ndarray, "n ..."]


def refinement(
    flow: Network,
    loss: Loss,
    nu: float,
    layers: Sequence[int] | None,
    held_out: HeldOut | None,
    callback: Callback | None,
    on_row: RowCallback | None,
) -> RefinementStudy:
    """`depth` from the user's network, which documents the arguments. JAX must be in float64."""
    if not isinstance(flow, Network):
        raise ValueError(f"flow must be a BlockFlow or a LayerFlow, not a {type(flow).__name__}.")
    flow.require_points("The study")
    flow, nu = checks.cast(flow, np.float64), float(checks.positive("nu", nu))
    depths, error_of = _doubling(flow.layers, layers), _held_out_error(held_out, loss)
    before = given = _measure(flow, loss, nu, error_of, None)
    if _is_random_walk(given.row):
        return RefinementStudy(given=given.row, rows=[], findings=[_of_a_random_walk(given.row)])
    rows: list[Row] = []
    networks: dict[int, Network] = {}
    for count in depths:
        if callback is not None:
            callback(len(rows), len(depths))
        result = quiet_fit(flow.refined(count), loss, nu=nu, tol=_TOL, max_evaluations=_EVALUATIONS)
        networks[count] = flow = result.flow
        before = _measure(flow, loss, nu, error_of, before if rows else None)
        rows.append(before.row | {"converged": result.converged})
        if on_row is not None:
            on_row(dict(rows[-1]))
    return _concluded(given.row, rows, networks)


def _doubling(own: int, layers: Sequence[int] | None) -> list[int]:
    """The depths. Only if they double do the changes between them fall as the errors do."""
    asked = [own * 2**_DOUBLINGS] if layers is None else np.ravel(layers).tolist()
    deepest = max(checks.count("layers", count) for count in [own, *asked])
    depths = [own * 2**k for k in range((deepest // own).bit_length())]
    if len(depths) < 3 or not set(asked) <= set(depths):
        raise ValueError(
            f"The study doubles the network's {own} layers, at least twice. Give "
            f"{option('layers')} from among {own}, {2 * own}, {4 * own}, …, and up to at least "
            f"{4 * own}."
        )
    return depths


def _held_out_error(held_out: HeldOut | None, loss: Loss) -> Callable[[Network], float | None]:
    if held_out is None:
        return lambda _: None
    if not (isinstance(held_out, tuple | list) and len(held_out) == 2):
        raise ValueError("held_out must be a pair: points, and their targets or their loss.")
    points, wanted = held_out

    def error_of(flow: Network) -> float:
        if callable(wanted):
            return np.asarray(wanted(flow(points))).item()
        head = head_of(as_loss(loss), flow(flow.points))
        found, y = np.asarray((Model(flow, head) if head else flow)(points)), np.asarray(wanted)
        if found.ndim == 2 and found.shape[1] > 1 and y.shape == found.shape[:1]:
            return float(np.mean(found.argmax(axis=1) != y))
        if y.size != found.size:
            raise ValueError(
                f"The held-out targets have the shape {y.shape}, and their predictions "
                f"{found.shape}. Give a target for each point, or give a loss of their images."
            )
        return float(np.mean((found - y.reshape(found.shape)) ** 2))

    return error_of


def _measure(
    flow: Network,
    loss: Loss,
    nu: float,
    error_of: Callable[[Network], float | None],
    before: _Measured | None,
) -> _Measured:
    found, path = jax.device_get((flow.mechanics(loss, nu=nu), flow.shoot().q))
    energy = float(found.energies.mean())
    objective = nu * energy / 2 + float(np.squeeze(loss(path[-1])))
    if not np.isfinite(objective):
        raise SolveError("The objective is not finite for this network. Check the loss.")
    weights = np.hstack(
        [np.reshape(x, (flow.layers, -1)) for x in jax.tree.leaves(flow.parameters())]
    )
    steps = np.diff(path, axis=0).reshape(flow.layers, -1)
    steps = steps / np.maximum(np.linalg.norm(steps, axis=1, keepdims=True), np.finfo(float).tiny)
    determinants, is_deep = np.asarray(own_determinants(flow)), flow.layers > 1
    least = float(determinants.min()) if determinants.size else None
    row = {
        "layers": flow.layers,
        "objective": objective,
        "energy": energy,
        "change": before and objective - before.row["objective"],
        "distance": before and float(np.linalg.norm(path[-1] - before.end) / len(path[-1]) ** 0.5),
        "roughness": _rms(np.diff(weights, axis=0)) / (_rms(weights) or 1) if is_deep else None,
        "correlation": float(np.sum(steps[1:] * steps[:-1]) / (len(steps) - 1))
        if is_deep
        else None,
        "energy_spread": float(np.std(found.energies)) / (energy or 1),
        "hamiltonian_spread": 2 * float(np.std(found.hamiltonians)) / (energy or 1),
        "stationarity": float(found.stationarity),
        "min_jacobian": least,
        "folds": None if least is None else least <= 0,
        "held_out": error_of(flow),
        "converged": None,
    }
    return _Measured(row, path[-1])


def _rms(x: np.ndarray) -> float:
    return float(np.sqrt(np.mean(x**2)))


def _is_random_walk(row: Row) -> bool:
    """Training would replace such layers, so its rates would say nothing about this network."""
    is_unrelated = row["layers"] > 2 and abs(row["correlation"]) < _UNRELATED
    return bool(is_unrelated and row["stationarity"] > _UNTRAINED and row["roughness"] > 1)


def _of_a_random_walk(row: Row) -> str:
    return (
        f"The network has no limit as a flow. The steps of neighbouring layers have a correlation "
        f"of {row['correlation']:.2f}, where a flow's is near 1, and the weights are far from a "
        "minimum. Independent layers of the scale 1/√L make a random walk, whose limit is a "
        "diffusion. Fit the network first, if you want the limit of its minimum."
    )


def _concluded(given: Row, rows: list[Row], networks: dict[int, Network]) -> RefinementStudy:
    last = rows[-_RATE_ROWS:]

    def rate(key: str) -> float | None:
        found = slope([row["layers"] for row in last], [row[key] for row in last])
        return found if found is not None and found < _FALLS else None

    def is_level(key: str) -> bool:
        return rows[-1][key] < _LEVEL or rate(key) is not None

    rates = {"objective": rate("change"), "map": rate("distance")}
    findings = [
        f"The {what} converges, like L to the power {found:.2f}."
        if found is not None
        else f"The {what} shows no limit up to L = {rows[-1]['layers']}: its changes from one "
        f"depth to the next hardly fall. More {option('layers')} or a larger {option('nu')} may "
        "show one."
        for what, found in rates.items()
    ]
    findings.append(
        _of_the_weights([row["layers"] for row in last], [r["roughness"] for r in last])
    )
    for what, key in [("The energy", "energy_spread"), ("Pontryagin's H", "hamiltonian_spread")]:
        verdict = "is level, or tends to be" if is_level(key) else "is not level"
        findings.append(
            f"{what} {verdict}: at L = {rows[-1]['layers']} it varies over the layers by "
            f"{rows[-1][key]:.1%} of the mean energy."
        )
    if given["stationarity"] > _UNTRAINED:
        findings.append(
            f"The given network was far from a minimum for this nu and penalty, so the rows are of "
            f"another: the first fit took the objective from {given['objective']:.3g} to "
            f"{rows[0]['objective']:.3g}."
        )
    if doubtful := [str(row["layers"]) for row in last if row["folds"] or not row["converged"]]:
        findings.append(
            f"The rates are in doubt: at L = {', '.join(doubtful)} the layers fold, or the fit did "
            f"not converge. Raise {option('nu')}, use a smooth activation, or take more layers."
        )
        checks.warn(findings[-1])
    return RefinementStudy(
        given=given,
        rows=rows,
        rate=rates["objective"],
        distance_rate=rates["map"],
        energy_is_level=is_level("energy_spread"),
        hamiltonian_is_level=is_level("hamiltonian_spread"),
        findings=findings,
        networks=networks,
    )


def _of_the_weights(layers: list[int], roughness: list[float | None]) -> str:
    """Differences between neighbours fall as 1/L along a smooth curve, and 1/√L across jumps."""
    found = slope(layers, roughness) or 0.0
    if found < -0.75:
        how = "are smooth in depth"
    else:
        how = "jump between some layers" if found < -0.25 else "are rough in depth"
    return f"The weights {how}: their differences go like L to the power {found:.2f}."
