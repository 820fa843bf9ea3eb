"""The one place that chooses how to sum."""

from .._base.types import Points
from ._interface import Formula, HostPoints, PairSums, Sizes, Sources, SourceWeights
from ._lattice import Lattice, XlaLattice
from ._native_pairs import NativePairs
from ._radial_tiles import RadialTiles
from ._tiles import Tiles

_WAYS: tuple[type[PairSums], ...] = Lattice, NativePairs, XlaLattice, RadialTiles, Tiles


def fastest(formula: Formula, sizes: Sizes, *, on_cpu: bool = True) -> type[PairSums]:
    """The cheapest way to sum among those that support the formula, the sizes and the device."""
    ways = [way for way in _WAYS if (on_cpu or not way.is_native) and way.supports(formula, sizes)]
    return min(ways, key=lambda way: way.cost(formula, sizes))


def cost(formula: Formula, sizes: Sizes, points: HostPoints, *, on_cpu: bool = True) -> float:
    """Estimate the nanoseconds of one core that the `fastest` way takes, with its pullback.

    `points` are the targets and the sources, in widths. They change the cost but not the choice.
    """
    return fastest(formula, sizes, on_cpu=on_cpu).cost(formula, sizes, points)


def choose(formula: Formula, x: Points, y: Sources, p: SourceWeights) -> PairSums:
    """Choose the way to sum at the targets x, over the sources y with the weights p.

    The choice depends on shapes alone, so a shot keeps to one kernel however its points move. The
    device is not known until the code is compiled; off the CPU, a native sum then falls to XLA.
    """
    sizes = Sizes(len(x), len(y), x.shape[1], p.shape[1], x.dtype)
    return fastest(formula, sizes)(formula)  # type: ignore[call-arg]
