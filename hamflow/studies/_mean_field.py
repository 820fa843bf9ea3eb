"""α_N(t) against its mean-field limit, for the forward flow and after training."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import TypeVar

import jax
import numpy as np

from .. import _checks, kernels
from .._hamiltonians import KernelHamiltonian
from .._memory import require_memory
from .._shapes import PointsLike
from .._spelling import option
from ..losses import Hinge, Ridge
from ._forward import TIMES, Alpha, Population, tame_scale
from ._learning import HeadLoss, Points, checked, increasing, labels, slope, with_head
from ._sampler import CheckedSampler, Sampler
from ._training import MeanLoss, Training, swirl
from ._types import Callback, Row, RowCallback

_Item = TypeVar("_Item")

_FORWARD_SEEDS = 8  # for each seed of training, since a shot costs little
_REFERENCE = 32  # times the largest N: a sampler's limit then adds 1.6% to the error there
_NOISY = 0.5  # of ‖α‖, from which an error hides the signal
_STILL = 0.1  # of the cloud's radius, under which the points have hardly moved
_UNTRAINED = {"trained_error": None, "trained_error_sem": None, "unconverged": None}
_FIRST_KEYS = ("n", "error", "error_sem", *_UNTRAINED)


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
    loss: HeadLoss | None = None,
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
        loss: `Ridge` or `Hinge`, which are means.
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
    seeds = _checks.count("seeds", seeds, least=2)
    rng = np.random.default_rng(_checks.count("seed", seed, least=0))
    if on_row is not None:
        _checks.require_arguments("on_row", on_row, ("row",))
    progress = _Progress(callback, len(counts) * seeds + 1)
    with jax.enable_x64(True):
        nu = float(_checks.positive("nu", nu))
        if momentum_scale is not None:
            momentum_scale = float(_checks.positive("momentum_scale", momentum_scale))
        source: _Data | _Draws
        if sampler is None:
            source = _Data(*_problem(H, points, loss), nu, momentum_scale, counts[0])
        elif points is None and loss is None:
            source = _Draws(H, sampler, rng, momentum_scale, counts[-1])
        else:
            raise ValueError(
                "A sampler gives the points and their momenta. Leave out the points and the loss."
            )
        rows: list[Row] = []
        alphas = []
        for n in counts:
            errors, alpha = source.compare(rng, n, seeds, progress)
            rows.append(dict.fromkeys(_FIRST_KEYS) | {"n": n} | errors)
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


class _Progress:
    """Tells a callback of the parts done. The first is the population's, and starts at once."""

    def __init__(self, callback: Callback | None, total: int) -> None:
        self._report, self._total, self._done = callback or (lambda *_: None), total, 0
        self._report(0, total)

    def over(self, parts: Sequence[_Item]) -> Iterator[_Item]:
        for part in parts:
            self._done += 1
            self._report(self._done, self._total)
            yield part


class _Data:
    """A population that is trained, and sampled with replacement."""

    def __init__(
        self,
        H: KernelHamiltonian,
        x: Points,
        loss: MeanLoss,
        nu: float,
        scale: float | None,
        smallest: int,
    ) -> None:
        self._training = Training(H, x, loss, nu)
        scale = scale or tame_scale(H, x, self._training.momenta, smallest)
        self._q, self._p = x, scale * self._training.momenta
        self.population = Population(H, self._q, self._p)
        self.summary: Row = self._training.summary | {"momentum_scale": scale, "particles": len(x)}
        self.labels = labels(loss)

    def compare(
        self, rng: np.random.Generator, n: int, seeds: int, progress: _Progress
    ) -> tuple[Row, Alpha]:
        picks = list(rng.integers(len(self._q), size=(_FORWARD_SEEDS * seeds, n)))
        errors, alpha = self.population.compare((self._q[k], self._p[k]) for k in picks)
        return errors | self._training.compare(progress.over(picks[:seeds])), alpha


class _Draws:
    """A distribution of (q, p̄), from which each sample is a new draw."""

    def __init__(
        self,
        H: KernelHamiltonian | None,
        sampler: Sampler | str,
        rng: np.random.Generator,
        scale: float | None,
        largest: int,
    ) -> None:
        H = _in_mean_field(KernelHamiltonian(kernels.Activation("tanh")) if H is None else H)
        self._sampler, self._scale = CheckedSampler(sampler), scale or 1.0
        count = _REFERENCE * largest
        dim = self._sampler(rng, _REFERENCE)[0].shape[1]
        require_memory(
            16 * count * dim, f"A limit of {count:,} particles", f"Lower {option('sizes')}."
        )
        self.population = Population(H, *self._draw(rng, count))
        self.summary: Row = dict.fromkeys(["objective", "energy", "converged"])
        self.summary |= {"momentum_scale": self._scale, "particles": count}
        self.labels: dict[str, np.ndarray] = {}

    def compare(
        self, rng: np.random.Generator, n: int, seeds: int, progress: _Progress
    ) -> tuple[Row, Alpha]:
        errors, alpha = self.population.compare(
            self._draw(rng, n) for _ in progress.over(range(seeds)) for _ in range(_FORWARD_SEEDS)
        )
        return errors | _UNTRAINED, alpha

    def _draw(self, rng: np.random.Generator, n: int) -> tuple[Points, Points]:
        q, p = self._sampler(rng, n)
        return q, self._scale * p


def _problem(
    H: KernelHamiltonian | None, points: PointsLike | None, loss: HeadLoss | None
) -> tuple[KernelHamiltonian, Points, MeanLoss]:
    if H is None and points is None and loss is None:
        return swirl()
    H, x, given = checked(H, points, loss, swirl)
    if not isinstance(mean := with_head(given), Ridge | Hinge):
        raise ValueError("The mean field needs a loss that is a mean: Ridge or Hinge.")
    return _in_mean_field(H), x, mean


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
        _checks.warn(
            f"The trained rate is in doubt: {what if limit['converged'] else 'the whole fit'} "
            f"did not converge. Raise {option('nu')}."
        )
    if (error := rows[-1]["end_error"]) > _NOISY * limit["alpha_norm"]:
        _checks.warn(
            f"The forward flow is lost in noise: at N = {rows[-1]['n']} the error at t = 1 is "
            f"{error:.2g}, and the norm of the limit's alpha is {limit['alpha_norm']:.2g}. "
            f"Raise {option('sizes')}."
        )
    if limit["movement"] is not None and limit["movement"] < _STILL:
        _checks.warn(
            f"The forward flow moves the points by only {limit['movement']:.2g} of the cloud's "
            "radius, so its rate shows little but the sampling at t = 0. Raise "
            f"{option('momentum_scale')} from {limit['momentum_scale']:.2g}, and "
            f"{option('sizes')} with it."
        )
