"""Whether a run's Gaussians are summed exactly, or on the lattice to a tolerance."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import jax
import numpy as np

from .. import kernels
from .._base.spelling import option
from .._data.grids import Points
from .._sums import PairSums, Sizes, Tiles, cost, fastest, least_tolerance
from ..kernels import formula_of

_DEFAULT_TOL = 1e-4  # well below what a fit leaves of the difference between two shapes
_COARSEST_TOL = 0.1  # a larger tolerance is taken as this one
_WORTH_AN_ERROR = 1.5  # times as fast, for a tolerance that nobody asked for
_WORTH_SAYING = 5  # times as fast, for a note that suggests a tolerance
_MANY_PAIRS = 3000**2  # below which a shot is too quick for such a note to be of use


class Sums(NamedTuple):
    """The `tol` of a kernel's Gaussians, and the way in which each of its sums is taken."""

    tol: float | None = None
    ways: Sequence[type[PairSums]] = ()

    def in_words(self) -> str | None:
        """The names of the ways, for a report. It is None if nothing is summed."""
        return " and ".join(dict.fromkeys(way.name for way in self.ways)) or None


class Work(NamedTuple):
    """The sums that one kernel of a run takes at each step."""

    sums: Sequence[Sizes]
    points: Points  # all that the sums involve, whose extent sets the size of a lattice

    @classmethod
    def of_flow(cls, q: Points, carried: Points | None, dtype: str) -> Self:
        """The velocities of the control points q, and of any points that they carry."""
        moved, dim = [q] if carried is None else [q, carried], q.shape[1]
        sums = [Sizes(len(points), len(q), dim, dim, np.dtype(dtype)) for points in moved]
        return cls(sums, np.concatenate(moved))

    @classmethod
    def of_loss(cls, terms: int, features: int, points: Points, dtype: str) -> Self:
        """The squared norm of a measure with so many terms, each a vector of `features`."""
        return cls([Sizes(terms, terms, points.shape[1], features, np.dtype(dtype))], points)

    def gain(self, width: float, tol: float | None) -> float:
        """About how many times as fast a Gaussian is with this tolerance as without.

        None stands for the default tolerance.
        """
        dtype, tol = self.sums[0].dtype, _usable(tol)
        if tol < least_tolerance(dtype):
            return 1.0
        exact, rough = (
            sum(
                cost(formula_of(kernel, dtype), sizes, self.points / width, on_cpu=_on_cpu())
                for sizes in self.sums
            )
            for kernel in (kernels.Gaussian(1.0), kernels.Gaussian(1.0, tol))
        )
        return exact / rough

    def summed(self, kernel: kernels.AbstractKernel) -> Sums:
        """How this kernel, which is not a sum of several, will be summed."""
        if not isinstance(kernel, kernels.AbstractRadialKernel):
            return Sums(None, [Tiles])
        summand = formula_of(kernel, self.sums[0].dtype)
        return Sums(summand.tol, [fastest(summand, sizes, on_cpu=_on_cpu()) for sizes in self.sums])


def tolerances(gains: Sequence[float], kernel_tol: float | None) -> list[float | None]:
    """The `tol` of each Gaussian of a run, from what it would gain. None where exact is as fast.

    The default tolerance is taken only if some Gaussian gains much. It then acts as if it had
    been given, so that giving it repeats the run.
    """
    is_allowed = kernel_tol is not None or max(gains) > _WORTH_AN_ERROR
    return [_usable(kernel_tol) if is_allowed and gain > 1 else None for gain in gains]


def check_kernel_tol(kernel_tol: float | None, dim: int, has_gaussian: bool) -> None:
    """Refuse a tolerance that nothing could use."""
    if kernel_tol and (dim > 3 or not has_gaussian):
        raise ValueError(
            f"{option('kernel_tol')} is for the gaussian kernel, in one to three dimensions. "
            "Leave it out."
        )


def shot_tolerance(
    kernel: str,
    width: float | None,
    kernel_tol: float | None,
    q: Points,
    carried: Points | None,
) -> tuple[float | None, str | None]:
    """The `tol` of a shot's kernel, which is exact unless told otherwise, and any advice on it."""
    check_kernel_tol(kernel_tol, q.shape[1], kernel == "gaussian")
    if kernel != "gaussian" or width is None:
        return None, None
    work = Work.of_flow(q, carried, q.dtype.name)
    if kernel_tol:
        (tol,) = tolerances([work.gain(width, kernel_tol)], kernel_tol)
        needless = f"exact sums are the fastest way to meet {option('kernel_tol')} here"
        return tol, needless if tol is None else None
    is_large = sum(sizes.targets * sizes.sources for sizes in work.sums) > _MANY_PAIRS
    if kernel_tol is None and is_large and (gain := work.gain(width, None)) > _WORTH_SAYING:
        faster = option("kernel_tol", _DEFAULT_TOL)
        return None, f"{faster} would make the sums about {gain:.0f} times as fast"
    return None, None


def _usable(kernel_tol: float | None) -> float:
    return _DEFAULT_TOL if kernel_tol is None else min(kernel_tol, _COARSEST_TOL)


def _on_cpu() -> bool:
    """A run's arrays are on the default device, and only a CPU has the native sums."""
    return jax.default_backend() == "cpu"
