"""Whether a shape or an image lies in the space that a flow was fitted in."""

import dataclasses
import math
from collections.abc import Iterable

import numpy as np
from jaxtyping import Float

from .. import kernels
from .._base import checks
from .._base.errors import some
from .._base.spelling import option
from .._data.grids import Grid, Points, transformed
from .._data.shapes import Image, grid_of, header_of, in_unit, is_picture, on_grid
from .._data.space import Space, space_of, unit_in_words
from .._data.specimens import Item, objects_of
from .._flows import AbstractFlow, AbstractKernelFlow, GeodesicFlow, grids_of, known_space, radius
from .moving import alignment_of

_REACH = 3.0  # widths from its control points, beyond which a flow moves next to nothing
_LEAST_SIDE = 4  # of a grid of whole numbers that is taken for an image's pixels, and no accident
_PLACE_IT = "Use a file that states its geometry, such as NIfTI, or give hf.io.Image an affine."


def in_model_space(image: Image, flow: AbstractFlow, *, is_target: bool) -> Image:
    """The image in the unit of the flow, or `ValueError` if it cannot be put in the flow's space.

    A mask that was drawn on a calibrated picture is often saved without the calibration. If it has
    the pixels of the flow's source, or with `is_target` of its target, it takes their place.
    """
    model, own, grids = model_space(flow), space_of(image), grids_of(flow)
    if own is None or own.in_pixels or model.in_pixels:
        return image
    require_same_plane(image.name or "The image", own, model, are_stated=own.has_space)
    if grids is None or not _is_uncalibrated(grid_of(image), own):
        return in_unit(image, model.unit)
    grid = grids.target if is_target else grids.source
    if _is_uncalibrated(grid, model):
        return image
    if grid.shape != image.values.shape or not is_picture(grid.affine, at_any_origin=True):
        raise ValueError(
            f"{image.name or 'The image'} has no calibration, but the flow was fitted to images "
            f"that have one, and it does not have the pixels of the "
            f"{'target' if is_target else 'source'}. Save it with its spacing, as TIFF or NIfTI."
        )
    header = grids.headers[is_target] if grids.headers else header_of(image)
    return on_grid(image, image.values, grid.affine, header)


def _is_uncalibrated(grid: Grid, space: Space) -> bool:
    """Whether this is the grid of a picture whose file gives no size for its pixels."""
    return space.unit is None and is_picture(grid.affine) and bool(np.all(grid.spacing == 1))


def require_same_plane(name: str, own: Space, model: Space, *, are_stated: bool = False) -> None:
    """Refuse coordinates in one plane of space for a model of another plane.

    Any table of two columns may be headed x and y, so those two names are taken for a plane only
    if they `are_stated` by a scan's header.
    """
    axes, wanted = set(own.axes), set(model.axes)
    says_nothing = not axes or (axes == {"x", "y"} and not (are_stated and model.has_space))
    if wanted and not says_nothing and axes != wanted and axes | wanted <= set("xyz"):
        raise ValueError(
            f"{name} has the coordinates {' and '.join(own.axes)}, but the model moves "
            f"{' and '.join(model.axes)}. Apply it only in the plane that it was fitted in."
        )


def require_same_space(flow: AbstractFlow, image: Image, like: Image | None) -> None:
    """Refuse to take indices for physical coordinates, or the reverse."""
    name, in_pixels = image.name or "The image", _is_in_pixels(flow)
    in_space = not in_pixels and grids_of(flow) is not None
    given = [(name, image), *([] if like is None else [(like.name or option("like"), like)])]
    bare = [key for key, each in given if each.affine is None]
    placed = [key for key, each in given if _is_placed(grid_of(each))]
    if bare and in_space:
        raise ValueError(
            f"{bare[0]} has no spacing or origin, but the flow was fitted to images in physical "
            f"space. {_PLACE_IT}"
        )
    if placed and in_pixels:
        raise ValueError(
            f"{placed[0]} lies in physical space, but the flow was fitted on the indices of "
            "pixels, as those of PNG and .npy files are. Give an image of that kind, or register "
            "images of this one."
        )
    if bare and placed:
        raise ValueError(
            f"{placed[0]} lies in physical space, but {bare[0]} has no spacing or origin. "
            f"{_PLACE_IT}"
        )


def check_place(flow: AbstractFlow, image: Image, inverse: bool) -> None:
    """Warn if an image with an affine is nowhere near what the flow deforms."""
    if image.affine is None or not len(flow.points):
        return
    corners, (low, high) = grid_of(image).corners(), _deformed_box(flow)
    if inverse:
        corners = transformed(corners, np.linalg.inv(alignment_of(flow)))
    if np.any((corners.min(axis=0) > high) | (corners.max(axis=0) < low)):
        side = "target" if inverse else "source"
        checks.warn(
            f"{image.name or 'The image'} lies wholly outside the region that the flow deforms. "
            f"Check that it has the origin and the unit of the {side}."
        )


def check_reach(flow: AbstractFlow, starts: Iterable[tuple[str, Points]], inverse: bool) -> None:
    """Warn of points that lie far outside what the flow deforms, as those in a wrong unit do.

    Args:
        flow: What moves the points.
        starts: The name of each shape and its points, on the source's side of the flow. With
            `inverse`, these are therefore the results.
        inverse: Whether the shapes were given on the target's side.
    """
    if not len(flow.points):  # a flow of weights alone does not know where its data lay
        return
    low, high = _deformed_box(flow)
    far = [(name, ((x < low) | (x > high)).any(axis=1)) for name, x in starts]
    counts = [f"{rows.sum():,} of {rows.size:,} in {name}" for name, rows in far if rows.any()]
    if not counts:
        return
    unit = model_space(flow).unit
    terms = f"in {unit_in_words(unit)}" if unit else "in the unit of the model's source"
    checks.warn(
        f"Some points lie far outside the region that the model deforms: {some(counts)}. Check "
        f"that they have the origin of the {'target' if inverse else 'source'}, and that they are "
        f"{terms} unless their file states a unit."
    )


def _deformed_box(flow: AbstractFlow) -> tuple[Float[np.ndarray, " d"], Float[np.ndarray, " d"]]:
    """The least and the greatest coordinates at which the flow does anything that it was fitted to.

    It is the box around the flow's points, with a margin of `_REACH` widths. A kernel of features
    does not fade with distance, so there the size of the points stands for the width.
    """
    points = np.asarray(flow.points, float)
    width = radius(points)
    if isinstance(flow, GeodesicFlow):
        points = np.concatenate([points, np.asarray(flow.control_points, float)])
    if isinstance(flow, AbstractKernelFlow):
        terms = kernels.terms_of(flow.H.kernel)
        width = max(abs(float(getattr(term, "width", max(width, 1.0)))) for term in terms)
    return points.min(axis=0) - _REACH * width, points.max(axis=0) + _REACH * width


def shared_space(source: Item, *targets: Item) -> Space | None:
    """The space of a registration, whose targets have been put in the terms of its source.

    Of several objects, the first image sets the terms, or else the first shape. A file that states
    no unit was taken to have that of the others, so any of them may supply it.
    """
    leaves = sorted(objects_of(source).values(), key=lambda leaf: not isinstance(leaf, Image))
    leaves += [leaf for target in targets for leaf in objects_of(target).values()]
    lead, *others = map(space_of, leaves)
    if lead is None or lead.in_pixels:
        return lead
    units = (space.unit for space in [lead, *others] if space and space.unit)
    return dataclasses.replace(lead, unit=next(units, None))


def model_space(flow: AbstractFlow) -> Space:
    """What is known of the coordinates that a flow moves, which may be nothing."""
    if (space := known_space(flow)) is not None:
        return space
    return Space.of_pixels(flow.points.shape[1]) if _is_in_pixels(flow) else Space()


def check_pixels(flow: AbstractFlow, image: Image, inverse: bool) -> None:
    """Warn if only indices tie an image to a flow, and it was not fitted on those."""
    if image.affine is not None and not _is_in_pixels(flow):
        return
    if (grids := grids_of(flow)) is not None:
        suits = image.values.shape == (grids.target if inverse else grids.source).shape
    else:
        suits = image.values.size == len(flow.points) and np.array_equal(image.points, flow.points)
    if not suits:
        checks.warn(f"the model was not fitted on {image.name}'s grid of pixels")


def _is_in_pixels(flow: AbstractFlow) -> bool:
    grids = grids_of(flow)
    return is_pixel_grid(np.asarray(flow.points)) if grids is None else grids.in_pixels


def _is_placed(grid: Grid) -> bool:
    return not np.array_equal(grid.affine, np.eye(len(grid.affine)))


def is_pixel_grid(points: Points) -> bool:
    """Whether the points are all the indices of an array, in order."""
    if not len(points):  # as in a compact flow
        return False
    sides = points[-1] + 1
    if len(sides) not in (2, 3) or sides[-2:].min() < _LEAST_SIDE or sides.min() < 1:
        return False
    if sides.max() > len(points) or math.prod(map(int, sides)) != len(points):
        return False
    return np.array_equal(points, Image(np.zeros(sides.astype(int))).points)
