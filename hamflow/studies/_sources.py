"""Where the samples of the mean field come from: a population of data, or a user's sampler."""

from collections.abc import Iterator, Sequence
from typing import TypeVar

import numpy as np

from .._base.memory import require_memory
from .._base.spelling import option
from .._hamiltonians import KernelHamiltonian
from ._forward import Alpha, Population, tame_scale
from ._learning import Points, labels
from ._sampler import CheckedSampler, Sampler
from ._training import MeanLoss, Training
from ._types import Callback, Row

_Item = TypeVar("_Item")

_FORWARD_SEEDS = 8  # for each seed of training, since a shot costs little
_REFERENCE = 32  # times the largest N: a sampler's limit then adds 1.6% to the error there
_PROBE = 32  # particles that are drawn first, to learn their dimension
_FIRST_COLUMNS = ("error", "error_sem", "trained_error", "trained_error_sem", "unconverged")


class Progress:
    """Tells a callback of the parts done. The first is the population's, and starts at once."""

    def __init__(self, callback: Callback | None, total: int) -> None:
        self._report, self._total, self._done = callback or (lambda *_: None), total, 0
        self._report(0, total)

    def over(self, parts: Sequence[_Item]) -> Iterator[_Item]:
        for part in parts:
            self._done += 1
            self._report(self._done, self._total)
            yield part


class Data:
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
        self, rng: np.random.Generator, n: int, seeds: int, progress: Progress
    ) -> tuple[Row, Alpha]:
        picks = list(rng.integers(len(self._q), size=(_FORWARD_SEEDS * seeds, n)))
        errors, alpha = self.population.compare((self._q[k], self._p[k]) for k in picks)
        return _row(n, errors | self._training.compare(progress.over(picks[:seeds]))), alpha


class Draws:
    """A distribution of (q, p̄), from which each sample is a new draw."""

    def __init__(
        self,
        H: KernelHamiltonian,
        sampler: Sampler | str,
        rng: np.random.Generator,
        scale: float | None,
        largest: int,
    ) -> None:
        self._sampler, self._scale = CheckedSampler(sampler), scale or 1.0
        count = _REFERENCE * largest
        dim = self._sampler(rng, _PROBE)[0].shape[1]
        require_memory(
            16 * count * dim, f"A limit of {count:,} particles", f"Lower {option('sizes')}."
        )
        self.population = Population(H, *self._draw(rng, count))
        self.summary: Row = dict.fromkeys(["objective", "energy", "converged"])
        self.summary |= {"momentum_scale": self._scale, "particles": count}
        self.labels: dict[str, np.ndarray] = {}

    def compare(
        self, rng: np.random.Generator, n: int, seeds: int, progress: Progress
    ) -> tuple[Row, Alpha]:
        errors, alpha = self.population.compare(
            self._draw(rng, n) for _ in progress.over(range(seeds)) for _ in range(_FORWARD_SEEDS)
        )
        return _row(n, errors), alpha

    def _draw(self, rng: np.random.Generator, n: int) -> tuple[Points, Points]:
        q, p = self._sampler(rng, n)
        return q, self._scale * p


def _row(n: int, measured: Row) -> Row:
    """The columns have one order, whether or not anything is trained."""
    return {"n": n} | dict.fromkeys(_FIRST_COLUMNS) | measured
