"""Whether an image lies in the space that a flow was fitted in."""

import numpy as np

from .. import _checks, kernels
from .._flows import AbstractFlow, GeodesicFlow, grids_of
from .._grids import Grid, Points, transformed
from .._shapes import Image, grid_of
from .._spelling import option
from ._moving import alignment_of, precision_of
from ._reconcile import is_pixel_grid

_REACH = 3.0  # widths from its control points, beyond which a flow moves next to nothing
_PLACE_IT = "Use a file that states its geometry, such as NIfTI, or give hf.io.Image an affine."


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
    if image.affine is None or not isinstance(flow, GeodesicFlow):
        return
    corners = grid_of(image).corners()
    if inverse:
        corners = transformed(corners, np.linalg.inv(alignment_of(flow)))
    with precision_of(flow):
        terms = kernels.terms_of(flow.H.kernel)
        width = max(float(kernels.length_of(term, flow.control_points)) for term in terms)
    if _gap(corners, np.asarray(flow.control_points)) > _REACH * width:
        side = "target" if inverse else "source"
        _checks.warn(
            f"{image.name or 'The image'} lies wholly outside the region that the flow deforms. "
            f"Check that it has the origin and the unit of the {side}."
        )


def check_pixels(flow: AbstractFlow, image: Image, inverse: bool) -> None:
    """Warn if only indices tie an image to a flow, and it was not fitted on those."""
    if image.affine is not None and not _is_in_pixels(flow):
        return
    if (grids := grids_of(flow)) is not None:
        suits = image.values.shape == (grids.target if inverse else grids.source).shape
    else:
        suits = image.values.size == len(flow.points) and np.array_equal(image.points, flow.points)
    if not suits:
        _checks.warn(f"the model was not fitted on {image.name}'s grid of pixels")


def _is_in_pixels(flow: AbstractFlow) -> bool:
    grids = grids_of(flow)
    return is_pixel_grid(np.asarray(flow.points)) if grids is None else grids.in_pixels


def _is_placed(grid: Grid) -> bool:
    return not np.array_equal(grid.affine, np.eye(len(grid.affine)))


def _gap(a: Points, b: Points) -> float:
    """The widest gap, along any axis, between the boxes around two sets of points."""
    return float(np.max([a.min(axis=0) - b.max(axis=0), b.min(axis=0) - a.max(axis=0)]))
