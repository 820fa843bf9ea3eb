"""Make the closed surface of a region in a volume of labels."""

import os
from collections.abc import Sequence
from types import ModuleType

import numpy as np
import scipy  # which loads its parts when they are first used
from jaxtyping import Bool, Float, Int
from numpy.typing import ArrayLike

from .. import io
from .._base import checks, extras
from .._base.errors import some
from .._base.progress import doing
from .._base.spelling import option
from .._data.grids import Points, transformed
from .._data.shapes import Image, Origin, Shape, grid_of
from .._data.space import Space, space_of
from .._data.specimens import faced_outwards
from .._imaging.labels import has_labels, segments_of

Label = float | str | Sequence[float | str]
"""A value, the name of one of Slicer's segments, or a list of those."""

Cells = Int[np.ndarray, "m corners"]

_BLUR = 1.0  # voxels, which takes the steps out of a slope
_MARGIN = 4  # voxels of background around the region, beyond which the blur is negligible
# How far the blurred mask stays from one half at each voxel's centre. This keeps thin parts, which
# a blur alone would erase, and keeps the vertices apart.
_CLEARANCE = 0.1
# By default a quarter of the triangles stay, whose sides are then about two voxels long. Fewer than
# the least cost nothing, and more than the most make a fit slow without making it better.
_KEPT_SHARE, _LEAST_TRIANGLES, _MOST_TRIANGLES = 0.25, 1000, 20_000


@doing("making a surface")
def surface(
    labels: Image | ArrayLike | str | os.PathLike[str],
    label: Label | None = None,
    triangles: int | None = None,
) -> Shape:
    """Make the closed surface of a region in a segmentation, as the flag `--surface` does.

    The surface lies in the volume's physical space, and its triangles face outwards. It is closed
    also where the region meets the edge of the volume. A 2-D image gives an anticlockwise outline.
    It needs the extra `surfaces`.

    Args:
        labels: A volume of labels or a mask, as an `hf.io.Image`, an array or the path of a file.
        label: The region's value, or its name in a segmentation from Slicer. A list gives the union
            of several regions. The default is all that is not 0.
        triangles: About how many triangles to keep. The default keeps a quarter of those that
            marching cubes makes, but from 1,000 to 20,000.

    Raises:
        ValueError: If a label is absent, or the image holds grey values.

    Examples:
        >>> ball = np.sum((np.indices((20, 20, 20)) - 9.5) ** 2, axis=0) < 8**2
        >>> mesh = hf.surface(ball, triangles=500)
        >>> print(len(mesh.cells), np.linalg.norm(mesh.points - 9.5, axis=1).mean().round())
        500 8.0
    """
    image = _as_image(labels)
    if triangles is not None:
        triangles = checks.count(option("triangles"), triangles, least=4)
        if image.values.ndim == 2:
            raise ValueError(f"A 2-D image gives an outline. Leave out {option('triangles')}.")
    inside = _region(image, label)
    (box,) = scipy.ndimage.find_objects(inside.view(np.uint8))
    level = _level_set(np.pad(inside[box], _MARGIN))
    indices, cells = _outline(level) if level.ndim == 2 else _marching_cubes(level)
    affine = grid_of(image).affine
    points = transformed(indices + [side.start - _MARGIN for side in box], affine)
    if level.ndim == 3:
        usual = np.clip(_KEPT_SHARE * len(cells), _LEAST_TRIANGLES, _MOST_TRIANGLES)
        points, cells = _decimated(points, cells, triangles or int(usual))
    space = space_of(image) or Space()
    origin = Origin(suffix="", has_space=space.has_space, unit=space.unit, axes=space.axes)
    return faced_outwards(origin.shape(points, cells, image.name), affine)


def _library(module: str) -> ModuleType:
    return extras.library(module, "Surfaces need", "surfaces", "scikit-image fast-simplification")


def _as_image(labels: Image | ArrayLike | str | os.PathLike[str]) -> Image:
    if isinstance(labels, str | os.PathLike):
        first, *others = io.read(labels, kind="image")
        if others or not isinstance(first, Image):
            raise ValueError(f"{labels} is not one image. Give the file of a segmentation.")
        return first
    return labels if isinstance(labels, Image) else Image(labels)  # type: ignore[arg-type]


def _region(image: Image, label: Label | None) -> Bool[np.ndarray, "*grid"]:
    """Which voxels have one of the labels."""
    name, values = image.name or "The image", image.values
    if label is None:
        if not values.any() or values.all():
            has = "only 0" if not values.any() else "no 0 for a background"
            raise ValueError(f"{name} has {has}. Check the file, or name the label of the region.")
        if not has_labels(image):
            raise ValueError(
                f"{name} seems to hold grey values, and not labels. Segment or threshold it "
                "first; or if it does hold labels, name the label of the region."
            )
        return values != 0
    inside, named = np.zeros(values.shape, bool), segments_of(image)
    for each in np.ravel(np.array(label, object)).tolist() or [None]:
        try:
            own = values == float(named.get(each, each))
        except (TypeError, ValueError):
            own = np.zeros((), bool)
        if not own.any():
            known = [*map(repr, named), *(f"{value:g}" for value in np.unique(values))]
            raise ValueError(f"{name} has no label {each!r}. Choose from {some(known, 12)}.")
        inside |= own
    return inside


def _level_set(inside: Bool[np.ndarray, "*grid"]) -> Float[np.ndarray, "*grid"]:
    """A smooth function that is positive at just the voxels that are inside."""
    once = scipy.ndimage.gaussian_filter(inside.astype(np.float32), _BLUR)
    # A blur shrinks a convex region. Adding back what a second blur would take undoes most of that.
    level = 2 * once - scipy.ndimage.gaussian_filter(once, _BLUR) - 0.5
    return np.where(inside, np.maximum(level, _CLEARANCE), np.minimum(level, -_CLEARANCE))


def _marching_cubes(level: Float[np.ndarray, "*grid"]) -> tuple[Points, Cells]:
    find = _library("skimage.measure").marching_cubes
    indices, cells, _, _ = find(level, 0, gradient_direction="ascent")
    return indices.astype(float), cells


def _outline(level: Float[np.ndarray, "*grid"]) -> tuple[Points, Cells]:
    find = _library("skimage.measure").find_contours
    loops = [loop[:-1] for loop in find(level, 0, positive_orientation="high")]
    rows = np.split(np.arange(sum(map(len, loops))), np.cumsum(list(map(len, loops)))[:-1])
    return np.concatenate(loops), np.concatenate([np.c_[own, np.roll(own, -1)] for own in rows])


def _decimated(points: Points, cells: Cells, count: int) -> tuple[Points, Cells]:
    """The mesh with about so many triangles, by collapsing the edges that change it least."""
    if count >= len(cells):
        return points, cells
    # The library's thresholds are absolute, so the mesh is handed over at one size.
    centre, size = points.mean(axis=0), np.ptp(points, axis=0).max()
    simplify = _library("fast_simplification").simplify
    points, cells = simplify((points - centre) / size, cells, target_count=count)
    # Where a thin part has collapsed, two triangles lie back to back and enclose nothing.
    twins = np.unique(np.sort(cells), axis=0, return_inverse=True)[1].ravel()
    turns = np.sign(np.roll(cells, 1, axis=1) - cells).prod(axis=1)
    cells = cells[np.bincount(twins, turns)[twins] != 0]
    if not len(cells):
        raise ValueError(f"Nothing is left of the surface. Raise {option('triangles')}.")
    used, cells = np.unique(cells, return_inverse=True)
    return centre + size * points[used], cells.reshape(-1, 3)
