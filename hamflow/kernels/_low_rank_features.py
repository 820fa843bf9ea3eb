"""The features of `LowRankGaussian`: a tensor product of features along each axis."""

import math
from collections.abc import Callable
from typing import TypeVar, final

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from .._base import checks
from .._base.types import Alpha, Points, Scalar, Vectors
from .._sums import tiling
from .._sums.tiling import matmul
from . import _tensor_product
from ._axis_features import RAMP, AxisFeatures
from ._domains import Witness
from ._exp import decay
from ._feature_sums import AbstractTiledFeatures

Result = TypeVar("Result")
Factors = list[Float[Array, "features points"]]
"""An array for each axis."""

_ENTRIES = 2**18  # of the largest array for a tile, which should stay in the cache


@final
class LowRankFeatures(AbstractTiledFeatures):
    """φ₁(x₁) ⊗ … ⊗ φ_d(x_d), which is NaN outside the box."""

    width: Scalar
    bounds: Float[Array, "2 d"]
    axes: tuple[AxisFeatures, ...]
    half_sides: Float[Array, " d"]  # of the box that the features cover, in widths
    witness: Witness | None

    def matrix(self, x: Points) -> Array:
        return _tensor_product.outer(self.factors(x)).T

    def tile_rows(self, x: Points) -> int:
        sizes = [len(axis.basis) for axis in self.axes]
        largest = max(math.prod(sizes[1:]), 4 * max(sizes), 64)
        return max(_ENTRIES // largest, 256)

    def project_tile(self, q: Points, p: Vectors) -> Alpha:
        return _tensor_product.spread(self.factors(q), p)

    def evaluate_tile(self, alpha: Alpha, x: Points) -> Vectors:
        return _tensor_product.interpolate(self.factors(x), alpha)

    def factors(self, x: Points) -> Factors:
        """φ_k for each axis k."""
        return list(map(matmul, [axis.basis for axis in self.axes], self._at_nodes(x)[0]))

    def source_factors(self, y: Points) -> Factors:
        """φ_k, and after it the features that reach points outside the box."""
        tables = [jnp.concatenate([axis.basis, axis.inner]) for axis in self.axes]
        return list(map(matmul, tables, self._at_nodes(y)[0]))

    def target_factors(self, x: Points) -> Factors:
        """What pairs with `source_factors` to give the kernel at any x. Inside, φ_k and zeros."""
        gaussians, u = self._at_nodes(x, anywhere=True)
        s = jnp.clip((jnp.abs(u) - self.half_sides[:, None]) / RAMP + 1, 0, 1)
        blend = s**3 * (10 + s * (6 * s - 15))
        return [
            jnp.concatenate([matmul(axis.basis, g), matmul(axis.outer, g) * share[None]])
            for axis, g, share in zip(self.axes, gaussians, blend, strict=True)
        ]

    def velocity_and_force(self, alpha: Alpha, x: Points, a: Vectors) -> tuple[Vectors, Vectors]:
        """v = α φ(x), and the gradient of a·v in x."""
        return self._tiled(_tensor_product.velocity_and_force, 1, alpha, x, a)

    def expansion(self, alpha: Alpha, x: Points, a: Vectors) -> tuple[Vectors, Array, Array]:
        """v, its Jacobian, and the Hessian of a·v, at each point."""
        return self._tiled(_tensor_product.expansion, 2, alpha, x, a)

    def _at_nodes(self, x: Points, *, anywhere: bool = False) -> tuple[Factors, Array]:
        """The narrow Gaussians at each axis's nodes, and the points in widths from the centre."""
        checks.require_points("The array", x, dim=len(self.axes), empty=True)
        if self.witness is not None and not anywhere:
            x = self.witness(x)
        low, high = self.bounds[:, :, None]
        u = (x.T - (low + high) / 2) / self.width
        if not anywhere:
            slack = 1 + 64 * jnp.finfo(x.dtype).eps * (1 + jnp.abs(low) / self.width)
            covered = jnp.abs(u) <= self.half_sides[:, None] * slack
            u = checks.nan_unless((low <= x.T) & (high >= x.T) & covered, u)
        gaps = [row[None] - axis.nodes[:, None] for row, axis in zip(u, self.axes, strict=True)]
        return [decay(gap * gap) for gap in gaps], u

    def _derivatives(self, x: Points, order: int) -> list[Factors]:
        """For each axis, φ_k and its derivatives up to the first or the second."""
        axes = []
        for axis, g, u in zip(self.axes, *self._at_nodes(x), strict=True):
            gaps = u[None] - axis.nodes[:, None]
            each = [g, g * gaps * (-2 / self.width), g * (4 * gaps**2 - 2) / self.width**2]
            axes.append([matmul(axis.basis, derivative) for derivative in each[: order + 1]])
        return axes

    def _tiled(
        self, function: Callable[..., Result], order: int, alpha: Alpha, x: Points, a: Vectors
    ) -> Result:
        def tile(field: tuple[LowRankFeatures, Alpha], rows: tuple[Points, Vectors]) -> Result:
            (space, alpha), (x, a) = field, rows
            return function(space._derivatives(x, order), alpha, a)

        return tiling.map_shared(tile, (self, alpha), (x, a), self.tile_rows(x))
