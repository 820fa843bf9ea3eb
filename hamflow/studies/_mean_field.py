"""α_N(t) against its mean-field limit, for the forward flow and after training."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jax import Array

from .. import _checks
from .._errors import SolveError
from .._flows import ControlledFlow
from .._hamiltonians import KernelHamiltonian
from .._integration import Path, shoot
from . import _learning
from ._learning import Callback, Row

_DEGREE, _STEPS = 4, 10
_FIT: dict[str, Any] = {"tol": 1e-7, "max_evaluations": 500}
_FORWARD_SEEDS = 8  # for each seed of training, since a shot costs little
_CLOUD = 2000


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
    points: Any = None,
    loss: Any = None,
    *,
    nu: float = 0.1,
    sizes: Sequence[int] = (128, 256, 512, 1024, 2048, 4096),
    seeds: int = 12,
    seed: int = 0,
    callback: Callback = None,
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
        nu: ν, greater than zero.
        sizes: The values of N.
        seeds: How many samples are trained at each N. Eight times as many are shot.
        seed: That of the samples.
        callback: Called with the number of fits done and their total.
    """
    counts = _learning.increasing("sizes", sizes, least=2)
    seeds = _checks.count("seeds", seeds, least=2)
    rng = np.random.default_rng(_checks.count("seed", seed, least=0))
    report, total = callback or (lambda *_: None), len(counts) * seeds + 1
    with jax.enable_x64(True):
        example = functools.partial(_learning.wave, 8192)
        H, x, loss = _learning.checked(H, points, loss, example, head=True)
        if H.kernel._feature_count(x) is None or H.nugget > 0 or not hasattr(loss, "ridge"):
            raise ValueError(
                "The mean field needs a kernel with features, no nugget in the flow, and a loss "
                "that is a mean: Ridge or Hinge."
            )
        H, nu = KernelHamiltonian(H.kernel, mean_field=True), float(_checks.positive("nu", nu))
        report(0, total)
        flow = ControlledFlow(H, x, degree=_DEGREE, steps=_STEPS)
        best = _learning.quiet_fit(flow, loss, nu=nu, **_FIT | {"max_evaluations": 2000})
        alpha, p = np.asarray(best.flow.alpha), np.asarray(best.flow.momenta)
        # Keep the sampling error of α(0) under a quarter of the kernel's length.
        noise = float(_noise(H, x[:_CLOUD], p[:_CLOUD])) / counts[0] ** 0.5
        scale = min(1.0, 0.25 * float(flow._unit()) / (noise or 1))
        limit = shoot(H, x, scale * p, steps=2 * _STEPS)
        rows: list[Row] = []
        for n in counts:
            picks = rng.integers(len(x), size=(_FORWARD_SEEDS * seeds, n))
            forward = [float(_error(H, x[k], scale * p[k], limit)) for k in picks]
            trained = []
            for done, k in enumerate(picks[:seeds]):
                report(1 + len(rows) * seeds + done, total)
                trained += _trained(H, x, loss, k, alpha, nu)
            values = *_learning.rms(forward), *_learning.rms(trained), seeds - len(trained)
            keys = "error", "error_sem", "trained_error", "trained_error_sem", "unconverged"
            rows.append({"n": n} | dict(zip(keys, values, strict=True)))
        shown = slice(None, None, -(-len(x) // _CLOUD))
        cloud = {name: np.asarray(getattr(limit, name))[::_STEPS, shown] for name in "qp"}
        cloud["t"] = np.asarray(limit.t)[::_STEPS]
    if not best.converged or any(row["unconverged"] for row in rows):
        what = (
            "some samples' fits, which are left out," if best.converged else "the population's fit"
        )
        _checks.warn(f"The trained rate is in doubt: {what} did not converge. Raise nu.")
    summary = {"objective": best.objective, "energy": best.energy, "converged": best.converged}
    return MeanFieldStudy(
        rows=rows,
        rate=_learning.slope(counts, [row["error"] for row in rows]),
        trained_rate=_learning.slope(counts, [row["trained_error"] for row in rows]),
        limit=summary | {"momentum_scale": scale},
        cloud=cloud,
    )


@eqx.filter_jit
def _noise(H: KernelHamiltonian, q: Any, p: Any) -> Array:
    """The RMS size of one particle's term in α."""
    return jax.lax.map(lambda y: H.kernel._energy(y[0][None], y[1][None]), (q, p)).mean() ** 0.5


@eqx.filter_jit
def _error(H: KernelHamiltonian, q: Any, p: Any, limit: Path) -> Array:
    alpha: Any = shoot(H, q, p, steps=2 * _STEPS).alpha
    return ((alpha - limit.alpha) ** 2).sum(axis=(1, 2)).mean()


def _trained(H: Any, x: Any, loss: Any, picks: np.ndarray, alpha: Any, nu: float) -> list[float]:
    """∫‖α_N − α‖² dt for one sample, unless its fit fails."""
    own = np.asarray(loss.targets)[picks], loss.nugget * len(picks) / len(x)
    sample = eqx.tree_at(lambda loss: (loss.targets, loss.nugget), loss, own)
    flow = ControlledFlow(H, x[picks], degree=_DEGREE, steps=_STEPS, alpha=alpha)
    try:
        result = _learning.quiet_fit(flow, sample, nu=nu, **_FIT)
    except SolveError:
        return []
    return [float(np.sum((np.asarray(result.flow.alpha) - alpha) ** 2))] * result.converged
