"""Warp an image by a flow, and the rules for its values between and beyond its voxels."""

import math
import numbers
from collections.abc import Callable

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from .._base.progress import doing
from .._base.spelling import option
from .._data.grids import Grid, Points
from .._data.headers import GridHeader
from .._data.shapes import (
    Colours,
    Image,
    colours_of,
    grid_of,
    header_of,
    in_unit,
    on_grid,
    with_colours,
)
from .._flows import AbstractFlow, grids_of
from .fields import by_slabs, field_on
from .interpolation import Voxels, by_vote, cubic_on_host, linear
from .labels import has_labels, is_segmentation
from .moving import precision_of
from .placement import check_place, in_model_space, require_same_space

Values = Float[np.ndarray, " n"]


@doing("resampling")
def resample(
    flow: AbstractFlow,
    image: Image | ArrayLike,
    *,
    like: Image | ArrayLike | None = None,
    t: float = 1.0,
    inverse: bool = False,
    labels: bool | None = None,
    fill: float | None = None,
) -> Image:
    """Warp an image by a flow φ: the result is image∘φ⁻¹, so what was at x is now at φ(x).

    An image with an affine lies in physical space. As in ITK, it is interpolated linearly. Outside
    its voxels it has its own `background`, such as air in a CT scan or white around a slide.
    Without an affine, a pixel's coordinates are its indices. Values are then interpolated by cubic
    convolution and clipped to the image's range, and go on beyond its edges with the values there.

    An image whose file states another unit than the flow's source did is converted. A picture with
    no calibration is placed like the flow's own picture, if it has the same pixels.

    On over 4,096 voxels φ may be interpolated too, and is then checked to be within 0.02 of a
    voxel. It cannot be traced.

    Args:
        flow: A flow in the image's dimension, such as `hf.register(...).flow`.
        image: An `hf.io.Image`, or a 2-D or 3-D array.
        like: An image on whose grid to give the result. If the flow is from a registration of
            images with affines, the default is the target, or with `inverse` the source. Otherwise
            it is `image` itself.
        t: How far along the flow to go.
        inverse: Give image∘φ, which takes an image of the target back to the source.
        labels: Whether to give each voxel the value that has the most weight in linear
            interpolation, so that no new value arises. By default this is done for a segmentation,
            a mask, and any image of few whole values in flat regions. With True, and for a
            segmentation, the background is 0, or the commonest label on a border that has no 0.
        fill: The value outside the image, in place of its background.

    Returns:
        An `hf.io.Image` with the name, the format, and any colours and segments of `image`. From
        `like` it has the affine, and what the header says of the grid, such as NIfTI's forms.

    Raises:
        ValueError: If indices are mixed with physical space, or no voxel of the result comes from
            within an image that has an affine.

    Examples:
        One control point with a very wide kernel moves everything a pixel to the right.

        >>> H = hf.KernelHamiltonian(hf.kernels.Gaussian(1000.0))
        >>> flow = hf.GeodesicFlow(H, [[0.0, 0.0]], momenta=[[0.0, 1.0]], steps=1)
        >>> hf.resample(flow, [[0, 1, 0, 0]]).values.round(2)
        array([[0., 0., 1., 0.]])
    """
    require_flow(flow)
    if fill is not None:
        _check_fill(fill)
    image = in_model_space(as_image("image", image, flow), flow, is_target=inverse)
    if like is not None:
        like = in_model_space(as_image("like", like, flow), flow, is_target=not inverse)
        # A flow that does not know its unit counts in the unit of the image on its source's side.
        if inverse:
            image = in_unit(image, header_of(like).unit)
        else:
            like = in_unit(like, header_of(image).unit)
    require_same_space(flow, image, like)
    check_place(flow, image, inverse)
    pattern = image if like is None else like
    grid, header, is_placed = grid_of(pattern), header_of(pattern), pattern.affine is not None
    if like is None and is_placed and (grids := grids_of(flow)) and not grids.in_pixels:
        grid = grids.source if inverse else grids.target
        header = grids.headers[0 if inverse else 1] if grids.headers else header
    field = field_on(flow, grid, inverse=not inverse, t=t)
    with precision_of(flow):
        return pulled(image, field, grid, header, is_placed=is_placed, labels=labels, fill=fill)


def require_flow(flow: object) -> None:
    """Refuse anything but a flow, such as a whole `Registration`."""
    if not isinstance(flow, AbstractFlow):
        raise ValueError(
            f"flow must be a flow, such as hf.register(...).flow, not a {type(flow).__name__}."
        )


def _check_fill(fill: object) -> None:
    value = fill.item() if getattr(fill, "shape", None) == () else fill  # type: ignore[attr-defined]
    if not isinstance(value, numbers.Real) or not math.isfinite(value):
        raise ValueError(
            f"{option('fill')} must be one finite number, not {fill!r}. Leave it out for the "
            "image's own background."
        )


def pulled(
    image: Image,
    field: Float[np.ndarray, "*grid d"],
    grid: Grid,
    header: GridHeader,
    *,
    is_placed: bool = True,
    labels: bool | None = None,
    fill: float | None = None,
) -> Image:
    """The image at x + field(x), for the centre x of each of the grid's voxels.

    The result has the grid's affine if it `is_placed`, and otherwise none. `header` is what the
    file that the grid came from says of it.
    """
    own, is_seen = grid_of(image), image.affine is None
    is_declared = labels or (labels is None and is_segmentation(image))
    if fill is None and is_declared and image.affine is not None:
        fill = _background_label(image)
    labels = has_labels(image) if labels is None else labels

    def warped(channel: Image, fill: float | None) -> Voxels:
        sample = _sampler(channel, labels=labels, fill=fill)

        def on_rows(rows: slice) -> Voxels:
            nonlocal is_seen
            at = own.indices_of(grid.slab(rows).points() + field[rows].reshape(-1, len(grid.shape)))
            is_seen = is_seen or bool(own.holds(at).any())
            return np.asarray(sample(at), float).reshape(-1, *grid.shape[1:])

        return by_slabs(on_rows, grid)

    values = warped(image, fill)
    if not is_seen:
        raise ValueError(
            f"{image.name or 'The image'} lies wholly outside the grid that it is warped onto, so "
            f"the result would be blank. Check its origin and its unit, and {option('inverse')} "
            f"and {option('like')}."
        )
    result = on_grid(image, values, grid.affine if is_placed else None, header)
    if (colours := colours_of(image)) is None:
        return result
    if labels:
        return with_colours(result, _colours_of_labels(values, image, colours), colours.scale)
    fill = None if fill is None else fill * colours.scale
    channels = [colours.stored(warped(Image(c, affine=image.affine), fill)) for c in colours.pixels]
    return with_colours(result, np.stack(channels), colours.scale)


def _colours_of_labels(values: Voxels, image: Image, colours: Colours) -> np.ndarray:
    """The colour that each of the values has in the image. A value that is new there is grey."""
    known, first = np.unique(image.values, return_index=True)
    rows = np.searchsorted(known, values).clip(max=len(known) - 1)
    found = colours.pixels.reshape(3, -1)[:, first][:, rows]
    return np.where(known[rows] == values, found, colours.stored(values * colours.scale))


def as_image(name: str, given: Image | ArrayLike, flow: AbstractFlow) -> Image:
    """The argument called `name` as an image, which must have the dimension of the flow."""
    try:
        image = given if isinstance(given, Image) else Image(given)  # type: ignore[arg-type]
    except ValueError as error:
        raise ValueError(f"{name} must be an hf.io.Image or an array. {error}") from None
    if flow.points.shape[1:] != (image.values.ndim,):
        raise ValueError(
            f"{name} is {image.values.ndim}-D, but the flow moves points of the shape "
            f"{flow.points.shape[1:]}. Give a flow and images of one dimension."
        )
    return image


def _sampler(image: Image, *, labels: bool, fill: float | None) -> Callable[[Points], Values]:
    """The image as a function of fractional indices, by the rules that `resample` gives."""
    voxels, grid, in_pixels = (
        np.ascontiguousarray(image.values),
        grid_of(image),
        image.affine is None,
    )
    between = by_vote if labels else _clipped_cubic(voxels) if in_pixels else linear
    if fill is None and in_pixels:  # a picture goes on beyond its edges, as `losses.Image` reads it
        return lambda indices: between(voxels, indices)
    fill = image.background if fill is None else fill
    return lambda indices: np.where(grid.holds(indices), between(voxels, indices), fill)


def _clipped_cubic(voxels: Voxels) -> Callable[[Voxels, Points], Values]:
    """Cubic interpolation overshoots at sharp edges, so it is clipped to the image's range."""
    low, high = voxels.min(), voxels.max()
    return lambda voxels, indices: cubic_on_host(voxels, indices).clip(low, high)


def _background_label(image: Image) -> float:
    """The label of what lies outside a map of labels.

    By convention that is 0, even where a crop leaves little of it on the border. But if 0 is not on
    the border at all, it is a region like any other, and the commonest label there is used.
    """
    faces = [image.values.take([0, -1], axis).ravel() for axis in range(image.values.ndim)]
    found, counts = np.unique(np.concatenate(faces), return_counts=True)
    return 0.0 if 0 in found or is_segmentation(image) else float(found[np.argmax(counts)])
