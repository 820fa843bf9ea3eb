"""Whether two images can be compared: their content, their space, their unit and their overlap."""

import numpy as np

from .._base.spelling import option
from .._data.shapes import Image, grid_of, header_of, in_unit
from .._flows import radius
from .._imaging.sampling import are_inside
from .nodes import sketched

_FAR = 0.5  # radii between the centres


def require_content(image: Image, name: str) -> None:
    """Refuse a blank image, called `name`."""
    if np.ptp(image.values) == 0:
        raise ValueError(f"{name} has one grey level throughout, so nothing in it can be matched.")


def require_comparable(image: Image, source: Image, name: str) -> None:
    """Refuse an image that is blank or flat, or whose coordinates are not like the source's."""
    require_content(image, name)
    if min(image.values.shape) < 2:
        raise ValueError(
            f"{name} is only one voxel thick. Save the slice as a 2-D image, or give a volume."
        )
    require_one_space(image, source, name)


def require_one_space(image: Image, source: Image, name: str) -> None:
    """Refuse to take one image's indices for another's millimetres, or one plane for another."""
    if image.values.ndim != source.values.ndim:
        raise ValueError(
            f"{name} is {image.values.ndim}-D, but the source is {source.values.ndim}-D. "
            "Give images of one dimension."
        )
    if (image.affine is None) != (source.affine is None):
        raise ValueError(
            f"Of {name.replace('The ', 'the ', 1)} and the source, only one lies in physical "
            "space; PNG and .npy files count in pixels. Give both in one kind of format."
        )
    own, theirs = header_of(image).axes, header_of(source).axes
    if own and theirs and own != theirs:
        raise ValueError(
            f"{name} is a slice along {' and '.join(own)}, but the source is one along "
            f"{' and '.join(theirs)}. Give slices in parallel planes."
        )


def in_unit_of(image: Image, source: Image) -> tuple[Image, tuple[str, ...]]:
    """The image in the source's unit of length, if both state theirs, and a note of any change."""
    own, theirs = header_of(image).unit, header_of(source).unit
    converted = in_unit(image, theirs)
    if converted is image or not (own and theirs):
        return image, ()
    return converted, (f"its lengths are multiplied by {own / theirs:g}, to the source's unit.",)


def check_overlap(source: Image, target: Image) -> str | None:
    """The rest of a warning about a target that lies far off.

    Raises:
        ValueError: If its field of view has nothing of the source's content.
    """
    x, y, grid = sketched(source).points, sketched(target).points, grid_of(target)
    shift, remedy = np.linalg.norm(x.mean(axis=0) - y.mean(axis=0)), option("align", "rigid")
    if np.mean(are_inside(grid.indices_of(x), grid.shape)) < 0.01:
        raise ValueError(
            f"{target.name or 'The target'} does not overlap the source: their centres are "
            f"{shift:.3g} apart. Check their origins and units, or give {remedy}."
        )
    if shift > _FAR * radius(x):
        return f"has its content far from the source's, where a fit may not find it. Give {remedy}."
    return None
