"""α_N(t) against its mean-field limit, for the forward flow and after training."""

import dataclasses
from collections.abc import Sequence

import jax
import numpy as np

from .. import kernels
from .._base import checks
from .._base.spelling import option
from .._data.shapes import PointsLike
from .._hamiltonians import KernelHamiltonian
from ..losses import Landmarks
from ._forward import TIMES
from ._learning import HeadLoss, Points, checked, increasing, slope
from ._sampler import Sampler
from ._sources import Data, Draws, Progress
from ._training import MeanLoss, swirl
from ._types import Callback, Row, RowCallback

_NOISY = 0.5  # of ‖α‖, from which an error hides the signal
_STILL = 0.1  # of the cloud's radius, under which the points have hardly moved
_ROUND_OFF = 1e-12  # of an error, under which its samples are taken to be all the same


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class MeanFieldStudy:
    """What `mean_field` measured. With a sampler nothing is trained, and those entries are None.

    Attributes:
        rows: One for each N: `n`; `error`, the RMS of ‖α_N(t) − α(t)‖ over time and seeds for the
            forward flow; `start_error` and `end_error`, the same at t = 0 and at t = 1;
            `trained_error`, the same as `error` after training; the standard error of each, as in
            `error_sem`; and `unconverged`, the fits left out.
        rate: The log-log slope of `error` against N. Theory gives −½.
        trained_rate: The same after training.
        limit: The whole population's fit: `objective`, `energy` and `converged`. And its forward
            flow: `particles`; `momentum_scale`, by which the momenta were multiplied;
            `alpha_norm`, which is ‖α‖ at all times; and `movement`, the RMS way that the points
            go over the cloud's RMS radius.
        cloud: The forward flow of up to 2,000 particles: `t`, and `q` and `p` (p̄) at those times.
            If a loss was given, also each one's `class` (from 0), or the `value` of its first
            target.
        start_rate: The slope of `start_error`, which is that of sampling alone.
        end_rate: The slope of `end_error`, which is what the flow makes of that.
        alpha: The forward flow's weights at the times `t`: the `limit`, of the shape
            (times, d, features), and `samples`, which stacks one sample's α_N(t) for each N.
    """

    rows: list[Row]
    rate: float | None
    trained_rate: float | None
    limit: Row
    cloud: dict[str, np.ndarray]
    start_rate: float | None = None
    end_rate: float | None = None
    alpha: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)


def mean_field(
    H: KernelHamiltonian | None = None,
    points: PointsLike | None = None,
    loss: HeadLoss | Landmarks | None = None,
    *,
    nu: float = 0.1,
    sizes: Sequence[int] = (128, 256, 512, 1024, 2048, 4096),
    seeds: int = 12,
    seed: int = 0,
    callback: Callback | None = None,
    sampler: Sampler | str | None = None,
    momentum_scale: float | None = None,
    on_row: RowCallback | None = None,
) -> MeanFieldStudy:
    """Draw N samples from a population again and again, and compare their α with its own.

    Given data, they are the population, and samples are drawn with replacement, so the limit is
    known exactly and N may exceed their number. The population is fitted first. Each sample is
    then shot from the population's momenta, and trained from its weights, to stay on one branch.

    Given a sampler, each sample is a new draw, which is shot and not trained. One draw of 32 times
    the largest N stands for the limit.

    All is in float64. There is a warning if the errors hide α, or if the points hardly move.

    Args:
        H: The Hamiltonian of a kernel with features, and no nugget. With a sampler the default is
            that of tanh. With nothing given, the problem is to learn a swirl of 8,192 points.
        points: The inputs.
        loss: `Ridge` or `Hinge`, which are means; or `Landmarks`, which is one if its weights
            are 1/N.
        nu: ν, the weight of the energy in training. It must be greater than zero.
        sizes: The sample sizes N.
        seeds: How many samples are trained at each N. Eight times as many are shot.
        seed: The seed from which the samples are drawn.
        callback: Called with the number of parts done and their total.
        sampler: In the place of points and a loss, a function of (rng, n), or "FILE.py:NAME" of
            one. With that NumPy `Generator` it draws n positions and their momenta p̄ = N p, and
            returns them as two arrays of the shape (n, d).
        momentum_scale: Multiplies the momenta of the forward flow. The default is 1, or less for
            trained momenta so large that the smallest samples would have nothing in common.
        on_row: Called with each row as soon as it is finished.

    Examples:
        >>> def turning(rng, n):
        ...     q = rng.normal(size=(n, 2))
        ...     return q, q[:, ::-1] * [-2, 2]
        >>> study = hf.studies.mean_field(sampler=turning, sizes=(64, 1024), seeds=2)
        >>> round(2 * study.end_rate)  # the error falls as 1/√N
        -1
        >>> figure = hf.plot.mean_field(study)
    """
    counts = increasing("sizes", sizes, least=2)
    seeds = checks.count("seeds", seeds, least=2)
    rng = np.random.default_rng(checks.count("seed", seed, least=0))
    if on_row is not None:
        checks.require_arguments("on_row", on_row, ("row",))
    progress = Progress(callback, len(counts) * seeds + 1)
    with jax.enable_x64(True):
        nu = float(checks.positive("nu", nu))
        if momentum_scale is not None:
            momentum_scale = float(checks.positive("momentum_scale", momentum_scale))
        source: Data | Draws
        if sampler is None:
            source = Data(*_problem(H, points, loss), nu, momentum_scale, counts[0])
        elif points is None and loss is None:
            H = KernelHamiltonian(kernels.Activation("tanh")) if H is None else H
            source = Draws(_in_mean_field(H), sampler, rng, momentum_scale, counts[-1])
        else:
            raise ValueError(
                "A sampler gives the points and their momenta. Leave out the points and the loss."
            )
        rows: list[Row] = []
        alphas = []
        for n in counts:
            row, alpha = source.compare(rng, n, seeds, progress)
            rows.append(row)
            alphas.append(alpha)
            if on_row is not None:
                on_row(dict(rows[-1]))
    population = source.population
    limit = source.summary | {"alpha_norm": population.alpha_norm, "movement": population.movement}
    _warn_of_doubts(rows, limit)

    def rate(key: str) -> float | None:
        return slope(counts, [row[key] for row in rows])

    return MeanFieldStudy(
        rows=rows,
        rate=rate("error"),
        trained_rate=rate("trained_error"),
        limit=limit,
        cloud=population.cloud | {k: v[population.shown] for k, v in source.labels.items()},
        start_rate=rate("start_error"),
        end_rate=rate("end_error"),
        alpha={"t": TIMES.copy(), "limit": population.alpha, "samples": np.array(alphas)},
    )


def _problem(
    H: KernelHamiltonian | None, points: PointsLike | None, loss: HeadLoss | Landmarks | None
) -> tuple[KernelHamiltonian, Points, MeanLoss]:
    H, x, given = checked(H, points, loss, swirl)
    if not isinstance(given, MeanLoss):
        raise ValueError(
            f"The mean field needs a loss with a term for each point, not {type(given).__name__}. "
            "Give Ridge, Hinge or Landmarks."
        )
    return _in_mean_field(H), x, given


def _in_mean_field(H: KernelHamiltonian) -> KernelHamiltonian:
    if (
        not isinstance(H, KernelHamiltonian)
        or kernels.feature_space(H.kernel) is None
        or H.nugget > 0
    ):
        raise ValueError(
            "The mean field needs a KernelHamiltonian with no nugget, of a kernel with features "
            "such as Activation or RandomFourier."
        )
    return KernelHamiltonian(H.kernel, mean_field=True)


def _warn_of_doubts(rows: list[Row], limit: Row) -> None:
    if limit["converged"] is False or any(row["unconverged"] for row in rows):
        what = "some samples' fits, which are left out,"
        checks.warn(
            f"The trained rate is in doubt: {what if limit['converged'] else 'the whole fit'} "
            f"did not converge. Raise {option('nu')}."
        )
    if all(row["start_error_sem"] <= _ROUND_OFF * row["start_error"] for row in rows):
        checks.warn(
            "All samples of one size have the same alpha, so the rates are not those of random "
            "samples. Check that the momenta are not zero, and that a sampler draws from the rng "
            "that it is given."
        )
    if (error := rows[-1]["end_error"]) > _NOISY * limit["alpha_norm"]:
        checks.warn(
            f"The forward flow is lost in noise: at N = {rows[-1]['n']} the error at t = 1 is "
            f"{error:.2g}, and the norm of the limit's alpha is {limit['alpha_norm']:.2g}. "
            f"Raise {option('sizes')}."
        )
    if limit["movement"] is not None and limit["movement"] < _STILL:
        checks.warn(
            f"The forward flow moves the points by only {limit['movement']:.2g} of the cloud's "
            "radius, so its rate shows little but the sampling at t = 0. Raise "
            f"{option('momentum_scale')} from {limit['momentum_scale']:.2g}, and "
            f"{option('sizes')} with it."
        )
