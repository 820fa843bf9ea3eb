"""Any kernel's sums, by XLA, a tile of pairs at a time."""

from typing import final

import jax
import numpy as np
from jax import Array

from . import tiling
from ._interface import Formula, PairSums, Sizes, TileFormula


@final
class Tiles(PairSums):
    """The force comes from differentiating each tile."""

    formula: TileFormula
    name = "XLA's tiles"

    @classmethod
    def supports(cls, formula: Formula, sizes: Sizes) -> bool:
        return isinstance(formula, TileFormula)

    @classmethod
    def cost(cls, formula: Formula, sizes: Sizes, points: np.ndarray | None = None) -> float:
        return 20.0 * sizes.targets * sizes.sources * sizes.dimensions

    def velocity(self, x: Array, y: Array, p: Array) -> Array:
        return tiling.sum_pairs(self.formula.tile, x, y, p, x.shape[1])

    def velocity_and_force(self, x: Array, a: Array, y: Array, p: Array) -> tuple[Array, Array]:
        def tile(rows: tuple[Array, Array], y: Array, p: Array) -> tuple[Array, Array]:
            v, pullback = jax.vjp(lambda x: self.formula.tile(x, y, p), rows[0])
            return v, pullback(rows[1])[0]

        return tiling.sum_pairs(tile, (x, a), y, p, x.shape[1])
