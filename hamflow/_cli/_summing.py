"""`--kernel-tol`: whether a run's Gaussians are exact, or summed on the lattice."""

import argparse
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np

from .. import kernels
from .._sums import PairSums, Sizes, Tiles, cost, fastest, least_tolerance

DEFAULT_TOL = 1e-4
_COARSEST_TOL = 0.1
_WORTH_AN_ERROR = 1.5  # times as fast, for a tolerance that nobody asked for
_WORTH_SAYING = 5


class Plan(NamedTuple):
    """The `tol` of a kernel's Gaussians, and the way in which each of its sums is taken."""

    tol: float | None
    ways: Sequence[type[PairSums]]

    def in_words(self) -> str | None:
        return " and ".join(dict.fromkeys(way.name for way in self.ways)) or None


NO_SUMS = Plan(None, [])


class Work(NamedTuple):
    """The sums that one kernel of a run takes at each step."""

    sums: Sequence[Sizes]
    points: np.ndarray  # where they lie

    @classmethod
    def of_flow(cls, q: np.ndarray, carried: np.ndarray | None, dtype: str) -> "Work":
        field = Sizes(len(q), len(q), q.shape[1], q.shape[1], np.dtype(dtype))
        if carried is None:
            return cls([field], q)
        return cls([field, field._replace(targets=len(carried))], np.r_[q, carried])

    @classmethod
    def of_loss(cls, terms: int, features: int, points: np.ndarray, dtype: str) -> "Work":
        sizes = Sizes(terms, terms, points.shape[1], features, np.dtype(dtype))
        return cls([sizes], points)

    def gain(self, width: float, tol: float) -> float:
        """About how many times as fast a Gaussian is with this tolerance as without."""
        dtype = self.sums[0].dtype
        if tol < least_tolerance(dtype) or not _on_cpu():
            return 1.0
        exact, rough = (
            sum(cost(kernel._formula(dtype), sizes, self.points / width) for sizes in self.sums)
            for kernel in (kernels.Gaussian(1.0), kernels.Gaussian(1.0, min(tol, _COARSEST_TOL)))
        )
        return exact / rough

    def tolerance(self, width: float, given: float | None) -> float | None:
        """The Gaussian's `tol`, for a value of the option. None if exact sums are as fast."""
        tol, needed = (DEFAULT_TOL, _WORTH_AN_ERROR) if given is None else (given, 1)
        return min(tol, _COARSEST_TOL) if self.gain(width, tol) > needed else None

    def plan(self, kernel: kernels.AbstractKernel) -> Plan:
        """How this kernel, which is not a sum of several, will be summed."""
        if not (isinstance(kernel, kernels.AbstractRadialKernel) and _on_cpu()):
            return Plan(None, [Tiles])
        formula = kernel._formula(self.sums[0].dtype)
        return Plan(formula.tol, [fastest(formula, sizes) for sizes in self.sums])

    def advice(self, width: float) -> str | None:
        """For a run that keeps to exact sums unless it is told otherwise."""
        many = sum(sizes.targets * sizes.sources for sizes in self.sums) > 3000**2
        if many and (times := self.gain(width, DEFAULT_TOL)) > _WORTH_SAYING:
            return (
                f"--kernel-tol {DEFAULT_TOL:g} would make the sums about {times:.0f} times as fast"
            )
        return None


def _on_cpu() -> bool:
    """The command's arrays are on the default device, and only a CPU has the native sums."""
    return jax.default_backend() == "cpu"


def check_option(args: argparse.Namespace, dim: int, has_gaussian: bool) -> None:
    if args.kernel_tol and (dim > 3 or not has_gaussian):
        raise ValueError(
            "--kernel-tol is for the gaussian kernel, in one to three dimensions. Leave it out."
        )
