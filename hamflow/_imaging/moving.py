"""Ask a flow about any number of points, in its own precision and in bounded memory."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

import jax
import numpy as np
from jaxtyping import Array, Float

from .._base.spelling import option
from .._data.grids import Points
from .._flows import (
    AbstractFlow,
    Chain,
    CompactFlow,
    ControlledFlow,
    GeodesicFlow,
    HostedFlow,
    LayerFlow,
)

AtPoints = Callable[[Points], Float[np.ndarray, "n ..."]]

_CHUNK = 2**19  # points in one shot, which bounds the memory


def moved(flow: AbstractFlow, points: Points, t: float, inverse: bool) -> Points | Array:
    """Where φ, or with `inverse` φ⁻¹, takes the points at time t."""
    if isinstance(flow, GeodesicFlow):
        return HostedFlow(flow, may_round=False).moved(points, t, inverse=inverse)
    if isinstance(flow, ControlledFlow | LayerFlow | CompactFlow):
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


def displacements(flow: AbstractFlow, t: float, inverse: bool) -> AtPoints:
    """The function x ↦ φ(x) − x at time t, or with `inverse` x ↦ φ⁻¹(x) − x."""
    return _in_chunks(lambda x: np.asarray(moved(flow, x, t, inverse), float) - x, flow, _CHUNK)


def determinants(flow: GeodesicFlow) -> AtPoints:
    """The function x ↦ det Dφ(x)."""
    chunk = _CHUNK // 4  # each point carries its tangents
    return _in_chunks(lambda x: HostedFlow(flow, may_round=False).determinants(x), flow, chunk)


def alignment_of(flow: AbstractFlow) -> Float[np.ndarray, "d+1 d+1"]:
    """The affine matrix with which a flow ends, which is the identity if it has none."""
    if isinstance(flow, GeodesicFlow) and flow.alignment is not None:
        return np.asarray(flow.alignment, float)
    return np.eye(flow.points.shape[1] + 1)


def precision_of(flow: AbstractFlow) -> AbstractContextManager[None]:
    """A block in which JAX can call the flow, however it is set outside."""
    return jax.enable_x64(True) if flow.points.dtype == np.float64 else nullcontext()


def _in_chunks(function: AtPoints, flow: AbstractFlow, most: int) -> AtPoints:
    def at(points: Points) -> Float[np.ndarray, "n ..."]:
        count = -(-len(points) // most)
        size = -(-len(points) // count)
        # The last chunk is filled up, so that all share one compilation.
        filled = np.resize(points.astype(flow.points.dtype), (count, size, points.shape[1]))
        with precision_of(flow):
            return np.concatenate([function(chunk) for chunk in filled])[: len(points)]

    return at
