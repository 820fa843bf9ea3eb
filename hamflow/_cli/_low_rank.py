"""`--kernel-tol`: which Gaussians to replace by features, and in which box."""

import argparse
import dataclasses
import math
from typing import Any

import numpy as np

from .. import kernels
from ..kernels._low_rank import box_around, feature_counts, is_affordable
from ._output import say

_SUGGESTED_TOL = 1e-4
_MOST_WIDENINGS = 20
_WORTH_SAYING = 5  # times as fast


def gain(count: int, width: float, box: np.ndarray, tol: float) -> float:
    """About how many times as fast the features are as the exact sum over so many points."""
    sizes = feature_counts(width, box, tol)
    return count / (0.1 * len(sizes) * math.prod(sizes) + 10 * sum(sizes)) * is_affordable(sizes)


@dataclasses.dataclass
class Gaussians:
    """Makes each Gaussian of a run in the cheaper way. The box grows when particles leave it."""

    tol: float | None
    box: np.ndarray
    _widenings: int = 0
    _said: set[str] = dataclasses.field(default_factory=set)

    @classmethod
    def around(cls, args: argparse.Namespace, width: float | None, *points: Any) -> "Gaussians":
        dim = points[0].shape[1]
        if args.kernel_tol is not None and (args.kernel != "gaussian" or dim > 3):
            raise ValueError(
                "--kernel-tol is for the gaussian kernel, in one to three dimensions. Leave it out."
            )
        return cls(args.kernel_tol, box_around(*points, room=width or 0))

    def make(self, width: float, count: int, use: str) -> kernels.AbstractKernel:
        if self.tol is None:
            return kernels.Gaussian(width)
        if gain(count, width, self.box, self.tol) > 1:
            return kernels.LowRankGaussian(width, bounds=self.box, tol=self.tol)
        if use not in self._said:
            self._said.add(use)
            say(
                f"note: for {count} points at the width {width:.4g}, the exact sum is cheaper, "
                f"so {use} uses it"
            )
        return kernels.Gaussian(width)

    def widen(self, error: Any) -> None:
        """Take the box that the error advises; without one, go over to exact sums."""
        self._widenings += 1
        if error.bounds is None or self._widenings > _MOST_WIDENINGS:
            self.tol = None
            return say("note: no box holds the particles, so the exact sum takes over")
        self.box = box_around(self.box, np.array(error.bounds), room=0)
        say("note: a particle has left the low-rank kernel's box, which is now wider")

    def suggest(self, args: argparse.Namespace, width: float | None, count: int) -> None:
        if self.tol is not None or args.kernel != "gaussian" or not width or self.box.shape[1] > 3:
            return
        if count > 3000 and (times := gain(count, width, self.box, _SUGGESTED_TOL)) > _WORTH_SAYING:
            say(
                f"note: --kernel-tol {_SUGGESTED_TOL:g} would make such sums "
                f"about {times:.0f} times as fast"
            )
