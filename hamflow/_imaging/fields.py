"""A flow's displacements and Jacobians at every voxel of a grid.

A volume has millions of voxels, but a flow bends space only on the scale of its kernel. So a draft
of the flow, in a few steps, moves a coarser grid of nodes, and a quintic spline gives the rest.
Voxels at which a cubic spline disagrees with that are moved themselves. The result is checked
against the true flow at random voxels, and if it fails, finer nodes are tried, and at last every
voxel is moved.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy  # which loads `ndimage` when that is first used
from jaxtyping import Float, Int

from .. import kernels
from .._base.errors import SolveError
from .._base.memory import require_memory
from .._data.grids import Grid, Points, transformed
from .._flows import AbstractFlow, GeodesicFlow
from . import moving
from .interpolation import along_axes, spline_matrices
from .moving import AtPoints
from .placement import is_pixel_grid

_VOXEL_TOL = 0.02  # of the shortest side of a voxel: the error that the manual allows a field
_VOLUME_TOL = 0.01  # of det Dφ, likewise
_FEW = 2**16  # voxels, up to which compiling the drafts takes longer than moving all
_PROBES = 2**12  # random voxels at which the result is checked
_STEPS = (2, 4, 8, 16)  # of the drafts that are tried, from the cheapest
_SPACINGS = (0.65, 0.45, 0.3)  # of the nodes that are tried, in the kernel's narrowest width
_FOR_SLOPES = 0.75  # of those spacings, since a spline's slopes are less accurate than its values
_LEAST_NODES = 8  # along an axis, so that a quintic has some to spare
_SLAB = 2**18  # voxels that are interpolated at one time, which bounds the memory

Values = Float[np.ndarray, "n ..."]


class _Spline:
    """The spline of a degree through displacements at nodes, on one slab of a grid at a time."""

    def __init__(self, vectors: Values, nodes: Grid, grid: Grid, degree: int) -> None:
        self._vectors, self._nodes, self._grid, self._degree = vectors, nodes, grid, degree
        self._values = spline_matrices(nodes, grid, degree)

    def values(self, rows: slice) -> Values:
        """The displacements at these rows of the grid's first axis."""
        return self._applied(self._values, rows)

    def volume_factors(self, rows: slice) -> Values:
        """det Dφ at these rows, where φ adds the displacements to the points."""
        axes, values = self._grid.affine[:-1, :-1], self._values
        columns = [
            self._applied([*values[:k], slopes, *values[k + 1 :]], rows) + axes[:, k]
            for k, slopes in enumerate(self._slopes)
        ]
        return np.linalg.det(np.stack(columns, axis=-1)) / np.linalg.det(axes)

    @functools.cached_property
    def _slopes(self) -> list[np.ndarray]:
        return spline_matrices(self._nodes, self._grid, self._degree, slopes=True)

    def _applied(self, matrices: list[np.ndarray], rows: slice) -> Values:
        return np.moveaxis(along_axes([matrices[0][rows], *matrices[1:]], self._vectors), 0, -1)


class _Quantity(NamedTuple):
    """The ways to compute a quantity that is wanted at each voxel: a displacement, or det Dφ.

    Attributes:
        true: The quantity at any points, from the flow itself.
        check: The same to fewer digits, which are enough to check the result against.
        draft: For a number of steps, the quantity from a draft of the flow in so many steps.
        displacements: For a number of steps, the displacements of the draft, for the splines.
        of_spline: The quantity on some rows of the grid, from a spline of displacements.
        error: How far values are from better ones, as a share of the tolerance.
        cost: The time of a draft at one voxel, as a multiple of the time to move one node.
    """

    true: AtPoints
    check: AtPoints
    draft: Callable[[int], AtPoints]
    displacements: Callable[[int], AtPoints]
    of_spline: Callable[[_Spline, slice], Values]
    error: Callable[[Values, Values], Float[np.ndarray, " n"]]
    cost: int = 1


def field_on(
    flow: AbstractFlow, grid: Grid, *, inverse: bool = False, t: float = 1.0
) -> Float[np.ndarray, "*grid d"]:
    """φ(x) − x at each voxel's centre x, or the same of φ⁻¹, with any alignment.

    On a large grid it is interpolated, and checked to be within 0.02 of a voxel.
    """
    true = moving.displacements(flow, t, inverse)
    if not _is_worth_splines(flow, grid):
        return _at_all(true, grid)
    assert isinstance(flow, GeodesicFlow)
    # The alignment lies between the space of the kernel and that of the target.
    stretches = np.linalg.svd(moving.alignment_of(flow)[:-1, :-1], compute_uv=False)
    tol = _VOXEL_TOL * grid.spacing.min() * (1 / stretches.max() if inverse else stretches.min())
    draft = functools.cache(functools.partial(moving.drafted_displacements, flow, t, inverse))
    wanted = _Quantity(
        true,
        moving.checking_displacements(flow, t, inverse),
        draft,
        draft,
        _Spline.values,
        lambda a, b: np.linalg.norm(a - b, axis=-1) / tol,
    )
    return _interpolated(wanted, grid, _width(flow) * (stretches.min() if inverse else 1))


def jacobians_on(flow: GeodesicFlow, grid: Grid) -> Float[np.ndarray, "*grid"]:
    """det Dφ at each voxel's centre, with any alignment.

    On a large grid it is interpolated, and checked to be within 1%.
    """
    true = moving.determinants(flow)
    if min(grid.shape) < 6 or not _is_worth_splines(flow, grid):  # a thin one gives no slopes
        return _at_all(true, grid)
    wanted = _Quantity(
        true,
        moving.checking_determinants(flow, _width(flow)),
        functools.partial(moving.drafted_determinants, flow),
        functools.partial(moving.drafted_displacements, flow, 1.0, False),
        _Spline.volume_factors,
        lambda a, b: np.abs(a - b) / np.maximum(_VOLUME_TOL * np.abs(b), 1e-30),
        cost=len(grid.shape) + 1,
    )
    return _interpolated(wanted, grid, _FOR_SLOPES * _width(flow))


def _is_worth_splines(flow: AbstractFlow, grid: Grid) -> bool:
    """A flow whose own points are pixels has shown that it can afford to move them all."""
    voxels, what = math.prod(grid.shape), f"A field on {' × '.join(map(str, grid.shape))} voxels"
    require_memory(8 * len(grid.shape) * voxels, what, "Use a coarser grid.")
    return (
        voxels > _FEW
        and isinstance(flow, GeodesicFlow)
        and flow.layers is None
        and not is_pixel_grid(np.asarray(flow.points))
    )


def _width(flow: GeodesicFlow) -> float:
    with moving.precision_of(flow):
        return float(kernels.length_of(flow.H.kernel, flow.control_points))


def _at_all(function: AtPoints, grid: Grid) -> Float[np.ndarray, "*grid_and_more"]:
    values = function(grid.points())
    return values.reshape(*grid.shape, *values.shape[1:])


def centres(grid: Grid, voxels: Int[np.ndarray, " n"]) -> Points:
    """Some rows of `grid.points()`."""
    return transformed(np.stack(np.unravel_index(voxels, grid.shape), axis=1), grid.affine)


def _interpolated(
    wanted: _Quantity, grid: Grid, width: float
) -> Float[np.ndarray, "*grid_and_more"]:
    count = math.prod(grid.shape)
    probes = np.random.default_rng(0).integers(count, size=_PROBES)
    points = centres(grid, probes)
    truth = wanted.check(points)
    steps = next((n for n in _STEPS if _suffice(n, wanted, points, truth)), None)
    if steps is None:
        return _at_all(wanted.true, grid)
    draft = wanted.draft(steps)
    for spacing in _SPACINGS:
        nodes = _spline_nodes(grid, spacing * width)
        if math.prod(nodes.shape) > wanted.cost * count / 2:
            break
        values, doubtful = _from_nodes(wanted, wanted.displacements(steps), nodes, grid)
        if wanted.cost * len(doubtful) > 3 * math.prod(nodes.shape):  # finer nodes cost less
            continue
        if len(doubtful):
            # Few different sizes need few compilations.
            size = max(_PROBES, 1 << (len(doubtful) - 1).bit_length())
            values[doubtful] = draft(centres(grid, np.resize(doubtful, size)))[: len(doubtful)]
        if wanted.error(values[probes], truth).max() <= 1:
            return values.reshape(*grid.shape, *values.shape[1:])
    return _at_all(draft, grid)


def _spline_nodes(grid: Grid, spacing: float) -> Grid:
    """Nodes from the first voxel to the last, about so far apart, but no finer than voxels."""
    steps = np.array(grid.shape) - 1
    gaps = np.minimum(np.maximum(np.ceil(steps * grid.spacing / spacing), _LEAST_NODES - 1), steps)
    return grid.regridded(gaps + 1, np.maximum(steps, 1) / np.maximum(gaps, 1))


def _suffice(steps: int, wanted: _Quantity, points: Points, truth: Values) -> bool:
    """Whether so many steps leave most of the tolerance to the splines."""
    try:
        return bool(wanted.error(wanted.draft(steps)(points), truth).max() <= 0.25)
    except SolveError:
        return False


def _from_nodes(
    wanted: _Quantity, displacements: AtPoints, nodes: Grid, grid: Grid
) -> tuple[Values, Int[np.ndarray, " doubtful"]]:
    """A row for each voxel, and the numbers of the rows that may be wrong."""
    vectors = _at_all(displacements, nodes)
    cubic, quintic = (_Spline(vectors, nodes, grid, degree) for degree in (3, 5))
    thickness = max(_SLAB // math.prod(grid.shape[1:]), 1)
    slabs, doubts = [], []
    for first in range(0, grid.shape[0], thickness):
        rows = slice(first, first + thickness)
        slabs.append(wanted.of_spline(quintic, rows))
        doubts.append(wanted.error(wanted.of_spline(cubic, rows), slabs[-1]) > 0.5)
    values = np.concatenate(slabs)
    # Two splines that are both wrong cross here and there, so doubt spreads to the neighbours.
    doubtful = np.flatnonzero(scipy.ndimage.binary_dilation(np.concatenate(doubts)))
    return values.reshape(-1, *values.shape[len(grid.shape) :]), doubtful
