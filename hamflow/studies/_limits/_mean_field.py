"""`mean_field`: the weights α_N(t) of N samples against their limit as N grows.

The samples come from one of two sources: a population of data, or a user's sampler.
"""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import TypeVar

import jax
import numpy as np

from ... import kernels
from ..._base import checks
from ..._base.memory import require_memory
from ..._base.spelling import option
from ..._data.grids import Points
from ..._data.shapes import PointsLike
from ..._hamiltonians import KernelHamiltonian
from ...losses import AbstractHeadLoss, Landmarks
from .._learning import increasing, labels, slope, task_or_example
from .._types import Callback, Row, RowCallback
from ._population import (
    TIMES,
    AlphaPath,
    ForwardLimit,
    MeanLoss,
    TrainedLimit,
    safe_momentum_scale,
    swirl,
)
from ._sampler import CheckedSampler, Sampler

_NOISY_ERROR = 0.5  # An error above this fraction of ‖α‖ hides the signal.
# Points that move less than this fraction of the cloud's radius test little but the sampling.
_LEAST_MOVEMENT = 0.1
_ROUND_OFF = 1e-12  # If an error varies by less than this fraction, its samples were all the same.

_Item = TypeVar("_Item")
_FORWARD_SEEDS = 8  # Samples that are shot for each that is trained, since a shot costs little.
# A sampler's limit is one draw of this many times the largest N. Its own error then adds 1.6% to
# the error at that N, since √(1 + 1/32) = 1.016.
_LIMIT_FACTOR = 32
_PROBE_SIZE = 32  # Particles that are drawn first, to learn their dimension.
_FIRST_COLUMNS = ("error", "error_sem", "trained_error", "trained_error_sem", "unconverged")


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class MeanFieldStudy:
    """The result of `mean_field`. With a sampler nothing is trained, and those entries are None.

    Attributes:
        rows: A row for each N. It has `n`; `error`, the RMS of ‖α_N(t) − α(t)‖ over time and
            samples for the forward flow; `start_error` and `end_error`, the same at t = 0 and at t
            = 1; `trained_error`, the same as `error` after training; the standard error of each of
            these, as in `error_sem`; and `unconverged`, the number of fits left out.
        rate: The log-log slope of `error` against N. Theory gives −½.
        trained_rate: The same slope for `trained_error`.
        limit: The `objective`, `energy` and `converged` of the whole population's fit. For its
            forward flow it also has the number of `particles`; the `momentum_scale` by which the
            momenta were multiplied; `alpha_norm`, which is ‖α‖ at all times; and `movement`, the
            points' RMS displacement over the cloud's RMS radius.
        cloud: The forward flow of up to 2,000 particles: the times `t`, and `q` and `p` (which is
            p̄ = N p) at those times. If a loss was given, it also holds each particle's `class`
            (from 0), or the `value` of its first target.
        start_rate: The slope of `start_error`, which comes from sampling alone.
        end_rate: The slope of `end_error`, which shows what the flow makes of that error.
        alpha: The forward flow's weights at the times `t`: the `limit`, of shape (times, d,
            features), and `samples`, which stacks one sample's α_N(t) for each N.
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
    loss: AbstractHeadLoss | Landmarks | None = None,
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
    """Measure how fast the weights α_N(t) of N samples approach their mean-field limit.

    Given points and a loss, those data are the population. Samples are drawn from it with
    replacement, so the limit is known exactly and N may exceed the number of points. The population
    is fitted first. Each sample is then shot from the population's momenta, which is the forward
    flow, and trained from the population's weights, so that it stays on the same branch of minima.

    Given a sampler instead, each sample is a new draw, which is shot but not trained. One draw of
    32 times the largest N stands for the limit.

    Everything is computed in float64. There is a warning if the errors are so large that they hide
    α, or if the points hardly move.

    Args:
        H: The Hamiltonian of a kernel with features, and with no nugget. With a sampler, the
            default kernel is `Activation("tanh")`. If no problem is given at all, it is to learn a
            swirl of 8,192 points.
        points: The inputs, of shape (N, d).
        loss: A loss that is a mean over the points: `Ridge`, `Hinge`, `CrossEntropy`, or
            `Landmarks` with the weights 1/N.
        nu: The weight ν of the energy in training. It must be greater than zero.
        sizes: The sample sizes N, at least two.
        seeds: How many samples are trained at each N. Eight times as many are shot.
        seed: The seed from which the samples are drawn.
        callback: Called with the number of parts done and their total.
        sampler: In the place of points and a loss, a function of (rng, n), or "FILE.py:NAME" for
            such a function. With the NumPy `Generator` rng it draws n positions and their momenta
            p̄ = N p, and returns them as two arrays of shape (n, d).
        momentum_scale: A factor on the momenta of the forward flow. The default is 1, or less if
            the trained momenta are so large that the flows of the smallest samples would have
            nothing in common.
        on_row: Called with each row of the table as soon as it is finished.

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
    progress = _PartCounter(callback, len(counts) * seeds + 1)
    with jax.enable_x64(True):
        nu = float(checks.positive("nu", nu))
        if momentum_scale is not None:
            momentum_scale = float(checks.positive("momentum_scale", momentum_scale))
        source: _DataSource | _SamplerSource
        if sampler is None:
            source = _DataSource(*_checked_task(H, points, loss), nu, momentum_scale, counts[0])
        elif points is None and loss is None:
            H = KernelHamiltonian(kernels.Activation("tanh")) if H is None else H
            source = _SamplerSource(_in_mean_field(H), sampler, rng, momentum_scale, counts[-1])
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


def _checked_task(
    H: KernelHamiltonian | None,
    points: PointsLike | None,
    loss: AbstractHeadLoss | Landmarks | None,
) -> tuple[KernelHamiltonian, Points, MeanLoss]:
    H, x, given = task_or_example(H, points, loss, swirl)
    if not isinstance(given, MeanLoss):
        raise ValueError(
            f"The mean field needs a loss with a term for each point, not {type(given).__name__}. "
            "Give Ridge, Hinge, CrossEntropy or Landmarks."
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
    if (error := rows[-1]["end_error"]) > _NOISY_ERROR * limit["alpha_norm"]:
        checks.warn(
            f"The forward flow is lost in noise: at N = {rows[-1]['n']} the error at t = 1 is "
            f"{error:.2g}, and the norm of the limit's alpha is {limit['alpha_norm']:.2g}. "
            f"Raise {option('sizes')}."
        )
    if limit["movement"] is not None and limit["movement"] < _LEAST_MOVEMENT:
        checks.warn(
            f"The forward flow moves the points by only {limit['movement']:.2g} of the cloud's "
            "radius, so its rate shows little but the sampling at t = 0. Raise "
            f"{option('momentum_scale')} from {limit['momentum_scale']:.2g}, and "
            f"{option('sizes')} with it."
        )


class _PartCounter:
    """Reports the parts done to a callback. The first is the population's, and starts at once."""

    def __init__(self, callback: Callback | None, total: int) -> None:
        self._report, self._total, self._done = callback or (lambda *_: None), total, 0
        self._report(0, total)

    def over(self, parts: Sequence[_Item]) -> Iterator[_Item]:
        for part in parts:
            self._done += 1
            self._report(self._done, self._total)
            yield part


class _DataSource:
    """A population of data, which is trained once and then sampled with replacement."""

    def __init__(
        self,
        H: KernelHamiltonian,
        x: Points,
        loss: MeanLoss,
        nu: float,
        scale: float | None,
        smallest: int,
    ) -> None:
        self._training = TrainedLimit(H, x, loss, nu)
        scale = scale or safe_momentum_scale(H, x, self._training.momenta, smallest)
        self._q, self._p = x, scale * self._training.momenta
        self.population = ForwardLimit(H, self._q, self._p)
        self.summary: Row = self._training.summary | {"momentum_scale": scale, "particles": len(x)}
        self.labels = labels(loss)

    def compare(
        self, rng: np.random.Generator, n: int, seeds: int, progress: _PartCounter
    ) -> tuple[Row, AlphaPath]:
        """Return the row for samples of size n, and the α_N(t) of one of them."""
        indices = list(rng.integers(len(self._q), size=(_FORWARD_SEEDS * seeds, n)))
        errors, alpha = self.population.compare((self._q[k], self._p[k]) for k in indices)
        return _row(n, errors | self._training.compare(progress.over(indices[:seeds]))), alpha


class _SamplerSource:
    """A user's distribution of (q, p̄), from which each sample is a new draw."""

    def __init__(
        self,
        H: KernelHamiltonian,
        sampler: Sampler | str,
        rng: np.random.Generator,
        scale: float | None,
        largest: int,
    ) -> None:
        self._sampler, self._scale = CheckedSampler(sampler), scale or 1.0
        count = _LIMIT_FACTOR * largest
        dim = self._sampler(rng, _PROBE_SIZE)[0].shape[1]
        require_memory(
            16 * count * dim, f"A limit of {count:,} particles", f"Lower {option('sizes')}."
        )
        self.population = ForwardLimit(H, *self._draw(rng, count))
        self.summary: Row = dict.fromkeys(["objective", "energy", "converged"])
        self.summary |= {"momentum_scale": self._scale, "particles": count}
        self.labels: dict[str, np.ndarray] = {}

    def compare(
        self, rng: np.random.Generator, n: int, seeds: int, progress: _PartCounter
    ) -> tuple[Row, AlphaPath]:
        """Return the row for samples of size n, and the α_N(t) of one of them."""
        errors, alpha = self.population.compare(
            self._draw(rng, n) for _ in progress.over(range(seeds)) for _ in range(_FORWARD_SEEDS)
        )
        return _row(n, errors), alpha

    def _draw(self, rng: np.random.Generator, n: int) -> tuple[Points, Points]:
        q, p = self._sampler(rng, n)
        return q, self._scale * p


def _row(n: int, measured: Row) -> Row:
    """Return a row whose columns have the same order whether or not anything was trained."""
    return {"n": n} | dict.fromkeys(_FIRST_COLUMNS) | measured
