"""`depth`: networks of L layers against their continuous limit, along one branch of minima."""

import concurrent.futures
import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypedDict, Unpack, overload

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from ... import kernels, losses
from ..._base import checks
from ..._base.errors import SolveError
from ..._base.spelling import option
from ..._data.grids import Points
from ..._data.shapes import PointsLike
from ..._fitting import FitResult
from ..._flows import ControlledFlow, LayerFlow, own_determinants, weights_of
from ..._hamiltonians import KernelHamiltonian
from ..._integration import Path
from ...losses import Loss
from .._learning import Task, increasing, labels, quiet_fit, task_or_example
from .._types import Callback, Row, RowCallback
from ._refinement import HeldOut, Network, RefinementStudy, refinement
from ._slopes import local_slopes, rate_of, why_unsettled

_DEPTHS = (2, 4, 8, 16, 32, 64, 128, 256)
_RATE_DEPTHS = 4  # The rates are fitted over this many of the largest depths, nearest the limit.
_DRAWN_INTERVALS = 32  # The intervals of time in the path that is kept for the picture.
# The degrees in time of the limit's weights. The second is used if the first is too low.
_DEGREES = (15, 31)
_EVALUATIONS = 3000
# At most this many depths are compiled ahead, since `fit` would forget the code of many more.
_COMPILED_AHEAD = 8


class _Accuracy(NamedTuple):
    tol: float  # of the fit
    tail: float  # the fraction of the objective that the last quarter of the coefficients may add


_ALPHA_ACCURACY = _Accuracy(tol=1e-10, tail=1e-6)
# Coefficients on the points can move in directions that the kernel hardly sees. Below a tolerance
# of 1e-8, a fit spends most of its time creeping along those, which barely changes the objective.
_COEFFICIENT_ACCURACY = _Accuracy(tol=1e-8, tail=1e-4)


class _Network(NamedTuple):
    """Fitted layers, the path of their points, and det(I + dt Dv) along that path."""

    fit: FitResult[LayerFlow]
    path: Path
    determinants: Float[np.ndarray, "layers points"]


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class DepthStudy:
    """The result of `depth`. J_L is the least objective of L layers, and J_∞ that of the flow.

    Attributes:
        rows: A row for each L. It has `layers`, `objective`, `energy` and `converged`; the `gap`
            J_L − J_∞; the `distance`, which is the largest RMS distance to the continuous path
            after any layer; the `spread`, which is the range of the layers' ‖v‖²; `min_jacobian`,
            the least det(I + dt Dv) at the points, and `folds`, whether that is not positive.
            `gap_slope`, `distance_slope` and `spread_slope` are the log-log slopes from the row
            before.
        rate: The log-log slope of |gap| over the four largest L. Theory gives −1.
        distance_rate: The same slope for the distance.
        spread_rate: The same slope for the spread.
        limit: The continuous fit's `objective`, `energy`, `degree` and `converged`.
        settled: Whether the rates can be trusted: the local slopes behind each rate agree within
            0.15, and the gap keeps its sign and falls at least like L^−¾.
        flow: The fitted continuous flow. It is in float64, as are the networks.
        networks: The fitted `LayerFlow` for each L, apart from any that overflowed.
        cloud: The continuous path: the times `t`, and the positions `q` at those times. If the loss
            has a head, it also holds each point's `class` (from 0), or else the `value` of its
            first target.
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


class _Options(TypedDict, total=False):
    nu: float
    layers: Sequence[int] | None
    callback: Callback | None
    on_row: RowCallback | None


@overload
def depth(
    H: KernelHamiltonian | None = None,
    points: PointsLike | None = None,
    loss: Loss | None = None,
    **options: Unpack[_Options],
) -> DepthStudy: ...


@overload
def depth(
    *, flow: Network, loss: Loss, held_out: HeldOut | None = None, **options: Unpack[_Options]
) -> RefinementStudy: ...


def depth(  # type: ignore[misc]
    H: KernelHamiltonian | None = None,
    points: PointsLike | None = None,
    loss: Loss | None = None,
    *,
    flow: Network | None = None,
    nu: float = 1.0,
    layers: Sequence[int] | None = None,
    held_out: HeldOut | None = None,
    callback: Callback | None = None,
    on_row: RowCallback | None = None,
) -> DepthStudy | RefinementStudy:
    """Measure how fast networks of L layers approach their continuous limit, in float64.

    The objective has many local minima, and only those on the flow's own branch tend to the flow.
    So the continuous flow is fitted first, and each network is then fitted from that solution.

    There is a warning if a fit behind the rates has not converged or has layers that fold, or if
    the rates have not settled.

    Given a `flow` of your own, it fits that network instead, doubles its layers and fits it again,
    and so on. The result is then a `RefinementStudy`, which says whether there is a limit at all.

    Args:
        H: The Hamiltonian of the kernel. If it, the points and the loss are all left out, the
            problem is to learn a noisy parabola at 100 points.
        points: The inputs, of shape (N, d).
        loss: Any loss that `hf.fit` takes.
        flow: In the place of H and the points, a `BlockFlow` or a `LayerFlow` with its points.
        nu: The weight ν of the energy E in the objective J = ν E/2 + loss.
        layers: The numbers of layers L to try, at least two. The default is 2, 4, …, 256. A `flow`
            is doubled up to the largest of them, or by default four times.
        held_out: For a `flow`, a pair: points that no fit sees, and either a loss of their images
            or their targets. Targets give the mean squared error of the predictions, or for
            classes the share that is wrong.
        callback: Called with the number of fits done and their total.
        on_row: Called with each row of the table as soon as it is finished.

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
    if on_row is not None:
        checks.require_arguments("on_row", on_row, ("row",))
    if flow is not None:
        if H is not None or points is not None or loss is None:
            raise ValueError(
                "A flow has its own layers and points. Give it a loss, and no H or points."
            )
        with jax.enable_x64(True):
            return refinement(flow, loss, nu, layers, held_out, callback, on_row)
    if held_out is not None:
        raise ValueError("held_out is for a network of your own. Give `flow`, or leave it out.")
    depths = increasing("layers", _DEPTHS if layers is None else layers)
    report = callback or (lambda *_: None)
    rows: list[Row] = []
    networks = {}
    with jax.enable_x64(True):
        H, x, loss = task_or_example(H, points, loss, _parabola)
        report(0, len(depths) + 1)
        with _compiling_networks(H, x, loss, nu, depths) as wait_for_code:
            best, resolved = _fit_limit(H, x, loss, nu)
            grid = np.unique(
                np.concatenate([_times(count) for count in [*depths, _DRAWN_INTERVALS]])
            )
            path = np.asarray(best.flow.shoot(save=grid).q)
            for count in depths:
                report(len(rows) + 1, len(depths) + 1)
                wait_for_code(count)
                try:
                    network = _fit_network(best.flow.to_layers(count), loss, nu)
                except SolveError:
                    row = _failed(count)
                else:
                    networks[count] = network.fit.flow
                    row = _measure(network, best.objective, path[grid.searchsorted(_times(count))])
                rows.append(row | local_slopes(rows, row))
                if on_row is not None:
                    on_row(dict(rows[-1]))
    last, converged = rows[-_RATE_DEPTHS:], best.converged and resolved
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
        cloud={
            "t": _times(_DRAWN_INTERVALS),
            "q": path[grid.searchsorted(_times(_DRAWN_INTERVALS))],
        }
        | labels(loss),
    )


def _parabola() -> Task:
    """Return the example: y = x² + x + noise at 100 points, with 10 tanh features."""
    x = np.linspace(-5, 5, 100)
    y = x**2 + x + np.random.default_rng(0).normal(size=len(x))
    head = kernels.RandomFeatures(1, features=10, key=jax.random.key(2))
    return KernelHamiltonian(kernels.Activation("tanh")), x[:, None], losses.Ridge(y, head)


def _times(layers: int) -> Float[np.ndarray, " times"]:
    return np.arange(layers + 1) / layers


def _measure(network: _Network, objective: float, limit: Float[np.ndarray, "times n d"]) -> Row:
    """Return a network's row, given the flow's objective and its path at the layers' times."""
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


def _fit_limit(
    H: KernelHamiltonian, x: Points, loss: Loss, nu: float
) -> tuple[FitResult[ControlledFlow], bool]:
    """Return the continuous minimum, and whether its degree in time was high enough."""
    flow = ControlledFlow(H, x, degree=_DEGREES[0])
    for degree in _DEGREES:
        start = jax.tree.map(functools.partial(_padded, degree=degree), weights_of(flow))
        result = quiet_fit(
            ControlledFlow(H, x, degree=degree, alpha=start.alpha, coefficients=start.coefficients),
            loss,
            nu=nu,
            tol=_accuracy(flow).tol,
            max_evaluations=_EVALUATIONS,
        )
        flow = result.flow
        # Coefficients decay geometrically, so those left out are worth less than the last quarter.
        tail = jax.tree.map(lambda w: w[-(len(w) // 4) :], weights_of(flow))
        powers = jax.vmap(lambda weights: weights.motion(H, x)[1])(tail)
        if nu * float(powers.sum()) / 2 <= _accuracy(flow).tail * abs(result.objective):
            return result, True
        if not result.converged:
            break
    return result, False


def _fit_network(
    start: LayerFlow, loss: Loss, nu: float, evaluations: int = _EVALUATIONS
) -> _Network:
    result = quiet_fit(start, loss, nu=nu, tol=_accuracy(start).tol, max_evaluations=evaluations)
    return _Network(result, result.flow.shoot(), np.asarray(own_determinants(result.flow)))


@contextlib.contextmanager
def _compiling_networks(
    H: KernelHamiltonian, x: Points, loss: Loss, nu: float, depths: Sequence[int]
) -> Iterator[Callable[[int], None]]:
    """Have another core compile `_fit_network` for each depth, while this one fits the limit.

    The context gives a function that waits for one depth's code, if that is being compiled.
    Failures are dropped here, since the real fit meets them again.
    """

    def warm_up(layers: int) -> None:
        with jax.enable_x64(True):  # which each thread sets for itself
            _fit_network(ControlledFlow(H, x, degree=_DEGREES[0]).to_layers(layers), loss, nu, 1)

    def wait(layers: int) -> None:
        if layers in warm_ups and not warm_ups[layers].cancel():
            concurrent.futures.wait([warm_ups[layers]])

    other_core = concurrent.futures.ThreadPoolExecutor(1)
    try:
        warm_ups = {
            layers: other_core.submit(warm_up, layers) for layers in depths[:_COMPILED_AHEAD]
        }
        yield wait
    finally:
        other_core.shutdown(wait=False, cancel_futures=True)


def _accuracy(flow: ControlledFlow | LayerFlow) -> _Accuracy:
    return _COEFFICIENT_ACCURACY if flow.alpha is None else _ALPHA_ACCURACY


def _padded(coefficients: Array, degree: int) -> Array:
    """Return the same polynomials, with zero coefficients added up to this degree."""
    other_axes = [(0, 0)] * (coefficients.ndim - 1)
    return jnp.pad(coefficients, [(0, degree + 1 - len(coefficients)), *other_axes])
