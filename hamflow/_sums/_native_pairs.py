"""Exact sums over all pairs, computed by the C++."""

from typing import final

import numpy as np
from jax.typing import ArrayLike

from ._interface import Formula, HostPoints, Sizes
from ._native_sums import MOST_COLUMNS, NativeSums

# The cost of a call. With it, sums over three points or fewer are left to XLA.
_CALL_NANOSECONDS = 90


@final
class NativePairs(NativeSums):
    """Visits every pair, in O(N²) time. A pair is visited once even if both its ends need it."""

    name = "native pairs"

    @classmethod
    def cost(cls, formula: Formula, sizes: Sizes, points: HostPoints | None = None) -> float:
        groups = -(-sizes.columns // MOST_COLUMNS)
        each = 0.9 + 0.4 * (sizes.dimensions + min(sizes.columns, MOST_COLUMNS))
        return (
            (_CALL_NANOSECONDS + each * groups * sizes.targets * sizes.sources)
            * sizes.dtype.itemsize
            / 8
        )

    def _handler(self, dtype: np.dtype) -> tuple[str, dict[str, int | float], ArrayLike]:
        terms, family = self.formula.terms, self.formula.family
        return "pairs", {"family": int(family or 0)}, np.zeros((0, 2)) if terms is None else terms
