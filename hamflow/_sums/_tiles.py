"""Any kernel's sums, by XLA, a tile of pairs at a time."""

from typing import final

import jax

from .._base.types import Points
from . import tiling
from ._interface import (
    Force,
    Formula,
    HostPoints,
    PairSums,
    Sizes,
    Sources,
    SourceWeights,
    TileFormula,
    Velocity,
    Weights,
)


@final
class Tiles(PairSums):
    """The sums of any kernel, on any device. The force comes from differentiating each tile."""

    formula: TileFormula
    name = "XLA's tiles"

    @classmethod
    def supports(cls, formula: Formula, sizes: Sizes) -> bool:
        return isinstance(formula, TileFormula)

    @classmethod
    def cost(cls, formula: Formula, sizes: Sizes, points: HostPoints | None = None) -> float:
        return 20.0 * sizes.targets * sizes.sources * sizes.dimensions

    def velocity(self, x: Points, y: Sources, p: SourceWeights) -> Velocity:
        return tiling.sum_pairs(self.formula.tile, x, y, p, x.shape[1])

    def velocity_and_force(
        self, x: Points, a: Weights, y: Sources, p: SourceWeights
    ) -> tuple[Velocity, Force]:
        def tile(
            rows: tuple[Points, Weights], y: Sources, p: SourceWeights
        ) -> tuple[Velocity, Force]:
            v, pullback = jax.vjp(lambda x: self.formula.tile(x, y, p), rows[0])
            return v, pullback(rows[1])[0]

        return tiling.sum_pairs(tile, (x, a), y, p, x.shape[1])
