"""α_N(t) against its mean-field limit, for the forward flow and after training."""

import dataclasses
import functools
import math
from collections.abc import Sequence

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int

from .. import _checks
from .._errors import SolveError
from .._flows import ControlledFlow
from .._hamiltonians import KernelHamiltonian
from .._integration import Path, shoot
from .._shapes import PointsLike
from .._spelling import option
from ..losses import Hinge, Ridge
from ._learning import (
    HeadLoss,
    Points,
    checked,
    increasing,
    quiet_fit,
    rms,
    slope,
    wave,
    with_head,
)
from ._types import Callback, Row

_DEGREE, _STEPS = 4, 10
_TOL = 1e-7
_FORWARD_SEEDS = 8  # for each seed of training, since a shot costs little
_CLOUD = 2000  # particles that are kept for the picture


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class MeanFieldStudy:
    """What `mean_field` measured.

    Attributes:
        rows: One for each N: `n`; `error`, the RMS of ‖α_N(t) − α(t)‖ over time and seeds for the
            forward flow, and its standard error `error_sem`; `trained_error` and
            `trained_error_sem`, the same after training; and `unconverged`, the fits left out.
        rate: The log-log slope of `error` against N. Theory gives −½.
        trained_rate: The same after training.
        limit: The whole population's fit: `objective`, `energy` and `converged`; and
            `momentum_scale`, by which its momenta were multiplied for the forward flow.
        cloud: The forward flow of up to 2,000 particles: `t`, and `q` and `p` (p̄) at those times.
    """

    rows: list[Row]
    rate: float | None
    trained_rate: float | None
    limit: Row
    cloud: dict[str, np.ndarray]


def mean_field(
    H: KernelHamiltonian | None = None,
    points: PointsLike | None = None,
    loss: HeadLoss | None = None,
    *,
    nu: float = 0.1,
    sizes: Sequence[int] = (128, 256, 512, 1024, 2048, 4096),
    seeds: int = 12,
    seed: int = 0,
    callback: Callback | None = None,
) -> MeanFieldStudy:
    """Draw N samples from a population again and again, and compare their α with its own.

    The data are the population, and samples are drawn with replacement, so the limit is known
    exactly and N may exceed their number. The population is fitted first. Each sample is then
    shot from the population's momenta, and trained from its weights, to stay on one branch. If
    those momenta are so large that the smallest samples would have nothing in common, they are
    scaled down for the shots. All is in float64.

    Args:
        H: The Hamiltonian of a kernel with features, and no nugget. Without it, the points and the
            loss, the problem is a noisy wave at 8,192 points.
        points: The inputs.
        loss: `Ridge` or `Hinge`, which are means.
        nu: ν, the weight of the energy in the objective. It must be greater than zero.
        sizes: The sample sizes N.
        seeds: How many samples are trained at each N. Eight times as many are shot.
        seed: The seed from which the samples are drawn.
        callback: Called with the number of fits done and their total.

    Examples:
        >>> study = hf.studies.mean_field(sizes=(64, 1024), seeds=2)
        >>> round(2 * study.rate)  # the error falls as 1/√N
        -1
        >>> figure = hf.plot.mean_field(study)
    """
    counts = increasing("sizes", sizes, least=2)
    seeds = _checks.count("seeds", seeds, least=2)
    rng = np.random.default_rng(_checks.count("seed", seed, least=0))
    report, total = callback or (lambda *_: None), len(counts) * seeds + 1
    with jax.enable_x64(True):
        example = functools.partial(wave, 8192)
        H, x, given = checked(H, points, loss, example)
        loss = with_head(given)
        if (
            H.kernel._feature_count(jnp.asarray(x)) is None
            or H.nugget > 0
            or not isinstance(loss, Ridge | Hinge)
        ):
            raise ValueError(
                "The mean field needs a kernel with features, no nugget in the flow, and a loss "
                "that is a mean: Ridge or Hinge."
            )
        H, nu = KernelHamiltonian(H.kernel, mean_field=True), float(_checks.positive("nu", nu))
        report(0, total)
        flow = ControlledFlow(H, x, degree=_DEGREE, steps=_STEPS)
        best = quiet_fit(flow, loss, nu=nu, tol=_TOL, max_evaluations=2000)
        alpha, p = np.asarray(best.flow.alpha), np.asarray(best.flow.momenta)
        # Keep the sampling error of α(0) under a quarter of the kernel's length.
        noise = float(_noise(H, x[:_CLOUD], p[:_CLOUD])) / counts[0] ** 0.5
        scale = min(1.0, 0.25 * float(flow._unit()) / (noise or 1))
        limit = shoot(H, x, scale * p, steps=2 * _STEPS)
        rows: list[Row] = []
        for n in counts:
            picks = rng.integers(len(x), size=(_FORWARD_SEEDS * seeds, n))
            forward = [float(_forward_error(H, x[k], scale * p[k], limit)) for k in picks]
            trained = []
            for done, k in enumerate(picks[:seeds]):
                report(1 + len(rows) * seeds + done, total)
                if (square := _trained_error(H, x, loss, k, alpha, nu)) is not None:
                    trained.append(square)
            values = *rms(forward), *rms(trained), seeds - len(trained)
            keys = "error", "error_sem", "trained_error", "trained_error_sem", "unconverged"
            rows.append({"n": n} | dict(zip(keys, values, strict=True)))
        shown = slice(None, None, math.ceil(len(x) / _CLOUD))
        cloud = {
            "q": np.asarray(limit.q)[::_STEPS, shown],
            "p": np.asarray(limit.p)[::_STEPS, shown],
            "t": np.asarray(limit.t)[::_STEPS],
        }
    if not best.converged or any(row["unconverged"] for row in rows):
        what = (
            "some samples' fits, which are left out," if best.converged else "the population's fit"
        )
        _checks.warn(
            f"The trained rate is in doubt: {what} did not converge. Raise {option('nu')}."
        )
    summary = {"objective": best.objective, "energy": best.energy, "converged": best.converged}
    return MeanFieldStudy(
        rows=rows,
        rate=slope(counts, [row["error"] for row in rows]),
        trained_rate=slope(counts, [row["trained_error"] for row in rows]),
        limit=summary | {"momentum_scale": scale},
        cloud=cloud,
    )


@eqx.filter_jit
def _noise(H: KernelHamiltonian, q: Points, p: Points) -> Float[Array, ""]:
    """The RMS size of one particle's term in α."""
    return jax.lax.map(lambda y: H.kernel._energy(y[0][None], y[1][None]), (q, p)).mean() ** 0.5


@eqx.filter_jit
def _forward_error(H: KernelHamiltonian, q: Points, p: Points, limit: Path) -> Float[Array, ""]:
    """The mean of ‖α_N(t) − α(t)‖² over time, for a shot of one sample."""
    alpha = shoot(H, q, p, steps=2 * _STEPS).alpha
    assert alpha is not None and limit.alpha is not None
    return ((alpha - limit.alpha) ** 2).sum(axis=(1, 2)).mean()


def _trained_error(
    H: KernelHamiltonian,
    x: Points,
    loss: HeadLoss,
    picks: Int[np.ndarray, " sample"],
    alpha: Float[np.ndarray, "coefficients d features"],
    nu: float,
) -> float | None:
    """∫‖α_N − α‖² dt after training on the rows `picks`, or None if that fit fails."""
    own = np.asarray(loss.targets)[picks], loss.nugget * len(picks) / len(x)
    sample = eqx.tree_at(lambda loss: (loss.targets, loss.nugget), loss, own)
    flow = ControlledFlow(H, x[picks], degree=_DEGREE, steps=_STEPS, alpha=alpha)
    try:
        result = quiet_fit(flow, sample, nu=nu, tol=_TOL, max_evaluations=500)
    except SolveError:
        return None
    if not result.converged:
        return None
    return float(np.sum((np.asarray(result.flow.alpha) - alpha) ** 2))
