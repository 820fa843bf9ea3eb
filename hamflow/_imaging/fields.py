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
from .._data.grids import Grid, transformed
from .._flows import AbstractFlow, GeodesicFlow
from . import moving
from .moving import AtPoints, Points
from .placement import is_pixel_grid
from .splines import Spline, nodes_over

_VOXEL_TOL = 0.02  # of the shortest side of a voxel
_VOLUME_TOL = 0.01  # of det Dφ
_FEW = 2**16  # voxels, up to which compiling the drafts takes longer than moving all
_PROBES = 2**12
_STEPS = (2, 4, 8, 16)
_SPACINGS = (0.65, 0.45, 0.3)  # of the nodes, in the kernel's narrowest width
_FOR_SLOPES = 0.75  # of those spacings
_SLAB = 2**18  # voxels that are interpolated at one time

Values = Float[np.ndarray, "n ..."]


class _Quantity(NamedTuple):
    """What is wanted at each voxel.

    Attributes:
        true: It, from the flow itself.
        check: It, to fewer digits, but as surely.
        draft: It, from a draft of so many steps.
        displacements: Those of that draft, for the splines.
        of_spline: It, from a spline on some rows of the grid.
        error: How far values are from better ones, as a share of the tolerance.
        cost: That of a draft at one voxel, as a multiple of that of a node.
    """

    true: AtPoints
    check: AtPoints
    draft: Callable[[int], AtPoints]
    displacements: Callable[[int], AtPoints]
    of_spline: Callable[[Spline, slice], Values]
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
        Spline.values,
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
        Spline.volume_factors,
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
        nodes = nodes_over(grid, spacing * width)
        if math.prod(nodes.shape) > wanted.cost * count / 2:
            break
        values, doubtful = _from_nodes(wanted, _at_all(wanted.displacements(steps), nodes), grid)
        if wanted.cost * len(doubtful) > 3 * math.prod(nodes.shape):  # finer nodes cost less
            continue
        if len(doubtful):
            # Few different sizes need few compilations.
            size = max(_PROBES, 1 << (len(doubtful) - 1).bit_length())
            values[doubtful] = draft(centres(grid, np.resize(doubtful, size)))[: len(doubtful)]
        if wanted.error(values[probes], truth).max() <= 1:
            return values.reshape(*grid.shape, *values.shape[1:])
    return _at_all(draft, grid)


def _suffice(steps: int, wanted: _Quantity, points: Points, truth: Values) -> bool:
    """Whether so many steps leave most of the tolerance to the splines."""
    try:
        return bool(wanted.error(wanted.draft(steps)(points), truth).max() <= 0.25)
    except SolveError:
        return False


def _from_nodes(
    wanted: _Quantity, displacements: Float[np.ndarray, "*nodes d"], grid: Grid
) -> tuple[Values, Int[np.ndarray, " doubtful"]]:
    """A row for each voxel, and the numbers of the rows that may be wrong."""
    cubic, quintic = (Spline(displacements, grid, degree) for degree in (3, 5))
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
