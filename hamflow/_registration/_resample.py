"""Move images and shapes by a flow."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from jaxtyping import Array, Float
from numpy.typing import ArrayLike

from .._flows import AbstractFlow, Chain, CompactFlow, ControlledFlow, GeodesicFlow, LayerFlow
from .._shapes import Image, Shape
from .._spelling import option
from ..losses import interpolate
from ._reconcile import check_for_flow
from ._specimens import refill


def resample(
    flow: AbstractFlow,
    image: Image | ArrayLike,
    *,
    like: Image | ArrayLike | None = None,
    t: float = 1.0,
    inverse: bool = False,
) -> Image:
    """Warp an image by a flow φ: the result is image∘φ⁻¹, so what was at x is now at φ(x).

    A pixel's coordinates are its indices. Values are interpolated by cubic convolution and clipped
    to the image's range, and go on beyond its edges with the values there. It cannot be traced.

    Args:
        flow: A flow in the image's dimension, such as `hf.register(...).flow`.
        image: An `hf.io.Image`, or a 2-D or 3-D array.
        like: An image on whose pixels to give the result. The default is `image` itself.
        t: How far along the flow to go.
        inverse: Give image∘φ, which takes an image of the target back to the source.

    Returns:
        An `hf.io.Image` with the name and the format of `image`.

    Examples:
        One control point with a very wide kernel moves everything a pixel to the right.

        >>> H = hf.KernelHamiltonian(hf.kernels.Gaussian(1000.0))
        >>> flow = hf.GeodesicFlow(H, [[0.0, 0.0]], momenta=[[0.0, 1.0]], steps=1)
        >>> hf.resample(flow, [[0, 1, 0, 0]]).values.round(2)
        array([[0., 0., 1., 0.]])
    """
    if not isinstance(flow, AbstractFlow):
        raise ValueError(
            f"flow must be a flow, such as hf.register(...).flow, not a {type(flow).__name__}."
        )
    image = _as_image("image", image, flow)
    grid = image if like is None else _as_image("like", like, flow)
    origins = _moved(flow, grid.points.astype(flow.points.dtype), t, not inverse)
    values = np.asarray(interpolate(image.values.astype(origins.dtype), origins))  # type: ignore[arg-type]
    # Cubic interpolation overshoots at sharp edges.
    values = np.clip(values, image.values.min(), image.values.max())
    return dataclasses.replace(image, values=values.reshape(grid.values.shape))


def warp(
    flow: AbstractFlow, items: Sequence[Shape | Image], *, t: float, inverse: bool
) -> list[Shape | Image]:
    """Move the items by a flow. All shapes go in one shot, and missing points stay missing."""
    shapes = [item for item in items if isinstance(item, Shape)]
    pieces = []
    if shapes:
        check_for_flow(shapes, np.asarray(flow.points))
        points = np.concatenate([shape.points for shape in shapes])
        kept = ~np.isnan(points[:, 0])
        moved = refill(_moved(flow, points[kept], t, inverse), kept)
        pieces = np.split(moved, np.cumsum([len(shape.points) for shape in shapes])[:-1])
    return [
        dataclasses.replace(item, points=pieces.pop(0))
        if isinstance(item, Shape)
        else resample(flow, item, t=t, inverse=inverse)
        for item in items
    ]


def _as_image(name: str, given: Image | ArrayLike, flow: AbstractFlow) -> Image:
    try:
        image = given if isinstance(given, Image) else Image(np.asarray(given))
    except ValueError as error:
        raise ValueError(f"{name} must be an hf.io.Image or an array. {error}") from None
    if flow.points.shape[1:] != (image.values.ndim,):
        raise ValueError(
            f"{name} is {image.values.ndim}-D, but the flow moves points of the shape "
            f"{flow.points.shape[1:]}. Give a flow and images of one dimension."
        )
    return image


def _moved(
    flow: AbstractFlow, points: Float[np.ndarray, "n d"], t: float, inverse: bool
) -> Float[Array, "n d"]:
    """φ or φ⁻¹ at time t."""
    if isinstance(flow, GeodesicFlow | ControlledFlow | LayerFlow | CompactFlow):
        return flow.inverse(points, t) if inverse else flow(points, t)
    if t != 1:
        raise ValueError(
            f"A {type(flow).__name__} is not one flow in time. Leave out {option('t')}."
        )
    if not inverse:
        return flow(points)
    if isinstance(flow, Chain):
        return flow.inverse(points)
    raise ValueError(
        f"A {type(flow).__name__} has no inverse. Move points forward, or images with "
        f"{option('inverse', True)}."
    )
