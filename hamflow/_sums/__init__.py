"""How a kernel sum is computed.

A kernel gives its `Formula`, `choose` picks a `PairSums` for it, and `derivatives` makes that
differentiable. `tiling` cuts any work over points into pieces, and shares them among devices.
"""

from ._choice import choose, cost, fastest
from ._interface import Family, Formula, PairSums, RadialFormula, Sizes, TileFormula
from ._lattice import least_tolerance, nodes_per_width
from ._tiles import Tiles

__all__ = [
    "Family",
    "Formula",
    "PairSums",
    "RadialFormula",
    "Sizes",
    "TileFormula",
    "Tiles",
    "choose",
    "cost",
    "fastest",
    "least_tolerance",
    "nodes_per_width",
]
