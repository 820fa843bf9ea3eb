"""How a kernel sum is computed. Other parts import from here, and from none of the files inside.

- A kernel describes itself by a `Formula`: a `RadialFormula`, perhaps of a `Family` that the C++
  knows, or else a `TileFormula`.
- `choose` picks the `PairSums` that takes a formula's sums. `fastest` and `cost` tell which that
  will be for some `Sizes`, and how long it will take, without any arrays. `Tiles` is the most
  general way. `least_tolerance` and `nodes_per_width` describe the lattice. Above `LOW_DIMENSION`,
  distances come from a matrix product, and lose digits far from the points' centre.
- The module `derivatives` has the sums themselves, with derivatives that store no N×M array:
  `apply`, `gradient`, `energy` and `pairing`.
- `differentiated_by` and `linear_map` give another sum such derivatives. `Arrays`, `Tangents` and
  `Rebuild` are the types of a rule's arguments, and `filled` writes out the tangents that are zero.
- The module `tiling` cuts any work over points into pieces, and shares them among devices. Its most
  used names are here too: `map_rows`, `by_device`, and `matmul`, which has full precision on a GPU.
"""

from . import derivatives, tiling
from ._choice import choose, cost, fastest
from ._interface import Family, Formula, PairSums, RadialFormula, Sizes, TileFormula
from ._lattice import least_tolerance, nodes_per_width
from ._radial_tiles import LOW_DIMENSION
from ._tiles import Tiles
from .derivatives import Arrays, Rebuild, Tangents, differentiated_by, filled
from .linear_map import linear_map
from .tiling import by_device, map_rows, matmul

__all__ = [
    "LOW_DIMENSION",
    "Arrays",
    "Family",
    "Formula",
    "PairSums",
    "RadialFormula",
    "Rebuild",
    "Sizes",
    "Tangents",
    "TileFormula",
    "Tiles",
    "by_device",
    "choose",
    "cost",
    "derivatives",
    "differentiated_by",
    "fastest",
    "filled",
    "least_tolerance",
    "linear_map",
    "map_rows",
    "matmul",
    "nodes_per_width",
    "tiling",
]
