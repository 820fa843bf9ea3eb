"""A flow's displacements and Jacobians at every voxel of a grid.

A volume has millions of voxels, but a flow bends space only on the scale of its kernel. So a draft
of the flow, in a few steps, moves a coarser grid of nodes, and a quintic spline gives the rest.
Voxels at which a cubic spline disagrees with that are moved themselves. The result is checked
against the true flow at random voxels, and if it fails, finer nodes are tried, and at last every
voxel is moved.
"""

import functools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import scipy  # which loads `ndimage` when that is first used
from jaxtyping import Float, Int

from .. import kernels
from .._base.memory import require_memory
from .._base.progress import counted, doing
from .._data.grids import Grid, Points, transformed
from .._flows import AbstractFlow, GeodesicFlow, HostedFlow, determinants_of, grids_of
from . import moving
from .interpolation import TensorSpline, places_in
from .moving import AtPoints
from .placement import is_pixel_grid

_VOXEL_TOL = 0.02  # of the shortest side of a voxel: the error that the manual allows a field
_VOLUME_TOL = 0.01  # of det Dφ, likewise
_OF_THE_TRUTH = 0.1  # of those tolerances: the error of the values that a result is checked against
_OF_A_DRAFT = 0.4  # likewise, the error of a draft, which leaves the rest to the splines
# Up to so many voxels, or so many pairs of a voxel and a control point, all are moved accurately.
_FEW_VOXELS, _FEW_PAIRS = 2**12, 2**22
_PROBES = 2**12  # random voxels at which the result is checked
_FLOAT32_REACH = (
    1000  # voxels from the origin, within which float32 is far finer than the tolerance
)
_MOST_STEPS = 32  # of a draft
# The spacings of the nodes that are tried, in the kernel's narrowest width. Only an image of many
# pixels to a width needs the last ones.
_SPACINGS = (0.65, 0.45, 0.3, 0.2, 0.13, 0.09, 0.06)
_WORTH_NODES = 1 / 3  # of the time for all voxels, beyond which nodes and their checks save nothing
_FOR_SLOPES = 0.75  # of those spacings, since a spline's slopes are less accurate than its values
_LEAST_NODES = 8  # along an axis, so that a quintic has some to spare
_LOOKS_BETWEEN_NODES = 4  # along an axis, at least: the voxels at which two splines are compared
_SLAB = 2**18  # voxels that are computed at one time, which bounds the memory

Values = Float[np.ndarray, "n ..."]


class _Spline:
    """The spline of a degree through displacements at nodes, on one slab of a grid at a time."""

    def __init__(self, vectors: Values, nodes: Grid, grid: Grid, degree: int) -> None:
        self._spline, self._grid = TensorSpline(vectors, degree), grid
        self._places, self._steps = places_in(nodes, grid), grid.spacing / nodes.spacing

    def values(self, rows: slice, slope_along: int | None = None) -> Values:
        """The displacements at these rows of the grid, or their slopes along an axis."""
        return self._spline.at([self._places[0][rows], *self._places[1:]], slope_along)

    def volume_factors(self, rows: slice) -> Values:
        """det Dφ at these rows, where φ adds the displacements to the points."""
        axes = self._grid.affine[:-1, :-1]
        columns = np.array(
            [step * np.moveaxis(self.values(rows, k), -1, 0) for k, step in enumerate(self._steps)]
        )
        columns += axes.T.reshape(*axes.shape, *[1] * len(axes))
        return determinants_of(np.moveaxis(columns, (0, 1), (-1, -2))) / np.linalg.det(axes)


class _Quantity(NamedTuple):
    """The ways to compute a quantity that is wanted at each voxel: a displacement, or det Dφ.

    Attributes:
        true: The quantity at any points, to well within the tolerance.
        draft: For a number of steps, the quantity from a draft of the flow in so many steps.
        of_spline: The quantity on some rows of a grid, from a spline of displacements.
        error: How far values are from better ones, as a share of the tolerance.
        spacing: The unit of `_SPACINGS`.
        cost: The time of a draft at one voxel, as a multiple of the time to move one node.
    """

    true: AtPoints
    draft: Callable[[int], AtPoints]
    of_spline: Callable[[_Spline, slice], Values]
    error: Callable[[Values, Values], Float[np.ndarray, " n"]]
    spacing: float
    cost: int = 1


@doing("computing a field")
def field_on(
    flow: AbstractFlow, grid: Grid, *, inverse: bool = False, t: float = 1.0
) -> Float[np.ndarray, "*grid d"]:
    """φ(x) − x at each voxel's centre x, or the same of φ⁻¹, with any alignment.

    It may be interpolated, and is then checked to be within 0.02 of a voxel.
    """
    if not _is_worth_splines(flow, grid):
        return _at_all(moving.displacements(flow, t, inverse), grid)
    assert isinstance(flow, GeodesicFlow)
    with moving.precision_of(flow):
        return _Fields(flow, grid, t, inverse).displacements()


def jacobians_on(flow: GeodesicFlow, grid: Grid) -> Float[np.ndarray, "*grid"]:
    """det Dφ at each voxel's centre, with any alignment.

    It may be interpolated, and is then checked to be within 1%.
    """
    return next(jacobians_and_field_on(flow, grid))


def jacobians_and_field_on(flow: GeodesicFlow, grid: Grid) -> Iterator[np.ndarray]:
    """Yield `jacobians_on` and then `field_on`, which share the nodes that they move."""
    if min(grid.shape) < 6 or not _is_worth_splines(flow, grid):  # a thin one gives no slopes
        yield _at_all(moving.determinants(flow), grid)
        yield field_on(flow, grid)
        return
    with moving.precision_of(flow):
        fields = _Fields(flow, grid, 1.0, False)
    for compute in fields.jacobians, fields.displacements:
        with moving.precision_of(flow):
            found = compute()
        yield found


class _Fields:
    """The fields of one flow on one grid. JAX must be set to the flow's precision."""

    def __init__(self, flow: GeodesicFlow, grid: Grid, t: float, inverse: bool) -> None:
        may_round = np.abs(grid.corners()).max() < _FLOAT32_REACH * grid.spacing.min()
        hosted = functools.partial(HostedFlow, may_round=bool(may_round))
        self._true = hosted(flow)
        self._geodesic = self._true if flow.steps is None else hosted(flow.exact())
        self._grid, self._t, self._inverse = grid, t, inverse
        self._width = kernels.known_length(flow.H.kernel, np.asarray(flow.control_points))
        self._moved: tuple[Grid, Values] | None = None  # the nodes that have served, if any

    def displacements(self) -> Float[np.ndarray, "*grid d"]:
        # The alignment lies between the space of the kernel and that of the target.
        stretches = np.linalg.svd(moving.alignment_of(self._true.flow)[:-1, :-1], compute_uv=False)
        share = 1 / stretches.max() if self._inverse else stretches.min()
        tol = _VOXEL_TOL * self._grid.spacing.min() * share
        allowed = _OF_THE_TRUTH * tol / self._width
        return self._interpolated(
            _Quantity(
                lambda x: self._true.moved(x, self._t, inverse=self._inverse, tol=allowed) - x,
                self._drafted_displacements,
                _Spline.values,
                lambda a, b: np.linalg.norm(a - b, axis=-1) / tol,
                spacing=self._width * (stretches.min() if self._inverse else 1),
            )
        )

    def jacobians(self) -> Float[np.ndarray, "*grid"]:
        return self._interpolated(
            _Quantity(
                functools.partial(self._true.determinants, tol=_OF_THE_TRUTH * _VOLUME_TOL),
                self._geodesic.drafted_determinants,
                _Spline.volume_factors,
                lambda a, b: np.abs(a - b) / np.maximum(_VOLUME_TOL * np.abs(b), 1e-30),
                spacing=_FOR_SLOPES * self._width,
                cost=2 * len(self._grid.shape) + 1,
            )
        )

    def _drafted_displacements(self, steps: int) -> AtPoints:
        move = self._geodesic.drafted(steps, self._t, inverse=self._inverse)
        return lambda points: move(points) - points

    def _interpolated(self, wanted: _Quantity) -> Float[np.ndarray, "*grid_and_more"]:
        grid, count = self._grid, math.prod(self._grid.shape)
        probes = np.random.default_rng(0).integers(count, size=_PROBES)
        points = centres(grid, probes)
        truth = wanted.true(points)
        errors = ((n, wanted.error(wanted.draft(n)(points), truth)) for n in self._step_counts())
        steps = next((n for n, error in errors if error.max() <= _OF_A_DRAFT), None)
        draft = wanted.true if steps is None else wanted.draft(steps)
        for nodes, vectors in self._moved_nodes(wanted, steps):
            doubtful = _doubtful(wanted, vectors, nodes, grid)
            if (
                wanted.cost * len(doubtful) > 3 * math.prod(nodes.shape)
                and nodes.shape != grid.shape
            ):
                continue  # finer nodes cost less
            values = by_slabs(
                functools.partial(wanted.of_spline, _Spline(vectors, nodes, grid, 5)), grid
            )
            rows = values.reshape(count, *values.shape[len(grid.shape) :])
            if len(doubtful):
                rows[doubtful] = draft(centres(grid, doubtful))
            if wanted.error(rows[probes], truth).max() <= 1:
                self._moved = nodes, vectors
                return values
        return _at_all(draft, grid)

    def _step_counts(self) -> list[int]:
        return [n for n in self._geodesic.step_counts(self._t) if n <= _MOST_STEPS]

    def _moved_nodes(self, wanted: _Quantity, steps: int | None) -> Iterator[tuple[Grid, Values]]:
        """Ever finer nodes with their displacements, while they cost less than all the voxels."""
        if self._moved is not None:
            yield self._moved
        move = moving.displacements(self._true.flow, self._t, self._inverse)
        if steps is not None:
            move = self._drafted_displacements(steps)
        # A fit to images uses all the detail that its kernel has, so the sparsest nodes would fail.
        for spacing in _SPACINGS[grids_of(self._true.flow) is not None :]:
            nodes = _spline_nodes(self._grid, spacing * wanted.spacing)
            share = math.prod(nodes.shape) / math.prod(self._grid.shape)
            if share > wanted.cost * _WORTH_NODES:
                return
            nodes = self._grid if share > 1 - _WORTH_NODES else nodes
            yield nodes, _at_all(move, nodes)
            if nodes.shape == self._grid.shape:
                return


def _is_worth_splines(flow: AbstractFlow, grid: Grid) -> bool:
    """A flow whose own points are pixels has shown that it can afford to move them all."""
    voxels, what = math.prod(grid.shape), f"A field on {' × '.join(map(str, grid.shape))} voxels"
    require_memory(8 * len(grid.shape) * voxels, what, "Use a coarser grid.")
    return (
        isinstance(flow, GeodesicFlow)
        and voxels > max(_FEW_VOXELS, _FEW_PAIRS / len(flow.control_points))
        and flow.layers is None
        and not is_pixel_grid(np.asarray(flow.points))
    )


def _at_all(function: AtPoints, grid: Grid) -> Float[np.ndarray, "*grid_and_more"]:
    def on_rows(rows: slice) -> Values:
        values = function(grid.slab(rows).points())
        return values.reshape(-1, *grid.shape[1:], *values.shape[1:])

    return by_slabs(on_rows, grid)


def centres(grid: Grid, voxels: Int[np.ndarray, " n"]) -> Points:
    """Some rows of `grid.points()`."""
    return transformed(np.stack(np.unravel_index(voxels, grid.shape), axis=1), grid.affine)


def _spline_nodes(grid: Grid, spacing: float) -> Grid:
    """Nodes from the first voxel to the last, about so far apart, but no finer than voxels."""
    steps = np.array(grid.shape) - 1
    gaps = np.minimum(np.maximum(np.ceil(steps * grid.spacing / spacing), _LEAST_NODES - 1), steps)
    return grid.regridded(gaps + 1, np.maximum(steps, 1) / np.maximum(gaps, 1))


def by_slabs(on_rows: Callable[[slice], Values], grid: Grid) -> Float[np.ndarray, "*grid_and_more"]:
    """Fill an array over the grid from a function of some rows of its first axis."""
    thickness, whole = max(_SLAB // math.prod(grid.shape[1:]), 1), None
    for first in counted(range(0, grid.shape[0], thickness)):
        slab = on_rows(slice(first, first + thickness))
        if whole is None:
            whole = np.empty((grid.shape[0], *slab.shape[1:]), slab.dtype)
        whole[first : first + thickness] = slab
    assert whole is not None
    return whole


def _doubtful(wanted: _Quantity, vectors: Values, nodes: Grid, grid: Grid) -> Int[np.ndarray, " n"]:
    """The numbers of the voxels around which a cubic and a quintic spline disagree."""
    strides = np.maximum(nodes.spacing / grid.spacing // _LOOKS_BETWEEN_NODES, 1).astype(int)
    sample = grid.regridded(-(-np.array(grid.shape) // strides), strides, np.zeros(len(strides)))
    cubic, quintic = (_Spline(vectors, nodes, sample, degree) for degree in (3, 5))

    def disagree(rows: slice) -> np.ndarray:
        return wanted.error(wanted.of_spline(cubic, rows), wanted.of_spline(quintic, rows)) > 0.5

    if not (doubts := by_slabs(disagree, sample)).any():
        return np.zeros(0, int)
    # Two splines that are both wrong cross here and there, so doubt spreads to the neighbours.
    nearest = (
        np.minimum((np.arange(size) + step // 2) // step, last - 1)
        for size, step, last in zip(grid.shape, strides, sample.shape, strict=True)
    )
    return np.flatnonzero(scipy.ndimage.binary_dilation(doubts)[np.ix_(*nearest)])
