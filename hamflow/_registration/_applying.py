"""Apply a flow to shapes and images from files."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from .. import _checks
from .._flows import AbstractFlow
from .._shapes import Image, Shape
from .._spelling import option
from ._moving import moved
from ._reconcile import check_for_flow
from ._resample import as_image, resample
from ._sampling import looks_like_labels
from ._spaces import check_pixels, require_same_space
from ._specimens import refill


def warp(
    flow: AbstractFlow,
    items: Sequence[Shape | Image],
    *,
    t: float,
    inverse: bool,
    like: Image | None = None,
    labels: bool = False,
) -> list[Shape | Image]:
    """Move the items by a flow. All shapes go in one shot, and missing points stay missing.

    It warns of an image that seems to need `labels`, or whose pixels are not those of the fit.
    """
    for item in (item for item in items if isinstance(item, Image)):
        require_same_space(flow, as_image("image", item, flow), like)
        if inverse and like is not None:  # which then stands for the source
            check_pixels(flow, like, inverse=False)
        else:
            check_pixels(flow, item, inverse)
        if not labels and looks_like_labels(item):
            _checks.warn(
                f"{item.name} looks like labels or a mask, and interpolation makes up values "
                f"between those. Give {option('labels', True)} to keep to the ones that it has."
            )
    shapes = [item for item in items if isinstance(item, Shape)]
    pieces = []
    if shapes:
        check_for_flow(shapes, np.asarray(flow.points))
        points = np.concatenate([shape.points for shape in shapes])
        kept = ~np.isnan(points[:, 0])
        ends = refill(moved(flow, points[kept], t, inverse), kept)
        pieces = np.split(ends, np.cumsum([len(shape.points) for shape in shapes])[:-1])
    return [
        dataclasses.replace(item, points=pieces.pop(0))
        if isinstance(item, Shape)
        else resample(flow, item, like=like, t=t, inverse=inverse, labels=labels)
        for item in items
    ]
