"""Apply a flow to shapes and images, which are first put in the flow's unit and order of axes."""

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple, TypeVar, overload

import numpy as np
from jaxtyping import Float, Int

from .._base.errors import some
from .._data.reconcile import Stated, conversion, warn_of_unmarked
from .._data.shapes import Image, Shape, origin_of
from .._data.space import COMMON_UNITS, Space, space_of, unit_in_words
from .._data.specimens import refill, require_dimension
from .._flows import AbstractFlow, known_space
from .._imaging.moving import moved, precision_of
from .._imaging.placement import (
    check_pixels,
    check_reach,
    model_space,
    require_same_plane,
    require_same_space,
)
from .._imaging.resampling import as_image, require_flow, resample
from .directions import carried

Movable = TypeVar("Movable", Shape, Image)

_MODEL = "the model"


@overload
def apply(
    flow: AbstractFlow,
    items: Movable,
    *,
    t: float = ...,
    inverse: bool = ...,
    like: Image | None = ...,
    labels: bool | None = ...,
    fill: float | None = ...,
) -> Movable: ...


@overload
def apply(
    flow: AbstractFlow,
    items: Sequence[Shape | Image],
    *,
    t: float = ...,
    inverse: bool = ...,
    like: Image | None = ...,
    labels: bool | None = ...,
    fill: float | None = ...,
) -> list[Shape | Image]: ...


def apply(
    flow: AbstractFlow,
    items: Shape | Image | Sequence[Shape | Image],
    *,
    t: float = 1.0,
    inverse: bool = False,
    like: Image | None = None,
    labels: bool | None = None,
    fill: float | None = None,
) -> Shape | Image | list[Shape | Image]:
    """Move shapes and images by a flow, as the command `hamflow apply` does.

    A flow from a registration knows the unit and the axes of its source's file. A shape whose file
    states another unit is converted, and its result is in the flow's unit. Columns with names, such
    as x and y, are taken by those names, and come back in their own order. A shape keeps its cells,
    its labels and its missing points, and the vectors in a mesh's file turn with it. Points that
    lie far outside the region that the flow deforms give a `HamflowWarning`. It cannot be traced.

    Args:
        flow: A flow, such as `hf.register(...).flow` or one from `hf.io.load`.
        items: A shape or an image, or a list of them such as `hf.io.read` gives.
        t: How far along the flow to go.
        inverse: Go back, from the target to the source.
        like: For images, as in `resample`.
        labels: For images, as in `resample`.
        fill: For images, as in `resample`.

    Returns:
        The moved shape or image, or a list of them.

    Raises:
        ValueError: If an item cannot be put in the flow's terms.

    Examples:
        >>> H = hf.KernelHamiltonian(hf.kernels.Gaussian(1.0))
        >>> flow = hf.GeodesicFlow(H, [[0.0, 0.0]], momenta=[[1.0, 0.0]])
        >>> hf.apply(flow, hf.io.Shape([[0.0, 0.0], [np.nan, np.nan]])).points.round(3)
        array([[ 1.,  0.],
               [nan, nan]])
    """
    require_flow(flow)
    listed = list(items) if isinstance(items, Sequence) else [items]
    if not all(isinstance(item, Shape | Image) for item in listed):
        raise ValueError(
            "apply takes shapes and images, such as hf.io.read gives. For an array of points, call "
            "flow(points)."
        )
    for image in (item for item in listed if isinstance(item, Image)):
        _check_image(flow, image, like, inverse=inverse)
    shapes = _moved_shapes(flow, [item for item in listed if isinstance(item, Shape)], t, inverse)
    results = [
        shapes.pop(0)
        if isinstance(item, Shape)
        else resample(flow, item, like=like, t=t, inverse=inverse, labels=labels, fill=fill)
        for item in listed
    ]
    return results if isinstance(items, Sequence) else results[0]


def conversions_for(flow: AbstractFlow, items: Sequence[Shape | Image]) -> list[str]:
    """Sentences that say what `apply` converts for these items, each of them once."""
    space = model_space(flow)
    shapes = (item for item in items if isinstance(item, Shape))
    return list(dict.fromkeys(note for s in shapes for note in _in_model_terms(s, space).notes))


def in_model_unit(flow: AbstractFlow, shape: Shape) -> Shape:
    """The shape as `apply` would give it if the flow moved nothing."""
    converted = _in_model_terms(shape, space := model_space(flow))
    return _for_its_file(converted.shape, converted, space)


def _check_image(flow: AbstractFlow, image: Image, like: Image | None, *, inverse: bool) -> None:
    """Warn of an image whose pixels are not those of the fit."""
    require_same_space(flow, as_image("image", image, flow), like)
    if inverse and like is not None:  # `like` then stands for the source
        check_pixels(flow, like, inverse=False)
    else:
        check_pixels(flow, image, inverse)


class _Converted(NamedTuple):
    """A shape whose numbers are `factor * given.points[:, columns]`, as the model needs them."""

    shape: Shape
    factor: float
    columns: Int[np.ndarray, " d"]
    notes: list[str]


def _in_model_terms(shape: Shape, model: Space) -> _Converted:
    own = Stated(shape.name, space_of(shape) or Space())
    factor, columns, notes = conversion(own, Stated(_MODEL, model), shape.points.shape[1])
    if notes:
        shape = dataclasses.replace(shape, points=factor * shape.points[:, columns])
    return _Converted(shape, factor, columns, notes)


def _moved_shapes(
    flow: AbstractFlow, shapes: Sequence[Shape], t: float, inverse: bool
) -> list[Shape]:
    """Move all the shapes in one shot, which shares the solver's steps and its compiled code."""
    if not shapes:
        return []
    for shape in shapes:
        require_dimension(shape, flow.points.shape[1], shape.name or "The shape", _MODEL)
    space = model_space(flow)
    _check_statements(shapes, space, is_known=known_space(flow) is not None)
    converted = [_in_model_terms(shape, space) for shape in shapes]
    points = np.concatenate([each.shape.points for each in converted])
    kept = ~np.isnan(points[:, 0])
    with precision_of(flow):
        ends = refill(moved(flow, points[kept].astype(flow.points.dtype), t, inverse), kept)
    splits = np.cumsum([len(shape.points) for shape in shapes])[:-1]
    names = (shape.name or "the shape" for shape in shapes)
    check_reach(
        flow, zip(names, np.split(ends if inverse else points, splits), strict=True), inverse
    )
    return [
        _for_its_file(carried(each.shape, end, flow, t=t, inverse=inverse), each, space)
        for each, end in zip(converted, np.split(ends, splits), strict=True)
    ]


def _for_its_file(result: Shape, converted: _Converted, model: Space) -> Shape:
    """A moved shape with its columns in their own order again, and with its new unit stated."""
    origin = origin_of(result)
    if origin is None or not converted.notes:
        return result
    points: Float[np.ndarray, "n d"] = result.points[:, np.argsort(converted.columns)]
    if converted.factor != 1:
        unit = next((u for u in COMMON_UNITS if math.isclose(u, model.unit or 0)), None)
        if unit is None:  # not every format could state the model's unit, so the file keeps its own
            points = points / converted.factor
        else:
            origin = dataclasses.replace(origin, unit=unit)
    return origin.shape(points, result.cells, result.name)


def _check_statements(shapes: Sequence[Shape], model: Space, *, is_known: bool) -> None:
    """Refuse files that cannot be put in the model's terms, and warn where that is in doubt."""
    files = [Stated(s.name, space) for s in shapes if (space := space_of(s)) is not None]
    units = {unit_in_words(space.unit): name for name, space in files if space.unit}
    if len(units) > 1 and model.unit is None:
        raise ValueError(
            f"The units differ: {some([f'{name} is in {unit}' for unit, name in units.items()])}, "
            "and the model does not know its own. Apply it only to files in the unit that it was "
            "fitted in, or fit it again to files that state their unit."
        )
    for name, space in files:
        require_same_plane(name, space, model)
    # A file that states no unit is taken to have the model's. `check_reach` shows if it has not.
    files = [Stated(n, dataclasses.replace(s, unit=s.unit or model.unit)) for n, s in files]
    warn_of_unmarked([*files, Stated(_MODEL, model)] if is_known and not model.in_pixels else files)
