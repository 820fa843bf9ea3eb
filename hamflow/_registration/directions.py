"""Move a shape by a flow so that the vectors, normals and tensors of its file turn with it."""

import dataclasses

import numpy as np
from jaxtyping import Float

from .. import io
from .._data.shapes import Shape
from .._data.specimens import faced_outwards, present
from .._flows import AbstractFlow
from .._imaging.moving import Points, alignment_of, displacements

_CHUNK = 2**16  # points whose neighbours all fit in one shot, and so share the solver's steps
_FEATURES = 10  # a flow is taken to vary over a tenth of the extent of its points


def carried(
    shape: Shape, ends: Points, flow: AbstractFlow, *, t: float = 1.0, inverse: bool = False
) -> Shape:
    """The shape at `ends`, where the flow or its inverse has taken its points at time t.

    Only a shape whose file has data with a direction pays for the flow's Jacobian.
    """
    kept, shape = present(shape), faced_outwards(shape, alignment_of(flow))
    if not (io.needs_jacobians(shape) and ends.shape == shape.points.shape and kept.any()):
        return dataclasses.replace(shape, points=ends)
    jacobians = np.full((*ends.shape, ends.shape[1]), np.nan)
    jacobians[kept] = _jacobians(flow, shape.points[kept], t, inverse)
    return io.with_jacobians(shape, ends, jacobians)


def _jacobians(
    flow: AbstractFlow, points: Points, t: float, inverse: bool
) -> Float[np.ndarray, "n d d"]:
    """Dφ or Dφ⁻¹ by central differences, which every kind of flow allows."""
    dtype, axes = flow.points.dtype, np.eye(points.shape[1])
    extent = np.ptp(np.asarray(flow.points) if len(flow.points) else points, axis=0).max()
    length = float(extent or np.ptp(points, axis=0).max() or 1.0) / _FEATURES
    # This step balances the error of truncation against the round-off of the coordinates.
    step = length * np.cbrt(np.finfo(dtype).eps * (1 + np.abs(points).max() / length))
    displaced, parts = displacements(flow, t, inverse), []
    for start in range(0, len(points), _CHUNK):
        around = points[start : start + _CHUNK, None, None] + step * np.stack([axes, -axes])
        around = around.astype(dtype).astype(float)  # where the flow will really be asked
        found = displaced(around.reshape(-1, len(axes))).reshape(around.shape)
        widths = np.sum(around[:, 0] - around[:, 1], axis=2, keepdims=True)
        parts.append(axes + ((found[:, 0] - found[:, 1]) / widths).transpose(0, 2, 1))
    return np.concatenate(parts)
