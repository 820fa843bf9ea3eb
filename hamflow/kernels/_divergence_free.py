"""The kernel whose flows keep volume."""

import functools
from typing import final

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from .._base import checks
from .._base.saved import saved_as
from .._base.types import Points, Scalar, Vectors
from .._sums import Formula, TileFormula
from ._exp import decay
from ._stationary import AbstractStationaryKernel


@final
@saved_as("DivergenceFree", "width")
class DivergenceFree(AbstractStationaryKernel):
    """A matrix-valued kernel whose velocity fields have no divergence, so its flows keep volume.

    With z = x − y, r = |z|, the width w and the dimension d ≥ 2, the kernel is Γ(x, y) = [zzᵀ/w² +
    (d − 1 − r²/w²) I] exp(−r²/2w²)/(d − 1).

    Examples:
        Two widths to the side of a particle that moves right, space flows back to the left:

        >>> kernel = hf.kernels.DivergenceFree(width=1.0)
        >>> print(kernel.apply([[0.0, 2.0]], [[0.0, 0.0]], [[1.0, 0.0]])[0, 0].round(3))
        -0.406
    """

    width: Scalar

    def __init__(self, width: ArrayLike) -> None:
        self.width = checks.positive("width", width)

    def evaluate(self, x: Array, y: Array) -> Array:
        self._check("x", x[None])
        z, d = (x - y) / self.width, len(x)
        s = jnp.sum(z * z)
        return (jnp.outer(z, z) + (d - 1 - s) * jnp.eye(d, dtype=z.dtype)) * decay(s / 2) / (d - 1)

    def _check(self, name: str, x: Points) -> None:
        super()._check(name, x)
        if x.shape[1] < 2:
            raise ValueError(
                "DivergenceFree needs two or more dimensions: on a line, only a shift keeps "
                "volume. Use Gaussian there."
            )

    def _formula(self, dtype: np.dtype) -> Formula:
        return TileFormula(self._tile_of_unit_width)

    @staticmethod
    def _tile_of_unit_width(x: Points, y: Points, p: Vectors) -> Vectors:
        """Σ_j Γ(x_i, y_j) p_j at a width of 1, without forming a matrix for each pair."""
        d = x.shape[1]
        if p.shape[1] != d:
            raise ValueError(f"DivergenceFree needs momenta of {d} coordinates, not {p.shape[1]}.")
        z = [a[:, None] - b[None] for a, b in zip(x.T, y.T, strict=True)]
        s = functools.reduce(jnp.add, [c * c for c in z])
        along = functools.reduce(jnp.add, [c * b[None] for c, b in zip(z, p.T, strict=True)])
        factor = decay(s / 2) / (d - 1)
        terms = [factor * (along * c + (d - 1 - s) * b[None]) for c, b in zip(z, p.T, strict=True)]
        return jnp.stack([jnp.sum(term, axis=1) for term in terms], axis=1)
