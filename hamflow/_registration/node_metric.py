"""A preconditioner for momenta that sit on a regular grid, however many there are."""

import functools
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from .._data.grids import Grid
from .._flows import Metric
from ..losses import along_axes

_RIDGE = 0.01  # of one Gaussian's diagonal


def grid_metric(grid: Grid, widths: Sequence[float], nugget: float, dtype: str) -> Metric:
    """About (K + εI)⁻¹, for a sum of Gaussians with these widths.

    Each Gaussian's matrix is a Kronecker product of one small matrix for each axis. They have
    nearly the same eigenvectors, so those of their sum serve for all.
    """
    bases, spectra = [], []
    for size, step in zip(grid.shape, grid.spacing, strict=True):
        gaps = step * (np.arange(size)[:, None] - np.arange(size))
        factors = [np.exp(-((gaps / width) ** 2) / 2) for width in widths]
        bases.append(basis := np.linalg.eigh(sum(factors))[1])
        spectra.append([np.sum(basis * (factor @ basis), axis=0) for factor in factors])
    values = sum(functools.reduce(np.multiply.outer, own) for own in zip(*spectra, strict=True))
    inverse = np.asarray(1 / (values + _RIDGE + nugget), dtype)
    return Partial(_solved, [jnp.asarray(basis.astype(dtype)) for basis in bases], inverse)


def _solved(bases: Sequence[Array], inverse: Array, gradient: Array) -> Array:
    modes = along_axes([basis.T for basis in bases], gradient.reshape(*inverse.shape, -1))
    solved = along_axes(bases, jnp.moveaxis(modes * inverse[None], 0, -1))
    return solved.reshape(gradient.shape[1], -1).T
