"""What NIfTI, NRRD and MetaImage share: their libraries, checks of a grid, and slices in space."""

import dataclasses
from collections.abc import Sequence
from types import ModuleType

import numpy as np
from jaxtyping import Float, Shaped

from ..._base import extras
from ..._data.grids import Matrix
from ..._data.headers import Plane
from ..._data.shapes import Image, grid_of, header_of
from .._source import RECOPY, Source
from .pixels import TypedOrigin, check_pixels, check_values, stored_values

NO_SPACE = "the file states no coordinate system, and is taken to be LPS"

_LEAST_VOLUME = 1e-6  # Three unit vectors must enclose this volume to count as spanning space.
# A slice that is tilted by less, in radians, lies in a plane of the axes. The rounding of a NIfTI
# qform comes to half of this.
_MOST_TILT = 1e-3

# For each module: the extra that installs it, and the packages of that extra.
_IMAGES = ("images", "nibabel pynrrd")
_EXTRAS = {"nibabel": _IMAGES, "nrrd": _IMAGES, "SimpleITK": ("metaimage", "simpleitk")}


@dataclasses.dataclass(frozen=True, kw_only=True)
class ScanOrigin(TypedOrigin):
    """The origin of a volume, or of a 2-D image that may be a slice of one.

    Attributes:
        segmented_on: For a segmentation, the rows of the affine that it was read with.
    """

    segmented_on: tuple[float, ...] = ()


def check_sizes(source: Source, sizes: tuple[int, ...], spatial: tuple[int, ...]) -> None:
    """Refuse a header unless it has one value for each voxel of a grid of `spatial` sizes."""
    if min(sizes, default=0) < 1:
        raise source.error(f"the header gives the sizes {sizes}. {RECOPY}")
    if np.prod(sizes, dtype=float) > np.prod(spatial, dtype=float):
        raise source.error(
            f"this is a {len(sizes)}-D file ({' × '.join(map(str, sizes))}) with several values a "
            "voxel, such as a time series, a vector field or colours. Save one volume of it."
        )
    if len(spatial) < 2:
        raise source.error("the file has one axis, and an image needs two or three. Give an image.")
    check_pixels(source, sizes)


def completed(affine: Matrix, axis: int) -> Matrix:
    """Give a 3-D affine the unit normal of its other two axes as its step along `axis`."""
    normal = np.cross(affine[:3, (axis + 1) % 3], affine[:3, (axis + 2) % 3])
    result = affine.copy()
    result[:3, axis] = normal / (np.linalg.norm(normal) or 1)
    return result


def is_regular(affine: Matrix) -> bool:
    """Whether the matrix is finite, and its axes span the space."""
    linear = affine[:-1, :-1]
    lengths = np.linalg.norm(linear, axis=0)
    if not (np.isfinite(affine).all() and np.isfinite(lengths).all() and lengths.all()):
        return False
    spans = abs(np.linalg.det(linear / lengths)) > _LEAST_VOLUME
    return bool(spans and np.linalg.matrix_rank(linear) == len(linear))


def scan(
    source: Source, values: Shaped[np.ndarray, "..."], affine: Matrix, origin: ScanOrigin
) -> Image:
    """Make the image with this LPS affine. A single slice in a plane of the axes becomes 2-D."""
    check_values(source, values)
    if not is_regular(affine):
        raise source.error(
            "the affine in the header is singular or not finite, so the voxels have no place in "
            "space. Set the spacing and the directions of the axes, and save the image again."
        )
    if len(affine) == 3:
        return origin.image(values, source.name, affine + 0.0)
    volume = np.atleast_3d(values)
    if source.options.dim == 3 and values.ndim == 3:
        return origin.image(volume, source.name, affine + 0.0)
    place = _place_of(volume.shape, affine, stored=values.ndim == 3)
    if place is None:
        if 1 in volume.shape:
            source.warn(
                "the slice is oblique, so it is read as a volume that is one voxel thick. For a "
                "2-D image, save it with its axes in the plane of x and y."
            )
        return origin.image(volume, source.name, affine + 0.0)
    names = "xyz".replace("xyz"[place.normal], "")
    notes = origin.notes
    if place.stored or place.normal != 2 or place.position:
        notes += (
            f"the slice at {'xyz'[place.normal]} = {place.position:g} is read as a 2-D image, with "
            f"the coordinates {names[0]} and {names[1]}",
        )
    origin = dataclasses.replace(origin, plane=place, notes=notes, axes=tuple(names))
    return origin.image(volume.squeeze(place.axis), source.name, affine[_within(place)] + 0.0)


def _place_of(shape: tuple[int, ...], affine: Matrix, stored: bool) -> Plane | None:
    for axis in (axis for axis in (2, 1, 0) if shape[axis] == 1):
        across = np.abs(completed(affine, axis)[:3, axis])
        normal = int(across.argmax())
        if np.delete(across, normal).max() < _MOST_TILT:
            step = tuple(affine[:3, axis].tolist())
            return Plane(axis, normal, float(affine[normal, 3]) + 0.0, step, stored)
    return None


def _within(place: Plane) -> tuple[np.ndarray, ...]:
    """The index that picks a slice's 2-D affine out of its volume's 3-D affine."""
    return np.ix_(np.delete(range(4), place.normal), np.delete(range(4), place.axis))


def as_stored(image: Image) -> tuple[Shaped[np.ndarray, "..."], Matrix]:
    """The array and the affine for a file. A slice goes back to its plane, with a 3-D affine."""
    values, affine, place = stored_values(image), grid_of(image).affine, header_of(image).plane
    if place is None or values.ndim == 3:
        return values, affine
    return np.expand_dims(values, place.axis) if place.stored else values, in_space(affine, place)


def in_space(affine: Matrix, place: Plane) -> Matrix:
    """Extend a slice's 2-D affine within its plane to a 3-D affine."""
    whole = np.zeros((4, 4))
    whole[_within(place)] = affine
    whole[:3, place.axis], whole[place.normal, 3] = place.step, place.position
    return whole


def vectors_in_space(
    vectors: Float[np.ndarray, "rows columns 2"], place: Plane, across: float
) -> Float[np.ndarray, "i j k 3"]:
    """A slice's field as a volume that is one voxel thick, with `across` along its normal."""
    return np.expand_dims(np.insert(vectors, place.normal, across, axis=-1), place.axis)


def is_as_read(affine: Matrix, read: Sequence[float], place: Plane | None) -> bool:
    """Whether an affine from `as_stored` is the one whose rows were `read`, but for round-off."""
    if len(read) != affine.size:
        return False
    before = np.reshape(read, affine.shape)
    if place is not None:  # reading a slice drops any slight tilt
        before[place.normal, np.delete(range(3), place.axis)] = 0
    return np.allclose(affine, before, rtol=1e-9, atol=1e-9 * np.abs(before[:-1, :-1]).max())


def library(module: str, files: str, source: Source | None = None) -> ModuleType:
    """Import an optional library, or raise a `ValueError` that says how to install it."""
    try:
        return extras.library(module, f"{files} files need", *_EXTRAS[module])
    except ValueError as error:
        raise (source.error(str(error)) if source else error) from None
