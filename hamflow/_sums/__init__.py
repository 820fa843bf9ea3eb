"""How a kernel sum is computed. Other parts import from here, or from a module named below.

- A kernel describes itself by a `Formula`: a `RadialFormula`, perhaps of a `Family` that the C++
  knows, or else a `TileFormula`.
- `choose` picks the `PairSums` that takes a formula's sums. `fastest` and `cost` tell which that
  will be for some `Sizes`, and how long it will take, without any arrays. `Tiles` is the most
  general way. `least_tolerance` and `nodes_per_width` describe the lattice. Above `LOW_DIMENSION`,
  distances come from a matrix product, and lose digits far from the points' centre.
- The module `derivatives` has the sums themselves, with derivatives that store no N×M array:
  `apply`, `gradient`, `energy` and `pairing`.
- `derivatives.differentiated_by` and the module `linear_map` give another sum such derivatives.
- The module `tiling` cuts any work over points into pieces, and shares them among devices. It also
  has `matmul`, which keeps full precision on a GPU.
"""

from . import derivatives, tiling
from ._choice import choose, cost, fastest
from ._interface import Family, Formula, PairSums, RadialFormula, Sizes, TileFormula
from ._lattice import least_tolerance, nodes_per_width
from ._radial_tiles import LOW_DIMENSION
from ._tiles import Tiles

__all__ = [
    "LOW_DIMENSION",
    "Family",
    "Formula",
    "PairSums",
    "RadialFormula",
    "Sizes",
    "TileFormula",
    "Tiles",
    "choose",
    "cost",
    "derivatives",
    "fastest",
    "least_tolerance",
    "nodes_per_width",
    "tiling",
]
