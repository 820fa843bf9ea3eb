"""Where a flow's momenta sit, and how the search is preconditioned if they sit on a grid."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .._data.grids import Points
from .._fitting import HostMetric
from .._imaging.interpolation import along_axes
from .._imaging.nodes import Nodes

# Of one Gaussian's diagonal. It holds back momenta that alternate from node to node, which move
# little and make the flow far from linear. With 0.01 brains overlap 0.4% less.
_RIDGE = 0.5


class ControlPoints(NamedTuple):
    """Where the momenta sit.

    Attributes:
        points: The control points, or None if they are the flow's own points.
        spacing: The side of the cubes, if they are the flow's points thinned to one in each cube.
        nodes: The nodes of a grid, if they are such.
    """

    points: Points | None = None
    spacing: float | None = None
    nodes: Nodes | None = None


def thinned(points: Points, spacing: float) -> ControlPoints:
    """Control points at the mean of the points in each cube of this side."""
    cubes = np.floor((points - points.min(axis=0)) / spacing)
    _, cube, counts = np.unique(cubes, axis=0, return_inverse=True, return_counts=True)
    means = [np.bincount(cube.ravel(), column) / counts for column in points.T]
    return ControlPoints(np.stack(means, axis=1), spacing)


def grid_metric(nodes: Nodes, widths: Sequence[float], nugget: float) -> HostMetric:
    """About (K + εI)⁻¹, where K is the matrix at the nodes of a sum of Gaussians with these widths.

    A flow's own preconditioner is poor for thousands of momenta, but a grid allows a better one.
    Each Gaussian's matrix is a Kronecker product of one small matrix for each axis. The Gaussians
    have nearly the same eigenvectors along an axis, so the eigenvectors of their sum serve for all.
    A gradient is smooth, so it can be interpolated at any nodes that are left out.
    """
    bases, spectra = [], []
    for size, step in zip(nodes.grid.shape, nodes.grid.spacing, strict=True):
        gaps = step * (np.arange(size)[:, None] - np.arange(size))
        factors = [np.exp(-((gaps / width) ** 2) / 2) for width in widths]
        bases.append(basis := np.linalg.eigh(sum(factors))[1])
        spectra.append([np.sum(basis * (factor @ basis), axis=0) for factor in factors])
    values = sum(functools.reduce(np.multiply.outer, own) for own in zip(*spectra, strict=True))
    inverse, gathering = 1 / (values + _RIDGE + nugget), nodes.filling.T.tocsr()

    def solved(gradient: np.ndarray) -> np.ndarray:
        modes = along_axes([basis.T for basis in bases], nodes.filled(gradient))
        whole = along_axes(bases, np.moveaxis(modes * inverse, 0, -1))
        return gathering @ whole.reshape(gradient.shape[1], -1).T

    return solved
